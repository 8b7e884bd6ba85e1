"""What is not arithmetic: a tiny call, the first result, memory, and the heuristics' choices."""

import os
import subprocess
import sys
import tempfile
from statistics import geometric_mean

import numpy as np
from method import Contender, on_gpu, race
from operands import cube, operands, random_shapes
from report import print_table

import clgemm
from clgemm import _tuner

FIRST_RESULT = """
import time
start = time.perf_counter()
import clgemm, numpy as np
clgemm.gemm(np.ones((512, 512), 'f4'), np.ones((512, 512), 'f4'))
print(time.perf_counter() - start)
"""
PEAK_MEMORY = """
import clgemm, numpy as np
def mebibytes(field):
    return next(int(line.split()[1]) for line in open('/proc/self/status') if line.startswith(field)) / 1024
clgemm.gemm(np.ones((1100, 256), 'f4'), np.ones((256, 256), 'f4'))  # builds the same programs
open('/proc/self/clear_refs', 'w').write('5')
before = mebibytes('VmRSS')
clgemm.gemm(np.ones((4096, 4096), 'f4'), np.ones((4096, 4096), 'f4'))
print(mebibytes('VmHWM') - before)
"""


def _number_from(script: str, **variables: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **variables}))


def overheads() -> None:
    tiny = Contender(clgemm.gemm, [operands(cube(8), "float32")])
    row: dict[str, object] = {"8 x 8 call, µs": race({"tiny": tiny})["tiny"]}
    with tempfile.TemporaryDirectory() as cache:
        for state in ("cold", "warm"):
            row[f"First result, {state} cache, s"] = (
                f"{_number_from(FIRST_RESULT, POCL_CACHE_DIR=cache, CUDA_CACHE_PATH=cache):.2f}"
            )
    if sys.platform == "linux":
        row["Peak host memory at 4096³, in 64 MiB matrices"] = f"{_number_from(PEAK_MEMORY) / 64:.2f}"
    print_table("Overheads, float32", [list(row), list(row.values())])


def heuristics() -> None:
    device = clgemm.default_device()
    rows: list[list[object]] = [["", "Geometric mean", "Within 10%", "Worst", "at", "where the best is"]]
    for dtype, prepared in [("float32", False), ("int8", True)]:
        shapes = random_shapes(12000 if on_gpu() else 1500)
        results = [_tuner.measure((*shape[:3], 1), dtype, "highest", prepared, device) for shape in shapes]
        ratios = np.array([max(result.seconds_before / result.seconds, 1) for result in results])
        worst = int(ratios.argmax())
        case = dtype + ", prepared" * prepared
        rows.append(
            [
                case,
                f"{geometric_mean(ratios):.2f}",
                f"{(ratios <= 1.1).sum()} of 30",
                f"{ratios[worst]:.2f}",
                shapes[worst],
                results[worst].kernel,
            ]
        )
    print_table("The heuristics' time over the best variant's, on 30 random shapes", rows)
