import io
import math
import pickle
import sys
import tracemalloc
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

import clgemm
from clgemm.quant import QParams, QuantizedArray, calibrate, compare, formats, quantize

pytestmark = pytest.mark.filterwarnings("error")

REFERENCE = np.array([[0.25, 1.0], [-2.0, 5.0]])
RESULT = quantize(REFERENCE, QParams(1, bits=3))
AWKWARD_NAME = r"<b>$\frac{x$ & co"


@pytest.fixture
def pyplot():
    pytest.importorskip("matplotlib").use("agg")
    from matplotlib import pyplot

    yield pyplot
    pyplot.close("all")


def drawn_texts(pyplot, figure):
    picture = io.BytesIO()
    with pyplot.rc_context({"svg.fonttype": "none"}):
        figure.savefig(picture, format="svg")
    return list(ElementTree.fromstring(picture.getvalue()).itertext())


def test_figures():
    report = compare(REFERENCE, RESULT)
    assert report.sqnr_db == pytest.approx(10 * math.log10(30.0625 / 4.0625))
    assert (report.max_error, report.mean_error, report.clipped, report.levels_used) == (2, 0.5625, 0.25, 4)
    assert report.worst_channel == 1
    assert report.worst_channel_sqnr_db == pytest.approx(10 * math.log10(26 / 4))
    assert report.median_row_sqnr_db == pytest.approx(5 * math.log10(17 * 29 / 4))
    assert (report.zeroed, report.bits_per_value) == (0.25, 12)
    assert repr(report).splitlines() == [
        "scheme             SQNR  median row  max error  mean error  clipped  zeroed  bits  levels used"
        "  worst channel",
        "int3 per tensor  8.7 dB     10.5 dB          2       0.562      25%     25%    12       4 of 8"
        "     1 (8.1 dB)",
    ]


@pytest.fixture
def ruined(rng):
    """Eight huge rows take the whole range, and all others come out as zeros."""
    x = rng.standard_normal((1024, 16))
    x[:8] *= 1e4
    return x, quantize(x, symmetric=True)


def test_a_few_huge_rows_cannot_hide_a_ruined_layer(ruined):
    x, result = ruined
    report = compare(x, result)
    assert report.sqnr_db > 30 and report.median_row_sqnr_db == 0 and report.zeroed > 0.99
    layers = compare(x, {"ruined": result, "sound": quantize(x, axis=0)})
    for shown in (repr(report), report._repr_html_(), repr(layers), layers._repr_html_()):
        assert shown.count("rows lost") == shown.count("1016 of 1024 rows lost") == 1
    assert "warning" not in repr(layers["sound"])


def test_the_plot_of_layers_shows_a_ruined_one(pyplot, ruined):
    x, result = ruined
    ax = compare(x, {"sound": quantize(x, axis=0), "ruined": result}).plot()
    assert [(text.get_text(), text.xy) for text in ax.texts] == [("median row", (0, 1))]
    assert ax.get_xlim()[0] < 0


def test_a_report_pickled_without_the_newer_figures_opens():
    report = compare(REFERENCE, RESULT)
    for name in ("median_row_sqnr_db", "zeroed", "bits_per_value", "_lost_rows"):
        del vars(report)[name]
    copy = pickle.loads(pickle.dumps(report))
    assert copy.zeroed is None and "8.7 dB" in repr(copy)


def test_rows_of_padding_do_not_count():
    report = compare([[0, 0], [0, 0], [1, 0]], [[0, 0], [0, 0], [0, 0]])
    assert (report.median_row_sqnr_db, report.zeroed, report.bits_per_value) == (0, 1, None)
    assert (compare([0], [0]).median_row_sqnr_db, compare([0], [0]).zeroed) == (math.inf, 0)


@pytest.mark.parametrize("name", formats())
def test_every_format_is_measured_and_drawn(pyplot, rng, name):
    w, row = rng.standard_normal((256, 8)), formats()[name]
    w[:64, 0] = 0
    result = quantize(w, format=name, axis=0, method="smoothquant", inputs=rng.lognormal(size=(3, 256)))
    report = compare(w, result, axis=1)
    assert report.bits_per_value == 8 * result.nbytes / w.size and name in repr(report)
    assert min(10, 2**row.bits - 1) < report.levels_used <= 2**row.bits and report.clipped < 0.05
    _, channels, errors = report.plot()
    floor, ceiling = (channels.patches[index].get_data()[0] for index in (2, 1))
    reals = result.dequantize()
    assert (floor <= reals.min(0) + 1e-5).all() and (reals.max(0) <= ceiling + 1e-5).all()
    counts, edges, _ = errors.patches[0].get_data()
    assert counts[(edges[1:] > -0.6) & (edges[:-1] < 0.6)].sum() > 0.97 * w.size


