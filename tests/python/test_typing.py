"""Type checkers pass a correct program, and catch each misspelt option or attribute."""

import json
import re
import sys
from pathlib import Path
from typing import get_args

import pytest

import clgemm
from clgemm import quant, typing

pytestmark = pytest.mark.unsanitized

PROGRAM = Path(__file__).with_name("typed_program.py")
WRONG_LINES = {
    number for number, line in enumerate(PROGRAM.read_text().splitlines(), 1) if line.endswith("  # wrong")
}


def test_mypy(run_python, tmp_path):
    pytest.importorskip("mypy")
    pytest.importorskip("pyopencl")
    options = ["--strict", "--config-file=", f"--cache-dir={tmp_path}"]
    report = run_python("-m", "mypy", *options, PROGRAM).stdout
    assert set(map(int, re.findall(r"typed_program\.py:(\d+): error", report))) == WRONG_LINES, report


def test_pyright(run_python):
    pytest.importorskip("pyright")
    pytest.importorskip("pyopencl")
    result = run_python("-m", "pyright", "--outputjson", "--pythonpath", sys.executable, PROGRAM)
    errors = [each for each in json.loads(result.stdout)["generalDiagnostics"] if each["severity"] == "error"]
    assert {error["range"]["start"]["line"] + 1 for error in errors} == WRONG_LINES, result.stdout


@pytest.mark.parametrize(
    ("literal", "call"),
    [
        (typing.Precision, lambda: clgemm.gemm([1.0], [1.0], precision="?")),
        (typing.ActivationName, lambda: clgemm.Activation("?")),
        (typing.Overflow, lambda: clgemm.gemmlowp([1], [1], overflow="?")),
        (typing.Rounding, lambda: quant.linear([1.0], quant.quantize([[1.0]]), rounding="?")),
        (typing.ActivationFormat, lambda: quant.linear([1.0], quant.quantize([[1.0]]), quantize_x="?")),
        (typing.FormatName, lambda: quant.quantize([1.0], format="?")),
    ],
)
def test_a_literal_has_the_names_that_are_taken(literal, call):
    with pytest.raises(ValueError, match="must be one of") as error:
        call()
    assert set(re.findall(r"\w+", str(error.value).split("must be one of")[1])) == set(get_args(literal))
