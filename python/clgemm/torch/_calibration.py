"""Streaming samples through Statistics, for as many layers at a time as memory allows."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sized
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from clgemm import quant
from clgemm.quant import QuantizedArray
from clgemm.quant._checkpoints._errors import about
from clgemm.torch._experts import rows_by_expert
from clgemm.torch._layers import Layer, frozen_copy, nbytes
from clgemm.torch._options import Options, for_stack, methods_of, without_methods
from clgemm.torch._running import Call, each_sample, trace
from clgemm.torch._weight import as_tensor

_LEAST_ROOM_BYTES = 256 << 20
# Statistics keeps no Gram matrix of the gradients of a wider layer.
_WIDEST_GRAM = 16384


def _side_by_side(tensors: list[Tensor]) -> Tensor:
    return torch.cat(tensors, -1) if len(tensors) > 1 else tensors[0]


def _statistics_for(x: Tensor) -> quant.Statistics:
    return quant.Statistics(x.shape[-1], device=str(x.device) if x.is_cuda else None)


class Group:
    """Layers that are quantized as one (K, N) matrix, and what the samples showed of it. Most are alone."""

    def __init__(self, layers: list[Layer], candidates: list[Options]) -> None:
        self.layers, self.candidates, self.name = layers, candidates, layers[0].name
        self.inputs, self.widths = layers[0].inputs, [layer.matrix.shape[-1] for layer in layers]
        self.forget()

    def forget(self) -> None:
        self._statistics: quant.Statistics | None = None
        self._lookups: Tensor | None = None
        """For each row of an embedding, the mean square of its gradient, summed over its lookups."""
        self.has_gradients = False

    @property
    def is_reached(self) -> bool:
        return self._statistics is not None or self._lookups is not None

    @property
    def columns(self) -> int:
        return sum(self.widths)

    @property
    def statistics_bytes(self) -> int:
        outputs = sum(self.widths)
        return 4 * (self.inputs**2 + (outputs**2 if outputs <= _WIDEST_GRAM else outputs))

    def matrix(self) -> Tensor:
        return _side_by_side([layer.matrix for layer in self.layers])

    def _admit(self, has_gradients: bool) -> bool:
        """Whether a call counts. Once one has gradients, those without do not, even earlier ones."""
        if has_gradients and not self.has_gradients:
            self.forget()
            self.has_gradients = True
        return has_gradients == self.has_gradients

    def add(self, calls: list[Call]) -> None:
        """Take one call of each layer."""
        x, gradients = calls[0].x, [call.gradient for call in calls]
        has_gradients = all(gradient is not None for gradient in gradients)
        counts = self._admit(has_gradients)
        if calls[0].is_lookup:
            if self._lookups is None:
                self._lookups = torch.zeros(self.widths[0], device=x.device)
            if has_gradients:
                energy = gradients[0].float().square().mean(-1)
                self._lookups.index_put_((x.flatten(),), energy.flatten(), accumulate=True)
        elif counts:
            if self._statistics is None:
                self._statistics = _statistics_for(x)
            with about(f"layer {self.name!r}"):
                self._statistics.add(x, _side_by_side(gradients) if has_gradients else None)

    def quantize(self, options: Options) -> QuantizedArray:
        """A table that is only looked up has no inputs for a method to look at."""
        has_inputs = methods_of(options) and self._statistics is not None
        options = options | {"inputs": self._statistics} if has_inputs else without_methods(options)
        with about(f"layer {self.name!r}"):
            return quant.quantize(self.matrix(), **options)

    def loss(self, array: QuantizedArray) -> float:
        """Estimate the divergence that it causes, summed over the samples."""
        matrix, loss = self.matrix(), 0.0
        if self._statistics is not None:
            loss += self._statistics.loss(matrix, array) * self._statistics.samples
        if self._lookups is not None:
            errors = as_tensor(array.dequantize(), matrix.device).sub_(matrix).square_().sum(0)
            loss += float(errors @ self._lookups) / 2
        return loss


class Stack(Group):
    """Stacked experts, with statistics for each that a sample reached."""

    def forget(self) -> None:
        super().forget()
        self._experts: list[quant.Statistics | None] = [None] * len(self.layers[0].weight)

    @property
    def is_reached(self) -> bool:
        return any(self._experts)

    @property
    def unreached(self) -> tuple[int, ...]:
        return tuple(expert for expert, statistics in enumerate(self._experts) if statistics is None)

    @property
    def columns(self) -> int:
        return len(self._experts) * super().columns

    @property
    def statistics_bytes(self) -> int:
        return len(self._experts) * super().statistics_bytes

    def add(self, calls: list[Call]) -> None:
        ((_, x, gradient, ids),), count = calls, len(self._experts)
        if not self._admit(gradient is not None):
            return
        gradients = [None] * count if gradient is None else rows_by_expert(gradient, ids, count)
        for expert, (rows, own) in enumerate(zip(rows_by_expert(x, ids, count), gradients, strict=True)):
            # Padding has no gradient, and an expert that got nothing else has seen nothing.
            if len(rows) and (own is None or own.any()):
                statistics = self._experts[expert] = self._experts[expert] or _statistics_for(x)
                with about(f"expert {expert} of {self.name!r}"):
                    statistics.add(rows, own)

    def quantize(self, options: Options) -> QuantizedArray:
        stack = self.matrix().contiguous()
        inputs: Options = {"inputs": self._experts} if methods_of(options) else {}
        with about(f"layer {self.name!r}"):
            return quant.quantize(stack, **for_stack(options, stack.shape), **inputs)

    def loss(self, array: QuantizedArray) -> float:
        stack = self.matrix()
        return sum(
            statistics.loss(stack[expert], array[expert]) * statistics.samples
            for expert, statistics in enumerate(self._experts)
            if statistics
        )


def _room_bytes(model: nn.Module, device: torch.device) -> int:
    """Statistics may take half of what is free on a GPU, and on the host as much as the model does."""
    if device.type == "cuda":
        torch.cuda.empty_cache()
        return int(torch.cuda.mem_get_info(device)[0] // 2)
    return max(sum(map(nbytes, model.parameters())), _LEAST_ROOM_BYTES)


def _passes(model: nn.Module, groups: list[Group]) -> list[list[Group]]:
    """Return as few parts as fit, of about one size."""
    room = min(_room_bytes(model, device) for device in {group.layers[0].weight.device for group in groups})
    ends = list(itertools.accumulate(group.statistics_bytes for group in groups))
    count, passes = math.ceil(ends[-1] / room), defaultdict(list)
    for group, end in zip(groups, ends, strict=True):
        passes[(end - 1) * count // ends[-1]].append(group)
    return list(passes.values())


class Calibration:
    """Iterating gives each group while it holds its statistics. The next time starts with those it has."""

    def __init__(
        self, model: nn.Module, groups: list[Group], samples: Any, has_budget: bool, progress: bool
    ) -> None:
        self._model, self._passes = frozen_copy(model), _passes(model, groups)
        self._samples = list(samples) if self._passes[1:] and isinstance(samples, Iterator) else samples
        self._has_budget, self._progress = has_budget, progress
        self._held: list[Group] = []

    def _add(self, groups: list[Group], sample: Any, seed: int) -> None:
        names = [layer.name for group in groups for layer in group.layers]
        calls = defaultdict(list)
        for call in trace(self._model, names, sample, seed, without_logits=self._has_budget)[1]:
            calls[call.name].append(call)
        for group in groups:
            for together in zip(*(calls.pop(layer.name, ()) for layer in group.layers), strict=False):
                group.add(list(together))

    def __iter__(self) -> Iterator[Group]:
        for number, groups in enumerate(self._passes):
            if groups is not self._held:
                for group in self._held:
                    group.forget()
                title = "Calibrating" + f" {number + 1} of {len(self._passes)}" * (len(self._passes) > 1)
                total = len(self._samples) if isinstance(self._samples, Sized) else None
                samples = each_sample(self._samples, "quantize")
                bar = tqdm(samples, title, total, leave=False, unit="sample", disable=not self._progress)
                for seed, sample in enumerate(bar):
                    self._add(groups, sample, seed)
                self._held = groups
            yield from groups
        self._passes.reverse()
