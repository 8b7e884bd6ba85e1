"""Indexing and joining quantized arrays, against NumPy's on their real numbers."""

import numpy as np
import pytest
from reference import assert_same

import clgemm
from clgemm.quant import QParams, QuantizedArray, concatenate, linear, quantize

S = np.s_
SHAPE = (3, 512, 5)
SCHEMES = [
    {},
    {"bits": 3, "axis": 2},
    {"bits": 5, "axis": 1},
    {"dtype": "uint16", "bits": 11, "axis": -2, "block": 64},
    {"bits": 4, "axis": 1, "block": 128, "scale_dtype": "float16"},
    *({"format": name, "axis": 1} for name in ("nvfp4", "mxfp6", "nf4", "q4_1", "q3_k", "q4_k", "iq4_xs")),
]
INDICES = [
    *(
        1,
        -1,
        S[1:],
        S[::-1],
        S[..., 3],
        S[..., 4:0:-2],
        S[:, 256:],
        S[:, :256, 1:3],
        S[2, :, 0],
        S[None, 0, :, None],
    ),
    *(
        [2, 0, 0],
        np.array([[1, -1], [0, 2]]),
        S[..., [4, 1]],
        S[1, :, [0, 3]],
        S[:0],
        S[:, :0],
        S[[],],
        ...,
        (),
    ),
    S[:, np.roll(np.arange(512), 256)],
]
each_scheme = pytest.mark.parametrize(
    "options", SCHEMES, ids=lambda options: "-".join(map(str, options.values()))
)
each_place = pytest.mark.parametrize("place", [np.asarray, clgemm.to_device], ids=["host", "device"])


def reals(q):
    return np.asarray(q.dequantize())


@each_scheme
@each_place
def test_indexing_keeps_the_format_and_the_numbers(rng, options, place):
    q = quantize(place(rng.standard_normal(SHAPE, np.float32)), **options)
    for index in INDICES:
        part = q[index]
        assert type(part.values) is type(q.values) and part.params.format == q.params.format
        assert_same(reals(part), reals(q)[index])
        assert np.asarray(part.values).tobytes() == np.asarray(q.values)[index].tobytes()
    assert_same(reals(q.T[1:3, 256:, 2]), reals(q).T[1:3, 256:, 2])
    assert q[:, :256].nbytes < 0.6 * q.nbytes


@pytest.mark.parametrize("options", SCHEMES[:3], ids=str)
def test_random_indices(rng, options):
    q = quantize(rng.standard_normal((4, 9, 6)), **options)

    def one(length):
        bounds = rng.integers(-length - 1, length + 2, 2)
        return [int(rng.integers(-length, length)), slice(*bounds, int(rng.choice([-3, -1, 1, 2])))][
            rng.integers(2)
        ]

    for source in (q, q.T) * 100:
        index = [one(length) for length in source.shape]
        if rng.integers(2):
            axis = rng.integers(3)
            index[axis] = rng.integers(
                -source.shape[axis], source.shape[axis], rng.integers(3, size=rng.integers(3))
            )
        assert_same(source[tuple(index)].dequantize(), np.asarray(source.dequantize()[tuple(index)]))


def test_a_short_last_block_stays_whole(rng):
    q = quantize(rng.standard_normal((70, 3)), bits=4, axis=0, block=32)
    assert_same(q[32:].dequantize(), q.dequantize()[32:])


@pytest.mark.parametrize(
    ("name", "index", "message"),
    [
        ("q4_0", S[16:48], "multiple of 32"),
        ("q4_0", S[::2], "multiple of 32"),
        ("q4_0", [1, 0], "multiple of 32"),
        ("q4_k", S[32:288], "multiple of 256"),
        ("q4_k", 7, "multiple of 256"),
    ],
)
def test_breaking_a_block_says_what_would_fit(name, index, message):
    with pytest.raises(ValueError, match=message):
        quantize(np.ones((512, 4)), format=name, axis=0)[index]


