"""transformers' stacked experts, run as two products that each take the ids of a token's experts."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

_ROUTERS = ("gate", "router", "shared_expert_gate")


def stacks_of(module: nn.Module) -> tuple[str, ...]:
    """Name the two stacks of a module that goes through transformers' experts interface."""
    if not all(hasattr(module, name) for name in ("config", "has_gate", "has_bias", "is_transposed")):
        return ()
    return "gate_up_proj" if module.has_gate else "up_proj", "down_proj"


def is_router(model: nn.Module, name: str) -> bool:
    """Whether it is, or is part of, a gate beside experts."""
    parts = name.split(".")
    blocks = (model.get_submodule(".".join(parts[:at])) for at, part in enumerate(parts) if part in _ROUTERS)
    return any(own == "experts" or stacks_of(x) for block in blocks for own, x in block.named_children())


def _sorted(x: Tensor, ids: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return a row of x for each id, sorted by expert, their places among the ids, and each expert's end."""
    experts, order = ids.flatten().sort(stable=True)
    rows = x.flatten(0, -2)[order if x.ndim > ids.ndim else order // ids.shape[-1]]
    ends = torch.searchsorted(experts, torch.arange(count, device=ids.device), right=True, out_int32=True)
    return rows, order, ends


def rows_by_expert(x: Tensor, ids: Tensor, count: int) -> Iterator[Tensor]:
    rows, _, ends = _sorted(x, ids, count)
    return iter(rows.tensor_split(ends[:-1].tolist()))


def _float_product(
    x: Tensor, weight: Tensor, bias: Tensor | None, is_transposed: bool, ids: Tensor
) -> Tensor:
    from transformers.integrations.moe import _grouped_mm

    rows, order, ends = _sorted(x, ids, len(weight))
    # torch.compile's stand-ins for tensors have a grouped_mm only in bfloat16.
    can_group = type(rows) is Tensor or weight.dtype == torch.bfloat16
    multiply = _grouped_mm if can_group else torch.ops.transformers.grouped_mm_fallback
    y = multiply(rows.to(weight.dtype), weight.mT if is_transposed else weight, ends)
    y = torch.empty_like(y).index_copy(0, order, y).unflatten(0, ids.shape)
    return y if bias is None else y + bias[ids]


# As an operator it is seen by __torch_function__, as F.linear is. A weight that is_transposed is (E, N, K).
torch.library.define(
    "clgemm::experts", "(Tensor x, Tensor weight, Tensor? bias, bool is_transposed, Tensor ids) -> Tensor"
)
torch.library.impl("clgemm::experts", "CompositeImplicitAutograd", _float_product)
product = torch.ops.clgemm.experts.default


def _forward(module: nn.Module, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    def project(x: Tensor, name: str) -> Tensor:
        bias = getattr(module, f"{name}_bias") if module.has_bias else None
        return product(x, getattr(module, name), bias, not module.is_transposed, top_k_index).flatten(0, 1)

    up, down = stacks_of(module)
    y = (module._apply_gate if module.has_gate else module.act_fn)(project(hidden_states, up))
    y = project(y.unflatten(0, top_k_index.shape), down)
    if getattr(module, "has_post_expert_norm", False):
        y = module._apply_post_expert_norm(y, top_k_index.flatten())
    return (y.unflatten(0, top_k_index.shape) * top_k_weights[..., None]).sum(1).to(hidden_states.dtype)


class Config:
    """A model's config, as seen by experts that clgemm runs. Stored pickles name it, so it may not move."""

    _experts_implementation = "clgemm"

    def __init__(self, config: Any) -> None:
        from transformers.integrations.moe import ExpertsInterface

        ExpertsInterface.register(self._experts_implementation, _forward)
        self._config = config

    def __getattr__(self, name: str) -> Any:
        return getattr(self._config, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Config, (self._config,)


def use_products(module: nn.Module) -> None:
    """Have these experts call `product`. The model's other experts keep their implementation."""
    if not isinstance(module.config, Config):
        module.config = Config(module.config)
