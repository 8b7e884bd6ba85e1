"""Scale rules: from the range of each group of values to its grid, in each format's own arithmetic.

Callers silence NumPy's floating-point warnings.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._elements import Element, float_info
from clgemm.quant._grid import Grid
from clgemm.quant._params import QParams, holds_exactly
from clgemm.quant._ranges import FLOAT32_MAX, Range

# Some devices flush subnormal numbers to zero.
_TINY = np.finfo(np.float32).tiny
_ZERO = np.zeros((), np.float32)


class Rule(NamedTuple):
    fit: Callable[["Scheme", Range], Grid]
    rounding: str = "even"
    narrow: bool = False
    takes_any_block: bool = False
    tensor_scale: Callable[["Scheme", np.float32], np.float32] | None = None
    """The factor that all scales share, from the greatest magnitude in the tensor."""


@dataclass(frozen=True)
class Scheme:
    """All that is settled about quantizing before the values are seen, but for `tensor_scale`."""

    element: Element
    rule: Rule
    axis: int | None
    block: int | None
    symmetric: bool
    min_scale: float = 0.0
    format: str | None = None
    scale_dtype: Any = np.float32
    tensor_scale: np.float32 = np.float32(1)  # noqa: RUF009

    def for_tensor(self, full: Range) -> "Scheme":
        """Return the scheme for the tensor whose groups have these ranges."""
        if self.rule.tensor_scale is None:
            return self
        return replace(self, tensor_scale=self.rule.tensor_scale(self, full.magnitude.max(initial=0)))

    def require_in_range(self, span: Range, name: str) -> None:
        """Refuse values that float16 scales would clip, or turn all into zeros."""
        if self.scale_dtype != np.float16:
            return
        grid = self.rule.fit(self, span)
        parts = np.array([grid.scale] if grid.offset is None else [grid.scale, grid.offset])
        if not np.isfinite(parts).all() or (span.peak.any() and not parts.any()):
            raise ValueError(
                f"{name} has a greatest magnitude of {span.magnitude.max():.3g}, which the float16 scales of "
                f"{self.format} cannot express; rescale it, or use bits and block, for float32 scales"
            )

    def fit(self, kept: Range, full: Range) -> Grid:
        """Return the grid that spans `kept`, on which all values within `full` come back finite."""
        grid = self.rule.fit(self, kept)
        if np.isfinite(np.abs(grid.scale).max(initial=0) * self.element.largest * np.float32(2)):
            return grid
        farthest = np.abs(self.round(np.array([full.low, full.high]), grid)).max(0)
        lowered = np.nextafter(FLOAT32_MAX / farthest, _ZERO)
        return grid._replace(scale=np.where(np.isinf(farthest * grid.scale), lowered, grid.scale))

    def round(self, x: Array, grid: Grid) -> Array:
        """Return the steps from the zero point that x is quantized to."""
        return self.element.round(grid.steps(x), grid.zero_point, self.rule.rounding)

    def params(self, grid: Grid) -> QParams:
        stored = np.asarray(grid.scale / self.tensor_scale)
        if self.tensor_scale != 1 or holds_exactly(self.scale_dtype, stored):
            stored = stored.astype(self.scale_dtype)
        return QParams._from_stored(
            stored,
            self.tensor_scale,
            format=self.format,
            multiplier=grid.multiplier,
            unrounded_offset=grid.unrounded_offset,
            zero_point=grid.zero_point.astype(self.element.dtype),
            offset=grid.offset,
            axis=self.axis,
            block=self.block,
            **self.element.arguments,
        )


def affine(scheme: Scheme, span: Range) -> Grid:
    """Lay the range, widened to hold 0, onto the integers."""
    qmin, qmax = scheme.element.qmin, scheme.element.qmax
    low, high, steps = np.minimum(span.low, _ZERO), np.maximum(span.high, _ZERO), np.float32(qmax - qmin)
    if scheme.symmetric:
        scale = span.magnitude / np.floor(steps / np.float32(2))
    else:
        scale = (high - low) / steps
        scale = np.where(np.isinf(scale), high / steps - low / steps, scale)
    floor = np.float32(max(scheme.min_scale, float(_TINY)))
    scale = np.maximum(np.where(low == high, np.float32(1), scale), floor)
    if scheme.symmetric:
        return Grid(scale, np.array((qmin + qmax + 1) // 2, np.float32))
    return Grid(scale, np.clip(np.rint(np.float32(qmin) - low / scale), qmin, qmax))


def absmax(scheme: Scheme, span: Range) -> Grid:
    """The greatest magnitude goes to the greatest level. Zeros stay zero, even if no level is."""
    scale = np.clip(span.magnitude / scheme.element.largest, _TINY, FLOAT32_MAX)
    return Grid(np.maximum(np.where(span.peak == 0, _ZERO, scale), np.float32(scheme.min_scale)), _ZERO)


def bitsandbytes(scheme: Scheme, span: Range) -> Grid:
    return Grid(span.magnitude, _ZERO, multiplier=np.float32(1) / np.maximum(span.magnitude, _TINY))


def microscaling(scheme: Scheme, span: Range) -> Grid:
    """A power of two that puts the greatest magnitude into the elements' top binade."""
    top = int(np.frexp(scheme.element.largest)[1])
    # MXINT8's elements are fractions, so its e8m0 reaches lower than ours, which includes their factor.
    lowest = -127 - (top - 1) * scheme.element.is_integer
    exponent = np.where(span.peak == 0, -127, np.maximum(np.frexp(span.peak)[1] - top, lowest))
    return Grid(np.ldexp(np.ones_like(span.peak), exponent), _ZERO)


