"""The blocks fenced as `python` in a page run as pasted, in order. What cannot run is fenced as `text`."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SNIPPET = re.compile(r"^( *)```(?:python3?|py)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)


def script_of(text):
    """The page's snippets, each on the lines that it has there, so that a traceback points into the page."""
    script = ""
    for snippet in SNIPPET.finditer(text):
        script += "\n" * (text.count("\n", 0, snippet.start(2)) - script.count("\n"))
        script += textwrap.dedent(snippet[2])
    return script


PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if script_of(page.read_text("utf-8"))
]


def test_snippets_keep_their_lines():
    page = (
        "```python\na = 1\n```\n```text\nf(x, *, y)\n```\n- Then:\n  ```python\n  if a:\n      b = 2\n  ```\n"
    )
    assert script_of(page) == "\na = 1\n\n\n\n\n\n\nif a:\n    b = 2\n"
    assert ROOT / "README.md" in PAGES


def marked(page):
    needs_torch = "import torch" in script_of(page.read_text("utf-8"))
    return pytest.param(page, marks=[pytest.mark.transformers] * needs_torch, id=page.name)


@pytest.mark.sweep
@pytest.mark.parametrize("page", list(map(marked, PAGES)))
def test_snippets_run(page, run_python, tmp_path, monkeypatch, pyopencl_variables):
    """Each page has its own process and folder, since a snippet may tune, save or set the default device."""
    monkeypatch.chdir(tmp_path)
    script = f"exec(compile({script_of(page.read_text('utf-8'))!r}, {str(page)!r}, 'exec'))"
    variables = pyopencl_variables if "import pyopencl" in script else {}
    result = run_python("-c", script, CLGEMM_CACHE_DIR=str(tmp_path), MPLBACKEND="agg", **variables)
    if absent := re.search(
        r"^ModuleNotFoundError: No module named '(?!clgemm)(.*)'", result.stderr, re.MULTILINE
    ):
        pytest.skip(f"missing {absent[1]}")
    assert result.returncode == 0, result.stderr
