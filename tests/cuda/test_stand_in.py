"""CUDA without a GPU. The checks in stand_in/ need a process whose device poses as "cuda"."""

import os
import subprocess
from pathlib import Path

import pytest
import shim

HERE = Path(__file__).parent
pytestmark = pytest.mark.skipif(
    not shim.can_wrap_a_device(), reason="missing a runtime that is registered with the system's loader"
)
UNOPTIMIZED = {"POCL_EXTRA_BUILD_FLAGS": "-cl-opt-disable"}


def test_the_checks(built, run_python):
    """Those of opening come first, while CUDA is unused."""
    built("libshim.so")
    files = [HERE / "stand_in" / f"check_{name}.py" for name in ("opening", "streams", "graphs")]
    options = ["--pose", "cuda", "-q", "--capture=sys", "-p", "no:cacheprovider"]
    result = run_python(
        "-m", "pytest", *options, *files, CLGEMM_DEVICE="0", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", **UNOPTIMIZED
    )
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr


@pytest.mark.unsanitized
def test_the_c_api(built, tmp_path):
    """The shim's references to the interpreter are never bound."""
    library, csrc, program = built("libclgemm.so"), HERE.parents[1] / "csrc", tmp_path / "test_cuda"
    folders = [f"-I{csrc}/include", f"-I{HERE.parent}/support"]
    linked = [library, built("libshim.so"), "-Wl,--allow-shlib-undefined"]
    subprocess.run(["cc", *folders, HERE.parent / "c" / "test_cuda.c", *linked, "-o", program], check=True)
    result = subprocess.run([program, library], capture_output=True, text=True, env=os.environ | UNOPTIMIZED)
    assert (result.returncode, result.stderr) == (0, "")
