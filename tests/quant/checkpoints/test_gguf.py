"""GGUF, against the gguf package."""

import pickle
import struct

import numpy as np
import pytest
from checkpoint_files import GGUF_TYPES, RELEASED, assert_same_bits, gguf, gguf_blocks, gptq, write_gguf
from ml_dtypes import bfloat16

from clgemm import quant


def read_back(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize("name", GGUF_TYPES)
@pytest.mark.parametrize("shape", [(256,), (40, 512), (2, 3, 256)])
def test_a_type_is_read_and_written_exactly(rng, tmp_path, name, shape):
    data, expected = gguf_blocks(rng, name, shape)
    q = quant.load(write_gguf(tmp_path / "a.gguf", {"w": (name, data)}))["w"]
    assert_same_bits(q.dequantize(), expected)

    quant.save(tmp_path / "b.gguf", {"w": q})
    written = read_back(tmp_path / "b.gguf")["w"]
    assert written.tensor_type.name == name
    assert_same_bits(gguf.dequantize(written.data, written.tensor_type), expected)
    again = quant.load(tmp_path / "b.gguf")["w"]
    assert again.params == q.params
    assert_same_bits(again.values, q.values)
    assert (q.params.format, q.nbytes) == (name.lower(), data.nbytes)
    if name != "MXFP4":
        assert_same_bits(written.data, data)


@pytest.mark.parametrize("name", [name for name in GGUF_TYPES if name.endswith(("_K", "_XS"))])
@pytest.mark.parametrize("d", [0.0, -0.0, 6e-8, -65504.0])
def test_extreme_scales_of_super_blocks(rng, tmp_path, name, d):
    data, _ = gguf_blocks(rng, name, (2, 256))
    start = {"Q2_K": 80, "Q3_K": 108, "Q6_K": 208}.get(name, 0)
    data[0, start : start + 2] = np.float16([d]).view(np.uint8)
    quant.save(tmp_path / "b.gguf", quant.load(write_gguf(tmp_path / "a.gguf", {"w": (name, data)})))
    written = read_back(tmp_path / "b.gguf")["w"]
    expected = gguf.dequantize(data, gguf.GGMLQuantizationType[name])
    np.testing.assert_array_equal(gguf.dequantize(written.data, written.tensor_type), expected)
    if d:
        assert_same_bits(written.data, data)


@pytest.mark.parametrize("name", [name for name in GGUF_TYPES if name.endswith("_K")])
def test_llama_cpps_block_of_zeros_is_saved_as_it_is(rng, tmp_path, name):
    data, _ = gguf_blocks(rng, name, (2, 256))
    data[0] = 0
    quant.save(tmp_path / "b.gguf", quant.load(write_gguf(tmp_path / "a.gguf", {"w": (name, data)})))
    assert_same_bits(read_back(tmp_path / "b.gguf")["w"].data, data)


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_what_is_quantized_here_is_saved_at_its_own_size(rng, tmp_path, name):
    q = quant.quantize(rng.standard_normal((512, 5), np.float32), format=name.lower(), axis=0).T
    quant.save(tmp_path / "a.gguf", {"w": q})
    written = read_back(tmp_path / "a.gguf")["w"]
    assert (written.tensor_type.name, written.n_bytes) == (name, q.nbytes)
    np.testing.assert_array_equal(gguf.dequantize(written.data, written.tensor_type), q.dequantize())


@pytest.mark.parametrize("name", GGUF_TYPES)
def test_parts_of_a_loaded_array_are_saved(rng, tmp_path, name):
    data, expected = gguf_blocks(rng, name, (3, 4, 512))
    q = quant.load(write_gguf(tmp_path / "a.gguf", {"w": (name, data)}))["w"]
    indices = {"expert": 1, "rows": np.s_[2, 1:3], "order": np.s_[0, [3, 0, 1]], "half": np.s_[..., 256:]}
    parts = {key: q[index] for key, index in indices.items()}
    quant.save(tmp_path / "b.gguf", parts | {"joined": quant.concatenate([q[:1], q[1:]])})
    for key, written in read_back(tmp_path / "b.gguf").items():
        assert written.tensor_type.name == name
        assert_same_bits(gguf.dequantize(written.data, written.tensor_type), expected[indices.get(key, ...)])


@pytest.mark.parametrize(
    "name, options",
    [
        ("IQ4_NL", {"codebook": quant.formats()["iq4_nl"].codebook}),
        ("Q8_0", {"symmetric": True}),
        ("Q4_0", {"bits": 4, "symmetric": True}),
        ("Q5_0", {"bits": 5, "symmetric": True}),
    ],
)
def test_a_scheme_without_a_name_that_is_a_type(rng, tmp_path, name, options):
    q = quant.quantize(rng.standard_normal((64, 5)), axis=0, block=32, scale_dtype="float16", **options).T
    quant.save(tmp_path / "a.gguf", {"w": q})
    written = read_back(tmp_path / "a.gguf")["w"]
    assert (written.tensor_type.name, written.n_bytes) == (name, q.nbytes)
    assert_same_bits(gguf.dequantize(written.data, written.tensor_type), q.dequantize())


@pytest.mark.parametrize("bits", [4, 5])
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_offsets_without_a_name_are_a_type(rng, tmp_path, bits, dtype):
    lowest, (scale, offset) = -(dtype != "uint8") << bits - 1, rng.standard_normal((2, 3, 2)).astype("f2")
    params = quant.QParams(scale, lowest, dtype, bits=bits, axis=1, block=32, offset=offset)
    q = quant.QuantizedArray(lowest + rng.integers(0, 2**bits, (3, 64)), params)
    quant.save(tmp_path / "a.gguf", {"w": q})
    written = read_back(tmp_path / "a.gguf")["w"]
    assert written.tensor_type.name == f"Q{bits}_1"
    assert_same_bits(gguf.dequantize(written.data, written.tensor_type), q.dequantize())


@pytest.mark.parametrize("name", ["Q4_K", "Q5_K", "Q6_K"])
def test_k_tensors_that_the_first_release_pickled(tmp_path, name):
    q, expected = pickle.loads((RELEASED / "k_types.pickle").read_bytes())[name]
    assert_same_bits(q.dequantize(), np.float32(expected))
    with pytest.raises(ValueError, match=f"GGUF file's {name}, load that file again"):
        quant.save(tmp_path / "a.gguf", {"w": q})


@pytest.mark.parametrize(
    "name", ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "TQ1_0", "TQ2_0", "NVFP4"]
)
def test_a_type_without_a_format_is_float32(rng, tmp_path, name):
    data, expected = gguf_blocks(rng, name, (2, 3, 256))
    assert_same_bits(quant.load(write_gguf(tmp_path / "a.gguf", {"w": (name, data)}))["w"], expected)


