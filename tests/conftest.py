import fcntl
import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import shim

import clgemm

ROOT = Path(__file__).parent.parent
# `make oclgrind` names this folder, whose tests mean little on another device.
collect_ignore = ["oclgrind"]
# Parts of the names of the kernels that the rules of a CPU with AVX2 never choose.
UNCHOSEN_KERNELS = ("tiled", "blocks", "_group", "cpu128_1")
# The files whose point is what a kernel computes, or how a runtime treats host memory.
KERNEL_FILES = {"arrays", "gemm", "gemmlowp", "topk", "variants", "weights"}
SWEEP_FILES = {"frameworks", "quant_frameworks"}


def pytest_addoption(parser):
    parser.addoption("--pose", choices=shim.POSES, help="make the device pass for another kind")
    parser.addoption("--examples", type=int, default=6, help="examples for each Hypothesis test")
    parser.addoption("--require-tools", action="store_true", help="fail a test that lacks a tool or package")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep: builds many programs, so CI runs it on one runtime only")
    config.addinivalue_line("markers", "once: would learn little from a second runtime, so CI gives it one")
    # The tests see the built-in rules, whatever the user has tuned.
    os.environ["CLGEMM_CACHE_DIR"] = str(ROOT / "build" / "no-tuning")
    if config.option.pose:
        shim.attach(make_target("libshim.so"), config.option.pose)


def pytest_collection_modifyitems(items):
    for item in items:
        kernel = str(item.callspec.params.get("kernel")) if hasattr(item, "callspec") else ""
        file = item.path.stem.removeprefix("test_")
        if file in SWEEP_FILES or any(part in kernel for part in UNCHOSEN_KERNELS):
            item.add_marker("sweep")
        if file not in KERNEL_FILES and not item.get_closest_marker("sweep"):
            item.add_marker("once")


def pytest_report_header():
    return f"clgemm device: {clgemm.default_device()}\nclgemm extension: {clgemm._core.__file__}"


def fail_if_a_tool_is_missing(report, config):
    """The reason for such a skip starts with "missing", or comes from importorskip."""
    if config.option.require_tools and report.skipped and isinstance(report.longrepr, tuple):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if reason.startswith(("missing", "could not import")):
            report.outcome, report.longrepr = "failed", reason
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return fail_if_a_tool_is_missing((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return fail_if_a_tool_is_missing((yield), collector.config)


@pytest.fixture(autouse=True)
def fail_on_an_oclgrind_report(request):
    """Oclgrind only prints what it finds."""
    if clgemm.default_device().platform != "Oclgrind":
        yield
        return
    capture = request.getfixturevalue("capfd")
    yield
    clgemm.synchronize()
    reports = re.sub(r"\d+ warnings? generated\.\n", "", capture.readouterr().err)
    assert not reports, reports


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def run_python():
    """Run a script in a new interpreter, with extra environment variables."""

    def run(*arguments, **variables):
        return subprocess.run(
            [sys.executable, *arguments],
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            timeout=300,
        )

    return run


def make_target(target):
    """Make one of the Makefile's C targets, and give its path. Parallel workers share the folder."""
    if not (shutil.which("make") and shutil.which("cc")):
        pytest.skip("missing make or a C compiler")
    folder = ROOT / "build" / "tests"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        command = ["make", "-s", f"BUILD={folder}", "CFLAGS=-O0", f"PYTHON={sys.executable}", folder / target]
        subprocess.run(command, cwd=ROOT, env={**os.environ, "MAKEFLAGS": "", "LD_PRELOAD": ""}, check=True)
    return folder / target


@pytest.fixture(scope="session")
def built():
    return functools.cache(make_target)


@pytest.fixture
def run_with_shim(built, run_python):
    """Run a script of this folder, which is given the shim's path, and return the words that it prints."""
    if not shim.can_wrap_a_device():
        pytest.skip("missing a runtime that is registered with the system's loader")

    def run(script, *arguments, **variables):
        result = run_python(
            ROOT / "tests" / "support" / script,
            built("libshim.so"),
            *arguments,
            CLGEMM_DEVICE="0",
            **variables,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    return run
