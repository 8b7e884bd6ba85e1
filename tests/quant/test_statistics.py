"""Statistics: adding samples and gradients, the loss, and pickles."""

import pickle
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from quantizing import INT4, correlated, layer, output_error, output_errors
from reference import assert_same

import clgemm
from clgemm.quant import Statistics, quantize

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "place", [np.asarray, np.asfortranarray, clgemm.to_device, lambda w: clgemm.to_device(w.T.copy()).T]
)
def test_the_loss_is_the_mean_squared_error_of_the_output(rng, place):
    w, x, _ = layer(rng, k=208, n=600, samples=2500)
    statistics = Statistics(208)
    statistics.add(x[:2400].reshape(4, 600, 208))
    statistics.add(place(x[2400:]))
    assert (statistics.k, statistics.samples, statistics.device) == (208, 2500, clgemm.default_device())
    for options in ({}, {"rotate": 16}, {"method": "awq", "inputs": statistics}):
        q = quantize(place(w), **INT4, **options)
        assert statistics.loss(place(w), q) == pytest.approx(output_error(x, w, q) / 2500, 3e-3)


@pytest.mark.parametrize("n", [100, 16385], ids=["with their Gram matrix", "with its diagonal"])
def test_with_gradients_it_estimates_the_second_order_term(rng, n):
    w, x, _ = layer(rng, k=24, n=n, samples=1000)
    w[:, :5] *= 30
    gradients = correlated(rng, 1000, n, 2 if n < 1000 else 0).astype(np.float32) * np.float32(1e-20)
    statistics = Statistics(24)
    statistics.add(x, gradients)
    plain, gptq = quantize(w, **INT4), quantize(w, method="gptq", inputs=statistics, **INT4)
    for q in (plain, gptq):
        expected = np.square((output_errors(x, w, q) * gradients).sum(1)).mean() / 2
        assert statistics.loss(w, q) / expected == pytest.approx(1, 0.3)
    assert statistics.loss(w, gptq) < 0.5 * statistics.loss(w, plain)


@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_the_sums_follow_inputs_that_grow(rng, size):
    w, x, _ = layer(rng)
    x *= np.geomspace(size, 1000 * size, len(x), dtype=np.float32)[:, None]
    statistics, q = Statistics(72), quantize(w, **INT4)
    for batch in np.split(x, 6):
        statistics.add(batch)
    assert statistics.loss(w, q) / output_error(x, w, q) == pytest.approx(1 / len(x), 3e-3)


def test_they_give_what_their_samples_do_and_can_be_shared(rng):
    w, x, _ = layer(rng, samples=2100)
    x, w = (array.astype(ml_dtypes.bfloat16) for array in (x, w))
    statistics = Statistics(72)
    statistics.add(clgemm.to_device(x))
    for method, columns in [("gptq", 40), ("awq", 7), ("smoothquant", 1), ("gptq", 40)]:
        ours = quantize(clgemm.to_device(w[:, :columns]), method=method, inputs=statistics, **INT4)
        assert_same(ours.dequantize(), quantize(w[:, :columns], method=method, inputs=x, **INT4).dequantize())


def test_gradients_of_zero_give_sound_weights(rng):
    w, x, _ = layer(rng)
    statistics = Statistics(72)
    statistics.add(x, np.zeros((len(x), 40)))
    q = quantize(w, method=("awq", "gptq"), inputs=statistics, **INT4)
    assert statistics.loss(w, q) == 0 and np.abs(q.dequantize() - w).mean() < 0.1


@pytest.mark.parametrize("has_gradients", [False, True])
def test_gptq_holds_two_copies_of_the_weights_and_one_of_each_matrix(rng, has_gradients):
    w, x, _ = layer(rng, k=512, n=1024, samples=64)
    statistics, resident = Statistics(512), clgemm.to_device(w)
    statistics.add(x, rng.standard_normal((64, 1024)) if has_gradients else None)
    before, most = statistics.device._details["used_bytes"], 0
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(quantize, resident, method="gptq", inputs=statistics, format="q4_0", axis=0)
        while wait([work], 1e-4).not_done:
            most = max(most, statistics.device._details["used_bytes"] - before)
    allowed = 2 * w.nbytes + 4 * 512**2 + 4 * 1024**2 * has_gradients + work.result().nbytes
    # A GPU's products pack their operands.
    assert w.nbytes < most <= allowed * (1 if statistics.device.type == "cpu" else 2)


def test_threads_take_turns(rng):
    w, x, _ = layer(rng)
    statistics, q = Statistics(72), quantize(w, **INT4)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(statistics.add, np.split(x, 12)))
    assert statistics.loss(w, q) == pytest.approx(output_error(x, w, q) / len(x), 3e-3)


@pytest.mark.parametrize("has_gradients", [False, True])
def test_a_pickle_goes_on_where_they_were(rng, has_gradients):
    w, x, more = layer(rng)
    gradients = rng.standard_normal((len(x), 40)) if has_gradients else None
    statistics = pickle.loads(pickle.dumps(Statistics(72)))
    statistics.add(x, gradients)
    both = statistics, pickle.loads(pickle.dumps(statistics))
    for each in both:
        each.add(more, gradients)
    assert_same(*(quantize(w, method=("awq", "gptq"), inputs=each, **INT4).dequantize() for each in both))
    assert repr(both[1]).startswith(
        "<Statistics of 1200 samples of 72 inputs, " + ("with gradients of 40" if has_gradients else "on")
    )


