"""A model's layers, and copies of it in which they can be replaced."""

import copy
import functools
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from clgemm._cuda import is_a
from clgemm.torch._experts import stacks_of, use_products
from clgemm.torch._weight import QuantizedWeight

_HEADS = ("lm_head", "head", "classifier", "score")


def is_conv1d(module: nn.Module) -> bool:
    return is_a(module, "transformers.pytorch_utils", "Conv1D")


class Layer(NamedTuple):
    """A weight, and the modules that have it, by name. There are several if it is tied.

    A module of experts has two stacks, so each of those goes by its parameter's name.
    """

    weight: Any
    modules: dict[str, nn.Module]

    @property
    def name(self) -> str:
        return next(iter(self.modules))

    @property
    def is_stack(self) -> bool:
        return bool(self.weight.ndim == 3)

    @property
    def parameter(self) -> str:
        return self.name if self.is_stack else weight_name(self.name)

    @property
    def has_table(self) -> bool:
        return any(isinstance(module, nn.Embedding) for module in self.modules.values())

    @property
    def is_transposed(self) -> bool:
        """Whether the weight is (N, K). transformers uses the word for stacks that are (E, K, N)."""
        module = self.modules[self.name]
        return not (module.is_transposed if self.is_stack else is_conv1d(module))

    def user(self, is_lookup: bool) -> str | None:
        """Name the first of its modules that looks it up, or the first that multiplies by it."""
        return next((x for x in self.modules if isinstance(self.modules[x], nn.Embedding) == is_lookup), None)

    def oriented(self, matrix: Any) -> Any:
        """Turn a matrix of the weight's shape into a (K, N) one, or back."""
        return matrix.mT if self.is_transposed else matrix

    @property
    def matrix(self) -> Tensor:
        return self.oriented(self.weight.detach())

    @property
    def inputs(self) -> int:
        return int(self.weight.shape[-1 if self.is_transposed else -2])


