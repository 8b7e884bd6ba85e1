"""What the other tensors of a layer say about its weight. Any that is not known may be a factor of it."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

from clgemm.quant._checkpoints._compressed_tensors import METHODS
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings

# How a layer's outputs, keys and values are quantized.
_HARMLESS = re.compile(r"bias|(output|[qkv]|kv|prob)_(scale|zero_point|global_scale|bias)")
# How its inputs are. With several numbers, such a tensor may as well be SmoothQuant's factors.
_OF_THE_INPUTS = re.compile(r"input_(scale|zero_point|global_scale)|activation_scale")
_OF_SOME_CODES = re.compile(r"scale|zero|absmax|quant|codebook|SCB")
_OF_A_WEIGHT = re.compile(r"weight_(global_)?scale|scale_weight|pre_quant_scale")
# One module holds the stacks of all its projections, each with its parts.
_OF_A_STACK = re.compile(r"((?:gate_up|gate|up|down)_proj)(?:[._](.+))?")
_CODES = re.compile(r"[IU](8|16|32)|F[468](_.*)?")


def _module(name: str) -> str:
    return name[: name.rfind(".") + 1]


class Siblings:
    def __init__(self, tensors: Mapping[str, Stored], settings: Settings) -> None:
        self._tensors, self._method = tensors, settings.get("quant_method")

    @cached_property
    def _within(self) -> dict[str, list[str]]:
        """The tensors in each module and below it. Only those with no dot in their name are in ""."""
        within = defaultdict(list)
        for name in self._tensors:
            for end in [dot.end() for dot in re.finditer(r"\.", name)] or [0]:
                within[name[:end]].append(name)
        return within

    def _beside(self, name: str) -> dict[str, str]:
        """Return the other tensors of a tensor's module, by the rest of their names."""
        module = _module(name)
        others = (*self._within[module], *self._within[f"{name}."])
        return {other[len(module) :]: other for other in others if other != name}

    def require_known(self, weight: str, parts: Collection[str]) -> None:
        own = _OF_A_STACK.fullmatch(weight.rpartition(".")[2])
        for rest, other in self._beside(weight).items():
            theirs = own and _OF_A_STACK.fullmatch(rest)
            if own and theirs and (theirs[1] != own[1] or theirs[2] in ("bias", "activation_scale")):
                continue
            is_one_number = set(self._tensors[other].shape) <= {1}
            is_of_inputs = _OF_THE_INPUTS.fullmatch(rest) and (is_one_number or self._method in METHODS)
            if not (other in parts or is_of_inputs or _HARMLESS.fullmatch(rest)):
                raise ValueError(f"beside it is {other!r}, which is not supported and may change its values")

    def require_plain(self, name: str) -> None:
        """Refuse a tensor that no layout claims, unless it stands for itself."""
        dtype, is_weight = self._tensors[name].dtype, name.rpartition(".")[2] == "weight"
        is_matrix = len(self._tensors[name].shape) > 1
        if not _CODES.fullmatch(dtype):
            # compressed-tensors keeps a float weight beside its scales until it is compressed.
            if is_weight and is_matrix and self._method not in METHODS:
                beside = self._beside(name)
                self.require_known(name, [beside[rest] for rest in beside if not _OF_A_WEIGHT.match(rest)])
            return
        if name.rpartition(".")[2] == "bias" or not (is_matrix or is_weight):
            return
        beside = self._beside(name)
        if self._method and (is_weight or dtype[1] == "8"):
            found = f"of {self._method!r:.80} whose scales are missing, or are"
        elif clues := [
            other
            for rest, other in beside.items()
            if _OF_SOME_CODES.search(rest) or (is_weight and rest != "bias") or other.startswith(f"{name}_")
        ]:
            found = f"that go with {clues[0]!r},"
        elif is_weight and dtype[0] in "IU" and any(map(_OF_SOME_CODES.search, self._tensors)):
            found = "whose scales are"
        else:
            return
        raise ValueError(f"it holds {dtype} codes {found} in a layout that is not supported")
