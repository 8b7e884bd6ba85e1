"""The charts of docs/performance.md."""

import itertools
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt
import numpy as np
from comparison import QUEUED, SpeedUp, Timings
from matplotlib.axes import Axes
from operands import Shape

SERIES = {
    "clgemm": ("clgemm", "#0b6fa4"),
    "cuBLASLt": ("cuBLASLt's best algorithm, in a CUDA graph", "#8a8a8a"),
    "Triton": ("Triton, in a CUDA graph", "#e69f00"),
}
COLOURS = ("#0b6fa4", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#332288", "#999933")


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


def _band(axes: Axes, results: dict[Shape, Timings], names: list[str], label: str, colour: str) -> None:
    """The speed-up of the fastest of `names` over cuBLAS: its mean over the layers, and its range."""
    ratios: dict[int, list[float]] = {}
    for shape, timings in results.items():
        if slowdown := SpeedUp("cuBLAS", names).of(timings):
            ratios.setdefault(shape.m, []).append(1 / slowdown)
    low, mean, high = ([*map(f, ratios.values())] for f in (min, geometric_mean, max))
    axes.fill_between(list(ratios), low, high, color=colour, alpha=0.18, linewidth=0)
    axes.plot(list(ratios), mean, marker="o", markersize=3, color=colour, label=label)


def draw_schemes(
    dedicated: dict[str, dict[Shape, Timings]], models: dict[Shape, Timings], device: str, path: Path
) -> None:
    """A panel for each scheme beside its dedicated kernels, and a last one for the models' layers."""

    def quantized(results: dict[Shape, Timings]) -> list[str]:
        names = dict.fromkeys(name for timings in results.values() for name in timings)
        return [name for name in names if name != "cuBLAS" and not name.endswith(QUEUED)]

    panels = [*dedicated.items(), ("Models of 1B to 14B", models)]
    figure = plt.figure(figsize=(11, 6), layout="constrained")
    grid = figure.subplots(2, -(-len(panels) // 2), sharey=True).ravel()
    for axes, (title, results) in zip(grid, panels, strict=False):
        names = quantized(results)
        if results is models:
            for name, colour in zip(names, itertools.cycle(COLOURS[2:])):
                _band(axes, results, [name], name, colour)
        else:
            _band(axes, results, ["clgemm"], "clgemm", COLOURS[0])
            peers = [name for name in names if not name.startswith("clgemm")]
            _band(axes, results, peers, "Fastest dedicated kernel", COLOURS[1])
        axes.axhline(1, color="#8a8a8a", linestyle="--", linewidth=1)
        axes.set(xscale="log", title=f"{title}, {len({(s.n, s.k) for s in results})} layers")
        axes.set_xticks([1, 16, 128, 2048], ["1", "16", "128", "2048"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
        if axes is grid[0] or results is models:
            axes.legend(frameon=False, fontsize=9, loc="upper right", labelspacing=0.2)
    grid[0].set_ylim(0, 1.15 * grid[0].get_ylim()[1])
    figure.suptitle(f"Quantized layers on {device}: the geometric mean over layers, and their range")
    figure.supxlabel("Rows (tokens)", fontsize=11)
    figure.supylabel("Speed-up over cuBLAS on unquantized weights", fontsize=11)
    figure.savefig(path, dpi=110)