def two_level(scheme: Scheme, span: Range) -> Grid:
    """NVFP4: each block's scale is a small float, relative to the tensor's."""
    info, shared = float_info(scheme.scale_dtype), scheme.tensor_scale
    own = span.magnitude / scheme.element.largest / shared
    own = np.clip(own, np.float32(info.smallest_normal), np.float32(info.max))
    own = own.astype(scheme.scale_dtype).astype(np.float32)
    return Grid(own * shared, _ZERO, multiplier=np.float32(1) / shared / own)


def two_level_tensor_scale(scheme: Scheme, magnitude: np.float32) -> np.float32:
    info, largest = float_info(scheme.scale_dtype), scheme.element.largest
    least, greatest = np.float32(info.smallest_normal), np.float32(info.max)
    shared = max(magnitude / (greatest * largest), _TINY / least) if magnitude else np.float32(1)
    while np.isinf(greatest * shared * largest):
        shared = np.nextafter(shared, np.float32(0))
    return np.float32(shared)


def _gguf(scheme: Scheme, scale: Array) -> Grid:
    """GGUF's encoders multiply by the reciprocal of the scale as it was before it was rounded."""
    multiplier = np.where(np.abs(scale) < _TINY, _ZERO, np.float32(1) / scale)
    return Grid(scale.astype(scheme.scale_dtype).astype(np.float32), _ZERO, multiplier=multiplier)


def gguf_absmax(scheme: Scheme, span: Range) -> Grid:
    return _gguf(scheme, span.magnitude / np.float32(scheme.element.qmax))


def gguf_signed(scheme: Scheme, span: Range) -> Grid:
    """The peak goes to the lowest integer, which has no opposite, so the scale takes its sign."""
    return _gguf(scheme, span.peak / np.float32(scheme.element.qmin))


def gguf_offset(scheme: Scheme, span: Range) -> Grid:
    grid = _gguf(scheme, (span.high - span.low) / np.float32(scheme.element.qmax))
    offset = span.low.astype(scheme.scale_dtype).astype(np.float32)
    return grid._replace(offset=offset, unrounded_offset=span.low)
