"""Running a model on a sample, and seeing each layer's input and the gradient at its output."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakTensorKeyDictionary

from clgemm.torch._experts import use_products
from clgemm.torch._layers import weight_of
from clgemm.torch._weight import use_in


def each_sample(samples: Iterable[Any], caller: str) -> Iterator[Any]:
    if isinstance(samples, Tensor | Mapping | str) or not isinstance(samples, Iterable):
        raise TypeError(
            f"{caller}: samples must be a list or an iterator of the model's inputs, not a "
            f"{type(samples).__name__}; pass [batch], or tensor.split(rows)"
        )
    is_empty = True
    for sample in samples:
        if not isinstance(sample, Tensor | Mapping | tuple | list):
            raise TypeError(
                f"{caller}: a sample must be a tensor, a tuple or a dict, not a {type(sample).__name__}"
            )
        is_empty = False
        yield sample
    if is_empty:
        raise ValueError(f"{caller}: samples is empty; was the iterator used already?")


class Output(NamedTuple):
    """A model's logits, or else its first float tensor. `mask` is false at the padding, if there is any."""

    values: Tensor
    are_logits: bool
    mask: Tensor | None

    @property
    def rows(self) -> Tensor:
        return self.values.reshape(-1, self.values.shape[-1]) if self.mask is None else self.values[self.mask]


class _CopyOnWrite(TorchFunctionMode):
    """Some models rescale a parameter as they run, and a copy shares its memory with the user's model."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if args and type(args[0]) is nn.Parameter and name.endswith("_") and not name.endswith("__"):
            args[0].data = args[0].data.clone()
        return function(*args, **kwargs or {})


def run(model: nn.Module, sample: Any) -> Output:
    args, kwargs = ((), dict(sample)) if isinstance(sample, Mapping) else (sample, {})
    device = next(model.parameters()).device
    args, kwargs = tree_map_only(Tensor, lambda x: x.to(device), (args, kwargs))
    with _CopyOnWrite():
        output = model(args) if isinstance(args, Tensor) else model(*args, **kwargs)
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    floats = [x for x in tree_leaves([logits, output]) if isinstance(x, Tensor) and x.is_floating_point()]
    if not floats:
        raise ValueError(f"the model returned a {type(output).__name__}, in which no float tensor was found")
    values, are_logits = floats[0], floats[0] is logits
    mask = kwargs.get("decoder_attention_mask" if "decoder_input_ids" in kwargs else "attention_mask")
    fits = getattr(mask, "shape", None) == values.shape[:-1]
    mask = torch.as_tensor(mask, dtype=torch.bool, device=values.device) if fits else None
    return Output(torch.atleast_1d(values), are_logits and values.shape[-1] > 1, mask)


class Call(NamedTuple):
    """One use of a layer. Those with the same input have the same `x`, which for a lookup is its ids."""

    name: str
    x: Tensor
    gradient: Any
    experts: Tensor | None

    @property
    def is_lookup(self) -> bool:
        return not self.x.is_floating_point()


class _Recorder(TorchFunctionMode):
    """It watches functions, and not modules, whose subclasses may do more than multiply."""

    def __init__(self, model: nn.Module, names: Iterable[str]) -> None:
        super().__init__()
        self._names = {id(weight_of(model, name)): name for name in names}
        for name in self._names.values():
            if weight_of(model, name).ndim == 3:
                use_products(model.get_submodule(name.rpartition(".")[0]))
        # The model may go on to overwrite a layer's input.
        self._copies = WeakTensorKeyDictionary()
        self.calls: list[Call] = []
        self.edges: dict[int, Any] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        y = function(*args, **kwargs or {})
        use = use_in(function, args, kwargs or {})
        if use is None or id(use.weight) not in self._names or not y.numel():
            return y
        copies, version = self._copies.setdefault(use.x, {}), 0 if use.x.is_inference() else use.x._version
        if version not in copies:
            copies[version] = use.x.detach().clone()
        if torch.is_grad_enabled():
            y = y if y.requires_grad else y.requires_grad_().clone()
            self.edges[len(self.calls)] = get_gradient_edge(y)
        self.calls.append(Call(self._names[id(use.weight)], copies[version], None, use.experts))
        return y


def _random_gradient(output: Output, seed: int) -> Tensor:
    """Return a gradient whose covariance is the Hessian of KL in the logits, or else of squared error."""
    values = output.values.detach()
    generator = torch.Generator(values.device).manual_seed(seed)
    gradient = torch.empty(values.shape, device=values.device).bernoulli_(generator=generator).mul_(2).sub_(1)
    if output.are_logits:
        # In parts, since the logits are the largest array of all.
        for logits, own in zip(
            *(x.reshape(-1, x.shape[-1]).chunk(8) for x in (values, gradient)), strict=True
        ):
            roots = logits.softmax(-1, dtype=torch.float32).sqrt_()
            own *= roots
            own.addcmul_(roots.square_(), own.sum(-1, keepdim=True), value=-1)
    if output.mask is not None:
        gradient *= output.mask[..., None]
    return gradient.to(values.dtype)


def trace(
    model: nn.Module, names: Iterable[str], sample: Any, seed: int, *, without_logits: bool = False
) -> tuple[Output, list[Call]]:
    """Run a frozen model, and return the calls of these layers.

    They have gradients if the model has logits, or is to go `without_logits`. Half the square of a gradient
    times an error in the layer's output then estimates the divergence that this error causes.
    """
    with torch.inference_mode(False), torch.enable_grad():
        with _Recorder(model, names) as recorder:
            output = run(model, sample)
        calls, edges = recorder.calls, recorder.edges
        if edges and output.values.requires_grad and (output.are_logits or without_logits):
            gradients = torch.autograd.grad(
                output.values, list(edges.values()), _random_gradient(output, seed), allow_unused=True
            )
            for index, gradient in zip(edges, gradients, strict=True):
                calls[index] = calls[index]._replace(gradient=gradient)
    return output._replace(values=output.values.detach()), calls
