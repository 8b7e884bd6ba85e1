"""Products on an NVIDIA GPU, beside cuBLASLt, and PyTorch and Triton in CUDA graphs."""

import functools

import gpu_peers
import numpy as np
import peers
import resident
import torch
from comparison import Contenders, SpeedUp, Timings, compare, with_graphs
from cuda_graph import Graph, tensors
from method import Contender, copies, race
from operands import (
    SUITE,
    TOLERANCES,
    Shape,
    cube,
    operands,
    random_shapes,
    require_within,
    sampled_error,
)
from report import print_header, print_row, print_table, surviving_failure

import clgemm

PEERS = ("cuBLASLt", "PyTorch", "Triton", "CLBlast")
HEADLINE = SpeedUp("clgemm", PEERS)
# Large products with a short K, a part-filled last wave of tiles, or sides that no tile divides.
OBLONG = [
    Shape(6144, 5120, 1280),
    Shape(2560, 4608, 3072),
    Shape(12288, 3072, 768),
    Shape(1536, 7168, 8192),
    Shape(10000, 2000, 2400),
    Shape(768, 4096, 14336),
]
# Products of one wave of tiles, where starting and ending a kernel are much of the time.
AROUND_1024 = [
    *map(cube, (768, 1000, 1024, 1152, 1280)),
    Shape(512, 3072, 768),
    Shape(1024, 768, 3072),
    Shape(896, 1152, 640),
]
ONE_ROW = [
    Shape(1, n, k)
    for n, k in [(1024, 1024), (4096, 4096), (14336, 4096), (512, 8192), (50000, 128), (3001, 777)]
]


def _contenders(
    shape: Shape, dtype: str, precision: str = "highest", kernel: str | None = None
) -> Contenders:
    a, b = operands(shape, dtype)
    if dtype == "int8":
        # PyTorch has no int8 product with an int8 result.
        return {"clgemm": resident.int8(a, b, kernel), **gpu_peers.int8(a, b), "PyTorch": None}
    ours = resident.floats(a, b, precision, kernel=kernel)
    return {"clgemm": ours, **gpu_peers.floats(a, b, tf32=precision == "fast")}


def int8() -> dict[Shape, Timings]:
    def contenders(shape: Shape) -> Contenders:
        a, b = operands(shape, "int8")
        ours = {"clgemm": resident.int8(a, b), "every term": resident.every_term(a, b)}
        return ours | gpu_peers.int8(a, b, with_triton=True)

    return compare("int8, resident", SUITE, contenders, [HEADLINE, SpeedUp("every term", PEERS)])


def float16() -> None:
    compare("float16, resident", SUITE, functools.partial(_contenders, dtype="float16"), [HEADLINE])


def bfloat16() -> None:
    compare("bfloat16, resident", SUITE, functools.partial(_contenders, dtype="bfloat16"), [HEADLINE])


def mid_size() -> None:
    compare("float16, around 1024³", AROUND_1024, functools.partial(_contenders, dtype="float16"), [HEADLINE])


def one_row() -> None:
    compare("float32, one row", ONE_ROW, functools.partial(_contenders, dtype="float32"), [HEADLINE])


def fp8() -> None:
    levels = {'"fast"': "fast", '"highest"': "highest"}

    def contenders(shape: Shape) -> Contenders:
        a, b = operands(shape, "float8_e4m3fn")
        ours = {name: resident.floats(a, b, level, out_dtype="bfloat16") for name, level in levels.items()}
        return ours | gpu_peers.floats(a, b) | gpu_peers.through_float16(a, b)

    speed_ups = [SpeedUp(name, ["cuBLASLt"]) for name in levels] + [SpeedUp('"highest"', ["through float16"])]
    compare("FP8 e4m3 to bfloat16, resident, against fast accumulation", SUITE, contenders, speed_ups)


