import io
import math
import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import pytest

import clgemm
from clgemm.quant import QParams, QuantizedArray, compare, quantize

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
    assert repr(report).splitlines() == [
        "scheme             SQNR  max error  mean error  clipped  levels used  worst channel",
        "int3 per tensor  8.7 dB          2       0.562      25%       4 of 8     1 (8.1 dB)",
    ]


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
