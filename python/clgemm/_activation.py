"""Activation functions with parameters."""

from __future__ import annotations

from types import MappingProxyType
from typing import Literal, overload

from clgemm import _core
from clgemm._option import Option
from clgemm.typing import (
    ActivationName,
)


class Activation(Option):
    """An activation function that is fused into a product.

    These take parameters: linear(scale=1, offset=0), clip(min=-inf, max=inf), leaky_relu(slope=0.01),
    elu(alpha=1) and tanh(scale=1, input_scale=1). These take none: identity, relu, relu6, sigmoid,
    softplus, hard_swish, silu, gelu, abs, square and sqrt.

    >>> Activation("clip", max=1)
    Activation(name='clip', min=-inf, max=1.0)
    """

    name: ActivationName
    parameters: MappingProxyType[str, float]

    @overload
    def __init__(self, name: ActivationName) -> None: ...
    @overload
    def __init__(self, name: Literal["linear"], *, scale: float = 1, offset: float = 0) -> None: ...
    @overload
    def __init__(self, name: Literal["clip"], *, min: float = ..., max: float = ...) -> None: ...
    @overload
    def __init__(self, name: Literal["leaky_relu"], *, slope: float = 0.01) -> None: ...
    @overload
    def __init__(self, name: Literal["elu"], *, alpha: float = 1) -> None: ...
    @overload
    def __init__(self, name: Literal["tanh"], *, scale: float = 1, input_scale: float = 1) -> None: ...
    def __init__(self, name: ActivationName, **parameters: float) -> None:
        values = _core.default_parameters(name)
        for key, value in parameters.items():
            if key not in values:
                raise TypeError(f"{name} has no parameter {key!r}; it takes {', '.join(values) or 'none'}")
            try:
                values[key] = float(value)
            except TypeError:
                raise TypeError(f"{name}: {key} must be a real number, not {value!r}") from None
            except (ValueError, OverflowError) as error:
                raise ValueError(f"{name}: {key} must be a real number: {error}") from None
        self._freeze(
            {"name": name, **values},
            parameters=MappingProxyType(values),
            _clgemm_activation=(name, *values.values()),
        )
        _core.check_activation(self)
