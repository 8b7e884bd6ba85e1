"""Timing the variants on the user's own shapes."""

from __future__ import annotations

import math
import operator
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from clgemm import _core, _operators, _tuning_file
from clgemm._core import Device, DeviceArray
from clgemm._kernels import Kernel, kernels
from clgemm._operators import Gemm, GemmLowp
from clgemm._packed import prepare
from clgemm.quant import QParams, QuantizedArray, linear
from clgemm.typing import (
    DeviceLike,
    Precision,
)


class _Linear(_operators._Operator):
    """quant.linear() on one variant, in the form of an operator."""

    _operation = "linear"

    def __init__(self, x: DeviceArray, w: QuantizedArray, kernel: str | None) -> None:
        (self.result,) = self._configure((x, w._tensor), {"kernel": kernel})
        self._request = kernel

    def __call__(self, x: DeviceArray, w: QuantizedArray, *, out: DeviceArray | None = None) -> Any:
        return linear(x, w, out=out, kernel=self._request)


_Operator = Gemm | GemmLowp | _Linear

_WEIGHT_BLOCK = 128

_SPLITS = (2, 4, 8, 16, 32)
# Variants this much slower than the best, on a product of at most this size, are not run on a larger one.
_HOPELESS, _TRIAL_SIZE = 4, 256
_FINALISTS, _ROUNDS, _SAMPLE_SECONDS = 4, 7, 0.003


class TuningResult(NamedTuple):
    """The winner for one shape, and its time beside that of the kernel that was chosen before."""

    shape: tuple[int, ...]
    prepared: bool
    kernel: str
    seconds: float
    seconds_before: float


