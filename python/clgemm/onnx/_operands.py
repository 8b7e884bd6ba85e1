"""The arguments of layers. Those that no feed changes are made once, and shared between layers."""

from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from clgemm import Device, DeviceError
from clgemm.onnx._graph import Graph, described
from clgemm.onnx._schedule import Schedule, Step, Values


class Operand(NamedTuple):
    """`get` makes it from the tensors that are named in `inputs`."""

    inputs: Sequence[str]
    get: Callable[[Values], Any]


def _itself(value: Any) -> Any:
    return value


def fixed(value: Any) -> Operand:
    return Operand((), lambda values: value)


def layer_step(
    node: NodeProto, output: str | list[str], function: Callable[..., Any], *operands: Operand
) -> Step:
    """For a list of outputs, `function` returns a list."""

    def run(values: Values) -> list[Any]:
        try:
            result = function(*[each.get(values) for each in operands])
        except (MemoryError, DeviceError):
            raise
        except Exception as error:
            raise ValueError(f"{described(node)} failed: {error}") from error
        return result if isinstance(result, list) else [np.asarray(result)]

    names = [name for operand in operands for name in operand.inputs]
    return Step(node, names, [output] if isinstance(output, str) else output, run)


class Operands:
    def __init__(self, graph: Graph, schedule: Schedule, device: Device) -> None:
        self.graph, self.device, self._schedule = graph, device, schedule
        self._made: dict[Hashable, Operand] = {}

    def constant(self, name: str) -> Any:
        """Work out a tensor for which graph.is_constant() holds. An absent input is None."""
        return self._schedule.evaluate({}, [name])[name] if name else None

    def tensor(self, name: str) -> Operand:
        if self.graph.is_constant(name):
            return self.made(_itself, [name])
        return Operand([name], itemgetter(name))

    def made(self, make: Callable[..., Any], names: Sequence[str], *options: Hashable) -> Operand:
        """Return the operand make(*tensors, *options)."""
        names = [self._original(name) for name in names]
        if self.graph.is_constant(*names):
            key = (make, *names, *options)
            if key not in self._made:
                self._made[key] = fixed(make(*map(self.constant, names), *options))
            return self._made[key]
        known = {name: self.constant(name) for name in names if self.graph.is_constant(name)}
        return Operand(
            [name for name in names if name not in known],
            lambda values: make(
                *(known[name] if name in known else values[name] for name in names), *options
            ),
        )

    def _original(self, name: str) -> str:
        """PyTorch exports a shared weight once, and an Identity for each other use."""
        while self.graph.is_constant(name) and (alias := self.graph.made_by(name, "Identity")):
            name = alias.input[0]
        return name
