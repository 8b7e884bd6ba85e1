"""Stacking matrices, and the methods on a stack of experts."""

import numpy as np
import pytest
from reference import assert_same

import clgemm
from clgemm.quant import QuantizedArray, Statistics, quantize, stack

K, N = 64, 24
Q4_0 = {"format": "q4_0", "axis": 1}


@pytest.fixture
def w(rng):
    return (rng.standard_normal((4, K, N)) * [[[1]], [[0.3]], [[1.7]], [[1]]]).astype("float32")


@pytest.fixture
def samples(rng):
    """The first two experts' inputs have the same outliers, and each its own correlations."""
    x = rng.standard_normal((2, 300, 16)) @ rng.standard_normal((2, 16, K))
    x[..., :3] *= 20
    return x.astype("float32")


def statistics_of(x, gradients=None):
    statistics = Statistics(K)
    statistics.add(x, gradients)
    return statistics


def loss(x, w, q):
    return np.square(x @ (np.asarray(q.dequantize()) - w)).mean()


@pytest.mark.parametrize(
    "scheme",
    [{}, {"axis": 0}, {"axis": -1, "bits": 4}, {"format": "fp8_e4m3", "axis": 1}, {"axis": 0, "rotate": 32}]
    + [{"format": name, "axis": 0} for name in ("q4_1", "q4_k", "qoq", "mxfp4", "nvfp4", "nf4")],
    ids=str,
)
def test_stack_keeps_every_number(rng, scheme):
    matrices = [quantize(rng.standard_normal((256, 8)) * size, **scheme) for size in (1, 3, 0.1)]
    for given in matrices, [q.T for q in matrices]:
        assert_same(stack(given).dequantize(), np.stack([q.dequantize() for q in given]))
    assert stack([matrices[0]] * 2).params.format == scheme.get("format")


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (quantize(np.ones((2, 3))), "one shape"),
        (quantize(np.ones((2, 2)), bits=4), "stack: array 1"),
        (QuantizedArray(np.ones((2, 2), "i1"), quantize([1]).params, input_scale=[1, 2]), "input_scale"),
    ],
)
def test_stack_refuses_matrices_that_differ(other, message):
    with pytest.raises(ValueError, match=message):
        stack([quantize(np.ones((2, 2))), other])


@pytest.mark.parametrize(
    ("scheme", "of_one"),
    [
        (Q4_0, {"format": "q4_0", "axis": 0}),
        ({"bits": 4, "axis": -1}, {"bits": 4, "axis": 1}),
        ({"bits": 4, "axis": 0}, {"bits": 4}),
    ],
    ids=str,
)
def test_gptq_gives_what_it_does_for_each_expert_alone(w, samples, scheme, of_one):
    inputs = [samples[0], statistics_of(samples[1]), None, Statistics(K)]
    alone = [quantize(w[e], method="gptq", inputs=inputs[e], **of_one) for e in (0, 1)]
    right = np.stack([q.dequantize() for q in alone + [quantize(each, **of_one) for each in w[2:]]])
    assert_same(quantize(w, method="gptq", inputs=inputs, **scheme).dequantize(), right)
    inputs[2:] = [], samples[0, :0]
    resident = quantize(clgemm.to_device(w), method="gptq", inputs=inputs, **scheme).dequantize()
    assert_same(resident.numpy(), right)


@pytest.mark.parametrize("method", ["smoothquant", "awq"])
def test_input_scales_are_those_of_all_samples_and_weights(w, samples, method):
    q = quantize(w, method=method, alpha=0.5, inputs=[*samples, None, None], **Q4_0)
    joint = quantize(np.hstack(w), format="q4_0", axis=0, method=method, alpha=0.5, inputs=samples)
    np.testing.assert_allclose(q.input_scale, joint.input_scale, rtol=1e-5)


@pytest.mark.parametrize("name", ["q4_0", "nvfp4"])
@pytest.mark.parametrize(
    ("method", "rotate"), [("gptq", None), ("awq", None), (("awq", "gptq"), 32)], ids=str
)
def test_sharing_keeps_the_format_and_most_of_the_gain(rng, w, samples, name, method, rotate):
    inputs = [statistics_of(samples[0], rng.standard_normal((300, N))), samples[1], None, None]
    options = {"format": name, "method": method, "rotate": rotate}
    q = quantize(clgemm.to_device(w), axis=1, inputs=inputs, **options)
    assert q.params.format == name and q.rotation == rotate and isinstance(q.values, clgemm.DeviceArray)
    for e, x in enumerate(samples):
        alone, plain = (
            quantize(w[e], axis=0, inputs=inputs[e], **options),
            quantize(w[e], format=name, axis=0),
        )
        assert loss(x, w[e], alone) < 0.6 * loss(x, w[e], plain)
        assert loss(x, w[e, :, 1:], q[e, :, 1:]) < 1.5 * loss(x, w[e, :, 1:], alone[:, 1:])
    assert np.linalg.norm(np.asarray(q.dequantize()) - w) < 0.3 * np.linalg.norm(w)


@pytest.mark.parametrize("method", ["gptq", "awq", ("smoothquant", "percentile")], ids=str)
def test_no_samples_at_all(w, method):
    plain = quantize(w, method="percentile" if "percentile" in method else "minmax", **Q4_0)
    assert_same(quantize(w, method=method, inputs=[None] * 4, **Q4_0).dequantize(), plain.dequantize())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": [None] * 3}, "4 experts, but it has 3 items"),
        ({"inputs": np.ones((4, K))}, "is no list"),
        ({"inputs": None}, "is no list"),
        ({"inputs": [np.ones((2, N))] * 4}, r"inputs\[0\] has shape"),
        ({"inputs": [Statistics(N)] * 4}, r"inputs\[0\] is of 24 inputs"),
        ({"alpha": 0.5}, "alpha is for"),
        ({"axis": 0}, "across the experts"),
        ({"axis": 3}, "no axis 3"),
    ],
)
def test_refusals(w, change, message):
    with pytest.raises(ValueError, match=message):
        quantize(w, **{"method": "gptq", "inputs": [None] * 4, **Q4_0, **change})
