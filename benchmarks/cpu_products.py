"""Products with NumPy arrays in and out, beside NumPy, CLBlast, PyTorch and ONNX Runtime."""

import importlib.util
import itertools
from typing import Literal, NamedTuple

import numpy as np
import peers
from comparison import Contenders, SpeedUp, compare
from method import Contender, host_copies
from operands import SUITE, TOLERANCES, Shape, cube, operands, random_shapes, require_within, sampled_error

import clgemm

SHAPES = [shape for shape in SUITE if shape.operations < 2e11]
_ORDERS: tuple[Literal["C", "F"], ...] = ("C", "F")


def _rounds(shape: Shape) -> int:
    """The largest products take seconds each."""
    return 3 if shape.operations > 1e11 else 7


def _gemm(shape: Shape, dtype: str) -> Contender:
    a, b = operands(shape, dtype)
    contender = Contender(clgemm.gemm, host_copies(a, b))
    require_within(sampled_error(contender.result(), a, b), TOLERANCES[dtype])
    return contender


def _gemmlowp(shape: Shape, b_dtype: str) -> Contender:
    a, b = operands(shape, "uint8", b_dtype)
    contender = Contender(clgemm.gemmlowp, [(a, clgemm.prepare(b)) for a, b in host_copies(a, b)])
    require_within(sampled_error(contender.result(), a, b), 0)
    return contender


def float32() -> None:
    def contenders(shape: Shape) -> Contenders:
        return {
            "clgemm": _gemm(shape, "float32"),
            "float16": _gemm(shape, "float16"),
            "NumPy": peers.numpy(*operands(shape, "float32")),
            **peers.clblast(shape),
        }

    speed_ups = [SpeedUp("clgemm", ["NumPy"]), SpeedUp("clgemm", ["CLBlast"]), SpeedUp("float16", ["clgemm"])]
    compare("float32 and float16", SHAPES, contenders, speed_ups, rounds=_rounds)


class _Layout(NamedTuple):
    shape: Shape
    a_order: Literal["C", "F"] = "C"
    b_order: Literal["C", "F"] = "C"

    def __str__(self) -> str:
        return f"{self.shape}{', a.T' * (self.a_order == 'F')}{', b.T' * (self.b_order == 'F')}"


def _against_numpy(title: str, cases: list[_Layout]) -> None:
    def contenders(case: _Layout) -> Contenders:
        a, b = operands(case.shape, "float32")
        arguments = [
            (np.asarray(a, order=case.a_order), np.asarray(b, order=case.b_order))
            for a, b in host_copies(a, b)
        ]
        ours, theirs = Contender(clgemm.gemm, arguments), Contender(peers.numpy(a, b).function, arguments)
        require_within(sampled_error(ours.result(), a, b), TOLERANCES["float32"])
        return {"clgemm": ours, "NumPy": theirs}

    compare(title, cases, contenders, [SpeedUp("clgemm", ["NumPy"])], rounds=lambda case: 5)


def layouts() -> None:
    narrow = [Shape(4096, n, 1024) for n in (1, 8, 37)]
    cases = [
        *(_Layout(cube(1024), a, b) for a in _ORDERS for b in _ORDERS),
        *(_Layout(Shape(m, 4096, 4096), b_order="F") for m in (1, 16, 128)),
        *(_Layout(shape, order) for order in _ORDERS for shape in narrow),
        _Layout(Shape(2000, 2000, 48), b_order="F"),
        _Layout(cube(256)),
    ]
    _against_numpy("float32, transposed or narrow", cases)


def random_layouts() -> None:
    orders = itertools.cycle(itertools.product(_ORDERS, _ORDERS))
    shapes = [shape for shape in random_shapes(6000) if 2e7 < shape.operations < 2e10][:20]
    _against_numpy("float32, random shapes", [_Layout(shape, *next(orders)) for shape in shapes])


def small_products() -> None:
    batches = [Shape(size, size, size, (40000 // size,)) for size in (2, 3, 4, 8, 16)]
    batches += [Shape(3, 1, 3, (20000,)), Shape(1, 1, 64, (20000,))]
    _against_numpy("float32, batches of small matrices", [_Layout(shape) for shape in batches])
    _against_numpy("float32, dot products", [_Layout(Shape(1, 1, 10**power)) for power in (4, 5, 6, 7)])


def bfloat16() -> None:
    """With b transposed, as a layer's weights are."""
    if not importlib.util.find_spec("torch"):
        print("bfloat16 is left out: PyTorch is not installed")
        return
    import torch

    def contenders(shape: Shape) -> Contenders:
        a, b = operands(shape, "bfloat16")
        arguments = [(a, np.asfortranarray(b)) for a, b in host_copies(a, b)]
        tensors = [
            tuple(torch.from_numpy(x.view(np.int16)).view(torch.bfloat16) for x in pair) for pair in arguments
        ]
        ours = Contender(clgemm.gemm, arguments)
        require_within(sampled_error(ours.result(), a, b), TOLERANCES["bfloat16"])
        return {"clgemm": ours, "PyTorch": Contender(torch.matmul, tensors)}

    shapes = [shape for shape in SHAPES if shape.operations < 1e11]
    compare("bfloat16", shapes, contenders, [SpeedUp("clgemm", ["PyTorch"])], rounds=lambda shape: 5)


def float64() -> None:
    def contenders(shape: Shape) -> Contenders:
        return {"clgemm": _gemm(shape, "float64"), "NumPy": peers.numpy(*operands(shape, "float64"))}

    compare("float64", SHAPES, contenders, [SpeedUp("clgemm", ["NumPy"])], rounds=_rounds)


def uint8_by_int8() -> None:
    """The pair that ONNX Runtime is tuned for, alone and on fewer of the largest shapes."""

    def contenders(shape: Shape) -> Contenders:
        peer = peers.onnx_runtime("ONNX Runtime", *operands(shape, "uint8", "int8"))
        return {"clgemm": _gemmlowp(shape, "int8"), **peer}

    shapes = [shape for shape in SHAPES if shape.operations < 1e11 or shape == cube(4096)]
    compare(
        "uint8 a times a prepared int8 b",
        shapes,
        contenders,
        [SpeedUp("clgemm", ["ONNX Runtime"])],
        rounds=lambda shape: 5,
    )


def uint8() -> None:
    def contenders(shape: Shape) -> Contenders:
        return {
            "int8 b": _gemmlowp(shape, "int8"),
            "uint8 b": _gemmlowp(shape, "uint8"),
            **peers.onnx_runtime("ONNX Runtime's int8 b", *operands(shape, "uint8", "int8")),
            **peers.onnx_runtime("ONNX Runtime's uint8 b", *operands(shape, "uint8")),
            "NumPy float64": peers.numpy(*operands(shape, "float64")),
        }

    speed_ups = [SpeedUp(ours, [f"ONNX Runtime's {ours}"]) for ours in ("int8 b", "uint8 b")]
    speed_ups.append(SpeedUp("int8 b", ["NumPy float64"]))
    compare("uint8 a times a prepared b", SHAPES, contenders, speed_ups, rounds=_rounds)
