"""What quantizing a model lost, and where."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from clgemm import quant
from clgemm.quant import LayerReports, LeftInFloat, _plots, _tables
from clgemm.quant._report import decibels, percent
from clgemm.torch import _experts
from clgemm.torch._layers import (
    Layer,
    checked_model,
    frozen_copy,
    layers_of,
    nbytes,
    quantized_layers,
    replace,
    weight_of,
)
from clgemm.torch._running import Call, Output, each_sample, run, trace
from clgemm.torch._weight import as_array

# How much of each layer's output is kept for its Report.
_VALUES_KEPT, _LEAST_ROWS_KEPT = 1 << 17, 64
_LOGITS_AT_A_TIME = 1 << 22


@dataclass(frozen=True, eq=False, repr=False)
class ModelReport:
    """How far a quantized model is from the float one. compare() makes it."""

    kl: float | None
    """The mean KL divergence of its logits from the float model's, in nats, if it has logits."""
    top1_agreement: float | None
    """The share of the predictions in which both models have the same greatest logit."""
    bits_per_value: float
    """The mean over all parameters, with scales and whatever stayed in float."""
    layers: LayerReports
    """Each layer's output against the float model's, with the errors of earlier layers."""
    schemes: Mapping[str, str]
    """That of each quantized layer."""
    shares: Mapping[str, float]
    """An estimate of the share of the loss that each quantized layer causes."""
    left_in_float: LeftInFloat
    unreached_experts: Mapping[str, tuple[int, ...]]
    """For a stack, the experts that got plain rounding, since none of quantize()'s samples reached them."""

    def plot(self, *, ax: Any = None) -> Any:
        """Draw each layer's share of the loss in the colour of its scheme, and return the Axes."""
        return _plots.plot_shares(
            [(name, self.schemes[name], self.shares[name]) for name in self.schemes], ax
        )

    def _summary(self) -> str:
        size = f"{self.bits_per_value:.3f} bits per value"
        return (
            size
            if self.kl is None
            else f"KL {self.kl:.3g}, top-1 agreement {percent(self.top1_agreement)}, {size}"
        )

    def _rows(self) -> _tables.Rows:
        rows = [["", "scheme", "share of the loss", "output SQNR"]]
        for name in sorted(self.schemes, key=lambda name: -self.shares[name]):
            ratio = self.layers[name].sqnr_db if name in self.layers else None
            experts = ", ".join(map(str, self.unreached_experts.get(name, ())))
            scheme = self.schemes[name] + (f"; unreached experts: {experts}" if experts else "")
            rows.append([name, scheme, percent(self.shares[name]), decibels(ratio)])
        return rows + [[name, f"float: {why}", "", ""] for name, why in self.left_in_float.items()]

    def __repr__(self) -> str:
        return f"{self._summary()}\n{_tables.as_text(self._rows(), 2)}"

    def _repr_html_(self) -> str:
        return f"<p>{self._summary()}</p>{_tables.as_html(self._rows(), 2)}"


def _originals(model: nn.Module, q: nn.Module, caller: str) -> dict[str, Layer]:
    """Return the layers of q that were quantized since `model`, by their names there."""
    floats = {layer.name: layer.weight for layer in layers_of(model)[0]}
    if model is q:
        raise ValueError(f"{caller}: q is model itself, as after inplace=True; load the float model again")
    return {
        layer.name: layer
        for layer in quantized_layers(q)
        if type(floats.get(layer.name)) is nn.Parameter and floats[layer.name].shape == layer.weight.shape
    }


