"""The pickle format: a version, a public class's name within clgemm, and values that no device is part of.

Stored pickles name `restore` in this module, so neither may move.
"""

from operator import attrgetter
from typing import Any

FORMAT_VERSION = 1


def reduce(name: str, state: dict[str, Any]) -> tuple[Any, ...]:
    return restore, (FORMAT_VERSION, name, state)


def restore(version: int, name: str, state: dict[str, Any]) -> Any:
    import clgemm

    if version > FORMAT_VERSION:
        raise ValueError(
            f"this {name} was pickled in format {version}, but clgemm {clgemm.__version__} "
            f"reads formats up to {FORMAT_VERSION}; upgrade clgemm"
        )
    return attrgetter(name)(clgemm)._from_state(state)
