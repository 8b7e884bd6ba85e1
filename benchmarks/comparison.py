"""A table of clgemm's times and its peers', with the speed-ups and their means."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import NamedTuple, TypeVar

from method import Contender, race
from report import Timing, print_header, print_row, surviving_failure

Case = TypeVar("Case")
Contenders = Mapping[str, Contender | None]
Timings = dict[str, Timing]

# Below this, launches and the host's cost of a call are much of the time.
LARGE_SECONDS = 25e-6
QUEUED = ", queued"


class SpeedUp(NamedTuple):
    """That of one contender over the fastest of some others."""

    ours: str
    peers: Sequence[str]

    def peer_seconds(self, timings: Timings) -> float | None:
        return min((timings[peer].seconds for peer in self.peers if peer in timings), default=None)

    def of(self, timings: Timings) -> float | None:
        peer_seconds = self.peer_seconds(timings)
        return peer_seconds / timings[self.ours].seconds if peer_seconds and self.ours in timings else None

    def is_large(self, timings: Timings) -> bool:
        return (self.peer_seconds(timings) or 0) > LARGE_SECONDS

    def __str__(self) -> str:
        return f"{self.ours} over {self.peers[0] if len(self.peers) == 1 else 'fastest peer'}"


def _means(speed_up: SpeedUp, rows: Iterable[Timings]) -> list[str]:
    """The worst, then the means of all cases, of the large ones, and of those less the best.

    The last shows if one case carries a mean.
    """
    found = sorted((ratio, speed_up.is_large(row)) for row in rows if (ratio := speed_up.of(row)))
    large = [ratio for ratio, is_large in found if is_large]
    every = [ratio for ratio, _ in found]
    groups = every[:1], every, large, large[:-1]
    return [f"**{geometric_mean(ratios):.2f}**" if ratios else "" for ratios in groups]


def with_graphs(contenders: Contenders) -> Contenders:
    """On CUDA, clgemm is timed in a graph, as the peers are, and its queued calls stand beside that."""
    both: dict[str, Contender | None] = {}
    for name, contender in contenders.items():
        graph = contender and contender.in_graph()
        both |= {name: graph, name + QUEUED: contender} if graph else {name: contender}
    return both


def compare(
    title: str,
    cases: Iterable[Case],
    contenders_for: Callable[[Case], Contenders],
    speed_ups: Sequence[SpeedUp],
    *,
    rounds: Callable[[Case], int] = lambda case: 7,
    means: bool = True,
    graphs: bool = True,
) -> dict[Case, Timings]:
    """Race each case and print its row. Every case names the same contenders, with None for a blank."""
    results: dict[Case, Timings] = {}
    for case in cases:
        with surviving_failure(f"{title}: {case}"):
            contenders = with_graphs(contenders_for(case)) if graphs else contenders_for(case)
            timings = race(contenders, rounds(case))
            if not results:
                names = list(contenders)
                speed_ups = [speed_up for speed_up in speed_ups if set(speed_up.peers) & set(names)]
                print_header(title, ["Case", *names, *speed_ups])
            results[case] = timings
            ratios = [f"{ratio:.2f}" if (ratio := speed_up.of(timings)) else "" for speed_up in speed_ups]
            print_row([case, *(timings.get(name, "") for name in names), *ratios])
    if means and len(results) > 1:
        labels = (
            "Worst",
            "Geometric mean",
            f"Where the peer takes over {LARGE_SECONDS * 1e6:.0f} µs",
            "Those less the best",
        )
        columns = [_means(speed_up, results.values()) for speed_up in speed_ups]
        for label, *cells in zip(labels, *columns, strict=True):
            print_row([label, *[""] * len(names), *cells])
    return results
