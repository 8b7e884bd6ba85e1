"""What save(like=) writes gives the same outputs in transformers, or is refused."""

import itertools
import json
import re

import numpy as np
import pytest
from checkpoint_files import LAYERS, assert_same_bits, safetensors_numpy

from clgemm import quant
from clgemm.quant._checkpoints._transformers import adapted

pytestmark = [pytest.mark.transformers, pytest.mark.filterwarnings("ignore")]

SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = {"vocab_size": 64, "num_key_value_heads": 2, **SIZES}
IMAGE = {"image_size": 32, "patch_size": 16, **SIZES}
EXPERTS = {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
# Each model's class and config.
MODELS = {
    "llama": ("LlamaForCausalLM", TEXT),
    "tied": ("LlamaForCausalLM", TEXT | {"tie_word_embeddings": True}),
    "vit": ("ViTForImageClassification", IMAGE),
    "gpt2": ("GPT2LMHeadModel", {"vocab_size": 64, "n_embd": 64, "n_layer": 1, "n_head": 2}),
    "bert": ("BertForMaskedLM", {"vocab_size": 64, **SIZES}),
    "t5": ("T5ForConditionalGeneration", {"vocab_size": 64, "d_model": 64, "d_ff": 64, "num_layers": 1}),
    "moe": ("Qwen2MoeForCausalLM", TEXT | EXPERTS | {"shared_expert_intermediate_size": 32}),
    "nomic": ("NomicBertModel", {"vocab_size": 64, **SIZES}),
    "dinov2": ("Dinov2Model", IMAGE),
    "llava": (
        "LlavaForConditionalGeneration",
        {"text_config": TEXT, "vision_config": IMAGE, "image_token_index": 63, "image_seq_length": 4},
    ),
}
INT4 = {"bits": 4, "axis": 0, "block": 32}
SYMMETRIC = INT4 | {"symmetric": True}
FP8 = {"format": "fp8_e4m3", "axis": 1}


@pytest.fixture(scope="module")
def transformers():
    pytest.importorskip("compressed_tensors")
    with pytest.importorskip("torch").no_grad():
        yield pytest.importorskip("transformers")


def float_model(transformers, kind, folder):
    name, settings = MODELS[kind]
    cls = getattr(transformers, name)
    transformers.set_seed(0)
    cls(cls.config_class(**json.loads(json.dumps(settings)))).save_pretrained(folder)
    return cls


def quantized(source, schemes):
    """`schemes` has the options for the matrices that each pattern finds. The first counts."""
    tensors = dict(quant.load(source))
    for name, weight in tensors.items():
        found = [options for pattern, options in schemes.items() if re.search(pattern, name)]
        if found and weight.ndim == 2:
            tensors[name] = quant.quantize(weight.T, **found[0]).T
    assert any(isinstance(tensor, quant.QuantizedArray) for tensor in tensors.values())
    return tensors


def save_compressed(ct, model, settings, scale, folder):
    """As compressed-tensors itself does, with one value for every scale."""
    ct.quantization.apply_quantization_config(model, settings)
    for name, parameter in model.named_parameters():
        if name.endswith("_scale"):
            parameter.fill_(scale)
    compressor = ct.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)


def outputs(cls, kind, folder):
    import torch

    inputs = {} if kind == "vit" else {"input_ids": torch.tensor([[1, 63, 63, 63, 63, 2]])}
    if kind in ("vit", "llava"):
        inputs["pixel_values"] = torch.linspace(-1, 1, 3072).reshape(1, 3, 32, 32)
    if kind == "t5":
        inputs["decoder_input_ids"] = inputs["input_ids"]
    return cls.from_pretrained(folder)(**inputs)[0].numpy()


@pytest.mark.parametrize(
    "kind, schemes",
    [
        ("llama", {"_proj": INT4}),
        ("llama", {r"0\.mlp": {"format": "q4_0", "axis": 0}, r"1.*[qk]_proj": FP8, "v_proj|head": {}}),
        ("llama", {"_proj": {"format": "mxfp4", "axis": 0}}),
        ("tied", {"": INT4}),
        ("vit", {"encoder": INT4}),
        ("vit", {"query|classifier": FP8}),
        ("gpt2", {"": INT4}),
        ("bert", {r"0\.output|pooler": INT4, "attention": FP8}),
        ("t5", {"Dense": INT4}),
        ("moe", {r"\.experts": SYMMETRIC, "_proj": FP8}),
        ("nomic", {"mlp": INT4}),
        ("llava", {"_proj": INT4}),
        ("llava", {"language.*_proj": INT4, "vision.*q_proj|projector": FP8}),
    ],
)
def test_the_outputs_are_the_same(transformers, tmp_path, kind, schemes):
    source, saved = tmp_path / "float", tmp_path / "quantized"
    with_head = float_model(transformers, kind, source)
    tensors = quantized(source, schemes)
    quant.save(saved / "model.safetensors", tensors, like=source)
    floats = {name: x if isinstance(x, np.ndarray) else x.dequantize() for name, x in tensors.items()}
    floats = {name: np.array(x, order="C") for name, x in floats.items()}
    safetensors_numpy.save_file(floats, source / "model.safetensors", {"format": "pt"})
    for cls in (with_head, transformers.AutoModel):
        np.testing.assert_allclose(outputs(cls, kind, saved), outputs(cls, kind, source), atol=1e-5)


