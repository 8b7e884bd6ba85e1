"""The int8 chart of docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from comparison import Timings
from operands import Shape

import clgemm

SERIES = {
    "clgemm": ("clgemm, called from Python", "#0b6fa4"),
    "cuBLASLt": ("cuBLASLt's best algorithm, in a CUDA graph", "#8a8a8a"),
    "Triton": ("Triton, in a CUDA graph", "#e69f00"),
}


def draw(results: dict[Shape, Timings], path: Path) -> None:
    shapes = [shape for shape, timings in results.items() if SERIES.keys() <= timings.keys()]
    figure, axes = plt.subplots(figsize=(12, 4.4), layout="constrained")
    for place, (name, (label, colour)) in enumerate(SERIES.items()):
        rates = [shape.operations / results[shape][name].seconds / 1e12 for shape in shapes]
        bars = axes.bar(np.arange(len(shapes)) + 0.27 * (place - 1), rates, 0.27, label=label, color=colour)
        axes.bar_label(bars, fmt="%.0f", fontsize=8)
    axes.set_xticks(range(len(shapes)), map(str, shapes), fontsize=8)
    axes.set(
        xlabel="M, N, K",
        ylabel="TOP/s",
        title=f"int8 products, requantized to int8, on {clgemm.default_device().name}",
    )
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(frameon=False, loc="outside lower center", ncols=len(SERIES))
    figure.savefig(path, dpi=110)
