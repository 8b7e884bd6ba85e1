"""The pickle format: a version, a public class's name within clgemm, and values that no device is part of.

Stored pickles name `restore` in this module, so neither may move. An object is written in the oldest format
that holds it, so that older releases read what they can, and refuse the rest by name.
"""

from operator import attrgetter
from typing import Any

# The classes whose format 2 holds arrays as packed bytes.
_PACKED = ("quant.QParams", "quant.QuantizedArray")
# All others have only format 1.
_HAVE_FORMAT_2 = (*_PACKED, "DeviceArray")


def reduce(name: str, state: dict[str, Any], version: int = 1) -> tuple[Any, ...]:
    return restore, (version, name, state)


def restore(version: int, name: str, state: dict[str, Any]) -> Any:
    import clgemm

    newest = 2 if name in _HAVE_FORMAT_2 else 1
    if version > newest:
        raise ValueError(
            f"this {name} was pickled in format {version}, but clgemm {clgemm.__version__} "
            f"reads formats up to {newest}; upgrade clgemm"
        )
    cls = attrgetter(name)(clgemm)
    return cls._from_packed_state(state) if version == 2 and name in _PACKED else cls._from_state(state)
