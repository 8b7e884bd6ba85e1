"""Every setting that is understood, or known to leave the meaning of the stored weights alone."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._settings import Settings, section

# A key's allowed values. None allows any: the value is harmless, or the layout's reader judges it.
_Known = Mapping[str, tuple[Any, ...] | None]


def _any(keys: str) -> _Known:
    return dict.fromkeys(keys.split())


# Who wrote the file, which layers were left out, and how to run the rest.
_COMMON = _any("""
    quant_method method provider producer meta lm_head ignore ignored_layers exclude_modules
    modules_to_not_convert modules_to_convert dequantize model_name_or_path model_file_base_name
    transformers_version _from_model_config packed_modules_mapping
""")
# How the values were searched for, and which kernels are to run them.
_GPTQ_SEARCH = _any("""
    damp_percent damp_auto_increment true_sequential static_groups act_group_aware mse v2 v2_alpha gptaq foem
    dataset tokenizer batch_size pad_token_id model_seqlen max_input_length cache_block_outputs
    block_name_to_quantize module_name_preceding_first_block modules_in_block_to_quantize
    use_cuda_fp16 use_exllama disable_exllama exllama_config device pack_impl offload_to_disk
    offload_to_disk_path parallel_packing runtime_format hyb_act
""")
_AUTO_ROUND_SEARCH = _any("""
    autoround_version amp iters lr minmax_lr nsamples n_samples seqlen gradient_accumulate_steps train_bs
    enable_minmax_tuning enable_norm_bias_tuning enable_quanted_input use_quant_input low_gpu_mem_usage
    scale_dtype quant_block_list to_quant_block_names supported_types regex_config enable_alg_ext
    act_bits act_data_type act_dynamic act_group_size act_sym static_kv_dtype static_kv_granularity
    static_attention_dtype static_attention_granularity
