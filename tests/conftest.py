import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import clgemm

ROOT = Path(__file__).parent.parent


def pytest_report_header():
    return f"clgemm device: {clgemm.default_device()}"


def pytest_configure():
    """The tests see the built-in rules, whatever the user has tuned."""
    os.environ["CLGEMM_CACHE_DIR"] = str(ROOT / "build" / "no-tuning")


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


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """Make one of the Makefile's C targets in a scratch folder, and give its path."""
    folder = tmp_path_factory.mktemp("build")

    def make(target):
        subprocess.run(
            ["make", "-s", f"BUILD={folder}", "CFLAGS=-O0", f"PYTHON={sys.executable}", folder / target],
            cwd=ROOT,
            check=True,
        )
        return folder / target

    return make
