"""The charts of docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from comparison import SpeedUp, Timings
from operands import Shape

SERIES = {
    "clgemm": ("clgemm, called from Python", "#0b6fa4"),
    "cuBLASLt": ("cuBLASLt's best algorithm, in a CUDA graph", "#8a8a8a"),
    "Triton": ("Triton, in a CUDA graph", "#e69f00"),
}
COLOURS = ("#0b6fa4", "#56b4e9", "#009e73", "#cc79a7", "#d55e00", "#e69f00")


def draw_int8(results: dict[Shape, Timings], device: str, path: Path) -> None:
    shapes = [shape for shape, timings in results.items() if SERIES.keys() <= timings.keys()]
    figure, axes = plt.subplots(figsize=(12, 4.4), layout="constrained")
    for place, (name, (label, colour)) in enumerate(SERIES.items()):
        rates = [shape.operations / results[shape][name].seconds / 1e12 for shape in shapes]
        bars = axes.bar(np.arange(len(shapes)) + 0.27 * (place - 1), rates, 0.27, label=label, color=colour)
        axes.bar_label(bars, fmt="%.0f", fontsize=8)
    axes.set_xticks(range(len(shapes)), map(str, shapes), fontsize=8)
    axes.set(xlabel="M, N, K", ylabel="TOP/s", title=f"int8 products, requantized to int8, on {device}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=len(SERIES))
    figure.savefig(path, dpi=110)


def draw_schemes(results: dict[Shape, Timings], device: str, path: Path) -> None:
    """Speed-up against rows. The last contender is the float layer."""
    shape, (*schemes, peer) = next(iter(results.items()))
    rows = [shape.m for shape in results]
    figure, axes = plt.subplots(figsize=(9, 4.2), layout="constrained")
    for scheme, colour in zip(schemes, COLOURS, strict=True):
        speed_ups = [SpeedUp(scheme, [peer]).of(timings) for timings in results.values()]
        axes.plot(rows, speed_ups, marker="o", markersize=4, label=scheme, color=colour)
    axes.axhline(1, color="#8a8a8a", linestyle="--", label=peer)
    axes.set_xscale("log", base=2)
    axes.set_xticks(rows, map(str, rows))
    title = f"A {shape.k} by {shape.n} layer on {device}"
    axes.set(xlabel="Rows", ylabel=f"Speed-up over {peer}", ylim=(0, None), title=title)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside right center", title="Scheme")
    figure.savefig(path, dpi=110)