def test_q1_0_is_signs_times_a_scale(rng, tmp_path):
    signs, scale = rng.integers(0, 2, (3, 128)), np.float16([[0.5], [2], [3]])
    data = np.hstack([scale.view(np.uint8), np.packbits(signs, 1, "little")])
    loaded = quant.load(write_gguf(tmp_path / "a.gguf", {"w": ("Q1_0", data)}))["w"]
    assert_same_bits(loaded, np.float32((2 * signs - 1) * scale))


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"])
def test_our_formats_are_saved_as_the_packages_bytes(rng, tmp_path, name):
    w = rng.standard_normal((64, 5), np.float32)
    w[:32, 0] = 0
    q = quant.quantize(w, format=name, axis=0)
    quant.save(tmp_path / "a.gguf", {"w": q.T})
    written = read_back(tmp_path / "a.gguf")["w"]
    assert_same_bits(written.data, gguf.quantize(w.T.copy(), gguf.GGMLQuantizationType[name.upper()]))
    assert quant.load(tmp_path / "a.gguf")["w"].T.params == q.params


@pytest.mark.parametrize("name, kind", [("mxfp4", "MXFP4"), ("mxint8", "Q8_0")])
def test_mx_formats_are_saved(rng, tmp_path, name, kind):
    q = quant.quantize(rng.standard_normal((5, 64), np.float32), format=name, axis=1)
    quant.save(tmp_path / "a.gguf", {"w": q})
    written = read_back(tmp_path / "a.gguf")["w"]
    assert written.tensor_type.name == kind
    np.testing.assert_array_equal(gguf.dequantize(written.data, written.tensor_type), q.dequantize())


