"""The pictures of reports. Matplotlib is loaded by the first one."""

from typing import Any

import numpy as np

from clgemm.quant._measures import Details, Histogram

_DATA, _LIMIT = "C0", "C3"
_PANEL_INCHES = (3.8, 3.0)
_MOST_BARS = 256
_NAMED_BARS = 3
_DB_PER_BIT = 6


def _new_axes(count: int, inches: tuple[float, float]) -> list[Any]:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError('plot() needs matplotlib, the "plot" extra: pip install "clgemm[plot]"') from error
    _, axes = pyplot.subplots(1, count, figsize=inches, layout="constrained", squeeze=False)
    return list(axes[0])


def _literal(text: str) -> str:
    """Matplotlib reads what lies between dollar signs as a formula."""
    return text.replace("$", r"\$")


def _legend_above(ax: Any) -> None:
    """Above the plot and below its title, where it covers no data."""
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 0.98), ncols=3, frameon=False, fontsize="small")


def _draw_histogram(ax: Any, histogram: Histogram, limits: tuple[float, float] | None, label: str) -> None:
    # A logarithmic count shows a single outlier.
    ax.stairs(*histogram, fill=True, color=_DATA)
    ax.set(yscale="log", ylabel="count", ylim=(0.5, 2 * histogram.counts.max()))
    ax.minorticks_off()
    ax.locator_params(axis="x", nbins=6)
    if limits is not None:
        ax.axvline(limits[0], color=_LIMIT, linestyle="--", linewidth=1, label=label)
        ax.axvline(limits[1], color=_LIMIT, linestyle="--", linewidth=1)
        _legend_above(ax)


def _draw_values(ax: Any, details: Details) -> None:
    _draw_histogram(ax, details.values, details.limits, "clip range")
    ax.set_xlabel("reference" if details.are_values_real else "reference, in unrounded levels")
    ax.set_title("Values", pad=20)


def _draw_channels(ax: Any, details: Details) -> None:
    channels = details.channels
    assert channels is not None
    # Channels that would share a pixel are drawn as one, with their widest range.
    count = channels.low.size
    starts = np.arange(0, count, -(-count // _MOST_BARS))
    edges = np.append(starts, count) - 0.5
    low, high = np.minimum.reduceat(channels.low, starts), np.maximum.reduceat(channels.high, starts)
    ax.stairs(high, edges, baseline=low, fill=True, label="reference", color=_DATA, linewidth=0.6)
    if channels.floor is not None and channels.ceiling is not None:
        style = {"baseline": None, "color": _LIMIT, "linewidth": 0.8}
        ax.stairs(np.maximum.reduceat(channels.ceiling, starts), edges, label="clip range", **style)
        ax.stairs(np.minimum.reduceat(channels.floor, starts), edges, **style)
    ax.use_sticky_edges = False
    ax.autoscale_view()
    ax.locator_params(axis="x", integer=True, nbins=6)
    ax.set(xlabel=f"index of axis {channels.axis}", ylabel="least to greatest")
    ax.set_title("Channels", pad=20)
    _legend_above(ax)


def _draw_errors(ax: Any, details: Details) -> None:
    is_in_steps = details.limits is not None
    _draw_histogram(ax, details.errors, (-0.5, 0.5) if is_in_steps else None, "rounding alone")
    ax.set_xlabel("result - reference" + ", in steps" * is_in_steps)
    ax.set_title("Errors", pad=20)


def plot_details(details: Details, kind: str | None, ax: Any) -> Any:
    panels = {"values": _draw_values, "channels": _draw_channels, "errors": _draw_errors}
    if details.channels is None:
        if kind == "channels":
            raise ValueError("plot: this report has no channels; pass axis to compare()")
        del panels["channels"]
    if kind is None:
        if ax is not None:
            raise ValueError(f"plot: ax holds one picture, so kind must be one of {', '.join(panels)}")
        axes = _new_axes(len(panels), (_PANEL_INCHES[0] * len(panels), _PANEL_INCHES[1]))
        for draw, panel in zip(panels.values(), axes, strict=True):
            draw(panel, details)
        return axes
    if kind not in list(panels):
        raise ValueError(f"plot: kind is {kind!r}, but must be one of {', '.join(panels)}")
    if ax is None:
        (ax,) = _new_axes(1, (5.5, 3.5))
    panels[kind](ax, details)
    return ax


def plot_layers(layers: list[tuple[str, float, float | None]], ax: Any, label: str | None) -> Any:
    if ax is None:
        (ax,) = _new_axes(1, (7.5, 1.2 + 0.22 * max(len(layers), 4)))
    names, ratios = [_literal(name) for name, _, _ in layers], [ratio for _, ratio, _ in layers]
    (dots,) = ax.plot(ratios, names, "o", markersize=5, label=label and _literal(label))
    for name, (_, ratio, median) in zip(names, layers, strict=True):
        row = ax.yaxis.convert_units(name)
        if median is not None and -np.inf < median < ratio - _DB_PER_BIT:
            ax.hlines(row, median, ratio, color=dots.get_color(), linewidth=1)
            ax.scatter(median, row, marker="x", color=dots.get_color())
            ax.annotate("median row", (median, row), (5, 2), textcoords="offset points", fontsize="x-small")
        if np.isinf(ratio):
            place, text, side = (0.99, "exact", "right") if ratio > 0 else (0.01, "no signal", "left")
            style = {"color": dots.get_color(), "ha": side, "va": "center"}
            ax.text(place, row, text, transform=ax.get_yaxis_transform(), **style)
    ax.set_ylim(max(len(ax.get_yticks()), 1) - 0.5, -0.5)
    ax.set_xlabel("signal-to-noise ratio, dB (more is better)")
    ax.grid(visible=True, alpha=0.3)
    if label:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax


def plot_shares(layers: list[tuple[str, str, float]], ax: Any) -> Any:
    """Each layer is a name, a scheme and a share of the loss. The largest are named."""
    if ax is None:
        (ax,) = _new_axes(1, (10, 4))
    for scheme in sorted({scheme for _, scheme, _ in layers}):
        places = [place for place, layer in enumerate(layers) if layer[1] == scheme]
        ax.bar(places, [100 * layers[place][2] for place in places], label=_literal(scheme))
    for place in sorted(range(len(layers)), key=lambda place: -layers[place][2])[:_NAMED_BARS]:
        name, _, share = layers[place]
        side = "left" if place < len(layers) / 2 else "right"
        ax.text(place, 100 * share, _literal(name), ha=side, va="bottom", fontsize="x-small")
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="layer", ylabel="share of the loss, %")
    if layers:
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    return ax
