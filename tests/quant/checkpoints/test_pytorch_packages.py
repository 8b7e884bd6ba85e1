"""Files that the formats' own packages write and read. docs/checkpoints.md says how to run these."""

import importlib.util
import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from checkpoint_files import LAYERS, assert_same_bits

from clgemm import quant

pytestmark = pytest.mark.pytorch


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    with torch.no_grad():
        yield torch


def loaded(folder, state, settings):
    tensors = {f"up.{name}": tensor.contiguous() for name, tensor in state.items()}
    pytest.importorskip("safetensors.torch").save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"quantization_config": settings}))
    return quant.load(folder)["up.weight"].dequantize()


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("shape", [(16, 128), (300, 96), (7, 33)])
@pytest.mark.parametrize("storage", ["uint8", "bfloat16"])
def test_bitsandbytes(torch, tmp_path, nested, shape, storage):
    bnb = pytest.importorskip("bitsandbytes.functional")
    options = {"compress_statistics": nested, "quant_storage": getattr(torch, storage)}
    packed, state = bnb.quantize_4bit(torch.randn(shape), quant_type="nf4", **options)
    parts = {f"weight.{name}": part for name, part in state.as_dict(packed=True).items()}
    ours = loaded(tmp_path, parts | {"weight": packed}, {"quant_method": "bitsandbytes"})
    assert_same_bits(ours, bnb.dequantize_4bit(packed, state).numpy())


def on_a_grid(torch, bits, act_order, least_zero=0):
    """Return a layer of 128 inputs and 64 outputs whose weights are on the grid, and that grid."""
    index = (torch.randperm(128) if act_order else torch.arange(128)).int() // 32
    scales, zeros = (
        (torch.rand(64, 4) + 0.5).half().float(),
        torch.randint(least_zero, 2**bits, (64, 4)).float(),
    )
    linear = torch.nn.Linear(128, 64, bias=False)
    linear.weight.copy_((torch.randint(0, 2**bits, (64, 128)) - zeros[:, index]) * scales[:, index])
    return linear, scales, zeros, index


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("act_order", [False, True])
def test_auto_gptq(torch, tmp_path, bits, act_order):
    # The package as a whole no longer imports beside transformers, but this file of it runs.
    spec = importlib.util.find_spec("auto_gptq") or pytest.skip("missing auto-gptq")
    pytest.importorskip("transformers.pytorch_utils")
    module = runpy.run_path(Path(spec.origin).parent / "nn_modules/qlinear/qlinear_cuda.py")
    linear, *grid = on_a_grid(torch, bits, act_order, least_zero=1)
    layer = module["QuantLinear"](bits, 32, 128, 64, False)
    layer.pack(linear, *grid)
    ours = loaded(tmp_path, layer.state_dict(), {"quant_method": "gptq", "bits": bits, "group_size": 32})
    np.testing.assert_array_equal(ours, linear.weight.numpy())


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
def test_gptqmodel(torch, tmp_path, bits, version):
    layers = pytest.importorskip("gptqmodel.nn_modules.qlinear.torch")
    from gptqmodel import QuantizeConfig
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    linear, *grid = on_a_grid(torch, bits, act_order=True)
    settings = QuantizeConfig(bits=bits, group_size=32, sym=False, desc_act=True, format=version)
    layer = layers.TorchLinear(bits, 32, sym=False, desc_act=True, in_features=128, out_features=64)
    layer.pack_original(linear, *grid)
    if version == "gptq":
        convert_gptq_v2_to_v1_format_module(layer, settings)
    settings.meta_set_versionable("quantizer", ["gptqmodel:7"])
    settings.save_pretrained(tmp_path)
    np.testing.assert_array_equal(loaded(tmp_path, layer.state_dict(), None), linear.weight.numpy())


def test_autoawq(torch, tmp_path):
    gemm = pytest.importorskip("awq.modules.linear.gemm")
    linear, scales, zeros, _ = on_a_grid(torch, 4, act_order=False)
    layer = gemm.WQLinear_GEMM.from_linear(linear, 4, 32, scales=scales.T, zeros=zeros.T)
    ours = loaded(tmp_path, layer.state_dict(), {"quant_method": "awq", "bits": 4, "group_size": 32})
    np.testing.assert_array_equal(ours, linear.weight.numpy())