def float32() -> None:
    def contenders(shape: Shape) -> Contenders:
        return {**_contenders(shape, "float32"), **peers.clblast(shape)}

    compare("float32, resident", SUITE, contenders, [HEADLINE, SpeedUp("clgemm", ["CLBlast"])])


def tf32() -> None:
    contenders = functools.partial(_contenders, dtype="float32", precision="fast")
    compare('float32, "fast", resident, against TF32', SUITE, contenders, [HEADLINE])


def high() -> None:
    contenders = _contenders(cube(4096), "float32", "high")
    compare('float32, "high", against float32', [cube(4096)], lambda shape: contenders, [HEADLINE])
    a, b = operands(cube(4096), "float32")
    products = {f'"{level}"': clgemm.gemm(a, b, precision=level) for level in ("highest", "high", "fast")}
    products["cuBLASLt float32"] = contenders["cuBLASLt"].result()
    errors = [f"{sampled_error(product, a, b):.1e}" for product in products.values()]
    print_table("Relative error at 4096³", [list(products), errors])


def _unprepared(shape: Shape, dtype: str, transposed: str = "") -> Contenders:
    """clgemm and cuBLAS on the same resident arrays. Those that `transposed` names are stored by columns."""
    a, b = operands(shape, dtype)
    sides, count = [(a, "a" in transposed), (b, "b" in transposed)], len(copies(a.nbytes + b.nbytes))
    placed = [
        tuple(
            clgemm.to_device(x.T.copy()).T if by_columns else clgemm.to_device(x) for x, by_columns in sides
        )
        for _ in range(count)
    ]
    pairs = list(zip(*(tensors(x, count, by_columns) for x, by_columns in sides), strict=True))
    contenders = {"clgemm": Contender(clgemm.gemm, placed), "PyTorch": Graph(torch.matmul, pairs)}
    for name, contender in contenders.items():
        require_within(sampled_error(contender.result(), a, b), 4 * TOLERANCES[dtype], name)
    return contenders


def oblong() -> None:
    compare("int8, oblong", OBLONG, functools.partial(_contenders, dtype="int8"), [HEADLINE])
    compare("float16, oblong", OBLONG, functools.partial(_contenders, dtype="float16"), [HEADLINE])


def unprepared() -> None:
    cases = {
        f"{dtype} {shape}{f', {sides} transposed' if sides else ''}": (shape, dtype, sides)
        for dtype in ("float16", "bfloat16")
        for shape in (cube(4096), OBLONG[0])
        for sides in ("", "a", "b")
    }
    compare("Resident, with b not prepared", cases, lambda case: _unprepared(*cases[case]), [HEADLINE])


def float64() -> None:
    shapes = [cube(1024), cube(2048), cube(4096), *OBLONG[:2], Shape(16, 11008, 4096)]
    contenders = functools.partial(_unprepared, dtype="float64")
    compare("float64, resident, with b not prepared", shapes, contenders, [HEADLINE])


def precisions() -> None:
    """Whether less precision is ever slower than "highest" is on a b that was prepared for it."""
    shapes = [Shape(1, 4096, 4096), Shape(16, 11008, 4096), Shape(64, 4096, 4096)]
    cases = {
        f"{shape}, b " + (f'prepared for "{level}"' if level else "not prepared"): (shape, level)
        for shape in shapes
        for level in (None, "highest", "high", "fast")
    }

    def contenders(case: str) -> Contenders:
        shape, prepared_for = cases[case]
        a, b = operands(shape, "float32")
        placed = [
            (
                clgemm.to_device(a),
                clgemm.prepare(b, precision=prepared_for) if prepared_for else clgemm.to_device(b),
            )
            for _ in copies(b.nbytes)
        ]
        found = {'"highest"': resident.floats(a, b)}
        for level, arithmetic in (("high", "float32"), ("fast", "tf32")):
            found[f'"{level}"'] = contender = Contender(
                functools.partial(clgemm.gemm, precision=level), placed
            )
            require_within(sampled_error(contender.result(), a, b), TOLERANCES[arithmetic])
        return found

    speed_ups = [SpeedUp(level, ['"highest"']) for level in ('"high"', '"fast"')]
    compare("float32 with few rows", cases, contenders, speed_ups, means=False)


