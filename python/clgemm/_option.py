"""What the option objects have in common."""

from typing import Any, NoReturn

import numpy as np

from clgemm import _pickling


class Option:
    """An immutable value that compares, prints and pickles as the arguments that make it."""

    _arguments: dict[str, Any]

    def _freeze(self, arguments: dict[str, Any], **attributes: Any) -> None:
        vars(self).update({**arguments, **attributes, "_arguments": arguments})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "Option":
        return cls(**state)

    def _key(self) -> tuple[Any, ...]:
        return tuple(
            (value.shape, tuple(value.ravel().tolist())) if isinstance(value, np.ndarray) else value
            for value in self._arguments.values()
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; make a new one to change {name}")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Option) and type(other) is type(self) and other._key() == self._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce(type(self).__name__, self._arguments)

    def __repr__(self) -> str:
        with np.printoptions(threshold=8):
            shown = [f"{name}={value!r}" for name, value in self._arguments.items() if value is not None]
        return f"{type(self).__name__}({', '.join(shown)})"
