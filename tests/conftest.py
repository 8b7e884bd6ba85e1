import fcntl
import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import llvmpipe
import numpy as np
import planning
import pytest
import shim

import clgemm

ROOT = Path(__file__).parent.parent
# `make oclgrind` names this folder, whose tests mean little on another device.
collect_ignore = ["oclgrind"]
# docs/testing.md says what CI does with each tier.
TIERS = {
    "sweep": "builds many programs, so CI builds them without the optimizer",
    "intel": "CI also runs it on Intel's runtime",
    "unsanitized": "is slow and reaches no further C code, so CI's sanitized run leaves it out",
    "thorough": "builds programs for one more combination, so CLGEMM_SHORT=1 leaves it out, as in CI",
}
TIERS_OF_FOLDERS = {
    "c": "unsanitized",
    "dask": "sweep",
    "docs": "unsanitized",
    "quant": "sweep",
    "quant/checkpoints": "unsanitized",
    "search": "sweep",
    "pytorch": "transformers",  # A folder named torch would pass for the package where that is missing.
    "variants": "sweep",
}


def pytest_addoption(parser):
    parser.addoption("--pose", choices=shim.POSES, help="make the device pass for another kind")
    parser.addoption("--examples", type=int, default=6, help="examples for each Hypothesis test")
    parser.addoption("--require-tools", action="store_true", help="fail a test that lacks a tool or package")


def pytest_configure(config):
    for name, meaning in TIERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")
    # The tests see the built-in rules, whatever the user has tuned.
    os.environ["CLGEMM_CACHE_DIR"] = str(ROOT / "build" / "no-tuning")
    if config.option.pose:
        config.shim = shim.attach(make_target("libshim.so"), config.option.pose)
    if (variables := variables_for_pyopencl()) and importlib.util.find_spec("pyopencl"):
        # Its loader reads them once. Everything else must still find the runtime as users' programs do.
        with mock.patch.dict(os.environ, variables):
            importlib.import_module("pyopencl").get_platforms()


def variables_for_pyopencl():
    """PyOpenCL has a loader of its own, which does not know the runtime of the `cpu` extra."""
    runtime = Path(sys.prefix, "lib", "libintelocl.so")
    return {"OCL_ICD_VENDORS": str(runtime)} if runtime.exists() and not shim.can_wrap_a_device() else {}


@pytest.fixture
def pyopencl_variables():
    return variables_for_pyopencl()


def pytest_ignore_collect(collection_path, config):
    """Spares importing a folder whose tier is left out."""
    wanted = config.option.markexpr
    left_out = [] if " or " in wanted or "(" in wanted else re.findall(r"not (\w+)", wanted)
    folders = [ROOT / "tests" / folder for folder, tier in TIERS_OF_FOLDERS.items() if tier in left_out]
    return collection_path in folders or None


def pytest_itemcollected(item):
    for folder, tier in TIERS_OF_FOLDERS.items():
        if item.path.is_relative_to(ROOT / "tests" / folder):
            item.add_marker(tier)


def pytest_collection_modifyitems(config, items):
    if os.environ.get("CLGEMM_SHORT") == "1":
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("thorough")])
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]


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
def pytest_runtest_call(item):
    """Mesa's llvmpipe has small work-groups, short loops and no float64. What needs more is refused."""
    if (why := llvmpipe.why_unfit(item.name)) and clgemm.default_device().name.startswith("llvmpipe"):
        pytest.skip(f"llvmpipe: {why}")
    try:
        return (yield)
    except (ValueError, TypeError) as error:
        is_beyond = re.search("work-group is too large for the device|long loops|has no float64", str(error))
        if is_beyond and clgemm.default_device().name.startswith("llvmpipe"):
            pytest.skip(f"llvmpipe: {is_beyond[0]}")
        raise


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
def plan(built):
    return functools.partial(planning.make_plan, built("plan_tool"))


@pytest.fixture
def run_with_shim(built, run_python):
    """Run a script of support/, which is given the shim's path, and return the words that it prints."""
    if not shim.can_wrap_a_device():
        pytest.skip("missing a runtime that is registered with the system's loader")

    def run(script, *arguments, **variables):
        result = run_python(
            ROOT / "tests" / "support" / script,
            built("libshim.so"),
            *arguments,
            **{"CLGEMM_DEVICE": "0", **variables},
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.split()

    return run