class _Product:
    """Resident operands of small integers, whose product every variant must get exactly."""

    def __init__(
        self,
        shape: Sequence[int],
        dtype: str,
        precision: Precision,
        prepared: bool,
        device: Device,
        weight_bits: int = 0,
    ) -> None:
        m, n, k, batches = self.shape = shape
        rng = np.random.default_rng(0)
        a = rng.integers(-2, 3, (batches, m, k), np.int8)
        b = rng.integers(-2, 2, (k, n) if weight_bits else (batches, k, n), np.int8)
        self.a, self.device, self.precision = _core.to_device(a.astype(dtype), device), device, precision
        self.b: Any
        if weight_bits:
            scales = np.ones((-(-k // _WEIGHT_BLOCK), n), np.float32)
            integers = "int8" if weight_bits <= 8 else "int16"
            self.b = QuantizedArray(
                b, QParams(scales, 0, integers, bits=weight_bits, axis=0, block=_WEIGHT_BLOCK)
            )
        elif prepared:
            self.b = prepare(b.astype(dtype), precision=precision, device=device)
        else:
            self.b = _core.to_device(b.astype(dtype), device)
        self.rows = np.unique(np.linspace(0, m - 1, 8).astype(int))
        self.expected = np.einsum("...mk,...kn->...mn", a[:, self.rows], b, dtype=np.int32)

    def configure(self, kernel: str | None) -> _Operator:
        if isinstance(self.b, QuantizedArray):
            return _Linear(self.a, self.b, kernel)
        if self.a.dtype != np.int8:
            return Gemm(self.a, self.b, kernel=kernel, precision=self.precision)
        return GemmLowp(self.a, self.b, kernel=kernel, overflow="wrap")

    def is_right(self, op: _Operator) -> bool:
        # A pooled buffer may still hold the previous variant's result.
        out = _core.to_device(np.full(op.result.shape, 77, op.result.dtype), self.device)
        result = op(self.a, self.b, out=out).numpy()[:, self.rows]
        return np.array_equal(result, self.expected.astype(result.dtype))

    def time(self, op: _Operator, calls: int = 1) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            op(self.a, self.b)
        _core.synchronize(self.device)
        seconds = (time.perf_counter() - start) / calls
        enough = math.ceil(_SAMPLE_SECONDS / seconds)
        return self.time(op, enough) if calls == 1 and enough > 1 else seconds


def _configure(product: _Product, variant: Kernel, splits_k: bool) -> dict[str, _Operator]:
    """The variant by name or, where it has too few tiles to fill the device, each of its splits of K."""
    (m, n, _, batches), (tile_m, tile_n, _) = product.shape, variant._tile
    room = 8 * product.device._details["compute_units"] / (batches * -(-m // tile_m) * -(-n // tile_n))
    counts = [count for count in _SPLITS if splits_k and count <= room]
    names = [f"{variant.name}/{count}" for count in (*reversed(counts), 1)]
    # Splits that K does not allow come to the same plan, with the same workspace.
    operators = {name: product.configure(name) for name in names}
    distinct = dict({op.workspace_bytes: (name, op) for name, op in operators.items()}.values())
    return distinct if len(distinct) > 1 else {variant.name: operators[names[-1]]}


def screen(product: _Product, variant: Kernel, splits_k: bool = True) -> dict[str, float]:
    """Time a variant and its splits once. One that is refused, or gives a wrong result, has no times."""
    try:
        operators = _configure(product, variant, splits_k)
        if not all(map(product.is_right, operators.values())):
            raise _core.DeviceError("its result is wrong")
        return {name: min(product.time(op), product.time(op)) for name, op in operators.items()}
    except (ValueError, MemoryError):
        return {}
    except _core.DeviceError as error:
        warnings.warn(f"tune: kernel {variant.name} is left out: {error}", RuntimeWarning, stacklevel=2)
        return {}


def measure(
    shape: Sequence[int],
    dtype: str,
    precision: Precision,
    prepared: bool,
    device: Device,
    advance: Callable[[float], None] = lambda share: None,
    weight_bits: int = 0,
) -> TuningResult:
    """Find the fastest kernel for (M, N, K, batches). `advance` hears of each share of the work."""

    def screen_all(product: _Product, variants: list[Kernel], splits_k: bool) -> dict[str, float]:
        seconds: dict[str, float] = {}
        for variant in variants:
            seconds |= screen(product, variant, splits_k)
            advance(0.5 / len(variants))
        return seconds

    variants = kernels(
        "linear" if weight_bits else "gemmlowp" if dtype == "int8" else "gemm",
        dtype,
        device,
        precision=precision,
    )
    trial = _Product(
        [*(min(size, _TRIAL_SIZE) for size in shape[:3]), 1], dtype, precision, prepared, device, weight_bits
    )
    seconds = screen_all(trial, variants, False)
    bound = _HOPELESS * min(seconds.values(), default=0)

    product = _Product(shape, dtype, precision, prepared, device, weight_bits)
    seconds = screen_all(product, [v for v in variants if seconds.get(v.name, math.inf) < bound], True)
    if not seconds:
        raise _core.DeviceError(f"tune: no kernel gave the right result for {dtype} {tuple(shape)}")

    finalists = sorted(seconds, key=seconds.__getitem__)[:_FINALISTS]
    operators = [product.configure(name) for name in (None, *finalists)]
    before, *medians = np.median(
        [[product.time(op) for op in operators] for _ in range(_ROUNDS)], axis=0
    ).tolist()
    best, winner = min(zip(medians, finalists, strict=True))
    plans = [(op.kernel, op.workspace_bytes) for op in operators]
    # Two timings of one plan differ only by noise.
    if plans[0] == plans[1 + finalists.index(winner)]:
        before = best
    return TuningResult(tuple(shape[: 3 + (shape[3] > 1)]), prepared, winner, best, before)


class _ProgressBar:
    def __init__(self, total: float, is_shown: bool) -> None:
        self.total, self.done, self.is_shown = total, 0.0, is_shown

    def advance(self, share: float) -> None:
        self.done += share
        if self.is_shown:
            fraction = self.done / self.total
            print(
                f"\rTuning [{'#' * round(30 * fraction):30}] {fraction:4.0%}",
                end="",
                file=sys.stderr,
                flush=True,
            )

    def close(self) -> None:
        if self.is_shown and self.done:
            print(file=sys.stderr)


def _parse_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(shape, Iterable):
        raise TypeError(f"tune: shapes must be a list of (M, N, K), but holds {shape!r}")
    sizes = tuple(map(operator.index, shape))
    if len(sizes) not in (3, 4) or min(sizes) < 1:
        raise ValueError(f"tune: a shape is (M, N, K) or (M, N, K, batches), all positive, not {sizes}")
    return (*sizes, 1)[:4]


def _is_multiplied(dtype: str) -> bool:
    try:
        _core.check("gemm", (np.empty(0, dtype),) * 2, {})
    except TypeError:
        return False
    return True


def _check_fits(shape: Sequence[int], dtype: str, weight_bits: int, device: Device) -> None:
    """The operands are made on the host, which a shape that the device cannot take would only fill."""
    m, n, k, batches = shape
    item = np.dtype(dtype).itemsize
    b_bytes = k * n * (1 if weight_bits <= 8 else 2) if weight_bits else batches * k * n * item
    sizes = (batches * m * k * item, b_bytes, batches * m * n * (4 if item == 1 else item))
    for needed, holder, limit in [
        (max(sizes), f"a buffer on {device.name}", device._details["max_buffer_bytes"]),
        (sum(sizes), device.name, device._details["memory_bytes"]),
        (2 * sum(sizes), "the host's memory", _core.host_memory_bytes()),
    ]:
        if needed > limit:
            raise MemoryError(
                f"tune: the shape {tuple(shape)} needs {needed} bytes, but {holder} holds {limit}"
            )


def tune(
    shapes: Iterable[Sequence[int]],
    dtype: DTypeLike,
    *,
    device: DeviceLike | None = None,
    precision: Precision = "highest",
    progress: bool = True,
    weight_bits: int | None = None,
) -> list[TuningResult]:
    """Time every variant on each (M, N, K) or (M, N, K, batches), check its result, and store the winners.

    Each shape is tuned with a plain b and with a prepared one. From then on, in this process and in later
    ones, products of about these sizes use the winners. With `weight_bits`, it tunes quant.linear() for x of
    `dtype` and weights of that many bits. A progress bar goes to standard error.

    >>> [result.shape for result in tune([(100, 40, 50)], "float32", weight_bits=4, progress=False)]
    [(100, 40, 50)]
    """
    all_shapes, chosen, name = (
        [_parse_shape(shape) for shape in shapes],
        _core.open_device(device),
        np.dtype(dtype).name,
    )
    if not (name in ("uint8", "int8") and weight_bits is None) and not _is_multiplied(name):
        integers = ", uint8 or int8" if weight_bits is None else ""
        raise TypeError(f"tune: dtype is {name}, but must be a float that gemm takes{integers}")
    bits = 0 if weight_bits is None else operator.index(weight_bits)
    if weight_bits is not None and not 2 <= bits <= 16:
        raise ValueError(f"tune: weight_bits is {bits}, but must be from 2 to 16")
    name = "int8" if name == "uint8" else name
    has_levels = not bits and (name == "float32" or name.startswith("float8"))
    precision = precision if has_levels else "highest"
    forms = (True,) if bits else (False, True)
    for shape in all_shapes:
        _check_fits(shape, name, bits, chosen)
    if all_shapes:
        # A file that cannot be written is found now, rather than after the measuring.
        _tuning_file.store(chosen, [])
    results, bar = [], _ProgressBar(len(forms) * len(all_shapes), progress)
    try:
        for m, n, k, batches in all_shapes:
            # A layer's batches are rows of one product.
            shape = (m * batches, n, k, 1) if bits else (m, n, k, batches)
            for prepared in forms:
                results.append(measure(shape, name, precision, prepared, chosen, bar.advance, bits))
                choice = _tuning_file.Choice(name, precision, prepared, *shape, results[-1].kernel, bits)
                _tuning_file.store(chosen, [choice])
    finally:
        bar.close()
    return results