def checked_model(model: Any, name: str) -> nn.Module:
    """Return the module, or the one that it was compiled from."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module, not a {type(model).__name__}")
    return getattr(model, "_orig_mod", model)


def _why_no_layer(module: nn.Module, attribute: str, weight: Tensor) -> str | None:
    kind = type(module).__name__
    if attribute in stacks_of(module) and weight.ndim == 3:
        is_plain = weight.itemsize > 1 and not getattr(module, "_is_expert_parallel", False)
        return None if is_plain else "its experts are in FP8, or spread over processes"
    if weight.ndim == 3 and "expert" in kind.lower():
        return f"{kind} does not use transformers' experts interface"
    if not (isinstance(module, nn.Linear | nn.Embedding) or is_conv1d(module)):
        return f"{kind} is not a layer"
    if attribute != "weight" or weight.ndim != 2:
        return f"it is not the weight matrix of its {kind}"
    if getattr(module, "max_norm", None) is not None:
        return "max_norm changes it as the model runs"
    return None if weight.numel() else "it is empty"


def layers_of(model: nn.Module) -> tuple[list[Layer], dict[str, str]]:
    """Also return why each other parameter of several dimensions is no layer."""
    layers: dict[int, Layer] = {}
    others = {}
    for name, weight in model.named_parameters(remove_duplicate=False):
        owner, _, attribute = name.rpartition(".")
        if weight.ndim > 1 and weight.is_floating_point():
            module = model.get_submodule(owner)
            if why := _why_no_layer(module, attribute, weight):
                others[name.removesuffix(".weight")] = why
            elif attribute in stacks_of(module):
                layers.setdefault(id(weight), Layer(weight, {})).modules[name] = module
            else:
                layers.setdefault(id(weight), Layer(weight, {})).modules[owner] = module
    return list(layers.values()), others


def weight_of(model: nn.Module, layer: str) -> Any:
    found = functools.reduce(getattr, filter(None, layer.split(".")), model)
    return found.weight if isinstance(found, nn.Module) else found


def quantized_layers(q: nn.Module) -> list[Layer]:
    return [layer for layer in layers_of(q)[0] if isinstance(layer.weight, QuantizedWeight)]


def is_head(model: nn.Module, name: str) -> bool:
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    return name.rpartition(".")[2] in _HEADS or model.get_submodule(name) is head


def skipped(skip: str | Iterable[str], names: list[str]) -> set[str]:
    found: set[str] = set()
    for pattern in [skip] if isinstance(skip, str) else skip:
        expression = re.compile(".*".join(map(re.escape, str(pattern).split("*"))))
        if not (matches := set(filter(expression.fullmatch, names))):
            raise ValueError(
                f"quantize: skip has {pattern!r}, which matches none of the model's layers, such as "
                f"{names[len(names) // 2]!r}; * stands for any part of a name"
            )
        found |= matches
    return found


def nbytes(parameter: Tensor) -> int:
    size: int = parameter.array.nbytes if isinstance(parameter, QuantizedWeight) else parameter.nbytes
    return size


def _attributes(model: nn.Module) -> Iterator[Any]:
    for module in model.modules():
        yield from vars(module).values()


def _rebound(value: Any, copies: dict[int, Any]) -> Any:
    """deepcopy() keeps a function as it is, so a closure would still call the original's layers."""
    if isinstance(value, MethodType) and id(value.__self__) in copies:
        return MethodType(value.__func__, copies[id(value.__self__)])
    if isinstance(value, FunctionType) and id(value) not in copies:
        copies[id(value)] = value  # It may refer to itself.
        cells = tuple(map(functools.partial(_rebound, copies=copies), value.__closure__ or ()))
        defaults = tuple(_rebound(default, copies) for default in value.__defaults__ or ())
        if any(
            map(operator.is_not, cells + defaults, (value.__closure__ or ()) + (value.__defaults__ or ()))
        ):
            new = FunctionType(value.__code__, value.__globals__, None, defaults, cells)
            new.__kwdefaults__ = value.__kwdefaults__
            copies[id(value)] = functools.update_wrapper(new, value)
    if isinstance(value, CellType) and value != CellType():
        contents = _rebound(value.cell_contents, copies)
        return value if contents is value.cell_contents else CellType(contents)
    return copies.get(id(value), value)


def shared_copy(model: nn.Module) -> nn.Module:
    """Copy all but the tensors' memory. Parameters are new objects, since to() and freezing change those."""
    tensors = (x for x in (*_attributes(model), *model.buffers()) if isinstance(x, Tensor))
    memo = {id(tensor): tensor for tensor in tensors}
    memo |= {id(p): nn.Parameter(p.detach(), p.requires_grad) for p in model.parameters()}
    result = copy.deepcopy(model, memo)
    for module in result.modules():
        for table in vars(module), module._forward_hooks, module._forward_pre_hooks:
            table |= {key: _rebound(x, memo) for key, x in table.items() if isinstance(x, FunctionType)}
    return result


def frozen_copy(model: nn.Module) -> nn.Module:
    """Return a copy to run, without dropout and without gradients for its parameters."""
    with torch.inference_mode(False):
        return shared_copy(model).eval().requires_grad_(False)


def replace(model: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Set parameters or buffers by name, wherever they are tied."""
    everything = [
        *model.named_parameters(remove_duplicate=False),
        *model.named_buffers(remove_duplicate=False),
    ]
    new = {id(old): tensors[name] for name, old in everything if name in tensors}
    for name, old in everything:
        if id(old) in new:
            owner, _, attribute = name.rpartition(".")
            setattr(module := model.get_submodule(owner), attribute, new[id(old)])
            if attribute in stacks_of(module) and isinstance(new[id(old)], QuantizedWeight):
                use_products(module)


def weight_name(module: str) -> str:
    return f"{module}.weight".lstrip(".")