@pytest.mark.parametrize("granularity", [{}, {"axis": 0}, {"axis": 1, "block": 64}])
def test_coarser_float16_scales_are_repeated(rng, tmp_path, granularity):
    scale = rng.uniform(1, 2, [(), (3,), (3, 2)][len(granularity)]).astype(np.float16)
    q = quant.QuantizedArray(
        rng.integers(0, 16, (3, 128)), quant.QParams(scale, 8, "uint8", bits=4, **granularity)
    )
    quant.save(tmp_path / "a.gguf", {"w": q})
    written = read_back(tmp_path / "a.gguf")["w"]
    assert_same_bits(gguf.dequantize(written.data, gguf.GGMLQuantizationType.Q4_0), q.dequantize())


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16, np.float64, np.int8, np.int32])
@pytest.mark.parametrize("shape", [(), (5,), (3, 5), (0, 4)])
def test_plain_arrays(rng, tmp_path, dtype, shape):
    x = np.asarray(10 * rng.standard_normal(shape[::-1])).astype(dtype).T
    quant.save(tmp_path / "a.gguf", {"x": x, "y": x})
    assert_same_bits(quant.load(tmp_path / "a.gguf")["x"], x)
    if shape:
        assert read_back(tmp_path / "a.gguf")["y"].data.tobytes() == x.tobytes()


def test_other_types_are_refused_alone(tmp_path):
    tensors = {
        "q8": ("Q8_K", np.zeros((1, 292), np.uint8)),
        "new": np.ones(3, "f4"),
        "x": np.ones(3, "f4"),
    }
    path = write_gguf(tmp_path / "a.gguf", tensors)
    overwrite(path, b"new", 12, "<I", 9999)
    loaded = quant.load(path)
    assert list(loaded) == ["q8", "new", "x"] and "q8" in loaded
    np.testing.assert_array_equal(loaded["x"], 1)
    for name, kind in [("q8", "Q8_K"), ("new", "number 9999")]:
        with pytest.raises(ValueError, match=f"a.gguf: tensor '{name}': its type is {kind}"):
            loaded[name]


def add_metadata(writer):
    writer.add_custom_alignment(64)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_array("tokens", ["a", "é", ""])
    writer.add_key_value("raw", [b"\xff"], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.STRING)
    writer.add_key_value("ids", [1, 2, 3], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT16)
    writer.add_float32("epsilon", 1e-5)
    writer.add_bool("flag", True)


@pytest.fixture
def model(rng, tmp_path):
    tensors = {"first": np.ones((2, 32), "f2"), "second": ("Q8_0", gguf_blocks(rng, "Q8_0", (4, 64))[0])}
    return write_gguf(tmp_path / "model.gguf", tensors, add_metadata)


def test_like_copies_the_metadata(model, capfd, caplog):
    def fields(path):
        return {k: (f.types, [p.tobytes() for p in f.parts]) for k, f in gguf.GGUFReader(path).fields.items()}

    old, tensors = fields(model), quant.load(model)
    expected = tensors["second"].dequantize()
    quant.save(model, tensors, like=model)
    assert fields(model)["general.file_type"] == old["general.file_type"]
    quant.save(model, {"first": tensors["second"], "second": tensors["second"]}, like=model)
    new = fields(model)
    changed = {key for key in new if new[key] != old.get(key)}
    assert changed == {"GGUF.kv_count", "general.file_type", "general.quantization_version"}
    assert new.keys() > old.keys()
    assert gguf.GGUFReader(model).fields["general.file_type"].contents() == gguf.LlamaFileType.MOSTLY_Q8_0
    for mapping in (tensors, quant.load(model.parent)):
        assert_same_bits(mapping["second"].dequantize(), expected)
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_a_split_model(tmp_path):
    arrays = {f"t{i}": np.full(4, i, "f4") for i in range(5)}
    write_gguf(tmp_path / "m.gguf", arrays, lambda writer: writer.add_bool("flag", True), split_max_tensors=2)
    for path in (tmp_path, tmp_path / "m-00002-of-00003.gguf"):
        assert {name: x[0] for name, x in quant.load(path).items()} == {f"t{i}": i for i in range(5)}
    whole = tmp_path / "whole" / "m.gguf"
    quant.save(whole, quant.load(tmp_path), like=tmp_path)
    assert len(quant.load(whole)) == 5 and gguf.GGUFReader(whole).fields["flag"].contents()
    (tmp_path / "m-00003-of-00003.gguf").unlink()
    with pytest.raises(ValueError, match=r"m-00003-of-00003\.gguf is missing"):
        quant.load(tmp_path)