@pytest.mark.parametrize("scheme", [SYMMETRIC, {"format": "mxfp4", "axis": 0}, FP8], ids=str)
def test_saved_stacks_are_its_experts(transformers, tmp_path, scheme):
    cls, saved = float_model(transformers, "moe", tmp_path / "float"), tmp_path / "quantized"
    tensors = quantized(tmp_path / "float", {r"\.experts": scheme})
    for name in [name.replace("experts.0", "experts") for name in tensors if "experts.0" in name]:
        tensors[name] = quant.stack(tensors.pop(name.replace("experts", f"experts.{e}")) for e in range(2))
    quant.save(saved / "model.safetensors", tensors, like=tmp_path / "float")
    experts = cls.from_pretrained(saved).model.layers[1].mlp.experts
    gate, up, down = (tensors[f"model.layers.1.mlp.experts.{x}_proj.weight"] for x in ("gate", "up", "down"))
    assert_same_bits(experts.gate_up_proj.float().numpy(), quant.concatenate([gate, up], 1).dequantize())
    assert_same_bits(experts.down_proj.float().numpy(), down.dequantize())


@pytest.mark.parametrize(
    "kind, schemes, message",
    [
        ("gpt2", {"c_fc": INT4, "c_proj": FP8}, "is a Conv1D, so all layers must have one scheme"),
        ("tied", {"embed": INT4, "_proj": FP8}, "is an embedding"),
        ("vit", {"query": INT4, "key": FP8}, "renamed"),
        ("t5", {"wi": INT4, "wo": FP8}, "cannot hold packed layers"),
        ("moe", {"_proj": INT4}, "symmetric=True"),
        ("moe", {"q_proj": SYMMETRIC}, "give all experts one scheme"),
        ("moe", {r"\.experts": SYMMETRIC, r"mlp\.gate\.": FP8}, "router"),
        ("nomic", {"Wqkv": INT4}, "split"),
        ("dinov2", {"fc1": INT4}, "opens no dinov2 model"),
    ],
)
def test_what_it_would_get_wrong_is_refused(transformers, tmp_path, kind, schemes, message):
    float_model(transformers, kind, tmp_path)
    tensors, path = quantized(tmp_path, schemes), tmp_path / "new" / "model.safetensors"
    with pytest.raises(ValueError, match=f"transformers could not open the model: .*{message}"):
        quant.save(path, tensors, like=tmp_path)
    assert not path.parent.exists()
    quant.save(path, tensors)


def with_transforms(cls, folder):
    """transformers leaves them out, so the package adds those that act while the model runs."""
    from compressed_tensors.transform import TransformConfig, apply_transform_config

    config = json.loads((folder / "config.json").read_text())["quantization_config"]["transform_config"]
    config, model = TransformConfig.model_validate(config), cls.from_pretrained(folder)
    for group in config.config_groups.values():
        group.apply = [use for use in group.apply if use.is_online()]
    apply_transform_config(model, config)
    return model


@pytest.mark.parametrize("head_dim", [16, None])
def test_rotations_are_the_packages_hadamard_transforms(transformers, tmp_path, head_dim):
    import compressed_tensors as ct
    import torch
    from compressed_tensors.transform import TransformConfig, apply_transform_config

    source, theirs, ours = (tmp_path / name for name in ("float", "theirs", "ours"))
    cls, tokens = float_model(transformers, "llama", source), torch.tensor([[1, 63, 7, 2]])
    model, chosen = cls.from_pretrained(source), {"targets": ["Linear"], "ignore": ["lm_head"]}
    uses = [chosen | {"location": "input"}, chosen | {"location": "weight_input", "inverse": True}]
    groups = {"v": {"type": "hadamard", "head_dim": head_dim, "apply": uses}}
    apply_transform_config(model, TransformConfig(config_groups=groups))
    int8 = {"targets": ["re:.*_proj$"], "weights": {"strategy": "channel"}}
    settings = ct.QuantizationConfig(config_groups={"int8": int8})
    save_compressed(ct, model, settings, 0.001, theirs)

    floats, tensors = quant.load(source), quant.load(theirs)
    assert tensors.keys() == floats.keys()
    for name in filter(re.compile(".*_proj").match, tensors):
        assert tensors[name].rotation == (head_dim or floats[name].shape[1])
        np.testing.assert_allclose(tensors[name].dequantize(), floats[name], atol=0.002)

    tensors = quantized(source, {"attn.*_proj": INT4 | {"rotate": 64}, "up_proj": FP8 | {"rotate": 8}})
    quant.save(ours / "model.safetensors", tensors, like=theirs)
    expected = cls.from_pretrained(source)
    reals = {name: x if isinstance(x, np.ndarray) else x.dequantize() for name, x in tensors.items()}
    expected.load_state_dict({name: torch.tensor(x) for name, x in reals.items()})
    np.testing.assert_allclose(with_transforms(cls, ours)(tokens)[0], expected(tokens)[0], atol=1e-5)
    # This is why save() refuses to rotate a model that transformers ran.
    assert not np.allclose(cls.from_pretrained(ours)(tokens)[0], expected(tokens)[0], atol=1e-2)


