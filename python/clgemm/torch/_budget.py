"""Choosing each layer's candidate, so that a model of a given size diverges least."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from torch import nn

from clgemm.quant._arguments import number_within
from clgemm.torch._calibration import Group
from clgemm.torch._layers import nbytes
from clgemm.torch._options import Options, column_bytes, methods_of, without_methods


class _Offer(NamedTuple):
    nbytes: int
    loss: float
    options: Options


def _spare_bytes(model: nn.Module, sizes: Mapping[Group, int], bits: float) -> int:
    """Return what the budget leaves when the groups have these sizes, which are their least."""
    weights = {id(layer.weight) for group in sizes for layer in group.layers}
    parts = {repr(group.name): size for group, size in sizes.items()}
    for name, parameter in model.named_parameters():
        if id(parameter) not in weights:
            parts[f"{name!r}, which stays as it is"] = nbytes(parameter)
    bits_per_byte, total = 8 / sum(parameter.numel() for parameter in model.parameters()), sum(parts.values())
    if (spare := round(number_within(bits, 0, 64, "quantize: bits") / bits_per_byte, 3) - total) < 0:
        largest = max(parts, key=parts.__getitem__)
        raise ValueError(
            f"quantize: bits is {bits:g}, but the smallest candidates that fit the layers take "
            f"{total * bits_per_byte + 5e-4:.3f}; the largest part, {parts[largest] * bits_per_byte:.2f}, "
            f"is that of {largest}"
        )
    return int(spare)


def require_room(model: nn.Module, groups: list[Group], bits: float) -> None:
    """Refuse a budget that is too small before any sample is run."""
    least = {
        group: group.columns * min(column_bytes(options, group.inputs) for options in group.candidates)
        for group in groups
    }
    _spare_bytes(model, least, bits)


def _offers(group: Group) -> list[_Offer]:
    """A method gains about as much in one format as in another, so it is run only on one of middling size."""
    offers = []
    for options in group.candidates:
        array = group.quantize(without_methods(options))
        offers.append(_Offer(array.nbytes, group.loss(array), options))
    offers.sort(key=lambda offer: offer.nbytes)
    for methods in {frozenset(methods_of(offer.options)) for offer in offers} - {frozenset()}:
        alike = [index for index, offer in enumerate(offers) if methods_of(offer.options) == methods]
        plain = offers[alike[(len(alike) - 1) // 2]]
        array = group.quantize(plain.options)
        more, share = array.nbytes - plain.nbytes, group.loss(array) / (plain.loss or 1)
        for index in alike:
            size, loss, options = offers[index]
            offers[index] = _Offer(size + more, loss * share, options)
    return offers


def choices_within(model: nn.Module, calibrated: Iterable[Group], bits: float) -> dict[Group, Options]:
    """Start from the smallest candidates, and keep taking the step that fits and gains most for each byte."""
    offers = {group: _offers(group) for group in calibrated if group.has_gradients}
    chosen = {group: min(own, key=lambda offer: offer[:2]) for group, own in offers.items()}
    spare = _spare_bytes(model, {group: offer.nbytes for group, offer in chosen.items()}, bits)
    while steps := [
        ((now.loss - offer.loss) / more, more, group, offer)
        for group, now in chosen.items()
        for offer in offers[group]
        if 0 < (more := offer.nbytes - now.nbytes) <= spare and offer.loss < now.loss
    ]:
        _, more, group, chosen[group] = max(steps, key=lambda step: step[0])
        spare -= more
    return {group: offer.options for group, offer in chosen.items()}
