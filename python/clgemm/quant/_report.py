"""What quantization lost, as numbers and as tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, overload

import numpy as np

from clgemm import _core
from clgemm.quant import _plots, _tables
from clgemm.quant._arguments import Array, axis_index, first_index, float32, host_array, integer
from clgemm.quant._measures import Details, Quantization, measure
from clgemm.quant._quantized import InputTransform, QuantizedArray
from clgemm.typing import AnyArray

Compared = AnyArray | QuantizedArray
# NumPy widens indices to 8 bytes.
_COUNTED_AT_ONCE = 1 << 16
_HEADINGS = ["scheme", "SQNR", "median row", "max error", "mean error", "clipped", "zeroed", "bits"]
_HEADINGS += ["levels used", "worst channel", "warning"]


def decibels(ratio: float | None) -> str:
    return "-" if ratio is None else "exact" if ratio == np.inf else f"{ratio:.1f} dB"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.3g}%"


def _table(reports: Iterable[Report]) -> _tables.Rows:
    """The column of warnings is there only if it has any."""
    rows = [_HEADINGS, *(report._cells() for report in reports)]
    return rows if any(row[-1] for row in rows[1:]) else [row[:-1] for row in rows]


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """How far one result is from its reference. compare() makes it."""

    sqnr_db: float
    """10 log10(sum(reference ** 2) / sum(error ** 2)). A bit is worth about 6 dB."""
    max_error: float
    mean_error: float
    """The mean of the absolute errors."""
    clipped: float | None
    """The share of the reference that is over half a step outside the range of a QuantizedArray."""
    levels_used: int | None
    """How many different levels a QuantizedArray holds."""
    worst_channel: int | None
    """The channel with the lowest signal-to-noise ratio, if there are channels."""
    worst_channel_sqnr_db: float | None
    _scheme: str
    _levels: int | None
    _details: Details
    # Reports that were pickled without these load with the defaults.
    median_row_sqnr_db: float | None = None
    """The median of the ratios of the rows, along the last axis. A few large rows cannot raise it."""
    zeroed: float | None = None
    """The share of the reference's non-zero values that came out as zero."""
    bits_per_value: float | None = None
    """The packed size of a QuantizedArray, scales included."""
    _lost_rows: tuple[int, int] = (0, 0)

    def plot(self, kind: Literal["values", "channels", "errors"] | None = None, *, ax: Any = None) -> Any:
        """Draw "values" against the clip range, the ranges of the "channels", or the "errors" in steps.

        One kind is drawn on `ax` or on a new figure, and its Axes returned. Without a kind, all are drawn
        side by side, and the result is a list of Axes.
        """
        return _plots.plot_details(self._details, kind, ax)

    def _cells(self) -> list[str]:
        has_worst = self.worst_channel is not None and self.sqnr_db != np.inf
        lost, rows = self._lost_rows
        return [
            self._scheme,
            decibels(self.sqnr_db),
            decibels(self.median_row_sqnr_db),
            f"{self.max_error:.3g}",
            f"{self.mean_error:.3g}",
            percent(self.clipped),
            percent(self.zeroed),
            "-" if self.bits_per_value is None else f"{self.bits_per_value:.3g}",
            "-" if self.levels_used is None else f"{self.levels_used} of {self._levels}",
            f"{self.worst_channel} ({self.worst_channel_sqnr_db:.1f} dB)" if has_worst else "-",
            f"{lost} of {rows} rows lost" if lost else "",
        ]

    def __repr__(self) -> str:
        return _tables.as_text(_table([self]), 1)

    def _repr_html_(self) -> str:
        return _tables.as_html(_table([self]), 1)


class LayerReports(Mapping[Any, Report]):
    """A Report for each name, shown as one table. compare() makes it."""

    def __init__(self, reports: Mapping[Any, Report]) -> None:
        self._reports: dict[Any, Report] = dict(reports)

    def __getitem__(self, name: Any) -> Report:
        return self._reports[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._reports)

    def __len__(self) -> int:
        return len(self._reports)

    def plot(self, *, ax: Any = None, label: str | None = None) -> Any:
        """Draw each layer's signal-to-noise ratio, and return the Axes.

        A line leads to the ratio of the median row where that is lower by a bit or more. To overlay several
        schemes, pass the same `ax` and a `label` for each.
        """
        layers = [(str(name), report.sqnr_db, report.median_row_sqnr_db) for name, report in self.items()]
        return _plots.plot_layers(layers, ax, label)

    def _rows(self) -> _tables.Rows:
        return [[str(name), *row] for name, row in zip(["", *self], _table(self.values()), strict=True)]

    def __repr__(self) -> str:
        return _tables.as_text(self._rows(), 2)

    def _repr_html_(self) -> str:
        return _tables.as_html(self._rows(), 2)