def overwrite(path, marker, skip, layout, value):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.index(marker) + len(marker) + skip, value)
    path.write_bytes(data)


@pytest.mark.parametrize(
    "marker, skip, layout, value, message",
    [
        (b"", 0, "<I", 7, "not a GGUF file"),
        (b"GGUF", 0, ">I", 3, "big-endian"),
        (b"GGUF", 4, "<Q", 2**60, "tensors, but the limit"),
        (b"GGUF", 12, "<Q", 2**60, "keys, but the limit"),
        (b"GGUF", 20, "<Q", 2**64 - 1, "header runs to byte"),
        (b"ids", 8, "<Q", 2**40, "header runs to byte"),
        (b"ids", 4, "<I", 9, "array of arrays"),
        (b"tokens", 8, "<Q", 2**40, "strings in an array"),
        (b"second", 0, "<I", 2**31, "header runs to byte"),
        (b"second", 4, "<Q", 2**62, "'second' ends at byte"),
        (b"second", 4, "<Q", 33, "'second': its shape is"),
        (b"second", 24, "<Q", 2**64 - 64, "'second' ends at byte"),
        (b"first", 12, "<Q", 3, "'second': it overlaps tensor 'first'"),
    ],
)
def test_a_damaged_header(model, marker, skip, layout, value, message):
    overwrite(model, marker, skip, layout, value)
    with pytest.raises(ValueError, match=f"model.gguf: .*{message}"):
        quant.load(model)


def test_a_file_cut_anywhere(model):
    data, last = model.read_bytes(), read_back(model)["second"]
    for length in range(0, last.data_offset + last.n_bytes, 3):
        model.write_bytes(data[:length])
        with pytest.raises(
            ValueError, match="model.gguf: " + "tensor 'second'" * (length >= last.data_offset)
        ):
            quant.load(model)


@pytest.mark.filterwarnings("error")
def test_any_wrong_byte_of_the_header_loads_or_is_named(model):
    data, refusals = model.read_bytes(), 0
    for place in range(read_back(model)["first"].data_offset):
        for wrong in (0, 255):
            model.write_bytes(data[:place] + bytes([wrong]) + data[place + 1 :])
            try:
                dict(quant.load(model))
            except ValueError as error:
                assert "model.gguf" in str(error)
                refusals += 1
    assert refusals > 100


@pytest.mark.parametrize("name, place", [("Q4_0", 0), ("Q4_1", 2), ("Q4_K", 0), ("Q6_K", 208), ("MXFP4", 0)])
def test_a_scale_that_is_not_finite(rng, tmp_path, name, place):
    data, _ = gguf_blocks(rng, name, (2, 256))
    data[1, place : place + 2] = 255
    with pytest.raises(ValueError, match=r"a.gguf: tensor 'w': its (scales|offsets) hold nan at \(1, 0\)"):
        quant.load(write_gguf(tmp_path / "a.gguf", {"w": (name, data)}))["w"]


@pytest.mark.parametrize(
    "shape, options, message",
    [
        ((4, 64), {"format": "nf4", "axis": 1}, "no type for nf4"),
        ((4, 64), {"format": "nvfp4", "axis": 1}, "in blocks of 32"),
        ((4, 40), {"format": "q4_0", "axis": 1}, "in rows of 40"),
        ((64, 32), {"format": "q4_0", "axis": 0}, r"save the \.T"),
        ((4, 64), {"axis": 1, "block": 32, "symmetric": True}, "Q8_0 would round; try scale_dtype"),
        ((4, 64), {"axis": 1, "block": 32, "bits": 3}, "Its formats are q8_0"),
    ],
)
def test_a_scheme_without_a_type(rng, tmp_path, shape, options, message):
    with pytest.raises(ValueError, match=f"a.gguf: tensor 'w': .*{message}"):
        quant.save(tmp_path / "a.gguf", {"w": quant.quantize(rng.standard_normal(shape), **options)})
    assert not list(tmp_path.iterdir())


