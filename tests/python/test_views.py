"""Views of a DeviceArray as the operands and the `out` of every operation."""

import numpy as np
import pytest
import reference
from convolution import CASES, convolve, to_layout
from reference import assert_same, integer_product, random, small_integers
from tiers import thorough

import clgemm
from clgemm import quant

# Each gives the index of a view with `size` indices along an axis of 3 * size + 1.
FORMS = {
    "inner": lambda size: np.s_[1 : size + 1],
    "steps": lambda size: np.s_[1 : 2 * size + 1 : 2],
    "reversed": lambda size: np.s_[size:0:-1],
    "odd offset": None,
}


class Views:
    """Makes views within larger arrays, and checks that nothing around them was written."""

    def __init__(self, form):
        self.form, self.made = form, []

    def __call__(self, x):
        shape = [3 * size + 1 for size in x.shape] if self.form else [x.size + 2]
        whole = np.full(shape, 7, x.dtype)
        self.cut(whole, x.shape)[...] = x
        resident = clgemm.to_device(whole)
        self.made.append((resident, x.shape))
        return self.cut(resident, x.shape)

    def cut(self, whole, shape):
        """The odd offset has the strides of a dense array, for which kernels may want an alignment."""
        return whole[tuple(map(self.form, shape))] if self.form else whole[1:-1].reshape(shape)

    def check_surroundings(self):
        for resident, shape in self.made:
            whole = resident.numpy()
            self.cut(whole, shape)[...] = 7
            assert (whole == 7).all()


@pytest.fixture(params=FORMS.values(), ids=list(FORMS))
def view(request):
    views = Views(request.param)
    yield views
    views.check_surroundings()


def assert_writes(view, function, expected):
    out = view(np.zeros_like(expected))
    assert function(out) is out
    assert_same(out, expected)


@pytest.mark.parametrize(("dtype", "m"), [("float32", 21), thorough("float16", 1), thorough("float16", 136)])
@pytest.mark.sweep
def test_gemm(rng, view, dtype, m):
    a, b, c = (small_integers(rng, shape, dtype) for shape in [(m, 64), (64, 32), (m, 32)])
    assert_writes(view, lambda out: clgemm.gemm(view(a), view(b), view(c), out=out), a @ b + c)
    assert_same(clgemm.gemm(view(a), clgemm.prepare(view(b)), view(c)), a @ b + c)


@pytest.mark.thorough
def test_gemmlowp_and_requantize(rng, view):
    a, b, bias = random(rng, (21, 64), "uint8"), random(rng, (64, 32), "int8"), np.arange(32, dtype=np.int32)
    sums = integer_product(a, b, bias, 1, 2)
    for weights in (view(b), clgemm.prepare(view(b))):
        op = clgemm.GemmLowp(a, weights, bias, a_zero_point=1, b_zero_point=2)
        assert_writes(view, lambda out, op=op, b=weights: op(view(a), b, view(bias), out=out), sums)
    stage = clgemm.Requantize(2, dtype="int32")
    assert_writes(
        view, lambda out: clgemm.requantize(view(sums - bias), stage, view(bias), out=out), 2 * sums
    )


def test_matmul_casts_into_a_view(rng, view):
    a, b = small_integers(rng, (2, 5, 8), "float32"), small_integers(rng, (8, 3), "float32")
    assert_writes(view, lambda out: clgemm.matmul(view(a), view(b), out), (a @ b).astype(np.complex64))


