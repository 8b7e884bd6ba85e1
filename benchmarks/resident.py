"""clgemm's contenders on resident operands, each with its result checked.

compare_builds.py runs these on old builds too, so they keep to the public interface.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from method import Contender, copies
from operands import TOLERANCES, Array, random, require_within, sampled_error, spaced

import clgemm
from clgemm import quant

SCALE = 2.0**-13
"""Takes the sums of random int8 products to about the range of int8."""


def _placed(a: Array, b: Array, precision: str = "highest") -> list[tuple[Any, ...]]:
    return [
        (clgemm.to_device(a), clgemm.prepare(b, precision=precision)) for _ in copies(a.nbytes + b.nbytes)
    ]


def requantized(sums: Array) -> Array:
    return np.clip(np.rint(sums.astype(np.float32) * np.float32(SCALE)), -128, 127)


def int8(a: Array, b: Array, kernel: str | None = None) -> Contender:
    multiply = functools.partial(clgemm.gemmlowp, output=clgemm.Requantize(SCALE), kernel=kernel)
    contender = Contender(multiply, _placed(a, b))
    require_within(sampled_error(contender.result(), a, b, requantized), 0)
    return contender


def every_term(a: Array, b: Array) -> Contender:
    """a as uint8, both zero points, a bias, and a FixedPoint per column."""
    a, n, rng = a.view(np.uint8), b.shape[-1], np.random.default_rng(0)
    bias, scales = rng.integers(-9999, 9999, n, np.int32), SCALE * rng.uniform(0.5, 2, n)

    def stage(scales: Array) -> clgemm.FixedPoint:
        return clgemm.FixedPoint(*clgemm.quantize_multiplier(scales), 3)

    multiply = functools.partial(
        clgemm.gemmlowp, bias=clgemm.to_device(bias), a_zero_point=120, b_zero_point=2, output=stage(scales)
    )
    contender, columns = Contender(multiply, _placed(a, b)), spaced(n)
    error = sampled_error(
        contender.result(),
        a.astype(np.int16) - 120,
        b.astype(np.int16) - 2,
        lambda sums: clgemm.requantize(sums.astype(np.int32), stage(scales[columns]), bias[columns]),
    )
    require_within(error, 0)
    return contender


def floats(a: Array, b: Array, precision: str = "highest", **options: Any) -> Contender:
    multiply = functools.partial(clgemm.gemm, precision=precision, **options)
    contender = Contender(multiply, _placed(a, b, precision))
    result = contender.result()
    arithmetic = result.dtype.name
    if precision == "fast":
        arithmetic = "tf32" if a.dtype == np.float32 else a.dtype.name
    require_within(sampled_error(result, a, b), TOLERANCES[arithmetic])
    return contender


class Weights(NamedTuple):
    """Copies of a quantized (K, N) matrix that repeats a few columns, and those columns dequantized."""

    copies: list[quant.QuantizedArray]
    columns: Array


def few_columns(k: int) -> Array:
    """Quantizing a whole layer would take longer than timing it, so layers repeat these."""
    return random((k, 256), "float32", seed=1)


def weights(n: int, k: int, **scheme: Any) -> Weights:
    """`scheme` holds quantize()'s options."""
    if "format" in scheme:
        scheme.setdefault("axis", 0 if quant.formats()[scheme["format"]].block else 1)
    few = quant.quantize(few_columns(k), **scheme)
    wide = few[:, np.arange(n) % 256]
    return Weights([wide[:] for _ in copies(wide.nbytes)], few.dequantize())


def weight_only(x: Array, w: Weights, place: Any = clgemm.to_device) -> Contender:
    contender = Contender(quant.linear, [(place(x), copy) for copy in w.copies])
    require_within(sampled_error(contender.result(), x, w.columns), TOLERANCES[x.dtype.name])
    return contender


def quantizing_layer(x: Array, w: Weights, quantize_x: str, place: Any) -> Contender:
    """The tolerance is the error of quantizing normal rows, with room to spare."""
    layer = functools.partial(quant.linear, quantize_x=quantize_x)
    contender = Contender(layer, [(place(x), copy) for copy in w.copies])
    require_within(sampled_error(contender.result(), x, w.columns), 0.02 if quantize_x == "int8" else 0.06)
    return contender


def integer_layer(x: Array, w: Weights) -> Contender:
    """linear on an x that is already quantized, with a float32 result."""
    q = quant.quantize(x, dtype="uint8")
    arguments = [(quant.QuantizedArray(clgemm.to_device(q.values), q.params), copy) for copy in w.copies]
    contender = Contender(quant.linear, arguments)
    require_within(sampled_error(contender.result(), q.dequantize(), w.columns), TOLERANCES["float32"])
    return contender


def topk(x: Array, k: int, place: Any = clgemm.to_device) -> Contender:
    contender = Contender(clgemm.topk, [(place(x), k) for _ in copies(x.nbytes)])
    values, indices = (np.asarray(result)[-1] for result in contender.result())
    expected = np.sort(np.partition(x[-1], -k)[-k:])[::-1]
    for found in (values, x[-1, indices]):
        np.testing.assert_array_equal(found, expected)
    return contender
