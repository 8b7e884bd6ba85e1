"""Activation functions with parameters."""

from types import MappingProxyType

from clgemm import _core
from clgemm._option import Option


class Activation(Option):
    """An activation function that is fused into a product.

    These take parameters: linear(scale=1, offset=0), clip(min=-inf, max=inf), leaky_relu(slope=0.01),
    elu(alpha=1) and tanh(scale=1, input_scale=1). These take none: identity, relu, relu6, sigmoid,
    softplus, hard_swish, silu, gelu, abs, square and sqrt.
    """

    name: str
    parameters: MappingProxyType[str, float]

    def __init__(self, name: str, **parameters: float) -> None:
        values = _core.default_parameters(name)
        for key, value in parameters.items():
            if key not in values:
                raise TypeError(f"{name} has no parameter {key!r}; it takes {', '.join(values) or 'none'}")
            values[key] = float(value)
        self._freeze(
            {"name": name, **values},
            parameters=MappingProxyType(values),
            _clgemm_activation=(name, *values.values()),
        )
        _core.check_activation(self)
