"""The formats whose scales are searched for: GGUF's K and IQ types, and qoq."""

import numpy as np
import pytest
from reference import assert_same

import clgemm
from clgemm.quant import QuantizedArray, calibrate, formats, linear, quantize

# The relative RMS error of llama.cpp's encoders on normal numbers, without an importance matrix.
LLAMA_CPP = {
    **{"q2_k": 0.2967, "q3_k": 0.1505, "q4_k": 0.0713, "q5_k": 0.0361, "q6_k": 0.0177},
    **{"q5_1": 0.0378, "iq4_nl": 0.0760, "iq4_xs": 0.0766},
}
SEARCHED = [name for name in LLAMA_CPP if name != "q5_1"]
SHAPE = (64, 1024)
# Other numbers, and the errors of ggml 0.12's ggml_quantize_chunk() on them for each of SEARCHED.
OTHER_DATA = {
    "Student-t": (
        lambda rng: rng.standard_t(3, SHAPE),
        [0.3488, 0.1854, 0.09038, 0.04667, 0.02595, 0.09883, 0.1004],
    ),
    "uniform": (
        lambda rng: rng.uniform(-1, 1, SHAPE),
        [0.2327, 0.1251, 0.05469, 0.02757, 0.01326, 0.06402, 0.06458],
    ),
    "one-signed": (
        lambda rng: np.abs(rng.standard_normal(SHAPE)),
        [0.1893, 0.1457, 0.0427, 0.02091, 0.01783, 0.07514, 0.07575],
    ),
    "sparse": (
        lambda rng: rng.standard_normal(SHAPE) * (rng.random(SHAPE) < 0.1),
        [0.4394, 0.07088, 0.04937, 0.03555, 0.008235, 0.05408, 0.05564],
    ),
    "nearly constant": (
        lambda rng: rng.normal(-1, 0.02, SHAPE),
        [0.01261, 0.02173, 0.001842, 0.001207, 0.008083, 0.01958, 0.02171],
    ),
}
TWO_LEVELS = [name for name, row in formats().items() if row.sub_scale_bits]


def error(w, quantized):
    return np.linalg.norm(quantized.dequantize().astype(np.float64) - w) / np.linalg.norm(
        w.astype(np.float64)
    )


@pytest.mark.parametrize("name", LLAMA_CPP)
@pytest.mark.parametrize("size", [0.02, 1, 300])
def test_the_error_is_no_greater_than_llama_cpps(rng, name, size):
    w = rng.standard_normal((1024, 256), np.float32) * np.float32(size)
    # Q5_1's encoder is theirs, so only chance sets it apart.
    assert error(w, quantize(w, format=name, axis=0)) <= LLAMA_CPP[name] * (1.003 if name == "q5_1" else 1)


@pytest.mark.parametrize("kind", OTHER_DATA)
def test_nor_is_it_greater_on_other_data(kind):
    """RandomState's numbers are the same in every NumPy."""
    make, errors = OTHER_DATA[kind]
    w = make(np.random.RandomState(0)).astype(np.float32)
    for name, theirs in zip(SEARCHED, errors, strict=True):
        assert error(w, quantize(w, format=name, axis=1)) <= theirs, name


@pytest.mark.parametrize("name", TWO_LEVELS)
def test_scales_are_small_integers_times_those_of_their_super_block(rng, name):
    row, w = formats()[name], rng.standard_t(3, (512, 5)) * np.geomspace(0.1, 10, 512)[:, None]
    params = quantize(w, format=name, axis=0).params
    arrays = params._sub_scales()
    for whole, integers, factors in zip(
        (params.scale, params.offset), arrays[::2], arrays[1::2], strict=False
    ):
        assert factors.dtype == row.scale_dtype and len(factors) == 512 // (row.super_block or 512)
        assert np.ptp(integers.astype(int)) < 2**row.sub_scale_bits
        assert_same(integers * factors.astype(np.float32).repeat(len(integers) // len(factors), 0), whole)
    assert params.offset is None or (params.offset <= 0).all()


def test_qoq_expands_to_int8_with_a_scale_for_each_column(rng):
    q = quantize(rng.standard_t(3, (300, 7)), format="qoq", axis=0)
    multiples, column_scales = q.params._sub_scales()
    expanded = q.values.astype(int) * multiples.repeat(128, 0)[:300]
    assert multiples.min() >= 1 and expanded.min() >= -128 and expanded.max() <= 127
    np.testing.assert_allclose(expanded * column_scales, q.dequantize(), 3e-7)


@pytest.mark.parametrize("name", [name for name in TWO_LEVELS if name != "qoq"])
def test_a_length_that_is_no_multiple_of_256_is_refused(name):
    with pytest.raises(ValueError, match=r"576 values along axis 0.*pad it to 768, or use the format q\d_0"):
        quantize(np.ones((576, 2), order="F"), format=name, axis=0)


@pytest.mark.parametrize("name", [*TWO_LEVELS, "iq4_nl"])
def test_awkward_blocks(rng, name):
    """Constant, of one sign, with one outlier, and beside much larger ones."""
    w = rng.standard_normal((256, 6), np.float32)
    w[:, 0], w[:, 1], w[:, 2], w[:, 3] = 0.3, -2, np.abs(w[:, 2]) + 5, 0
    w[7, 3], w[32:, 4] = 9, w[32:, 4] / 1000
    result = quantize(w, format=name, axis=0)
    assert_same(QuantizedArray(result.values, result.params).dequantize(), result.dequantize())
    assert (
        np.abs(result.dequantize() - w).max(0) <= np.abs(w).max(0) * 2.0 ** (1.5 - result.params.bits)
    ).all()
    np.testing.assert_allclose(result.dequantize()[:, :2], w[:, :2], 0.003)


@pytest.mark.parametrize("name", [*TWO_LEVELS, "iq4_nl", "q5_1"])
@pytest.mark.parametrize("place", [np.asarray, clgemm.to_device])
def test_layers_take_them_as_checkpoints_hold_them(rng, name, place):
    w, x = (
        quantize(place(rng.standard_normal((40, 512), np.float32)), format=name, axis=1),
        np.eye(512, 512, 0, "f"),
    )
    for rows in (x[300:301], x[::7]):
        expected = rows @ np.asarray(w.dequantize()).T
        np.testing.assert_allclose(linear(rows, w.T), expected, atol=1e-6)
        np.testing.assert_allclose(linear(rows, w.T, quantize_x="int8"), expected, atol=1e-5)


def test_scales_that_are_no_such_multiples_do_not_pass_for_the_format(rng):
    params = calibrate(rng.standard_normal((256, 2)), format="q4_k", axis=0)
    assert quantize(np.ones((256, 2)), params).params.format == "q4_k"
    with pytest.raises(ValueError, match="must have shape"):
        quantize(np.ones((512, 2)), params)