def test_saved_statistics_open():
    """They have had add([[1, 0], [1, 3]], [[2], [2]]). The file must never change."""
    statistics = pickle.loads(Path(__file__).with_name("statistics_1.pickle").read_bytes())
    w = [[1.0], [0.25]]
    assert statistics.loss(w, quantize(w, bits=2, symmetric=True)) == pytest.approx((2 * 0.75) ** 2 / 4, 3e-3)
    with pytest.raises(ValueError, match="damaged"):
        Statistics._from_state({"sums": statistics._sums.save()[:-1]})


def test_a_matrix_that_is_not_positive_definite_is_damped_further(rng):
    w, x, _ = layer(rng)
    statistics = Statistics(72)
    statistics.add(x[:, :1].repeat(72, 1).repeat(100, 0))
    saved = bytearray(statistics._sums.save())
    np.frombuffer(saved, np.float32)[-72 * 72 :] *= 1.05
    q = quantize(w, method="gptq", inputs=Statistics._from_state({"sums": bytes(saved)}), **INT4)
    assert np.square(q.dequantize() - w).mean() < 0.03


X, G = np.ones((5, 4)), np.ones((5, 3))


@pytest.mark.parametrize(
    ("x", "gradients", "error", "message"),
    [
        (X * np.nan, G, ValueError, "add: x holds NaN"),
        (X * 1e300, G, ValueError, "infinite in float32"),
        (X, G * np.inf, ValueError, "output_gradients holds NaN, or a value that is infinite"),
        (X[:, :3], G, ValueError, r"must be \(..., 4\)"),
        (X, G[:4], ValueError, r"output_gradients has shape \(4, 3\)"),
        (X, G[:, :0], ValueError, r"must be \(5, N\)"),
        (X, X, ValueError, "gradients of 4 outputs, but the earlier ones of 3"),
        (X, None, ValueError, "in every call or in none"),
        (X > 0, G, TypeError, "real numbers"),
    ],
)
def test_a_refused_batch_changes_nothing(x, gradients, error, message):
    statistics = Statistics(4)
    statistics.add(X, G)
    before = pickle.dumps(statistics)
    with pytest.raises(error, match=message):
        statistics.add(x, gradients)
    assert pickle.dumps(statistics) == before


def test_other_refusals():
    statistics, w = Statistics(4), np.ones((4, 3))
    with pytest.raises(ValueError, match="k is -1"):
        Statistics(-1)
    with pytest.raises(ValueError, match="hold no samples"):
        quantize(w, method="gptq", inputs=statistics)
    statistics.add(X, G)
    for wrong, message in [
        (w.T, "of 4 inputs; a weight is"),
        (w[:, :2], "gradients of 3 outputs"),
        (w * np.nan, "holds NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            quantize(wrong, method="gptq", inputs=statistics)
    with pytest.raises(ValueError, match=r"quantized array has shape \(3, 4\)"):
        statistics.loss(w, quantize(w.T))
    with pytest.raises(TypeError, match="must be a QuantizedArray"):
        statistics.loss(w, w)


INTERRUPTED = """
import signal, numpy as np
from clgemm.quant import Statistics, quantize

def interrupted(call):
    signal.setitimer(signal.ITIMER_REAL, 0.02)
    try:
        while True:
            call()
    except KeyboardInterrupt:
        print("interrupted")

signal.signal(signal.SIGALRM, signal.default_int_handler)
x, statistics = np.random.default_rng(0).standard_normal((2048, 2048), "f4"), Statistics(2048)
statistics.add(x[:9])
interrupted(lambda: quantize(x, format="q4_0", axis=0, method="gptq", inputs=statistics))
print(quantize(x[:, :1], method="gptq", inputs=statistics).shape)
many = np.tile(x, (16, 1))
interrupted(lambda: statistics.add(many))
try:
    statistics.add(x[:1])
    assert statistics.samples % len(many) == 10
except ValueError as error:
    assert "cut short" in str(error)
"""


@pytest.mark.unsanitized
def test_long_work_is_interrupted(run_python):
    assert run_python("-c", INTERRUPTED).stdout == "interrupted\n(2048, 1)\ninterrupted\n"


def test_errors_are_not_piled_on_outputs_that_the_samples_left_idle(rng):
    w, x = rng.standard_normal((64, 128), np.float32), rng.standard_normal((512, 64), np.float32)
    gradients = rng.standard_normal((512, 4)) @ rng.standard_normal((4, 128)) * rng.lognormal(0, 4, 128)
    statistics = Statistics(64)
    statistics.add(x, gradients.astype(np.float32))
    q = quantize(w, format="q4_0", axis=0, method="gptq", inputs=statistics)
    assert np.linalg.norm(q.dequantize() - w) < 0.12 * np.linalg.norm(w)
