"""The pickle format: a version, a public class's name within clgemm, and values that no device is part of.

Stored pickles name `restore` in this module, so neither may move. An object is written in the oldest format
that holds it, so that older releases read what they can, and refuse the rest by name.
"""

from operator import attrgetter
from typing import Any

# The classes that have a format 2, in which arrays are packed bytes. All others have only format 1.
_PACKED = ("quant.QParams", "quant.QuantizedArray")


def reduce(name: str, state: dict[str, Any], version: int = 1) -> tuple[Any, ...]:
    return restore, (version, name, state)


def restore(version: int, name: str, state: dict[str, Any]) -> Any:
    import clgemm

    newest = 2 if name in _PACKED else 1
    if version > newest:
        raise ValueError(
            f"this {name} was pickled in format {version}, but clgemm {clgemm.__version__} "
            f"reads formats up to {newest}; upgrade clgemm"
        )
    cls = attrgetter(name)(clgemm)
    return cls._from_packed_state(state) if version == 2 else cls._from_state(state)
