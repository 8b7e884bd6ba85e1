"""The folders of csrc depend one way, by what they include and by what they link to."""

import re
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"
GROUND = ["include", "base", "format", "targets"]
PLANNER = ["plan", "plan/operand", "plan/prologue", "plan/engine", "plan/select", "plan/op"]
# A layer may use itself, and those before it in any of these.
STACKS = [[*GROUND, *PLANNER, "ops"], [*GROUND, "runtime", "ops"], ["include", "python"]]
LAYERS = {layer for stack in STACKS for layer in stack}


def layer_of(path):
    return next(str(folder) for folder in Path(path).parents if str(folder) in LAYERS)


def may_use(user, used):
    user, used = layer_of(user), layer_of(used)
    return any(user in stack and used in stack[: stack.index(user) + 1] for stack in STACKS)


def files(pattern):
    return [path.relative_to(CSRC) for path in CSRC.rglob(pattern)]


@pytest.fixture(scope="module")
def symbols(built):
    """The names that each source of the library defines, and those that it leaves undefined."""
    folder = built("libclgemm.a").parent / "csrc"
    sources = [path for path in files("*.c") if layer_of(path) != "python"]
    listings = {
        s: subprocess.check_output(["nm", "-g", folder / s.with_suffix(".o")], text=True) for s in sources
    }
    homes = {name: s for s, text in listings.items() for name in re.findall(r"[^U] (clg_\w+)", text)}
    return homes, [(s, name) for s, text in listings.items() for name in re.findall(r"U (clg_\w+)", text)]


def test_includes_point_one_way():
    includes = [
        (path, header)
        for path in files("*.[ch]")
        for header in re.findall(r'#include "(.*)"', (CSRC / path).read_text())
        if (CSRC / header).exists()
    ]
    assert includes and [pair for pair in includes if not may_use(*pair)] == []


def test_symbols_point_one_way(symbols):
    homes, uses = symbols
    assert uses and [(s, name) for s, name in uses if name in homes and not may_use(s, homes[name])] == []


def test_operands_are_only_described(symbols):
    launching = {layer_of(source) for source, name in symbols[1] if name == "clg_add_dispatch"}
    assert launching and "plan/operand" not in launching


@pytest.mark.parametrize("name", ["executor.c", "buffer.c", "program_cache.c", "waiting.c"])
def test_only_the_driver_stands_between_a_run_and_opencl(name):
    assert not re.findall(r"\bcl[A-Z]\w+", (CSRC / "runtime" / name).read_text())