def test_what_else_gguf_cannot_hold(rng, tmp_path):
    reordered = quant.load(gptq(rng, order="shuffled").write(tmp_path))["up.weight"]
    for tensors, message in [
        ({"w": reordered}, "another order"),
        ({"w" * 64: np.ones(1)}, "63 bytes"),
        ({"w": np.ones([1] * 5)}, "4 dimensions"),
        ({"w": np.ones(1, np.uint8)}, "no type for uint8"),
    ]:
        with pytest.raises(ValueError, match=message):
            quant.save(tmp_path / "a.gguf", tensors)


def test_like_keeps_an_empty_array(model):
    data = model.read_bytes()
    empty = struct.pack("<Q", 8) + b"is.empty" + struct.pack("<IIQ", 9, 4, 0)
    filler = struct.pack("<Q", 19) + bytes(range(97, 116)) + struct.pack("<IB", 0, 0)
    model.write_bytes(data[:24] + empty + filler + data[24:])
    struct.pack_into("<Q", data := bytearray(model.read_bytes()), 16, data[16] + 2)
    model.write_bytes(data)
    quant.save(model, quant.load(model), like=model)
    assert empty in model.read_bytes()


@pytest.mark.parametrize("like_format", [None, "q8_0"])
def test_rows_in_pytorchs_order_are_refused(rng, tmp_path, like_format):
    pytorch = rng.standard_normal((128, 64), np.float32)
    converted = pytorch.reshape(2, 2, 32, 64).swapaxes(1, 2).reshape(128, 64)
    name, like, path = "blk.0.attn_q.weight", tmp_path / "like.gguf", tmp_path / "new.gguf"
    quant.save(like, {name: quant.quantize(converted, format="q8_0", axis=1) if like_format else converted})
    with pytest.raises(ValueError, match=f"{name}': like holds its rows in another order"):
        quant.save(path, {name: quant.quantize(pytorch, format="q4_0", axis=1)}, like=like)
    folded = converted * rng.lognormal(size=64).astype("f4")
    for weight in (converted, folded, rng.standard_normal((128, 64), np.float32), 0 * converted):
        quant.save(path, {name: quant.quantize(weight, format="q4_0", axis=1)}, like=like)


@pytest.mark.parametrize("convert, message", [(lambda x: x + 1, "plus 1"), (lambda x: -np.exp(x), "-exp")])
def test_vectors_that_the_converter_changes_are_refused(rng, tmp_path, convert, message):
    x = rng.standard_normal(32, np.float32)
    like = write_gguf(tmp_path / "like.gguf", {"norm": convert(x)})
    with pytest.raises(ValueError, match=message):
        quant.save(tmp_path / "new.gguf", {"norm": x}, like=like)


@pytest.mark.parametrize(
    "tensors, prepare, message",
    [
        ({"blk.0.ffn_up.scale": np.ones(1, "f4")}, lambda writer: None, "ffn_up.scale"),
        ({}, lambda writer: writer.add_quantization_version(3), "quantization_version is 3"),
        ({}, lambda writer: writer.add_uint32("fork.hadamard.size", 32), "fork.hadamard.size"),
    ],
)
def test_what_may_change_a_weight_is_not_ignored(rng, tmp_path, tensors, prepare, message):
    layer = {"blk.0.ffn_up.weight": ("Q4_0", gguf_blocks(rng, "Q4_0", (4, 32))[0])}
    layer["blk.0.ffn_up.bias"] = np.ones(4, "f4")
    loaded = quant.load(write_gguf(tmp_path / "a.gguf", layer | tensors, prepare))
    assert loaded["blk.0.ffn_up.bias"].tolist() == [1] * 4
    with pytest.raises(ValueError, match=message):
        loaded["blk.0.ffn_up.weight"]


def test_one_file_of_a_split_model_is_not_replaced(tmp_path):
    write_gguf(tmp_path / "m.gguf", {name: np.ones(4, "f4") for name in "ab"}, split_max_tensors=1)
    with pytest.raises(ValueError, match="spoil"):
        quant.save(tmp_path / "m-00001-of-00002.gguf", quant.load(tmp_path))
