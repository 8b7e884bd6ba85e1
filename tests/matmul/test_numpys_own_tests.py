"""The matmul tests that are installed with NumPy, run where they lie on clgemm.matmul.

Those of the `@` operator on NumPy's arrays never reach the function, and `axes` is a keyword of ufuncs.
"""

import re

import pytest

RUN_THEM = """
import importlib.util, sys
import clgemm, numpy, pytest

ON_OBJECTS = ("test_matmul_object", "test_matmul_empty", "test_matmul_exception_")

class WithoutObjectsAndLongDoubles:
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if not item.name.startswith(ON_OBJECTS)]
        for item in items:
            assert item.cls.matmul is clgemm.matmul
            item.cls.types = "".join(code for code in item.cls.types if code not in "gGO")

numpy.matmul = clgemm.matmul
core = "core" if numpy.__version__.startswith("1.") else "_core"
path = importlib.util.find_spec(f"numpy.{core}.tests.test_multiarray").origin
options = ["-q", "--assert=plain", "-p", "no:cacheprovider", "-c", sys.argv[1]]
sys.exit(pytest.main([*options, f"{path}::TestMatmul"], [WithoutObjectsAndLongDoubles()]))
"""


@pytest.mark.sweep
def test_numpys_matmul_tests_pass(run_python, tmp_path):
    pytest.importorskip("hypothesis")
    (tmp_path / "pytest.ini").touch()
    result = run_python("-c", RUN_THEM, tmp_path / "pytest.ini")
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 45