@pytest.mark.parametrize("index", [4, -5, [0, 4], S[0, 0, 0], 1.5, [0.5], S[..., ...]], ids=str)
def test_bad_indices_are_numpys_errors(index):
    with pytest.raises(IndexError):
        quantize(np.ones((4, 4)))[index]


@each_place
def test_an_embedding_table_and_its_tied_head(rng, place):
    table = quantize(place(rng.standard_normal((50, 256), np.float32)), format="q6_k", axis=1)
    tokens = rng.integers(50, size=(2, 7))
    x = reals(table[place(tokens)])
    assert_same(x, reals(table)[tokens])
    np.testing.assert_allclose(linear(x, table.T), x @ reals(table).T, atol=1e-3)


@each_place
def test_an_expert_is_a_layers_weight(rng, place):
    experts = quantize(place(rng.standard_normal((3, 64, 9), np.float32)), format="mxfp4", axis=1)
    x = rng.standard_normal((2, 64), np.float32)
    np.testing.assert_allclose(linear(x, experts[2]), x @ reals(experts)[2], atol=1e-4)


@each_scheme
@each_place
def test_joining_undoes_cutting(rng, options, place):
    q = quantize(place(rng.standard_normal(SHAPE, np.float32)), **options)
    for axis, cut in [(0, 1), (1, 256), (-1, 2)]:
        before = (slice(None),) * (axis % 3)
        joined = concatenate([q[(*before, S[:cut])], q[(*before, S[cut:])]], axis)
        assert type(joined.values) is type(q.values) and joined.nbytes == q.nbytes
        assert joined.params.format == q.params.format
        assert_same(reals(joined), reals(q))


@pytest.mark.parametrize(
    "options", [{}, {"axis": 1}, {"bits": 4, "axis": 0, "block": 32}, {"format": "q5_k", "axis": 0}], ids=str
)
def test_layers_that_were_quantized_apart_are_fused(rng, options):
    parts = [quantize(rng.standard_normal((256, n)) * n, **options) for n in (8, 3, 5)]
    assert_same(concatenate(parts, axis=1).dequantize(), np.hstack([part.dequantize() for part in parts]))


def test_transforms_follow_their_inputs(rng):
    w, x = rng.standard_normal((2, 128, 128), np.float32)
    q = quantize(w, bits=4, axis=0, block=32, method="awq", inputs=x * np.geomspace(1, 30, 128), rotate=64)
    for index in (S[:, 3:9], S[64:], S[:, [5, 1]]):
        assert q[index].rotation == 64
        assert_same(q[index].dequantize(), q.dequantize()[index])
    assert_same(concatenate([q[:, :7], q[:, 7:]], 1).dequantize(), q.dequantize())
    assert_same(concatenate([q[:64], q[64:]], 0).input_scale, q.input_scale)
    with pytest.raises(ValueError, match="multiple of 64"):
        q[32:]


def of(shape, **options):
    return quantize(np.ones(shape), **options)


@pytest.mark.parametrize(
    ("parts", "axis", "error", "message"),
    [
        ([], 0, ValueError, "is empty"),
        ([of((2, 2)), np.ones((2, 2))], 0, TypeError, "QuantizedArray"),
        ([of((2, 2)), of((2, 3))], 0, ValueError, "shape"),
        ([of((2, 2)), of((2, 2))], 2, ValueError, "axis 2"),
        ([of((32, 2), format="q4_0", axis=0), of((32, 2), format="q5_0", axis=0)], 1, ValueError, "q5_0"),
        ([of((40, 2), axis=0, block=32), of((32, 2), axis=0, block=32)], 0, ValueError, "32"),
        ([of((32, 2), rotate=32), of((32, 2))], 1, ValueError, "rotat"),
        ([QuantizedArray([[1]], QParams(1), input_scale=[s]) for s in (1, 2)], 1, ValueError, "input"),
    ],
)
def test_what_cannot_be_joined(parts, axis, error, message):
    with pytest.raises(error, match=message):
        concatenate(parts, axis)