""")
_PACKED_WORDS: _Known = {
    **_GPTQ_SEARCH,
    **_AUTO_ROUND_SEARCH,
    **_any("bits group_size sym desc_act format checkpoint_format pack_dtype dynamic activation backend"),
    **_any("is_marlin_format version zero_point"),
    "data_type": (
        "int",
        "int_sym",
        "int_asym",
        "float",
        "fp",
        "bfloat",
        "fp16",
        "bf16",
        "float16",
        "bfloat16",
    ),
}
_AWQ_BACKENDS = ("auto", "autoawq", "auto_trainable", "gemm", "gemm_triton", "marlin", "machete", "torch_awq")
_COMPRESSED: _Known = {
    **_any("""
        config_groups kv_cache_scheme quantization_status global_compression_ratio version run_compressed
        use_optimized_inference sparsity_config transform_config tensor_scales
    """),
    "format": (
        *("dense", "mixed-precision", "mxfp8-quantized"),
        *(f"{kind}-quantized" for kind in ("int", "float", "naive", "pack")),
        *(f"{kind}-pack-quantized" for kind in ("nvfp4", "mxfp4", "mxfp6", "qoq")),
    ),
}
_GROUP: _Known = {
    **_any("targets weights input_activations output_activations"),
    "format": _COMPRESSED["format"],
}
_WEIGHTS: _Known = {
    **_any("""
        num_bits type symmetric strategy group_size block_structure scale_dtype zp_dtype observer
        observer_kwargs
    """),
    "dynamic": (False,),
    "actorder": (False, True, "weight", "static", "group", "dynamic"),
}
_METHODS: dict[str | None, _Known] = {
    None: {},
    "gptq": _PACKED_WORDS,
    "auto-round": {**_PACKED_WORDS, **_any("packing_format extra_config")},
    "awq": {
        **_PACKED_WORDS,
        **_any("do_fuse fuse_max_seq_len modules_to_fuse"),
        "backend": (*_AWQ_BACKENDS, "exllama_v1", "exllama_v2", "torch_fused_awq"),
    },
    # Each weight's own quant_state says how it is stored.
    "bitsandbytes": _any("""
        load_in_4bit load_in_8bit _load_in_4bit _load_in_8bit bnb_4bit_compute_dtype bnb_4bit_quant_storage
        bnb_4bit_quant_type bnb_4bit_use_double_quant llm_int8_enable_fp32_cpu_offload
        llm_int8_has_fp16_weight llm_int8_skip_modules llm_int8_threshold
    """),
    "fp8": {
        **_AUTO_ROUND_SEARCH,
        **_any("""
            weight_block_size activation_scheme kv_cache_scheme fmt scale_fmt expert_dtype bits group_size sym
            desc_act pack_dtype format checkpoint_format weight_per_tensor act_per_tensor store_dtype
            is_checkpoint_fp8_serialized
        """),
        "weight_scale_method": ("tensor", "row", "block"),
        "weight_scale_semantics": ("inverse",),
    },
    "modelopt": {
        **_any("""
            config_groups quantized_layers group_size quant_type kv_cache_scheme kv_cache_quant_algo
            kv_cache_quantized_layers kv_cache_schema_version kv_cache_deployment_supported
        """),
        "quant_algo": ("nvfp4", "w4a16_nvfp4", "w4a8_nvfp4_fp8", "fp8", "mixed_precision"),
        "has_zero_point": (False,),
        "pre_quant_scale": (False,),
    },
    "mxfp4": {},
    "compressed-tensors": _COMPRESSED,
    "sparseml": _COMPRESSED,
}
# A transform at any other place acts on the activations while the model runs.
_FOLDED_INTO_WEIGHTS = ("weight_input", "weight_output")
_ROTATION: _Known = {
    **_any("apply head_dim precision"),
    "type": ("hadamard",),
    "randomize": (False,),
    "requires_grad": (False,),
}
# ComfyUI and others keep settings of their own in a header. A fork of llama.cpp keeps its rotation there.
_SETTINGS_IN_A_HEADER = {"safetensors": "^_?quant(ization)?_|^tensor_names$", "gguf": "hadamard|rotation"}


def _unknown(name: str, value: Any) -> ValueError:
    return ValueError(
        f"the setting {name} is {value!r:.80}, which is not supported and may change what the weights mean"
    )


def _require_known(settings: Settings, known: _Known) -> None:
    for key, value in settings.items():
        allowed = known.get(key, ())
        if value not in (None, {}, []) and allowed is not None and value not in allowed:
            raise _unknown(key, value)


def _objects(settings: Settings, key: str) -> list[Settings]:
    parent = section(settings, key)
    return [section(parent, name) for name in parent]


def _require_known_compression(settings: Settings) -> None:
    for group in _objects(settings, "config_groups"):
        _require_known(group, _GROUP)
        _require_known(section(group, "weights"), _WEIGHTS)
    if (layout := section(settings, "sparsity_config").get("format", "dense")) != "dense":
        raise _unknown("sparsity_config's format", layout)
    transforms = section(settings, "transform_config")
    _require_known(transforms, _any("config_groups"))
    for group in _objects(transforms, "config_groups"):
        uses = group.get("apply")
        if not isinstance(uses, list) or not all(isinstance(use, dict) for use in uses):
            raise _unknown("transform_config's apply", uses)
        for use in uses:
            if use.get("location") == "input":
                with about("transform_config"):
                    _require_known(group | {"type": str(group.get("type"))}, _ROTATION)
                    _require_known(use, _any("targets location inverse ignore"))
            elif use.get("location") not in _FOLDED_INTO_WEIGHTS:
                raise _unknown("transform_config's location", use.get("location"))


def require_understood(settings: Settings) -> None:
    method = settings.get("quant_method")
    if not isinstance(method, str | None) or method not in _METHODS:
        raise _unknown("quant_method", method)
    if method is None and settings:
        raise ValueError("its settings name no quant_method, and there is no quantize_config.json beside it")
    known = {**_COMMON, **_METHODS[method]}
    _require_known(settings, known)
    for own in (*_objects(settings, "dynamic"), *_objects(settings, "extra_config")):
        _require_known(own, known)
    _require_known_compression(settings)


def require_none_in_header(keys: Iterable[str], container: str) -> None:
    for key in keys:
        if re.search(_SETTINGS_IN_A_HEADER[container], key):
            raise ValueError(f"its header has the settings {key!r:.80}, which are not supported")
