"""Markdown tables, printed a row at a time, and the failures on the way."""

import contextlib
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Timing(NamedTuple):
    seconds: float
    spread: float
    """Half the range between the quartiles, as a share of the median."""

    @classmethod
    def of(cls, samples: Sequence[float]) -> "Timing":
        low, median, high = np.percentile(samples, [25, 50, 75])
        return cls(median, (high - low) / 2 / median)

    def __str__(self) -> str:
        microseconds = self.seconds * 1e6
        return f"{microseconds:.{int(microseconds < 100)}f} ±{self.spread:.0%}"


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(title: str, columns: Sequence[object]) -> None:
    print(f"\n### {title}\n")
    print_row(columns)
    print_row(["---"] * len(columns))


def print_table(title: str, rows: Sequence[Sequence[object]]) -> None:
    print_header(title, rows[0])
    for row in rows[1:]:
        print_row(row)


_failures: list[str] = []


@contextlib.contextmanager
def surviving_failure(what: str) -> Iterator[None]:
    """Report an exception and go on, since the measurements after it are still of use."""
    try:
        yield
    except Exception:
        _failures.append(what)
        print(f"FAILED: {what}\n{traceback.format_exc(limit=-3)}", file=sys.stderr, flush=True)


def exit_if_any_failed() -> None:
    if _failures:
        sys.exit("\nFailed: " + "; ".join(_failures))
