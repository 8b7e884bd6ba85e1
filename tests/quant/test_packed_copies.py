"""What a quantized array holds once a layer has packed it, and reading it from there."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from reference import assert_same
from tiers import thorough

import clgemm
from clgemm.quant import QuantizedArray, formats, linear, quantize

NAMED = {name: {"format": name, "axis": 0} for name, row in formats().items() if row.block}
SCHEMES = NAMED | {
    "zero points": {"bits": 3, "axis": 0, "block": 4},
    "11 bits": {"bits": 11, "dtype": "int16", "axis": 0, "block": 32},
    "per channel": {"bits": 4, "axis": 1},
    "per input": {"bits": 4, "axis": 0},
    "one scale": {"bits": 4},
    "blocks along N": {"bits": 5, "axis": 1, "block": 7},
    "super-blocks along N": {"format": "q4_k", "axis": 1},
}
QUICK = ["q2_k", "q6_k", "q8_0", "nvfp4", "zero points", "per input", "super-blocks along N"]
X = np.ones((1, 512), "f")


def device_bytes():
    gc.collect()
    return clgemm.default_device()._details["used_bytes"]


def twins(rng, scheme, shape=(512, 256)):
    """The same array on the host and on the device."""
    q = quantize(
        rng.standard_normal(shape, "f"), **SCHEMES.get(scheme, {}) if isinstance(scheme, str) else scheme
    )
    return q, QuantizedArray(clgemm.to_device(q.values), q.params)


def assert_equal(resident, on_host):
    assert_same(resident.values, on_host.values)
    assert_same(resident.dequantize(), on_host.dequantize())
    assert resident.params == on_host.params


@pytest.mark.parametrize(
    "name", [name if name.endswith(("_k", "_xs", "qoq")) else thorough(name) for name in NAMED]
)
def test_a_packed_copy_takes_the_formats_own_size(rng, name):
    x = np.ones((1, 2048), "f")
    before = device_bytes()
    on_host, resident = twins(rng, name, (2048, 256))
    assert device_bytes() - before <= resident.nbytes
    linear(x, resident)
    held = device_bytes() - before
    assert 0.99 * resident.nbytes < held < 1.05 * resident.nbytes
    linear(x, on_host)
    assert device_bytes() - before == 2 * held
    del on_host, resident
    assert device_bytes() == before


@pytest.mark.parametrize("scheme", [name if name in QUICK else thorough(name) for name in SCHEMES])
def test_it_is_read_from_its_packed_copy(rng, scheme):
    on_host, resident = twins(rng, scheme)
    linear(X, resident)
    held = device_bytes()
    assert_equal(resident, on_host)
    assert_equal(resident.T, on_host.T)
    assert_equal(pickle.loads(pickle.dumps(resident)), on_host)
    for index in [
        np.s_[256:],
        np.s_[:, [[3, 255], [3, 0]]],
        np.s_[:, 200:3:-7],
        np.s_[:256, 9],
        np.s_[:, [5] * 300],
    ]:
        if "along N" not in scheme or index == np.s_[256:]:
            assert_equal(resident[index], on_host[index])
    assert device_bytes() == held


@pytest.mark.parametrize("name", ["q6_k", "q8_0"])
def test_an_embedding_that_is_tied_to_the_head(rng, name):
    before = device_bytes()
    on_host, table = twins(rng, {"format": name, "axis": 1}, (4096, 512))
    assert_same(linear(X, table.T), linear(X, table.T))
    assert device_bytes() - before < 1.05 * table.nbytes
    clgemm.release_memory()
    assert_equal(table[[7, 4095, 7]], on_host[[7, 4095, 7]])
    assert_equal(table[12], on_host[12])
    assert clgemm.default_device()._details["pooled_bytes"] < table.nbytes / 20


def test_it_outlives_the_transpose_that_packed_it(rng):
    on_host, resident = twins(rng, {"format": "q6_k", "axis": 1}, (256, 512))
    linear(X, QuantizedArray._of_tensor(resident._tensor.transposed()))
    gc.collect()
    assert_equal(resident, on_host)


@pytest.mark.parametrize("first", [None, "int8"])
def test_further_packings(rng, first):
    """With int8 activations, per-channel weights are packed as bytes."""
    before = device_bytes()
    on_host, resident = twins(rng, "per channel")
    linear(X, resident, quantize_x=first)
    assert device_bytes() - before < (2.1 if first else 1.1) * resident.nbytes
    assert_equal(resident[:, [9, 2]], on_host[:, [9, 2]])
    for quantize_x in ("int8", None):
        assert_same(linear(X, resident, quantize_x=quantize_x), linear(X, on_host, quantize_x=quantize_x))
    assert_same(linear(X[:, :256], resident.T), linear(X[:, :256], on_host.T))
    assert_equal(resident, on_host)


def test_a_view_keeps_the_codes_as_long_as_it_lives(rng):
    before = device_bytes()
    on_host, resident = twins(rng, "q8_0")
    view = resident.T.values[3:]
    linear(X, resident)
    assert device_bytes() - before > 1.9 * resident.nbytes
    clgemm.to_device(np.zeros(512 * 256, "int8"))
    assert_same(view, on_host.values.T[3:])
    del view
    assert device_bytes() - before < 1.05 * resident.nbytes
    assert_equal(resident, on_host)


def test_threads_read_while_it_is_packed(rng):
    on_host, _ = twins(rng, "q8_0")
    expected = [on_host.dequantize(), on_host.values, linear(X, on_host), on_host.T[5].dequantize()]
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            w = QuantizedArray(clgemm.to_device(on_host.values), on_host.params)
            reads = [
                w.dequantize,
                lambda w=w: w.values,
                lambda w=w: linear(X, w),
                lambda w=w: w.T[5].dequantize(),
            ]
            for future, right in zip([pool.submit(read) for read in reads], expected, strict=True):
                assert_same(future.result(), right)
