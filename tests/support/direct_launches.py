"""Prints, for each situation, whether a product on a CPU was right, and whether it went through the queue.

python direct_launches.py SHIM
"""

import ctypes
import os
import platform
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import shim

import clgemm

UPWARD = {"x86_64": 0x800, "aarch64": 0x400000}[platform.machine()]

state = shim.attach(sys.argv[1], "cpu")
a = np.random.default_rng(0).standard_normal((300, 300), np.float32)


def with_small_stack(function, *arguments):
    usual = threading.stack_size(128 << 10)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(function, *arguments).result()
    threading.stack_size(usual)
    return result


clgemm.gemm(a, a)
queued = with_small_stack(clgemm.gemm, a, a)


def check(name):
    launches = state.launches
    assert np.array_equal(clgemm.gemm(a, a), queued), name
    print(name, "queued" if state.launches > launches else "direct")


check("again")

# This sort has several arrays in local memory, which must not overlap.
w = clgemm.quant.quantize(a.reshape(3, 300, 100), bits=4, axis=1, block=32)
ids = np.arange(600).reshape(300, 2) % 3
assert np.array_equal(*(clgemm.quant.linear(a, w, experts=ids) for _ in range(2)))

# The pieces of a launch cover it once, wherever a result starts.
x = np.random.default_rng(1).integers(-9, 9, (1500, 1500)).astype("f")
for start in 0, 1, 31:
    out = np.full(start + x.size + 1, np.nan, "f")
    clgemm.gemm(x, x, out=out[start:-1].reshape(x.shape))
    assert np.array_equal(out[start:-1], (x @ x).ravel()) and np.isnan(out).sum() == start + 1

libm = ctypes.CDLL("libm.so.6")
libm.fesetround(UPWARD)
check("rounding_upward")
assert libm.fegetround() == UPWARD
libm.fesetround(0)

with ThreadPoolExecutor(4) as pool:
    assert all(np.array_equal(result, queued) for result in pool.map(clgemm.gemm, [a] * 200, [a] * 200))

with_small_stack(check, "small_stack")

# All that follows a queued launch is queued, until a wait.
resident = clgemm.to_device(a)
first = with_small_stack(clgemm.gemm, resident, resident)
launches = state.launches
second = clgemm.gemm(first, resident)
assert state.launches > launches
assert np.array_equal(second.numpy(), clgemm.gemm(queued, a))
check("after_a_wait")

# As PyTorch loads it. The team's threads start only if they are given the work.
ctypes.CDLL("libgomp.so.1", ctypes.RTLD_GLOBAL).omp_set_num_threads(3)
time.sleep(0.2)
threads = len(os.listdir("/proc/self/task"))
check("with_openmp")
assert len(os.listdir("/proc/self/task")) == threads + 2 or os.cpu_count() == 1

assert clgemm.default_device()._queue
check("shared_queue")
