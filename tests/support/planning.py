"""Plans for devices that are not here, from recorded facts: see c/plan_tool.c."""

import subprocess
from collections import namedtuple
from types import SimpleNamespace

CUBE = {"m": 4096, "n": 4096, "k": 4096, "prepared": 1}
HIGH, FAST = 1, 2

Step = namedtuple("Step", "entry groups group_size registers most_groups rough_ns")


class Refused(Exception):
    """By the planner."""


class Unknown(Exception):
    """An option or a value, to the tool."""


def run_tool(tool, **arguments):
    command = [tool, *(f"{key}={value}" for key, value in arguments.items())]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode in (1, 2):
        raise (Refused if result.returncode == 1 else Unknown)(result.stderr)
    result.check_returncode()
    return result.stdout.splitlines()


def make_plan(tool, **arguments):
    head, *lines = (line.split(" ") for line in run_tool(tool, **arguments))
    steps = [Step(entry, *map(int, numbers)) for entry, *numbers in lines]
    return SimpleNamespace(
        kernel=head[0],
        workspace=int(head[1]),
        splits=int(head[2]),
        entries=[step.entry for step in steps],
        steps=steps,
    )