def _keep_outputs(model: nn.Module) -> dict[str, Tensor]:
    """Have the layers put the first rows of their outputs into the result."""
    kept: dict[str, Tensor] = {}

    def keep(name: str, y: Any) -> None:
        if isinstance(y, Tensor) and y.ndim and y.numel():
            earlier = kept.get(name, torch.empty(0, y.shape[-1]))
            if wanted := max(_VALUES_KEPT // y.shape[-1], _LEAST_ROWS_KEPT) - len(earlier):
                kept[name] = torch.cat([earlier, y.detach().reshape(-1, y.shape[-1])[:wanted].float().cpu()])

    for name, module in (pair for layer in layers_of(model)[0] for pair in layer.modules.items()):
        module.register_forward_hook(lambda module, args, y, name=name: keep(name, y))
    return kept


def _loss(call: Call, weight: Tensor, layer: Layer) -> float:
    """Estimate the divergence from this call's own error."""
    x, gradient, weight = (tensor.to(layer.weight.device) for tensor in (call.x, call.gradient, weight))
    if call.is_lookup:
        error = functional.embedding(x, layer.weight).float() - functional.embedding(x, weight)
    elif call.experts is not None:
        rest = None, layer.is_transposed, call.experts.to(x.device)
        error = layer.weight.multiply(x.float(), *rest) - _experts.product(x.float(), weight.float(), *rest)
    else:
        error = (
            layer.weight.multiply(x.float(), None, layer.is_transposed)
            - x.float() @ layer.oriented(weight).float()
        )
    return float((error * gradient).sum(-1).square().sum())


def _divergence(expected: Output, actual: Output) -> Tensor:
    """Return the sum of KL over the predictions, the number that agree, and the number of them all."""
    sums, step = torch.zeros(3, dtype=torch.float64), max(_LOGITS_AT_A_TIME // expected.values.shape[-1], 1)
    for p, q in zip(expected.rows.split(step), actual.rows.split(step), strict=True):
        log_p, log_q = (x.to(p.device, torch.float64).log_softmax(-1) for x in (p, q))
        kl = torch.where(log_p > -torch.inf, log_p.exp() * (log_p - log_q), 0).sum()
        sums += sums.new_tensor([kl, (log_p.argmax(-1) == log_q.argmax(-1)).sum(), len(p)])
    return sums


def _scheme(layer: Layer) -> str:
    array = layer.weight.array if layer.is_stack else layer.oriented(layer.weight.array)
    params, x = array.params, layer.weight.activations
    scheme = params.format if params.format and params.block else params._scheme()
    return scheme + (f", {x if isinstance(x, str) else 'static'} inputs" if x else "")


def compare(model: nn.Module, q: nn.Module, samples: Iterable[Any]) -> ModelReport:
    """Measure `q` against the float `model`, on samples that quantize() did not see.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 8, bias=False))
    >>> q = quantize(model, weights={"format": "q4_0"}, progress=False)
    >>> compare(model, q, [torch.ones(2, 64)]).bits_per_value
    4.5
    """
    model, q = checked_model(model, "compare: model"), checked_model(q, "compare: q")
    changed, models = _originals(model, q, "compare"), (frozen_copy(model), frozen_copy(q))
    expected, actual = map(_keep_outputs, models)
    sums, losses = torch.zeros(3, dtype=torch.float64), defaultdict[str, float](float)
    for seed, sample in enumerate(each_sample(samples, "compare")):
        output, calls = trace(models[0], changed, sample, seed, without_logits=True)
        with torch.no_grad():
            while calls:
                if (call := calls.pop()).gradient is not None:
                    layer = changed[call.name]
                    losses[layer.user(call.is_lookup) or call.name] += _loss(
                        call, weight_of(model, call.name), layer
                    )
            result = run(models[1], sample)
            if output.are_logits:
                sums += _divergence(output, result)

    # An expert may get other tokens in q.
    names = [name for name in expected if name in actual and expected[name].shape == actual[name].shape]
    schemes = {name: _scheme(layer) for layer in changed.values() for name in layer.modules}
    total, (kl, agreeing, count) = sum(losses.values()) or 1, sums.tolist()
    return ModelReport(
        kl=kl / count if count else None,
        top1_agreement=agreeing / count if count else None,
        bits_per_value=8 * sum(map(nbytes, q.parameters())) / sum(p.numel() for p in q.parameters()),
        layers=quant.compare(
            *({name: as_array(kept[name]) for name in names} for kept in (expected, actual))
        ),
        schemes=schemes,
        shares={name: losses[name] / total for name in schemes},
        left_in_float=getattr(q, "left_in_float", LeftInFloat({})),
        unreached_experts=getattr(q, "unreached_experts", {}),
    )


@torch.no_grad()
def sensitivity(model: nn.Module, q: nn.Module, samples: Iterable[Any]) -> LayerReports:
    """Measure the model's output with one layer taken from `q`, for each that is quantized.

    It runs the model once for each layer and sample, so give it few.

    >>> import torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 8))
    >>> q = quantize(model, weights={"format": "q4_0"}, progress=False)
    >>> list(sensitivity(model, q, [torch.ones(2, 64)]))
    ['0', '1']
    """
    model, q = checked_model(model, "sensitivity: model"), checked_model(q, "sensitivity: q")
    changed, trial = _originals(model, q, "sensitivity"), frozen_copy(model)
    listed = list(each_sample(samples, "sensitivity"))

    def output() -> Any:
        return as_array(torch.cat([run(trial, sample).rows.float().cpu() for sample in listed]))

    expected = output()
    reports: dict[str, quant.Report] = {}
    for name, layer in changed.items():
        original = weight_of(trial, name)
        replace(trial, {layer.parameter: nn.Parameter(layer.weight.to(original), requires_grad=False)})
        reports |= quant.compare({name: expected}, {name: output()})
        replace(trial, {layer.parameter: original})
    return LayerReports(reports)