def mma() -> None:
    contenders = functools.partial(_contenders, cube(4096), kernel="mma_128x128")
    compare("The mma.sync kernel, forced, at 4096³", ["int8", "float16"], contenders, [HEADLINE], means=False)


def few_rows() -> None:
    source = torch.randn(2**28, device="cuda")
    copy = Contender(torch.empty_like(source).copy_, [(source,)], torch.cuda.synchronize)
    bandwidth = 2 * source.nbytes / race({"copy": copy})["copy"].seconds
    print_header(
        f"Few rows, against a copy's {bandwidth / 1e12:.2f} TB/s",
        ["Case", "Weights, MB", "µs", "TB/s", "Share", HEADLINE],
    )
    for shape in [Shape(1, 8192, 8192), Shape(16, 8192, 8192), Shape(16, 28672, 8192)]:
        for dtype in ("int8", "float16"):
            with surviving_failure(f"few rows: {dtype} {shape}"):
                timings = race(with_graphs(_contenders(shape, dtype)))
                size = shape.n * shape.k * np.dtype(dtype).itemsize
                rate, ratio = size / timings["clgemm"].seconds, HEADLINE.of(timings)
                figures = f"{rate / 1e12:.2f}", f"{rate / bandwidth:.0%}", f"{ratio:.2f}" if ratio else ""
                print_row([f"{dtype} {shape}", round(size / 1e6), timings["clgemm"], *figures])


def _round_trip() -> Contenders:
    torch.backends.cuda.matmul.allow_tf32 = False
    a, b = operands(cube(4096), "float32")
    ours = Contender(clgemm.gemm, [(a, b)])
    eager = Contender(
        lambda a, b: (torch.from_numpy(a).cuda() @ torch.from_numpy(b).cuda()).cpu().numpy(), [(a, b)]
    )
    for name, contender in (("clgemm", ours), ("PyTorch", eager)):
        require_within(sampled_error(contender.result(), a, b), TOLERANCES["float32"], name)
    return {"clgemm": ours, "eager PyTorch": eager, "PyTorch in a graph": None}


def _tiny_call() -> Contenders:
    a, b = operands(cube(64), "float16")
    pairs = [(*tensors(a, 1), *tensors(b, 1))]
    return {
        "clgemm": resident.floats(a, b),
        "eager PyTorch": Contender(torch.matmul, pairs, torch.cuda.synchronize),
        "PyTorch in a graph": Graph(torch.matmul, pairs),
    }


def calls() -> None:
    cases = {"NumPy in and out, float32 4096³": _round_trip, "Resident and queued, float16 64³": _tiny_call}
    speed_ups = [SpeedUp("clgemm", [peer]) for peer in ("eager PyTorch", "PyTorch in a graph")]
    compare("Whole calls", cases, lambda case: cases[case](), speed_ups, means=False, graphs=False)


def cliffs() -> None:
    print_header(
        "Speed-up over the fastest peer on 30 random shapes",
        ["", "Shapes", "Lowest", "at", "Median", "Highest"],
    )
    for dtype in ("int8", "float16", "float32"):
        ratios, large = {}, {}
        for shape in random_shapes(12000, multiple=8):
            with surviving_failure(f"cliffs: {dtype} {shape}"):
                timings = race(_contenders(shape, dtype), 3)
                if ratio := HEADLINE.of(timings):
                    ratios[shape] = ratio
                    if HEADLINE.is_large(timings):
                        large[shape] = ratio
        for label, found in ((dtype, ratios), (f"{dtype}, large", large)):
            if found:
                low, *others = (f"{x:.2f}" for x in np.percentile(list(found.values()), [0, 50, 100]))
                print_row([label, len(found), low, min(found, key=found.__getitem__), *others])
