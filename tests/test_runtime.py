"""Devices, processes and threads."""

import sys
from pathlib import Path

import numpy as np
import pytest
from reference import ON_GPU

import clgemm

POCL = "Portable Computing Language"
needs_pocl = pytest.mark.skipif(all(d.platform != POCL for d in clgemm.devices()), reason="needs PoCL")
PRELUDE = "import numpy as np, clgemm\nones = np.ones((4, 4), 'f4')\n"


def test_selectors():
    default = clgemm.default_device()
    index = clgemm.devices().index(default)
    for selector in [default, index, str(index), default.type, default.name.upper()]:
        assert clgemm.empty(1, "uint8", selector).device.type == default.type
    with pytest.raises(ValueError, match="no device matches 'abacus'; the devices are 0: "):
        clgemm.set_default_device("abacus")
    for index in [-1, 99, 2**70]:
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
kept = clgemm.gemm(clgemm.to_device(ones), ones)
if os.fork() == 0:
    for call in [lambda: clgemm.gemm(ones, ones), lambda: clgemm.topk(ones, 1), kept.numpy]:
        try:
            call()
        except clgemm.DeviceError as error:
            print('spawn' in str(error), flush=True)
    del kept, call
    os._exit(0)
os.wait()
"""
    )
    assert run_python("-c", script).stdout.split() == ["True"] * 3


def test_exit_is_quiet_with_work_in_flight(run_python):
    result = run_python(
        "-c", PRELUDE + "x = clgemm.to_device(np.ones((700, 700), 'f4'))\ny = clgemm.gemm(x, x)"
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_threads_from_a_cold_start(run_python):
    script = (
        PRELUDE
        + """
from concurrent.futures import ThreadPoolExecutor
def work(value):
    a = np.full((150, 200), value, 'i1')
    expected = 200 * value * (value - 1)
    return all((clgemm.gemmlowp(a, a.T, b_zero_point=1) == expected).all() for _ in range(30))
print(all(ThreadPoolExecutor(8).map(work, range(8))))
"""
    )
    assert run_python("-c", script).stdout == "True\n"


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


@needs_pocl
def test_a_device_with_small_work_groups(run_python):
    script = (
        PRELUDE
        + """
a, b = np.ones((3, 2048), 'f4'), np.ones((2048, 1000), 'f4')
print((clgemm.gemm(a, b) == 2048).all(), clgemm.Gemm.validate(a, b, kernel='tiled_64x64x16').message)
"""
    )
    result = run_python("-c", script, POCL_MAX_WORK_GROUP_SIZE="32", CLGEMM_DEVICE=POCL)
    assert result.stdout.startswith("True ") and "work-group is too large" in result.stdout


def test_the_pool_is_bounded_and_can_be_released():
    device = clgemm.default_device()
    size = (200 if ON_GPU else 60) << 20
    for step in range(30):
        clgemm.empty(size + step * size // 8, "uint8")
    assert 0 < device._details["pooled_bytes"] <= device._details["memory_bytes"] / 16
    clgemm.release_memory()
    assert device._details["pooled_bytes"] == 0
    assert clgemm.gemm(np.float32([2]), np.float32([3])) == 6


def test_calls_keep_no_references():
    a, bias, stage = np.ones((4, 4), np.int8), np.arange(4), clgemm.Requantize(0.5)
    resident, out = clgemm.to_device(a), np.empty((4, 4), np.int8)
    watched = [a, bias, stage, resident, out]
    before = [sys.getrefcount(x) for x in watched]
    for _ in range(50):
        clgemm.gemmlowp(a, resident, bias, a_zero_point=bias, output=stage, out=out)
        assert not clgemm.GemmLowp.validate(resident, a, bias, output=stage, out=out[1:])
    assert [sys.getrefcount(x) for x in watched] == before
