"""Prints how much a long run of one kind of call adds to what the process holds, once its caches are full.

python long_run.py SHIM POSE KIND
"""

import contextlib
import gc
import itertools
import json
import mmap
import sys
from pathlib import Path

import numpy as np
import shim
from scenarios import count_arrays

import clgemm


def small_calls():
    """New scales and shapes keep the cache of operators turning over, and every other call is refused."""
    for turn in itertools.count():
        a, x = np.ones((2 + turn % 200, 4), np.int8), np.ones((4, 4), np.float32)
        stage = clgemm.Requantize(np.full(4, 1 / (turn + 1)))
        clgemm.gemmlowp(a, a[:1].repeat(4, 0), output=stage)
        clgemm.topk(clgemm.gemm(clgemm.to_device(x), x, alpha=turn), 2).values.numpy()
        with contextlib.suppress(ValueError):
            clgemm.gemmlowp(a, a[:, :3].T, output=stage)
        with contextlib.suppress(TypeError):
            clgemm.gemm(x, x, out=a)
        yield


def programs():
    state.builds_one_program = True
    x = np.ones((4, 4), np.float32)
    sizes = [2, 3, 4, 8, 16]
    for activation, m0, n0, k0 in itertools.product(
        ["relu", "abs", "elu", "tanh"], range(1, 9), sizes, sizes
    ):
        kernel = clgemm.Kernel("native", clgemm.LhsInfo(m0, k0), clgemm.RhsInfo(n0, k0))
        clgemm.Gemm(x, x, activation=activation, kernel=kernel)
        yield


def results():
    """Each is of a new size, so none reuses the memory of another."""
    for turn in itertools.count():
        clgemm.empty((4 << 20) + turn % 400 * 64, "uint8").numpy()
        yield


def holdings():
    gc.collect()
    return {
        "opencl_objects": state.live_objects,
        "buffer_bytes": state.live_buffer_bytes,
        "host_blocks": state.live_blocks,
        "arrays": count_arrays(),
        "python_blocks": sys.getallocatedblocks(),
        "resident_bytes": int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE,
    }


def holdings_after(calls, turns):
    assert sum(1 for _ in itertools.islice(calls, turns)) == turns
    return holdings()


if __name__ == "__main__":
    library, pose, kind = sys.argv[1:]
    state = shim.attach(library, pose)
    calls, warm_up, turns = {
        "small_calls": (small_calls(), 400, 4000),
        "programs": (programs(), 400, 400),
        "results": (results(), 80, 80),
    }[kind]
    before, after = holdings_after(calls, warm_up), holdings_after(calls, turns)
    print(json.dumps({name: after[name] - before[name] for name in after}))
