"""Fails each driver call and each allocation of a scenario in turn, and prints the names of those failed.

    python fault_sweep.py SHIM POSE {cold,warm,python} SCENARIO...

cold:   each trial is a process's first use of OpenCL, so it covers finding devices and building programs.
warm:   programs stay built, but each trial starts without operators, pools or staging memory.
python: as warm, with what the extension allocates through the interpreter too.
"""

import gc
import os
import sys
import traceback
from itertools import count

import fake_cuda
import numpy as np
import shim
from scenarios import CUDA_SCENARIOS, SCENARIOS, count_arrays

import clgemm

OUT_OF_RESOURCES, OUT_OF_HOST_MEMORY = -5, -6
# One call fails, or it and all that follow do, which defeats a retry and reaches the calls that clean up.
ONCE, FROM_THEN_ON = (1, OUT_OF_RESOURCES), (2**40, OUT_OF_HOST_MEMORY)
HELD = "(OpenCL objects, host blocks, arrays)"


def assert_right(results, expected):
    assert all(np.array_equal(*pair) for pair in zip(results, expected, strict=True)), "a wrong result"


def run_failing(call, index, failures, error_code):
    """Return what the call returned or raised."""
    state.failed_call, state.error_code = None, error_code
    state.calls, state.first_failure, state.end_failure = -(2**40), index, index + failures
    try:
        try:
            state.calls = 0
            return call()
        finally:
            state.end_failure = 0
    except Exception as error:
        return error


def trial(call, expected, index, mode):
    """Return the name of the call that failed, or None if the scenario makes no more than `index` calls."""
    outcome = run_failing(call, index, *mode)
    failed = state.failed_call and state.failed_call.decode()
    try:
        assert not state.is_using_host_memory, "it returned while a kernel could still use NumPy's memory"
        if not isinstance(outcome, Exception):
            assert_right(outcome, expected)
        elif mode == ONCE and failed and failed.startswith(("cl", "cu")):
            assert type(outcome) is (clgemm.NoDeviceError if failed == "cuInit" else clgemm.DeviceError), (
                repr(outcome)
            )
            assert failed in str(outcome) and "_OUT_OF_RESOURCES" in str(outcome), repr(outcome)
        else:
            assert failed and isinstance(outcome, MemoryError), repr(outcome)
        del outcome
        assert_right(call(), expected)
        assert not state.misused_call, f"a call was misused: {state.misused_call}"
    except Exception as error:
        raise AssertionError(f"after call {index}, {failed}, failed with {mode}") from error
    return failed


def holdings():
    """OpenCL objects, host blocks and arrays, once everything that can be let go has been."""
    gc.collect()
    # A new tuning table drops the cached operators. The table itself may stay until the context ends.
    clgemm._core.set_tuning(None, [])
    if state.cuda:
        # Other libraries' arrays are held until then.
        clgemm.synchronize()
    clgemm.release_memory()
    return state.live_objects, state.live_blocks, count_arrays()


def growth(before, after):
    return [second - first for first, second in zip(before, after, strict=True)]


def programs_built():
    return clgemm.default_device()._details["programs_built"]


def sweep_warm(call, expected, modes):
    assert_right(call(), expected)
    first, before = holdings(), holdings()
    usual = growth(first, before)
    for mode in modes:
        for index in count():
            built = programs_built()
            failed = trial(call, expected, index, mode)
            if programs_built() > built:
                # A retry in pieces took another kernel, which stays in the cache. A leak would recur.
                before = holdings()
                failed = trial(call, expected, index, mode)
            added = growth(before, before := holdings())
            assert added == usual, f"call {index}, {failed}, left {HELD} {added}, not {usual}"
            if not failed:
                break
            print(failed)


def in_child(function):
    """Return the words that `function` returns in a forked process."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writer, " ".join(map(str, function())).encode())
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    os.close(writer)
    with open(reader) as pipe:
        words = pipe.read().split()
    assert os.waitpid(child, 0)[1] == 0, "the trial's process failed"
    return words


def sweep_cold(call, expected):
    _, *clean = in_child(lambda: [trial(call, expected, 2**40, ONCE), *holdings()])
    for index in count():
        failed, *held = in_child(lambda index=index: [trial(call, expected, index, ONCE), *holdings()])
        if failed == "None":
            break
        assert held == clean, f"call {index}, {failed}, left {HELD} {held}, not {clean}"
        print(failed)


if __name__ == "__main__":
    library, pose, start, *names = sys.argv[1:]
    state = shim.attach(library, pose)
    if pose == "cuda":
        fake_cuda.install(state)
    prepared = [(SCENARIOS | CUDA_SCENARIOS)[name]() for name in names]
    gc.freeze()
    if start == "python":
        state.attach_to_python()
    for name, (call, expected) in zip(names, prepared, strict=True):
        print(name, file=sys.stderr)
        if start == "cold":
            sweep_cold(call, expected)
        else:
            sweep_warm(call, expected, [ONCE] if start == "python" else [ONCE, FROM_THEN_ON])