def test_clipping_by_scales_of_any_sign():
    params = QParams([-1, 0, 1], bits=2, axis=1, offset=[0, 1, 0])
    x = np.float32([[2, 1, -2], [-2, 3, 2]])
    assert compare(x, quantize(x, params)).clipped == 0.5
    assert compare([6.9, 7.1], quantize([6.9, 7.1], QParams(1, dtype="float4_e2m1fn"))).clipped == 0.5


def test_inputs_in_another_order_are_measured_in_their_own():
    params = QParams([[1], [100]], bits=2, axis=0, block=1)
    result = QuantizedArray._holding(np.int8([[1], [1]]), params, None, np.array([1, 0]))
    assert compare([[100], [1]], result).clipped == 0


def test_an_array_has_no_range_or_levels():
    report = compare(REFERENCE.tolist(), clgemm.to_device(RESULT.dequantize()))
    assert (report.clipped, report.levels_used, report.max_error) == (None, None, 2)
    assert compare(np.uint8([1]), np.uint8([3])).max_error == 2


def test_either_side_may_be_quantized_and_resident():
    resident = QuantizedArray(clgemm.to_device(RESULT.values), RESULT.params)
    assert repr(compare(REFERENCE, resident)) == repr(compare(REFERENCE, RESULT))
    assert compare(resident, RESULT).sqnr_db == math.inf


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_uniform_noise_is_6_db_a_bit(rng, bits):
    x = rng.uniform(0, 1, 20000)
    report = compare(x, quantize(x, dtype="int16", bits=bits))
    assert report.sqnr_db == pytest.approx(20 * math.log10(2 * (2**bits - 1)), abs=0.2)
    assert report.worst_channel is None


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": 0, "block": 3, "dtype": "uint16"}], ids=str)
def test_min_max_clips_nothing(rng, options):
    for x in (rng.standard_normal((50, 20)), np.array([[-1.0, 1.0]])):
        assert compare(x, quantize(x, **options)).clipped == 0


def test_the_channel_axis(rng):
    x = rng.standard_normal((6, 7, 8))
    damaged = x.copy()
    damaged[1, 2, 3] += 9
    assert [compare(x, damaged, axis=axis).worst_channel for axis in (0, -2, None)] == [1, 2, 3]
    assert compare(x, quantize(damaged, axis=1)).worst_channel == 2
    assert compare(x, quantize(damaged, axis=1, block=2)).worst_channel == 3


@pytest.mark.parametrize("size", [1e-300, 1, 1e300])
def test_ratios_do_not_depend_on_magnitude(size):
    assert compare([size], [1.1 * size]).sqnr_db == pytest.approx(20)
    assert compare([0], [size]).sqnr_db == -math.inf
    assert compare([0], [0]).sqnr_db == compare([size], [size]).sqnr_db == math.inf


@pytest.mark.parametrize("shape", [(1500,), (70, 1100), (1100, 3), (5, 70, 3)], ids=str)
@pytest.mark.parametrize("block", [None, 1, 48])
@pytest.mark.parametrize("axis", [0, -1])
def test_figures_across_long_rows_and_any_scales(rng, shape, block, axis):
    x = np.asfortranarray(rng.standard_t(3, shape))
    q = quantize(x, calibrate(0.8 * x, bits=4, axis=axis, block=block))
    report, error = compare(x, q, axis=0), q.dequantize() - x
    scale, zero_point = (
        np.repeat(part, block, axis).take(range(shape[axis]), axis).astype(float)
        if block
        else np.moveaxis(part.reshape(-1, *[1] * (x.ndim - 1)), 0, axis).astype(float)
        for part in (q.params.scale, q.params.zero_point)
    )
    levels = x / scale + zero_point

    def decibels(axes):
        return 10 * np.log10(np.square(x).sum(axes) / np.square(error).sum(axes))

    others, channels = tuple(range(1, x.ndim)), report._details.channels
    assert report.sqnr_db == pytest.approx(decibels(None))
    assert report.median_row_sqnr_db == pytest.approx(np.median(decibels(-1)))
    assert (report.max_error, report.mean_error) == pytest.approx((abs(error).max(), abs(error).mean()))
    assert report.clipped == np.mean((levels < -8.51) | (levels > 7.51)) > 0
    np.testing.assert_allclose(channels.sqnr_db, decibels(others))
    np.testing.assert_allclose(channels.ceiling, np.broadcast_to((7 - zero_point) * scale, shape).max(others))
    for (counts, edges), values in (
        (report._details.values, levels),
        (report._details.errors, error / scale),
    ):
        assert counts.tolist() == np.histogram(values, edges)[0].tolist()


