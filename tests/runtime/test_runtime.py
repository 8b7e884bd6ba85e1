"""Devices, processes and threads."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from reference import needs_opencl_queue

import clgemm

pytestmark = pytest.mark.unsanitized

POCL = "Portable Computing Language"
needs_pocl = pytest.mark.skipif(
    all(d.platform != POCL for d in clgemm.devices()), reason="the test sets PoCL's options"
)
PRELUDE = "import numpy as np, clgemm\nones = np.ones((4, 4), 'f4')\n"


@needs_opencl_queue
def test_selectors():
    default = clgemm.default_device()
    index = clgemm.devices().index(default)
    for selector in [default, index, str(index), default.type, default.name.upper()]:
        assert clgemm.empty(1, "uint8", selector).device.type == default.type
    with pytest.raises(ValueError, match="no device matches 'abacus'; the devices are 0: "):
        clgemm.set_default_device("abacus")
    for index in [-1, 99]:
        with pytest.raises(ValueError, match="there is no device"):
            clgemm.synchronize(index)
    with pytest.raises(TypeError, match="device must be"):
        clgemm.empty(1, "uint8", 0.0)
    assert clgemm.default_device() is default


def test_a_gpu_is_preferred(run_python):
    result = run_python("-c", "import clgemm; print(clgemm.default_device().type)", CLGEMM_DEVICE="")
    assert result.stdout.strip() == ("gpu" if any(d.type == "gpu" for d in clgemm.devices()) else "cpu")


@needs_pocl
def test_resident_operands_choose_the_device(run_python):
    script = (
        PRELUDE
        + """
first, second = [d for d in clgemm.devices() if d.type == 'cpu'][:2]
x, y = clgemm.to_device(ones, first), clgemm.to_device(ones, second)
assert clgemm.gemm(y, ones).device is second
assert clgemm.to_device(x, second).device is second
clgemm.set_default_device(second)
assert clgemm.to_device(ones).device is second
for options in [{'c': y}, {'device': second}, {'out': y}]:
    try:
        clgemm.gemm(x, x, **options)
    except ValueError as error:
        print('to_device' in str(error))
"""
    )
    result = run_python("-c", script, POCL_DEVICES="pthread pthread basic basic")
    assert result.stdout.split() == ["True"] * 3, result.stderr


def test_info(run_python):
    result = run_python("-m", "clgemm", "info")
    assert all(device.name in result.stdout for device in clgemm.devices())
    assert result.stdout.count("[default]") == 1
    refused = run_python("-m", "clgemm", "info", CLGEMM_DEVICE="abacus")
    assert refused.returncode == 1 and refused.stderr.startswith("clgemm: CLGEMM_DEVICE: no device matches")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_import_loads_no_opencl(run_python):
    maps = run_python("-c", "import clgemm; print(open('/proc/self/maps').read())").stdout.lower()
    assert "_core" in maps and not any(
        name in maps for name in ("libopencl", "libpocl", "libintelocl", "libnvidia")
    )


@pytest.mark.skipif(
    any(d.platform == "NVIDIA CUDA" for d in clgemm.devices())
    or any(Path(sys.prefix, "lib").glob("lib*ocl.so*")),
    reason="has a runtime that needs no registration",
)
def test_without_a_driver_the_error_says_what_to_install(run_python, tmp_path):
    script = (
        PRELUDE + "print(clgemm.devices(), bool(clgemm.Gemm.validate(ones, ones)))\nclgemm.gemm(ones, ones)"
    )
    result = run_python("-c", script, OCL_ICD_VENDORS=str(tmp_path))
    assert result.stdout == "[] False\n"
    assert all(text in result.stderr for text in ("NoDeviceError", "intel-opencl-rt", "pocl-opencl-icd"))


def test_a_forked_child_gets_an_error(run_python):
    script = (
        PRELUDE
        + """
import os
kept, weights, op = clgemm.gemm(clgemm.to_device(ones), ones), clgemm.prepare(ones), clgemm.Gemm(ones, ones)
calls = [
    lambda: clgemm.gemm(ones, ones),
    lambda: clgemm.gemmlowp(ones.astype('i1'), ones.astype('i1')),
    lambda: clgemm.topk(ones, 1),
    lambda: clgemm.requantize([1], clgemm.Requantize(1)),
    lambda: clgemm.to_device(ones),
    lambda: clgemm.empty(1, 'u1'),
    lambda: clgemm.prepare(ones),
    lambda: op(kept, kept),
    kept.numpy,
    weights.numpy,
    clgemm.synchronize,
]
if os.fork() == 0:
    for call in calls:
        try:
            call()
        except clgemm.DeviceError as error:
            print('spawn' in str(error), flush=True)
    del kept, weights, op, calls, call
    clgemm.release_memory()
    os._exit(0)
print(os.wait()[1] == 0 and (clgemm.gemm(kept, ones).numpy() == 16).all())
"""
    )
    assert run_python("-c", script).stdout.split() == ["True"] * 12


def test_a_forked_pool_reports_the_error_for_what_it_is_sent(run_python):
    script = (
        PRELUDE
        + """
