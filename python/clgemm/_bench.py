"""A quick look at the user's own device, beside NumPy."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import clgemm

Call = Callable[[], Any]


def _milliseconds(calls: list[Call]) -> list[float]:
    """Take the calls in turn. The pause lets the threads of the one before go idle."""
    samples: list[list[float]] = [[] for _ in calls]
    for _ in range(4):
        for call, times in zip(calls, samples, strict=True):
            time.sleep(0.12)
            call()
            clgemm.synchronize()
            start = time.perf_counter()
            call()
            clgemm.synchronize()
            times.append(time.perf_counter() - start)
    return [1e3 * statistics.median(times) for times in samples]


def _cases(size: int) -> Iterator[tuple[str, Call, Call, Call]]:
    """Each has a name, NumPy's call, and clgemm's on NumPy arrays and on resident ones."""
    rng = np.random.default_rng(0)
    for dtype in ("float32", "float16", "int8"):
        multiply: Callable[..., Any] = clgemm.gemmlowp if dtype == "int8" else clgemm.gemm
        a, b = rng.integers(-3, 4, (2, size, size)).astype(dtype)
        in_numpy = functools.partial(np.matmul, a.astype(np.float32), b.astype(np.float32))
        on_host = functools.partial(multiply, a, b)
        if not np.allclose(on_host(), in_numpy(), rtol=1e-3):
            raise clgemm.DeviceError(f"the {dtype} product differs from NumPy's")
        yield (
            f"{dtype} {size}^3",
            in_numpy,
            on_host,
            functools.partial(multiply, clgemm.to_device(a), clgemm.prepare(b)),
        )
    x = rng.standard_normal((64, 128256), np.float32)
    selections = (functools.partial(clgemm.topk, rows, 50) for rows in (x, clgemm.to_device(x)))
    yield (
        "top 50 of 64 x 128256",
        functools.partial(np.argpartition, x, -50),
        next(selections),
        next(selections),
    )


def print_comparison(size: int) -> None:
    device = clgemm.default_device()
    print(f"{device.name} ({device.platform}). NumPy multiplies in float32 throughout.")
    print(f"{'milliseconds':24}{'NumPy':>10}{'clgemm':>20}{'clgemm, resident':>20}")
    for name, *calls in _cases(size):
        peer, *ours = _milliseconds(calls)
        print(
            f"{name:24}{peer:10.2f}" + "".join(f"{f'{ms:.2f} ({peer / ms:.1f}x)':>20}" for ms in ours),
            flush=True,
        )
