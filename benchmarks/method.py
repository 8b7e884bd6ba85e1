"""How everything here is timed: interleaved, after a warm-up, on operands that do not stay in the cache."""

import importlib.util
import itertools
import math
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from operands import Array
from report import Timing

import clgemm


def on_gpu() -> bool:
    return clgemm.default_device().type == "gpu"


def compares_with_torch() -> bool:
    return clgemm.default_device().platform == "NVIDIA CUDA" and bool(importlib.util.find_spec("torch"))


def copies(nbytes: float) -> range:
    """Enough copies of some operands that going round them all empties the cache, but at most 64."""
    cache_bytes = (60 if on_gpu() else 32) << 20
    return range(min(math.ceil(2 * cache_bytes / nbytes), 64))


def host_copies(*arrays: Array) -> list[tuple[Array, ...]]:
    return [tuple(x.copy() for x in arrays) for _ in copies(sum(x.nbytes for x in arrays))]


class Contender:
    """`function` is called on each tuple of `arguments` in turn, and `wait` ends a sample."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Sequence[tuple[Any, ...]],
        wait: Callable[[], Any] = clgemm.synchronize,
    ) -> None:
        self.function, self.arguments, self.wait = function, arguments, wait
        self._turns = itertools.cycle(arguments)
        self._calls_per_turn = 1

    def result(self) -> Any:
        return self.function(*self.arguments[0])

    def in_graph(self) -> "Contender | None":
        """The same calls replayed from a CUDA graph, if they are clgemm's, on arrays in CUDA's memory."""
        x = next(iter(self.arguments[0]), None)
        x = x.values if isinstance(x, clgemm.quant.QuantizedArray) else x
        if not isinstance(x, clgemm.DeviceArray) or x.device in clgemm.devices():
            return None
        import cuda_graph

        return cuda_graph.Graph(self.function, self.arguments)

    def _seconds(self, calls: int) -> float:
        function, start = self.function, time.perf_counter()
        for arguments in itertools.islice(self._turns, calls):
            function(*arguments)
        self.wait()
        return time.perf_counter() - start

    def sample(self, calls: int) -> float:
        """Seconds per call."""
        return self._seconds(calls) / calls

    def warm_up(self) -> None:
        """Go round the arguments, and find how many calls make a sample long enough."""
        self.sample(len(self.arguments))
        calls, enough_seconds = 1, 0.003 if on_gpu() else 0.02
        # The second try keeps one stall from ending the search.
        while any(self._seconds(calls) < enough_seconds for _ in range(2)):
            calls *= 2
        self._calls_per_turn = calls

    def take_turn(self) -> float:
        """Seconds per call, after a pause that lets the others' spinning threads stop, and a GPU cool.

        Short calls first run untimed: on a GPU until it has switched to their context, and on a CPU until
        their own threads have woken and spread over the cores.
        """
        time.sleep(0.01 if on_gpu() else 0.15)
        if self._calls_per_turn > 1:
            self.sample(1 if on_gpu() else self._calls_per_turn)
        return self.sample(self._calls_per_turn)


def race(contenders: Mapping[str, Contender | None], rounds: int = 7) -> dict[str, Timing]:
    """Time each contender once a round. None stands for one that cannot take the case."""
    present = {name: contender for name, contender in contenders.items() if contender}
    for contender in present.values():
        contender.warm_up()
    samples = [[contender.take_turn() for contender in present.values()] for _ in range(rounds)]
    return dict(zip(present, map(Timing.of, zip(*samples, strict=True)), strict=True))


def fastest_first(candidates: Iterable[Contender]) -> list[Contender]:
    """A quick ranking of ways to do the same work, each of which is long enough to time by one call."""
    entrants = list(candidates)
    samples = [[entrant.sample(1) for entrant in entrants] for _ in range(3)]
    medians = dict(zip(entrants, map(statistics.median, zip(*samples, strict=True)), strict=True))
    return sorted(entrants, key=medians.__getitem__)