def test_modelopt(torch, tmp_path):
    qtensor = pytest.importorskip("modelopt.torch.quantization.qtensor")
    q, scale, factor = qtensor.NVFP4QTensor.quantize(torch.randn(24, 64), 16)
    state = {"weight": q._quantized_data, "weight_scale": scale, "weight_scale_2": factor}
    theirs = q.dequantize(scale=scale, double_scale=factor, block_sizes={-1: 16})
    np.testing.assert_array_equal(loaded(tmp_path, state, None), theirs.numpy())


@pytest.mark.parametrize("scale_format", ["float", "ue8m0"])
def test_the_fp8_blocks_of_transformers(torch, tmp_path, scale_format):
    fp8 = pytest.importorskip("transformers.integrations.finegrained_fp8")
    from transformers import FineGrainedFP8Config

    settings = FineGrainedFP8Config(scale_fmt=scale_format)
    parts = fp8.Fp8Quantize(SimpleNamespace(quantization_config=settings)).convert(
        {"weight": torch.randn(256, 384)}
    )
    theirs = fp8._dequantize_fp8_weight(parts["weight"], parts["weight_scale_inv"], [128, 128], torch.float32)
    assert_same_bits(loaded(tmp_path, parts, settings.to_dict()), theirs.numpy())


def decompressed(folder):
    """Return the weights that compressed-tensors finds in a folder's layer "up"."""
    from compressed_tensors import BaseCompressor, QuantizationConfig
    from safetensors.torch import load_file

    settings = json.loads((folder / "config.json").read_text())["quantization_config"]
    (scheme,) = QuantizationConfig.model_validate(settings).config_groups.values()
    state = {name[3:]: part for name, part in load_file(folder / "model.safetensors").items()}
    # It computes in the type of the scales.
    if state["weight_scale"].element_size() == 2:
        state["weight_scale"] = state["weight_scale"].float()
    return BaseCompressor.get_value_from_registry(scheme.format).decompress(state, scheme)["weight"]


def assert_equal_in_their_type(ours, theirs):
    """compressed-tensors decodes FP4 and the MX formats to bfloat16."""
    np.testing.assert_array_equal(theirs.new_tensor(ours).float().numpy(), theirs.float().numpy())


@pytest.mark.parametrize(
    "preset",
    [
        *("W2A16", "W3A16", "W4A16", "W5A16", "W6A16", "W7A16", "W8A16", "W4A16_ASYM", "W8A8"),
        *("FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4A16", "MXFP4A16", "MXFP6A16", "MXFP8A16"),
    ],
)
def test_what_compressed_tensors_writes(torch, tmp_path, preset):
    ct = pytest.importorskip("compressed_tensors")
    from safetensors.torch import save_file

    model = torch.nn.ModuleDict({"up": torch.nn.Linear(256, 256, bias=False)})
    ct.quantization.apply_quantization_config(
        model, ct.QuantizationConfig(config_groups={preset: ["Linear"]})
    )
    up = model["up"]
    up.weight.normal_(0, 3)
    up.weight_scale.data = torch.rand(up.weight_scale.shape) + 0.5
    if "MX" in preset:
        up.weight_scale.data = up.weight_scale.log2().round().exp2()
    if "NV" in preset:
        up.weight_global_scale.fill_(1.37)
    if "ASYM" in preset:
        up.weight_zero_point.random_(-8, 8)
    compressor = ct.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    compressor.update_config(tmp_path)
    save_file(model.state_dict(), tmp_path / "model.safetensors")
    tensors = quant.load(tmp_path)
    assert_equal_in_their_type(tensors["up.weight"].dequantize(), decompressed(tmp_path))

    quant.save(tmp_path / "again" / "model.safetensors", tensors, like=tmp_path)
    assert torch.equal(decompressed(tmp_path / "again"), decompressed(tmp_path))


@pytest.mark.parametrize(
    "name", [name for name in LAYERS if not any(word in name for word in ("nf4", "uneven", "256"))]
)
def test_compressed_tensors_reads_what_we_write(torch, rng, tmp_path, name):
    ct = pytest.importorskip("compressed_tensors")
    if "act-order" in name and "g_idx" not in ct.quantization.dequantize.__doc__:
        pytest.skip("this version of compressed-tensors has no activation ordering")
    layer = LAYERS[name](rng)
    quant.save(tmp_path / "new" / "model.safetensors", quant.load(layer.write(tmp_path)))
    assert_equal_in_their_type(layer.weights, decompressed(tmp_path / "new"))
