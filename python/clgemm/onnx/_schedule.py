"""Running only the steps that some tensors need, and keeping each value only until its last use."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from onnx import NodeProto

from clgemm.onnx._graph import Graph
from clgemm.onnx._sessions import Session

Values = dict[str, Any]

_KEPT_PLANS = 8


class Step(NamedTuple):
    """What runs for `node`. With its neighbours fused in, it reads and writes other tensors than the node."""

    node: NodeProto
    inputs: Sequence[str]
    outputs: Sequence[str]
    run: Callable[[Values], Sequence[Any]] | None = None
    """None leaves the node to ONNX Runtime."""
    bypassed: Sequence[str] = ()
    """The tensors between the node and those outputs. If one is known, the step would ignore its value."""


class _Call(NamedTuple):
    run: Callable[[Values], Sequence[Any]]
    outputs: Sequence[str]
    freed: list[str]


def _grouped(steps: list[Step]) -> Iterator[list[Step]]:
    """Yield each layer alone. The other nodes wait for a layer that needs one of them, and go together."""
    waiting: list[Step] = []
    promised: set[str] = set()
    for step in steps:
        if not step.run:
            waiting.append(step)
            promised.update(step.outputs)
            continue
        if not promised.isdisjoint(step.inputs):
            yield waiting
            waiting, promised = [], set()
        yield [step]
    if waiting:
        yield waiting


class Planner:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._steps: list[Step] = []
        self._makers: dict[str, list[int]] = {}
        self._sessions: WeakValueDictionary[Any, Session] = WeakValueDictionary()

    def add(self, step: Step) -> None:
        """Steps come in the order of execution. A tensor is made by the first that can."""
        for name in step.outputs:
            self._makers.setdefault(name, []).append(len(self._steps))
        self._steps.append(step)

    def plan(self, known: Iterable[str], wanted: Iterable[str]) -> tuple[list[Step], set[str]]:
        """Return the steps that lead from `known` to `wanted`, and the inputs that they lack."""
        given, steps = frozenset(known), self._steps
        seen, pending, needed, lacking = set(given), list(wanted), set(), set()
        while pending:
            name = pending.pop()
            if name in seen or name in self._graph.constants:
                continue
            seen.add(name)
            if name in self._makers:
                maker = next(index for index in self._makers[name] if given.isdisjoint(steps[index].bypassed))
                needed.add(maker)
                pending += steps[maker].inputs
            else:
                lacking.add(name)
        return [steps[index] for index in sorted(needed)], lacking

    def calls(self, known: frozenset[str], wanted: frozenset[str]) -> tuple[list[_Call], Values]:
        """Return the plan as calls of layers and sessions, and the constants that they are fed."""
        steps, lacking = self.plan(known, wanted)
        if lacking:
            raise ValueError(f"the feeds lack the input {min(lacking)!r}")
        uses, calls = Counter(name for step in steps for name in step.inputs), []
        constants = {name: self._graph.constants[name] for name in uses.keys() & self._graph.constants.keys()}
        for group in _grouped(steps):
            inputs = [name for step in group for name in step.inputs]
            uses.subtract(inputs)
            run, outputs = group[0].run, group[0].outputs
            if not run:
                outputs = [name for step in group for name in step.outputs if uses[name] or name in wanted]
                session = Session(self._graph, [step.node for step in group], outputs)
                run = self._sessions.setdefault(
                    (*(step.node.name for step in group), None, *outputs), session
                )
                inputs = session.inputs
            calls.append(_Call(run, outputs, [name for name in {*inputs, *outputs} if not uses[name]]))
        return calls, constants


class Schedule:
    def __init__(self, graph: Graph) -> None:
        self._constants, self.planner = graph.constants, Planner(graph)
        self._calls = lru_cache(_KEPT_PLANS)(self.planner.calls)

    def walk(self, known: Mapping[str, Any], wanted: Iterable[str]) -> Iterator[tuple[str, Values]]:
        """Yield each wanted name when it is made, with its layer's inputs and all that later steps read."""
        wanted = frozenset(wanted)
        calls, constants = self._calls(frozenset(known), wanted)
        values = {**constants, **known}
        for run, outputs, freed in calls:
            values.update(zip(outputs, run(values), strict=True))
            for name in outputs:
                if name in wanted:
                    yield name, values
            for name in freed:
                del values[name]

    def evaluate(self, known: Mapping[str, Any], wanted: Sequence[str]) -> Values:
        results = {name: known.get(name, self._constants.get(name)) for name in wanted}
        if absent := [name for name, value in results.items() if value is None]:
            results.update((name, values[name]) for name, values in self.walk(known, absent))
        return results