def _finite_reals(x: Any, name: str) -> Array:
    array = host_array(x._on_host().dequantize() if isinstance(x, QuantizedArray) else x, name)
    if array.dtype == np.longdouble:
        array = array.astype(np.float64)
    if not np.isfinite(array).all():
        index = first_index(~np.isfinite(array))
        raise ValueError(f"{name} holds {array[index]} at {index}, but errors are measured on finite values")
    return array


def _storage_figures(result: Any) -> dict[str, Any]:
    if not isinstance(result, QuantizedArray):
        return {"levels_used": None, "_levels": None, "_scheme": str(getattr(result, "dtype", "array"))}
    element = result._format.element
    codes = result.values.ravel("K").view(f"u{element.dtype.itemsize}")
    is_used = np.zeros(256**codes.itemsize, bool)
    for start in range(0, codes.size, _COUNTED_AT_ONCE):
        is_used[codes[start : start + _COUNTED_AT_ONCE]] = True
    used = np.flatnonzero(is_used).astype(codes.dtype).view(element.dtype)
    return {
        "levels_used": np.unique(element.levels(used)).size,
        "bits_per_value": 8 * result.nbytes / codes.size,
        "_levels": element.all_levels.size,
        "_scheme": result.params._scheme(),
    }


def _compare_arrays(reference: Any, result: Any, axis: int | None, key: str = "") -> Report:
    quantized = None
    if isinstance(result, QuantizedArray):
        result = result._on_host()
        quantized = Quantization(result.params, result._transform)
    expected = _finite_reals(reference, f"compare: reference{key}")
    actual = _finite_reals(result, f"compare: result{key}")
    if expected.shape != actual.shape:
        raise ValueError(
            f"compare: reference{key} has shape {expected.shape}, but result{key} has shape {actual.shape}"
        )
    if not expected.size:
        raise ValueError(
            f"compare: reference{key} has shape {expected.shape}, so there is nothing to measure"
        )
    if axis is None and quantized is not None and quantized.params.block is None:
        axis = quantized.params.axis
    if axis is None and expected.ndim > 1:
        axis = -1
    if axis is not None:
        axis = axis_index(integer(axis, "compare: axis"), expected.shape, f"compare: reference{key}")

    with np.errstate(all="ignore"):
        if quantized is not None and quantized.transform.rotation:
            # Only the rotated values have ranges and steps.
            figures, details = measure(expected, actual, None, axis)
            rotated = (_core.transform(float32(x), quantized.transform) for x in (expected, actual))
            unrotated = Quantization(quantized.params, InputTransform())
            figures["clipped"] = measure(next(rotated), next(rotated), unrotated, axis)[0]["clipped"]
        else:
            figures, details = measure(expected, actual, quantized, axis)
    channels = details.channels
    return Report(
        **figures,
        **_storage_figures(result),
        worst_channel=None if channels is None else int(channels.sqnr_db.argmin()),
        worst_channel_sqnr_db=None if channels is None else float(channels.sqnr_db.min()),
        _details=details,
    )


@overload
def compare(reference: Compared, result: Compared, *, axis: int | None = None) -> Report: ...
@overload
def compare(
    reference: Compared | Mapping[Any, Compared],
    result: Mapping[Any, Compared],
    *,
    axis: int | None = None,
) -> LayerReports: ...
def compare(
    reference: Compared | Mapping[Any, Compared],
    result: Compared | Mapping[Any, Compared],
    *,
    axis: int | None = None,
) -> Report | LayerReports:
    """Measure how far `result`, an array or a QuantizedArray, is from `reference`.

    A mapping of results gives a report for each: against a mapping with the same keys, as for the layers of
    a network, or against one array, as for several schemes. `axis` is that of the channels; by default the
    result's own if it has a scale per index, else the last.

    >>> x = np.linspace(-1, 1, 1000)
    >>> round(compare(x, quantize(x)).sqnr_db)
    48
    """
    if not isinstance(result, Mapping):
        if isinstance(reference, Mapping):
            raise TypeError(
                f"compare: reference is a mapping, so result must be one too, not a {type(result).__name__}"
            )
        return _compare_arrays(reference, result, axis)
    if not isinstance(reference, Mapping):
        reference = dict.fromkeys(result, reference)
    for name, holder, other in (("reference", reference, result), ("result", result, reference)):
        if unmatched := [key for key in holder if key not in other]:
            raise ValueError(f"compare: only {name} has the keys {unmatched}, but both need the same keys")
    return LayerReports(
        {key: _compare_arrays(reference[key], result[key], axis, f"[{key!r}]") for key in result}
    )