def test_static_activations_and_a_quantized_cache_are_kept(transformers, tmp_path):
    import compressed_tensors as ct

    source, saved = tmp_path / "theirs", tmp_path / "ours"
    cls = float_model(transformers, "llama", source)
    model = cls.from_pretrained(source)
    groups = {"FP8": ["re:.*q_proj$"], "W8A8": ["re:.*up_proj$"], "W8A16": ["re:.*down_proj$"]}
    settings = ct.QuantizationConfig(config_groups=groups, kv_cache_scheme={"type": "float"})
    save_compressed(ct, model, settings, 0.002, source)
    quant.save(saved / "model.safetensors", quant.load(source), like=source)
    np.testing.assert_array_equal(outputs(cls, "llama", saved), outputs(cls, "llama", source))


@pytest.mark.parametrize(
    "name, config, options",
    [
        ("gptq4", "GPTQConfig", {"bits": 4, "group_size": 32, "sym": False, "dataset": "c4"}),
        ("gptq4", "AutoRoundConfig", {"group_size": 32}),
        ("awq", "AwqConfig", {"group_size": 32}),
        ("nf4", "BitsAndBytesConfig", {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}),
        ("deepseek", "FineGrainedFP8Config", {}),
    ],
)
def test_the_settings_that_it_writes_are_known(transformers, rng, tmp_path, name, config, options):
    layer = LAYERS[name](rng)._replace(settings=getattr(transformers, config)(**options).to_dict())
    assert_same_bits(quant.load(layer.write(tmp_path))["up.weight"].dequantize(), layer.weights)


def settings_for(module, matrices, form, config):
    """Those of a file in which one module is quantized, or None if that is refused."""
    group = {"targets": [module], "format": f"{form}-quantized", "weights": {"type": "float"}}
    try:
        return adapted({"config_groups": {"": group}, "ignore": [x for x in matrices if x != module]}, config)
    except ValueError:
        return None


def initializes_without(model, packed):
    import torch

    for module in packed:
        module._parameters.pop("weight", None)
    for module in model.modules():
        module._is_hf_initialized = False
    try:
        with torch.device("meta"):
            model.initialize_weights()
    except AttributeError:
        return False
    return True


@pytest.mark.pytorch
def test_the_tables_against_every_architecture(transformers):
    """Where no "dequantize" is asked for, the targets of each layer alone must find its module alone."""
    import torch
    from transformers import core_model_loading as loading
    from transformers.conversion_mapping import get_model_conversion_mapping

    groups = {"": {"targets": ["any"], "weights": {}}}
    compressed = transformers.CompressedTensorsConfig(groups, quantization_status="compressed")
    quantizer = transformers.quantizers.AutoHfQuantizer.from_config(compressed, pre_quantized=True)
    quantizer.use_fp8_kernel = False

    checked, wrong = 0, {}
    classes = transformers.AutoModel, transformers.AutoModelForImageClassification
    for kind, auto in itertools.product(transformers.CONFIG_MAPPING, classes):
        try:
            config = transformers.CONFIG_MAPPING[kind]()
            with torch.device("meta"):
                model = auto.from_config(config)
            state, changes = model.state_dict(), get_model_conversion_mapping(model)
            in_file = loading.revert_weight_conversion(model, state)
        except Exception:  # Some defaults make no model, and some models need other packages.
            continue
        renamings, converters = (
            [change for change in changes if isinstance(change, cls)]
            for cls in (loading.WeightRenaming, loading.WeightConverter)
        )
        modules = {
            key[:-7]: loading.rename_source_key(key, renamings, converters, model.base_model_prefix, state)[
                0
            ][:-7]
            for key, x in in_file.items()
            if x.ndim == 2 and key.endswith(".weight") and "experts" not in key
        }
        as_json = json.loads(config.to_json_string())
        try:
            quantizer.update_weight_conversions(changes, model)
            can_open = True
        except ValueError:
            can_open = False
        packed = []
        linear = [name for name, module in model.named_modules() if isinstance(module, torch.nn.Linear)]
        for name in {re.sub(r"\d+", "", name): name for name in modules}.values():
            as_fp8, as_packed = (settings_for(name, modules, form, as_json) for form in ("float", "pack"))
            if as_fp8 and not can_open:
                wrong[kind] = "not refused"
            elif as_fp8 and "dequantize" not in as_fp8:
                (target,) = as_fp8["config_groups"][""]["targets"]
                checked += 1
                if [module for module in linear if re.match(target[3:], module)] != [modules[name]]:
                    wrong[kind] = name
                elif as_packed and "dequantize" not in as_packed:
                    packed.append(model.get_submodule(modules[name]))
        if packed and not initializes_without(model, packed):
            wrong[kind] = "it reads a packed layer's weight"
    assert checked > 1000
    assert not wrong, str(wrong)
