"""The pickle format: a version, a public class's name within clgemm, and values that no device is part of.

Stored pickles name `restore` in this module, so neither may move.
"""

import os
from operator import attrgetter
from typing import Any, NoReturn

VERSION = 3
# Version 1 held the arguments of these classes' constructors. All other states have only gained keys.
_MADE_BY_CONSTRUCTOR = {(1, "quant.QParams"), (1, "quant.QuantizedArray")}
_IMPORTING_PROCESS = os.getpid()


class _Stranded:
    """Stands for an object that a forked worker could not put on a device, and raises why at any use.

    A pool's worker that fails while it unpickles a task dies, and its parent then waits for ever.
    """

    def __init__(self, error: Exception, pickled: tuple[Any, ...]) -> None:
        self._error, self._pickled = error, pickled

    def _fail(self, *arguments: Any, **options: Any) -> NoReturn:
        raise type(self._error)(*self._error.args)

    __getattr__ = __array__ = __array_ufunc__ = __dlpack__ = __call__ = __getitem__ = __len__ = _fail
    __matmul__ = __rmatmul__ = __eq__ = __float__ = __int__ = _fail
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, self._pickled

    def __repr__(self) -> str:
        return f"<clgemm.{self._pickled[1]} on no device: {self._error}>"


def reduce(name: str, state: dict[str, Any]) -> tuple[Any, ...]:
    return restore, (VERSION, name, state)


def restore(version: int, name: str, state: dict[str, Any]) -> Any:
    import clgemm

    if version > VERSION:
        raise ValueError(
            f"this {name} was pickled in format {version}, but clgemm {clgemm.__version__} "
            f"reads formats up to {VERSION}; upgrade clgemm"
        )
    cls = attrgetter(name)(clgemm)
    try:
        return cls(**state) if (version, name) in _MADE_BY_CONSTRUCTOR else cls._from_state(state)
    except clgemm.DeviceError as error:
        if os.getpid() == _IMPORTING_PROCESS:
            raise
        return _Stranded(error, (version, name, state))
