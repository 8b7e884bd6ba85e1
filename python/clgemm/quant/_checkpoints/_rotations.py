"""The transform_config of compressed-tensors, as far as it is a QuantizedArray's rotation.

A "hadamard" transform at a layer's "input" multiplies each `head_dim` activations by Sylvester's matrix over
its norm, as linear() does. That matrix is its own inverse, so `inverse` changes nothing. Transforms at
"weight_input" and "weight_output" are in the stored weights already.
"""

import functools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from clgemm.quant._checkpoints._compressed_tensors import is_slow_pattern, matches, module_name
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings, section, whole_number
from clgemm.quant._checkpoints._transformers import is_linear
from clgemm.quant._quantized import QuantizedArray


def _inputs(group: Settings) -> list[Settings]:
    return [use for use in group["apply"] if use["location"] == "input"]


def transform_groups(settings: Settings, *, online: bool) -> dict[str, Settings]:
    """Return the groups that rotate activations, or the others. The settings must be understood."""
    groups = section(section(settings, "transform_config"), "config_groups")
    return {name: group for name, group in groups.items() if bool(_inputs(group)) == online}


def groups_of(sizes: Mapping[str, int]) -> dict[str, Settings]:
    """Return the groups that give each module its rotation. The package makes the matrices itself."""
    groups = {}
    for size in sorted({*sizes.values()}):
        targets = [module for module in sizes if sizes[module] == size]
        uses = [
            {"targets": targets, "location": "input", "inverse": False},
            {"targets": targets, "location": "weight_input", "inverse": True},
        ]
        groups[f"hadamard_{size}"] = {"type": "hadamard", "head_dim": size, "apply": uses}
    return groups


def _listed(use: Settings, key: str) -> list[str]:
    names: Any = use.get(key) or []
    return [str(name) for name in (names if isinstance(names, list) else [names])]


def _prefixes(name: str) -> Iterator[str]:
    while name:
        yield name
        name = name.rpartition(".")[0]


def _is_sylvesters(matrix: Stored) -> bool:
    side = max(matrix.shape, default=0)
    if matrix.shape != (side, side) or side & side - 1:
        return False
    factors = [np.array([[1, 1], [1, -1]], np.int8)] * (side.bit_length() - 1)
    return np.array_equal(matrix.array(), functools.reduce(np.kron, factors, np.ones((1, 1), np.int8)))


class Rotations:
    """The rotation of each of a file's layers, or a ValueError if that is not certain."""

    def __init__(
        self,
        settings: Settings,
        tensors: Mapping[str, Stored],
        packed: Collection[str],
        types: Collection[str],
    ) -> None:
        """`packed` are the names of the quantized weights, and `types` the model_types."""
        groups = transform_groups(settings, online=True)
        endings = tuple(f".{name}_input.weight" for name in groups)
        self.matrices = {name for name in tensors if name.endswith(endings)}
        """The package may store its matrices beside the layers."""
        self._sizes: dict[str, int | None] = {}
        self._in_doubt: set[str] = set()
        if not groups:
            return
        for name in sorted(self.matrices):
            if not _is_sylvesters(tensors[name]):
                raise ValueError(f"its transform_config's {name!r} is not Sylvester's Hadamard matrix")
        names = {*tensors, *packed}.difference(self.matrices)
        floats = (name for name in tensors if name.endswith(".weight") and len(tensors[name].shape) == 2)
        self._types, self._layers = types, {module_name(name) for name in (*packed, *floats) if name in names}
        self._modules = {part for name in names for part in _prefixes(name.rpartition(".")[0])} | self._layers
        for group in groups.values():
            size = None if group.get("head_dim") is None else whole_number(group["head_dim"], "head_dim")
            for module in (module for use in _inputs(group) for module in sorted(self._chosen(use))):
                if module not in self._layers or module in self._sizes:
                    raise ValueError(f"its transform_config rotates {module!r} twice, or that is no matrix")
                self._sizes[module] = size

    def _named(self, target: str) -> set[str]:
        if not target.startswith("re:"):
            found = self._modules & {target}
        else:
            found = set() if is_slow_pattern(target) else {x for x in self._modules if matches(target, x)}
        # It may be a class, or a module that the file calls otherwise. A tied head is not in the file.
        if not found and "lm_head" not in target:
            raise ValueError(f"its transform_config names {target!r:.80}, which is not found in the file")
        return found

    def _chosen(self, use: Settings) -> set[str]:
        targets = _listed(use, "targets")
        named = set().union(*(self._named(target) for target in targets if target != "Linear"))
        kinds = {x: is_linear(x, self._types) for x in self._layers - named if "Linear" in targets}
        ignored = set().union(*map(self._named, _listed(use, "ignore")))
        self._in_doubt |= {module for module, kind in kinds.items() if kind is None} - ignored
        return (named | {module for module, kind in kinds.items() if kind is not False}) - ignored

    def require_none(self, name: str) -> None:
        if name.endswith(".weight") and module_name(name) in self._sizes:
            raise ValueError("its transform_config rotates its inputs, which only a quantized weight can say")

    def applied(self, name: str, q: QuantizedArray) -> QuantizedArray:
        module = module_name(name)
        if module not in self._sizes:
            return q
        if module in self._in_doubt:
            raise ValueError(
                f"its transform_config rotates each Linear, which it may not be; add {module!r} to the "
                "targets there, or to ignore"
            )
        size = self._sizes[module] or q.shape[1]
        if q.shape[1] % size:
            raise ValueError(f"its transform_config's head_dim is {size}, but its rows have {q.shape[1]}")
        return QuantizedArray._of_codes(q.values, q.params, q._transform._replace(axis=1, rotation=size))
