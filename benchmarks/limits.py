"""How time and memory grow with the job, and how soon Ctrl-C ends one."""

import signal
import threading
import time
from typing import Any

import numpy as np
from method import Contender, on_gpu, race
from operands import Shape, operands
from report import print_table

import clgemm


def _gemm(m: int, n: int, k: int, *batches: int, dtype: str = "float32") -> tuple[Any, ...]:
    operator = clgemm.Gemm if dtype == "float32" else clgemm.GemmLowp
    a, b = operands(Shape(m, n, k, batches), dtype)
    return operator(a, b), a, b


def _topk(rows: int, n: int, k: int) -> tuple[Any, ...]:
    x = np.random.default_rng(0).random((rows, n), np.float32)
    return clgemm.TopK(x, k), x


CASES = {
    "float32, M": lambda times: _gemm(1024 * times, 1024, 1024),
    "float32, N": lambda times: _gemm(1024, 1024 * times, 1024),
    "float32, K": lambda times: _gemm(1024, 1024, 1024 * times),
    "float32, batches": lambda times: _gemm(128, 128, 128, 100 * times),
    "int8, M": lambda times: _gemm(1024 * times, 1024, 1024, dtype="int8"),
    "int8, K": lambda times: _gemm(1024, 1024, 1024 * times, dtype="int8"),
    "top 100, n": lambda times: _topk(1, 2**23 * times, 100),
    "top 10, rows": lambda times: _topk(1000 * times, 4096, 10),
    "top half, n": lambda times: _topk(1, 2**19 * times, 2**18 * times),
}


def growth() -> None:
    rows: list[list[object]] = [["Ten times the size in", "Time", "Workspace, MB"]]
    for name, make in CASES.items():
        calls = [make(times) for times in (1, 10)]
        usual, tenfold = race(
            {str(i): Contender(op, [arrays]) for i, (op, *arrays) in enumerate(calls)}, 5
        ).values()
        workspaces = " to ".join(f"{op.workspace_bytes / 1e6:.1f}" for op, *_ in calls)
        rows.append([name, f"{tenfold.seconds / usual.seconds:.1f} times", workspaces])
    print_table("Growth, with NumPy arrays in and out", rows)


def interruption() -> None:
    side = 32768 if on_gpu() else 8192
    a = np.ones((side, side), np.float32)
    op = clgemm.Gemm(a, a)
    op(a, a)
    delays = []
    for wait in np.linspace(0.5, 1.2, 8):
        threading.Timer(wait, signal.raise_signal, [signal.SIGINT]).start()
        start = time.perf_counter()
        try:
            while True:
                op(a, a)
        except KeyboardInterrupt:
            clgemm.synchronize()
            delays.append(time.perf_counter() - start - wait)
    rows = [["Median, s", "Longest, s"], [f"{np.median(delays):.2f}", f"{max(delays):.2f}"]]
    print_table(f"From Ctrl-C to an idle device, during float32 {side}³", rows)
