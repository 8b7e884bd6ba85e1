"""A refusal names the function that was called and the argument, and quotes the value that was given."""

import re

import numpy as np
import pytest

import clgemm

X, BYTES = np.ones((4, 4), "f"), np.ones((4, 4), "i1")
MASKED = np.ma.masked_array(X)
HUGE = 2**64 + 1


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: clgemm.gemm(X, X, alpha=None), TypeError, "gemm: alpha must be a real number, not None"),
        (lambda: clgemm.Gemm(X, X, beta=1j), TypeError, "gemm: beta must be a real number, not 1j"),
        (lambda: clgemm.gemm(X, X, beta=10**400), ValueError, f"gemm: beta is {10**400}"),
        (lambda: clgemm.Activation("elu", alpha=None), TypeError, "elu: alpha must be a real number"),
        (lambda: clgemm.Activation("elu", alpha=10**400), ValueError, "elu: alpha must be a real number"),
        (lambda: clgemm.topk(X, HUGE), ValueError, f"topk: k is {HUGE}"),
        (lambda: clgemm.topk(X, np.uint64(2**63 + 1)), ValueError, str(2**63 + 1)),
        (lambda: clgemm.topk(X, np.ones(2, int)), TypeError, "topk: k must be an integer"),
        (lambda: clgemm.topk(X, 1, -(2**40)), ValueError, f"topk: axis is {-(2**40)}"),
        (lambda: clgemm.synchronize(HUGE), ValueError, f"device is {HUGE}"),
        (lambda: clgemm.gemmlowp(BYTES, BYTES, a_zero_point=HUGE), ValueError, f"a_zero_point is {HUGE}"),
        (lambda: clgemm.Requantize(1, 2**53 + 1), ValueError, f"zero_point is {2**53 + 1}"),
        (lambda: clgemm.FixedPoint(HUGE, 1), ValueError, f"multiplier is {HUGE}"),
        (
            lambda: clgemm.conv2d(X[None, None], X[None, None], groups=HUGE),
            ValueError,
            f"groups holds {HUGE}",
        ),
        (lambda: clgemm.topk(X, 1, largest="no"), TypeError, "topk: largest must be True or False, not 'no'"),
        (lambda: clgemm.TopK(X, 1, sorted="no"), TypeError, "topk: sorted must be True or False"),
        (lambda: clgemm.RhsInfo(2, 2, transpose="no"), TypeError, "RhsInfo: transpose must be True or False"),
        (lambda: clgemm.prepare(np.float32(1)), ValueError, "prepare: a scalar cannot be packed"),
        (lambda: clgemm.prepare(MASKED), TypeError, "prepare: b is a masked array"),
        (lambda: clgemm.reshape_lhs(MASKED, clgemm.LhsInfo(2, 2)), TypeError, "reshape_lhs: a is a masked"),
        (lambda: clgemm.gemm(X, X[:3]), ValueError, "did you mean b.T?"),
        (lambda: clgemm.gemm(X, X[None, :3]), ValueError, "did you mean b.mT?"),
        (lambda: clgemm.matmul(X[None, :, :3], X), ValueError, "did you mean a.mT?"),
        (lambda: clgemm.gemm(X, X, out=MASKED), TypeError, "pass its data"),
        (lambda: clgemm.Requantize(MASKED[0]), TypeError, "pass its filled(value)"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=re.escape(message)):
        call()


def test_the_advice_for_a_masked_out_works():
    out = np.ma.masked_array(np.zeros((4, 4), "f"), X > 0)
    clgemm.gemm(X, X, out=out.data)
    assert (out.data == 4).all()


@pytest.mark.parametrize("no", [False, np.False_, 0, None])
def test_a_flag_may_be_anything_but_text(no):
    assert clgemm.topk(np.float32([2, 1, 3]), 1, largest=no).indices.tolist() == [1]


def test_a_python_integer_of_any_size_is_a_scale():
    assert clgemm.Dequantize(2**70) == clgemm.Dequantize(2.0**70)