@pytest.mark.parametrize("axis", [0, 1])
def test_topk(rng, view, axis):
    x = small_integers(rng, (21, 34), "float32")
    expected = reference.topk(x, 3, axis)
    pair = [view(np.zeros_like(each)) for each in expected]
    clgemm.TopK(x, 3, axis)(view(x), out=pair)
    for out, each in zip(pair, expected, strict=True):
        assert_same(out, each)


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", ["float32", thorough("float16")])
def test_quantize_and_linear(rng, view, dtype):
    w, x, bias = (small_integers(rng, shape, dtype) for shape in [(128, 32), (3, 128), 32])
    params = quant.QParams(1.0, bits=4)
    assert quant.calibrate(view(w), axis=1) == quant.calibrate(w, axis=1)
    for weights in (quant.quantize(view(w), params), quant.QuantizedArray(view(w.astype(np.int8)), params)):
        assert_same(weights.dequantize(), w.astype(np.float32))
        assert_writes(
            view, lambda out, w=weights: quant.linear(view(x), w, view(bias), out=out), x @ w + bias
        )
    x[:, 0] = 127
    assert_same(quant.linear(view(x), weights, quantize_x="int8"), (x.astype("f4") @ w).astype(dtype))


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("name", "layout"), [("aligned channels", "NHWC"), thorough("1x1", "NCHW"), thorough("depthwise", "NCHW")]
)
def test_convolutions(rng, view, name, layout):
    case = CASES[name]
    x, w, bias = (small_integers(rng, shape, "float32") for shape in (case.x, case.w, case.filters))
    x, w, sums = (to_layout(each, layout) for each in (x, w, np.float32(convolve(x, w, case))))
    expected, options = (
        sums + (bias if layout == "NHWC" else bias[:, None, None]),
        case.options | {"layout": layout},
    )
    for filters in (view(w), clgemm.PackedFilters(view(w), groups=case.groups, layout=layout)):
        assert_writes(
            view, lambda out, w=filters: clgemm.conv2d(view(x), w, view(bias), out=out, **options), expected
        )
    x = quant.QuantizedArray(view(np.uint8(x + 77)), quant.QParams(1.0, 77, "uint8"))
    w = quant.QuantizedArray(view(np.int8(w + 1)), quant.QParams(1.0, 1))
    assert_writes(view, lambda out: quant.conv2d(x, w, output="int32", out=out, **options), np.int32(sums))


def test_layouts(rng, view):
    b, info = small_integers(rng, (8, 16), "float32"), clgemm.RhsInfo(4, 4)
    data = clgemm.reshape_rhs(b, info).numpy()
    assert_same(clgemm.reshape_rhs(view(b), info).numpy(), data)
    assert_same(np.asarray(clgemm.Packed(view(data), b.shape, info)), b)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.s_[:40], np.s_[39:79]),
        (np.s_[1:41], np.s_[:40]),
        (np.s_[:40], np.s_[39::-1]),
        (np.s_[39::-1], np.s_[:40]),
        (np.s_[::2], np.s_[1::2]),
    ],
)
def test_out_may_overlap_an_input(rng, source, target):
    x, b = small_integers(rng, (80, 40), "float32"), small_integers(rng, (40, 40), "float32")
    resident = clgemm.to_device(x)
    clgemm.gemm(resident[source], b, out=resident[target])
    x[target] = x[source] @ b
    assert_same(resident, x)


def test_views_of_one_buffer_that_do_not_overlap_are_used_in_place(rng):
    x = small_integers(rng, (3, 16, 16), "float32")
    a, b, out = resident = clgemm.to_device(x)
    op = clgemm.Gemm(a, b)
    workspace = clgemm.empty(op.workspace_bytes, "uint8")
    before = resident.device._details
    op(a, b, out=out, workspace=workspace)
    assert resident.device._details == before
    assert_same(resident, np.stack([x[0], x[1], x[0] @ x[1]]))


def test_a_view_as_workspace(rng):
    a = small_integers(rng, (16, 16), "float32")
    op = clgemm.Gemm(a, a, kernel="reshaped")
    memory = clgemm.empty(2 * op.workspace_bytes, "uint8")
    assert_same(op(a, a, workspace=memory[1:]), a @ a)
    with pytest.raises(ValueError, match="gaps"):
        op(a, a, workspace=memory[::2])
