"""Small models of the kinds that users have, with random weights."""

import copy

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

import clgemm.torch  # noqa: E402

SIZES = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {"vocab_size": 96, "num_key_value_heads": 2, "initializer_range": 0.1, **SIZES}
IDS = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
WHISPER = {"vocab_size": 96, "d_model": 64, "num_mel_bins": 8, "max_source_positions": 16, **IDS}
WHISPER |= {"decoder_start_token_id": 1, "max_target_positions": 32, "init_std": 0.1}
for side in ("encoder", "decoder"):
    WHISPER |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 128}
MODELS = {
    "llama": ("LlamaForCausalLM", TEXT),
    "tied": ("LlamaForCausalLM", TEXT | {"tie_word_embeddings": True}),
    "gemma": ("GemmaForCausalLM", TEXT | {"head_dim": 16}),
    "gpt2": (
        "GPT2LMHeadModel",
        {"vocab_size": 96, "n_embd": 64, "n_layer": 1, "n_head": 2, "n_positions": 32, **IDS},
    ),
    "falcon": (
        "FalconForCausalLM",
        {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2},
    ),
    "vit": ("ViTForImageClassification", {"image_size": 32, "patch_size": 8, "num_labels": 8, **SIZES}),
    "whisper": ("WhisperForConditionalGeneration", WHISPER),
}
MOE = TEXT | {"num_hidden_layers": 1, "intermediate_size": 32, "num_experts_per_tok": 2, "head_dim": 16}
MIXTURES = {
    "mixtral": ("MixtralForCausalLM", MOE | {"num_local_experts": 4}),
    "qwen3_moe": ("Qwen3MoeForCausalLM", MOE | {"num_experts": 6, "moe_intermediate_size": 96}),
    "gpt_oss": ("GptOssForCausalLM", MOE | {"num_local_experts": 4}),
}
# For what transformers does to few architectures.
ODD = {
    "falcon_h1": (
        "FalconH1ForCausalLM",
        MOE | {"mamba_d_ssm": 64, "mamba_n_heads": 2, "mamba_d_state": 8, "mamba_chunk_size": 32},
    ),
    "laguna": (
        "LagunaForCausalLM",
        MOE | {"num_hidden_layers": 2, "num_experts": 2, "moe_intermediate_size": 32},
    ),
    "llama4": ("Llama4ForCausalLM", MOE | {"num_local_experts": 2, "intermediate_size_mlp": 32}),
}
Q4_0 = {"format": "q4_0"}


def model_of(kind, **settings):
    name, defaults = (MODELS | MIXTURES | ODD)[kind]
    cls = getattr(transformers, name)
    torch.manual_seed(0)
    model = cls(cls.config_class(**defaults | settings)).eval()
    # Biases start at 0 and norms at 1, which would hide their loss.
    for name, parameter in model.named_parameters():
        if parameter.ndim == 1 or name.endswith("bias"):
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def samples_of(kind, count=2, seed=0):
    torch.manual_seed(seed)

    def sample():
        ids = torch.randint(96, (8, 32))
        if kind == "whisper":
            return {"input_features": torch.randn(8, 8, 32), "decoder_input_ids": ids}
        return (torch.randn(8, 3, 32, 32),) if kind == "vit" else ids

    return [sample() for _ in range(count)]


def logits(model, sample):
    with torch.no_grad():
        if isinstance(sample, dict):
            return model(**sample).logits
        return model(*sample).logits if isinstance(sample, tuple) else model(sample).logits


def quantize(*arguments, **options):
    return clgemm.torch.quantize(*arguments, progress=False, **options)


def arrays(q):
    named = q.named_parameters(remove_duplicate=False)
    return {
        name.removesuffix(".weight"): p.array
        for name, p in named
        if isinstance(p, clgemm.torch.QuantizedWeight)
    }


def dequantized(model, q):
    """The reference: PyTorch alone, on the numbers that q's weights stand for."""
    reference = copy.deepcopy(model)
    for name, array in arrays(q).items():
        values = torch.from_numpy(array._on_host().dequantize())
        if values.ndim == 2:
            reference.get_submodule(name).weight.data.copy_(values)
        else:
            is_as_stored = reference.get_submodule(name.rpartition(".")[0]).is_transposed
            reference.get_parameter(name).data.copy_(values if is_as_stored else values.mT)
    return reference


def assert_close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * expected.abs().max().item())


def kl(expected, actual):
    p, q = (torch.distributions.Categorical(logits=x.double()) for x in (expected, actual))
    return torch.distributions.kl_divergence(p, q).mean().item()
