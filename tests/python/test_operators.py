import numpy as np
import pytest
import reference
from reference import assert_same, integer_product, random, small_integers

import clgemm
from clgemm import Gemm, GemmLowp, TensorInfo, TopK


def counters():
    details = clgemm.default_device()._details
    return details["programs_built"], details["allocations"]


def test_tensor_info():
    info = TensorInfo([2, 3], np.float16)
    assert (info.shape, info.dtype, info.strides, info.nbytes) == ((2, 3), np.float16, (6, 2), 12)
    array = np.ones((2, 3), np.float16)
    assert info == TensorInfo.of(array) == TensorInfo.of(clgemm.to_device(array))
    assert TensorInfo.of(array.T).strides == (2, 6)
    assert TensorInfo.of(clgemm.reshape_lhs(array, clgemm.LhsInfo(4, 4))).nbytes == 32
    with pytest.raises(ValueError, match="negative"):
        TensorInfo((-1, 3), "float32")
    with pytest.raises(TypeError, match="does not support"):
        TensorInfo((3,), object)


def test_validate_neither_compiles_nor_allocates():
    a, b = TensorInfo((1234, 567), "float16"), TensorInfo((567, 890), "float16")
    before = counters()
    status = Gemm.validate(a, b, activation="softplus", out=TensorInfo((1234, 890), "float16"))
    assert status and status.message == ""
    assert GemmLowp.validate(TensorInfo((4, 5), "int8"), TensorInfo((5, 2), "int8"), b_zero_point=[1, 2])
    assert TopK.validate(a, 5, axis=0)
    assert counters() == before


def test_validate_never_raises():
    a = TensorInfo((4, 4), "float32")
    for status in [
        Gemm.validate(a),
        Gemm.validate(a, "b"),
        Gemm.validate(a, a, colour=1),
        Gemm.validate(a, a, device="no such"),
        TopK.validate(a, 5),
    ]:
        assert not status and status.message


def test_operators_share_a_workspace_and_a_run_neither_allocates_nor_compiles(rng):
    a, b = small_integers(rng, (150, 90), "float32"), small_integers(rng, (90, 70), "float32")
    qa, qb, bias = (
        random(rng, (150, 90), "uint8"),
        random(rng, (90, 70), "int8"),
        random(rng, 70, "int16").astype("i4"),
    )
    zero_points = {"a_zero_point": random(rng, 150, "uint8"), "b_zero_point": 3}
    gemm, lowp = Gemm(a, b, kernel="reshaped"), GemmLowp(qa, qb, bias, **zero_points)
    topk = TopK(gemm.result, 4)
    workspace = clgemm.empty(max(op.workspace_bytes for op in (gemm, lowp, topk)), "uint8")
    floats, integers = [clgemm.to_device(x) for x in (a, b)], [clgemm.to_device(x) for x in (qa, qb, bias)]
    product, sums, *best = (
        clgemm.empty(info.shape, info.dtype) for info in (gemm.result, lowp.result, *topk.result)
    )

    before = counters()
    assert gemm(*floats, out=product, workspace=workspace) is product
    assert lowp(*integers, out=sums, workspace=workspace) is sums
    assert topk(product, out=best, workspace=workspace).indices is best[1]
    assert counters() == before
    assert_same(sums, integer_product(qa, qb, bias, **zero_points))
    assert_same(best[1], reference.topk(a @ b, 4)[1])


def test_a_bad_workspace_is_refused():
    a = np.ones((16, 16), np.float32)
    op, out = Gemm(a, a, kernel="reshaped"), np.zeros_like(a)
    for size in [0, op.workspace_bytes - 1]:
        with pytest.raises(ValueError, match=f"has {size} bytes, but needs {op.workspace_bytes}"):
            op(a, a, out=out, workspace=clgemm.empty(size, "uint8"))
    with pytest.raises(TypeError, match="uint8 DeviceArray"):
        op(a, a, workspace=np.zeros(op.workspace_bytes, np.uint8))
    workspace = clgemm.empty(op.workspace_bytes, "uint8")
    with pytest.raises(ValueError, match="workspace overlaps"):
        op(a, a, out=workspace._view((16, 16), "float32"), workspace=workspace)
    assert not out.any()


def test_arrays_supply_only_their_description(rng):
    a, b = small_integers(rng, (20, 20), "float32"), small_integers(rng, (20, 20), "float32")
    op = Gemm(np.zeros_like(a), np.zeros_like(b), alpha=2)
    workspace = clgemm.empty(op.workspace_bytes, "uint8")
    for x, y in [(a, b), (a.T, b[::-1]), (b, a)]:
        assert_same(op(x, y, workspace=workspace), 2 * (x @ y))
    assert_same(op(a, clgemm.prepare(b)), 2 * (a @ b))


def test_a_run_must_match_the_description():
    a = np.ones((4, 4), np.float32)
    op = Gemm(a, a)
    with pytest.raises(
        ValueError, match=r"a has shape \(3, 4\), but the operator was configured for \(4, 4\)"
    ):
        op(a[1:], a)
    with pytest.raises(TypeError, match="b is float16"):
        op(a, a.astype(np.float16))
    with pytest.raises(ValueError, match="configured without c"):
        op(a, a, a)
    with pytest.raises(TypeError, match="holds no data"):
        op(a, TensorInfo.of(a))


def test_new_shapes_and_scales_build_no_new_programs(rng):
    def run(count):
        for m, n, k in rng.integers(20, 200, (count, 3)):
            stage = clgemm.Requantize(rng.random(), rng.integers(100), rounding="double")
            clgemm.gemmlowp(
                np.ones((m, k), "u1"), np.ones((k, n), "i1"), a_zero_point=rng.integers(1, 255), output=stage
            )
            clgemm.gemm(np.ones((m, k), "f4"), np.ones((k, n), "f4"), alpha=rng.random())
            clgemm.topk(np.ones((m, n), "f4"), k % n + 1)

    before = counters()[0]
    run(200)
    assert counters()[0] - before <= 15