import multiprocessing, operator
sent = [clgemm.prepare(ones), clgemm.to_device(ones), clgemm.PackedFilters(ones[None, None])]
tasks = [(f, (ones, x)) for x in sent[:2] for f in (clgemm.gemm, clgemm.matmul, operator.matmul)]
tasks += [(clgemm.conv2d, (ones[None, None], sent[2])), (np.asarray, (sent[1],))]
with multiprocessing.get_context("fork").Pool(1) as pool:
    for task in tasks:
        try:
            pool.apply_async(*task).get(60)
        except clgemm.DeviceError as error:
            print('spawn' in str(error))
    print(np.array_equal(pool.apply(operator.getitem, (sent, 1)), ones))
"""
    )
    result = run_python("-c", script)
    assert result.stdout.split() == ["True"] * 9, result.stderr


@pytest.mark.parametrize(
    "ending",
    [
        "x = clgemm.to_device(np.ones((700, 700), 'f4'))\ny = clgemm.gemm(x, x)",
        "cycle = [clgemm.prepare(ones), clgemm.Gemm(ones, ones), clgemm.to_device(ones).T]\ncycle += [cycle]",
        """
import threading
big, started = np.ones((300, 300), 'f4'), threading.Event()
def work():
    while True:
        clgemm.gemm(big, big)
        started.set()
threading.Thread(target=work, daemon=True).start()
started.wait()
""",
    ],
    ids=["work in flight", "live objects", "a busy daemon thread"],
)
def test_exit_is_quiet(run_python, ending):
    result = run_python("-c", PRELUDE + ending)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_threads_from_a_cold_start(run_python):
    script = (
        PRELUDE
        + """
from concurrent.futures import ThreadPoolExecutor
def work(value):
    a, x = np.full((150, 200), value, 'i1'), np.full((150, 150), value, 'f4')
    shared = operators.setdefault('gemm', clgemm.Gemm(x, x, kernel='reshaped_only_rhs'))
    for turn in range(30):
        assert (clgemm.gemmlowp(a, a.T, b_zero_point=1) == 200 * value * (value - 1)).all()
        assert (shared(clgemm.to_device(x), x).numpy() == 150 * value**2).all()
        # More shapes than the cache of operators holds.
        assert clgemm.topk(np.arange(30 * value + turn + 1, dtype='f4'), 1).indices == 30 * value + turn
        if turn == value:
            clgemm.release_memory()
    return True
operators = {}
print(all(ThreadPoolExecutor(8).map(work, range(8))))
"""
    )
    result = run_python("-c", script)
    assert result.stdout == "True\n", result.stderr


def test_other_threads_run_during_a_build(run_python, tmp_path):
    script = (
        PRELUDE
        + """
import sys, threading, time
clgemm.synchronize(clgemm.to_device(ones).device)
sys.setswitchinterval(100)
for call in [lambda: clgemm.Gemm(ones, ones), lambda: clgemm.gemm(big, big)]:
    big = np.ones((1500, 1500), 'f4')
    progress = []
    worker = threading.Thread(target=lambda: (call(), progress.append('worker')))
    worker.start()
    progress.append('main')
    worker.join()
    print(progress[0])
"""
    )
    assert run_python("-c", script).stdout.split() == ["main", "main"]


SMALL_STACKS = """
import numpy as np, clgemm
a, b = np.ones((300, 70), 'f4'), np.ones((70, 300), 'f4')
print((clgemm.gemm(a, b) == 70).all(), clgemm.Gemm.validate(a, b, kernel='tiled_256x128x8').message)
"""


@needs_pocl
@pytest.mark.unsanitized
def test_threads_with_small_stacks():
    command = ["sh", "-c", 'ulimit -s 256 && exec "$@"', "sh", sys.executable, "-c", SMALL_STACKS]
    output = subprocess.check_output(command, env={**os.environ, "CLGEMM_DEVICE": POCL}, text=True)
    assert output.startswith("True ") and "work-group is too large" in output


@needs_pocl
def test_a_device_with_small_work_groups(run_python):
    script = (
        PRELUDE
        + """
a, b = np.ones((3, 2048), 'f4'), np.ones((2048, 1000), 'f4')
sums = clgemm.gemmlowp(a.astype('u1') + 1, clgemm.prepare(b.astype('i1')), a_zero_point=1)
assert (sums == 2048).all()
assert clgemm.topk(np.arange(99999, dtype='f4'), 2).indices.tolist() == [99998, 99997]
print((clgemm.gemm(a, b) == 2048).all(), clgemm.Gemm.validate(a, b, kernel='tiled_64x64x16').message)
"""
    )
    result = run_python("-c", script, POCL_MAX_WORK_GROUP_SIZE="32", CLGEMM_DEVICE=POCL)
    assert result.stdout.startswith("True ") and "work-group is too large" in result.stdout
