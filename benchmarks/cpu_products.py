"""Products with NumPy arrays in and out, beside NumPy, CLBlast and ONNX Runtime."""

import peers
from comparison import Contenders, SpeedUp, compare
from method import Contender, host_copies
from operands import SUITE, TOLERANCES, Shape, operands, require_within, sampled_error

import clgemm

SHAPES = [shape for shape in SUITE if shape.operations < 2e11]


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


def float64() -> None:
    def contenders(shape: Shape) -> Contenders:
        return {"clgemm": _gemm(shape, "float64"), "NumPy": peers.numpy(*operands(shape, "float64"))}

    compare("float64", SHAPES, contenders, [SpeedUp("clgemm", ["NumPy"])], rounds=_rounds)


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
