"""The int8 chart of docs/performance.md."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from method import SUITE, Results

import clgemm

SERIES = {
    "clgemm": ("clgemm, requantized to int8", "#0b6fa4"),
    "Triton": ("Triton, requantized to int8", "#e69f00"),
    "cuBLAS": ("cuBLAS, int32 sums only", "#8a8a8a"),
}


def draw(results: Results, path: Path) -> None:
    shapes = [shape for shape in SUITE if SERIES.keys() <= results[str(shape)].keys()]
    figure, axes = plt.subplots(figsize=(9, 4), layout="constrained")
    for place, (name, (label, colour)) in enumerate(SERIES.items()):
        rates = [shape.operations / results[str(shape)][name].seconds / 1e12 for shape in shapes]
        bars = axes.bar(np.arange(len(shapes)) + 0.27 * (place - 1), rates, 0.27, label=label, color=colour)
        axes.bar_label(bars, fmt="%.0f", fontsize=8)
    axes.set_xticks(range(len(shapes)), map(str, shapes))
    axes.set(
        xlabel="M, N, K",
        ylabel="TOP/s",
        title=f"int8 products called from Python, {clgemm.default_device().name}",
    )
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