def test_memory_is_of_the_arrays_order(rng):
    x = rng.standard_normal((2048, 2048), np.float32)
    result = quantize(x, format="q4_0", axis=0)
    tracemalloc.start()
    try:
        compare(x, result)
        assert tracemalloc.get_traced_memory()[1] < 2.5 * x.nbytes
    finally:
        tracemalloc.stop()


def test_mappings():
    layers = compare({"b": REFERENCE, "a": [1.0]}, {"a": [1.5], "b": RESULT})
    assert [(name, report.max_error) for name, report in layers.items()] == [("a", 0.5), ("b", 2)]
    schemes = compare(REFERENCE, {bits: quantize(REFERENCE, bits=bits) for bits in (2, 8)})
    assert len(schemes) == 2 and schemes[2].sqnr_db < schemes[8].sqnr_db
    assert [line.split()[0] for line in repr(schemes).splitlines()] == ["scheme", "2", "8"]


def test_tables_escape_names():
    table = ElementTree.fromstring(compare(REFERENCE, {AWKWARD_NAME: RESULT})._repr_html_())
    cells = [cell.text for cell in table.iter("td")]
    assert cells[:3] == [AWKWARD_NAME, "int3 per tensor", "8.7 dB"]
    alone = ElementTree.fromstring(compare(REFERENCE, RESULT)._repr_html_())
    assert [cell.text for cell in alone.iter("td")] == cells[1:]


def test_plots_show_the_data(pyplot):
    reference = REFERENCE.copy()
    report = compare(reference, RESULT)
    reference[:] = 0
    values, channels, errors = report.plot()
    assert [line.get_xdata()[0] for line in values.lines] == [-4, 3]
    counts, edges, _ = errors.patches[0].get_data()
    np.testing.assert_allclose(np.repeat(edges[1:], counts), [-2, -0.25, 0, 0], atol=0.03)
    high, _, low = channels.patches[0].get_data()
    assert (low.tolist(), high.tolist()) == ([-2, 1], [0.25, 5])
    assert "result - reference, in steps" in drawn_texts(pyplot, values.figure)


@pytest.mark.parametrize(
    ("reference", "result", "titles"),
    [
        (REFERENCE, quantize(REFERENCE, axis=0, block=2), ["Values", "Channels", "Errors"]),
        (np.zeros((2, 2)), np.zeros((2, 2)), ["Values", "Channels", "Errors"]),
        (3.0, quantize(3.0), ["Values", "Errors"]),
    ],
)
def test_plots_of_other_results(pyplot, reference, result, titles):
    axes = compare(reference, result).plot()
    axes[0].figure.canvas.draw()
    assert [ax.get_title() for ax in axes] == titles


def test_layers_overlay_and_keep_names_as_text(pyplot):
    first = compare(REFERENCE, {AWKWARD_NAME: RESULT, "same": REFERENCE})
    second = compare(REFERENCE, {"other": 1.1 * REFERENCE, AWKWARD_NAME: 2 * REFERENCE})
    ax = first.plot(label="$a$")
    assert second.plot(ax=ax, label="b") is ax
    np.testing.assert_allclose(ax.lines[1].get_xydata(), [[20, 2], [0, 0]], atol=1e-9)
    assert {AWKWARD_NAME, "same", "other", "exact", "$a$", "b"} <= set(drawn_texts(pyplot, ax.figure))


def test_one_picture(pyplot):
    report, (_, ax) = compare([1.0], [2.0]), pyplot.subplots()
    assert report.plot("errors", ax=ax) is ax and ax.get_title() == "Errors"
    for kind, message in [(None, "ax holds one"), ("noise", "values, errors"), ("channels", "pass axis")]:
        with pytest.raises(ValueError, match=message):
            report.plot(kind, ax=ax)


def test_plots_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"clgemm\[plot\]"):
        compare(REFERENCE, RESULT).plot()


@pytest.mark.parametrize(
    ("reference", "result", "options", "error", "message"),
    [
        (np.ones((2, 1)), np.ones(2), {}, ValueError, r"\(2, 1\), but result has shape \(2,\)"),
        ([], [], {}, ValueError, "nothing to measure"),
        ([1, 2], {"fc": [1, np.inf]}, {}, ValueError, r"result\['fc'\] holds inf at \(1,\)"),
        ([np.nan], [1], {}, ValueError, "reference holds nan"),
        ({"a": [1]}, {"b": [1]}, {}, ValueError, r"only reference has the keys \['a'\]"),
        ({}, {"b": [1]}, {}, ValueError, r"only result has the keys \['b'\]"),
        ({"a": [1]}, [1], {}, TypeError, "result must be one too"),
        ([1], ["1"], {}, TypeError, "real numbers"),
        ([1], [1], {"axis": 1}, ValueError, "no axis 1"),
    ],
)
def test_refusals(reference, result, options, error, message):
    with pytest.raises(error, match=message):
        compare(reference, result, **options)
