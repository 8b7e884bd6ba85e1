"""The report of what quantizing left alone."""

from collections.abc import Iterator, Mapping
from typing import Any

from clgemm import _pickling


class LeftInFloat(Mapping[str, str]):
    """The reason for each layer whose weights or activations stayed in float. It prints as a table.

    >>> LeftInFloat({"head": "it is in skip", "up": "ConvTranspose is not a layer"})
    head  it is in skip
    up    ConvTranspose is not a layer
    """

    def __init__(self, reasons: Mapping[str, str]) -> None:
        self._reasons = dict(reasons)

    def __getitem__(self, name: str) -> str:
        return self._reasons[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._reasons)

    def __len__(self) -> int:
        return len(self._reasons)

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return (
            "\n".join(f"{name:{width}}  {why}" for name, why in self.items()) or "nothing was left in float"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce("quant.LeftInFloat", {"reasons": self._reasons})

    @classmethod
    def _from_state(cls, state: dict[str, Any]) -> "LeftInFloat":
        return cls(state["reasons"])
