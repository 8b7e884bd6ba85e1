"""How transformers finds a checkpoint's layers, and which it cannot open once they are quantized.

It has two ways. By default it matches `targets` to its modules, whose names need not be the file's. With
"dequantize" it decodes each tensor as it reads it, whatever its module, but all by one scheme. The tables are
those of transformers 5.27, and a test compares them with its architectures.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from clgemm.quant._checkpoints._settings import Settings


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FOR_CLGEMM_ALONE = "or save it for clgemm alone, without like and in a folder of its own"
_WITH_CONV1D = _words("gpt2 gpt-sw3 openai-gpt imagegpt decision_transformer clvp clvp_decoder")
# It renames the layers within their blocks.
_RENAMED = _words("""
    altclip audio-spectrogram-transformer axk2 bailing_hybrid beit cohere_asr cohere_asr_v2 conditional_detr
    cosmos3_edge cosmos3_omni d_fine deepseek_ocr2 deepseek_v4 deformable_detr deit detr dory dots3_note ergo
    exaone glm5_next glm5_next_text grounding-dino hunyuan_vl hy_v3 hy_v4 hy_v4_vl hy_v4_vl_text
    hyperclovax_vision_v2 ibert ijepa kimi_linear laguna lfm3 lfm3_vl lfm3_vl_vision liquid_codec
    llava_onevision1_5 llava_onevision1_5_vision lw_detr mask2former maskformer minicpm5_moe minimax_m3_vl
    mistral_large4_text mm-grounding-dino oneformer phimoe pi0 pi05 pixio pp_doclayout_v3 pp_doclayout_v4
    rf_detr rt_detr rt_detr_v2 segformer shieldgemma2 step3p7 swin timesfm2_5 tipsv2_text_model ultrabert
    ultravbert vision-encoder-decoder vision-text-dual-encoder vit vit_mae vit_msn vivit
""")
# It also splits or reorders some of their matrices.
_CONVERTED = _words("""
    ernie4_5_vl_moe gte inkling2 inkling2_loop inkling2_loop_text inkling2_text jina_embeddings_v3 kimi_k25
    lara_mini mistral_large4 nemotron_h_omni nomic_bert ovis2_5 param2moe radio sarvam_moe
""")
_CONVERTED_LAYERS = _words("""
    Wqkv gate gate_up_proj in_proj qkv qkv_proj query_key_value unembed up_gate_proj vte wk wq wqkv
""")
# It has a rule to split a `weight` of theirs, and that fails once any layer is quantized.
_SPLIT = _words("""
    depth_pro dinov2 dinov2_with_registers gradium_phonon_tts hrm_text inkling_mm_model molmo2 molmo2_text
    molmo3 molmo3_text nemo_speechlm qianfan_ocr sapiens2 tipsv2 tipsv2_vision_model unlimited_ocr
""")
# Their own code asks for `weight`, which a packed layer lacks.
_READING_WEIGHTS = _words("""
    afmoe align bit blt bridgetower chinese_clip chinese_clip_vision_model clap clipseg clvp cohere2_vision
    cvt data2vec-audio deepseek_vl deepseek_vl_hybrid deimv2 dinov3_vit efficientnet eomt falcon falcon_mamba
    fastspeech2_conformer gemma3 gpt_bigcode groupvit hiera kosmos-2 lfm2_vl llava_onevision longcat_flash
    longt5 lw_detr_vit mamba mamba2 mgp-str mlcd mlcd_vision_model modernbert modernbert-decoder modernvbert
    mt5 nanochat neomme owlv2 owlvit paligemma pe_audio phi4_multimodal pix2struct pop2piano pp_doclayout_v2
    pvt pvt_v2 recurrent_gemma regnet resnet rf_detr_dinov2 rwkv sam3_lite_text_text_model seamless_m4t
    seamless_m4t_v2 seggpt siglip siglip2 siglip2_vision_model siglip_vision_model slanet slanext speecht5
    swiftformer swin2sr switch_transformers t5 t5gemma t5gemma2 timesformer udop umt5 unispeech unispeech-sat
    videomt videoprism_vision_model vitdet vitpose_backbone vjepa2 wav2vec2 wav2vec2-bert wav2vec2-conformer
    wavlm xclip xcodec xlstm
""")
_CONV1D = re.compile(r"(.*\.)?(c_attn|q_attn|c_proj|c_fc)")
_TABLE = re.compile(
    r"(.*\.)?(\w*([eE]mb|token|quer(y_|ies)|bias)\w*"
    r"|w[tp]e|w|shared|codebook|pe_k|reference_points|scale|shift)(\.\d+)?"
)
_EMBEDDING = re.compile(
    r"(.*\.)?(embed_(tokens|positions|in)|(word|position|token_type|tok)_embeddings|w[tp]e)"
)
_HEAD = re.compile(r"(.*\.)?(lm_head|(lm_head|predictions)\.decoder|proj_out|vocab_projector)")
_ROUTER = re.compile(r"(.*\.)?(gate|router|router\.layer)")
_EXPERT = re.compile(r"(.*\.)?experts\.\d+\.\w+")


def _nested(config: Any) -> Iterator[Settings]:
    """Yield a config, and those of the models that it is made of."""
    pending = [config]
    while pending:
        if isinstance(part := pending.pop(), dict):
            yield part
            pending += part.values()


def model_types(config: Settings) -> set[str]:
    return {part["model_type"] for part in _nested(config) if isinstance(part.get("model_type"), str)}


def is_conv1d(module: str, types: Collection[str]) -> bool:
    """Whether a module is one of GPT-2's, whose float weights are (K, N)."""
    return not _WITH_CONV1D.isdisjoint(types) and bool(_CONV1D.fullmatch(module))


def is_linear(module: str, types: Collection[str]) -> bool | None:
    """Whether a module with a matrix is a Linear, or None if its name does not tell."""
    if _EMBEDDING.fullmatch(module):
        return False
    return None if _TABLE.fullmatch(module) or _ROUTER.fullmatch(module) or is_conv1d(module, types) else True


def _expert_obstacle(groups: list[Settings], matrices: Collection[str]) -> tuple[str, str] | None:
    """It stacks the experts, and decodes them all by one group's scheme, without zero points or blocks."""
    experts = set(filter(_EXPERT.fullmatch, matrices))
    for group in groups if experts else ():
        weights, own = group["weights"], experts.intersection(group["targets"])
        is_plain_fp8 = group["format"] == "float-quantized" and weights["strategy"] in ("tensor", "channel")
        is_decoded = weights["symmetric"] and group["format"] in ("pack-quantized", "mxfp4-pack-quantized")
        if (own == experts and (is_decoded or is_plain_fp8)) or (
            not own and is_plain_fp8 and len(groups) == 1
        ):
            return None
    advice = "give all experts one scheme, of integers with symmetric=True or of FP8 per column"
    return (min(experts), f"it takes experts in few schemes; {advice}") if experts else None


def _obstacles(
    config: Settings, groups: list[Settings], matrices: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the modules that neither way opens, with the reason and a remedy."""
    is_tied = any(part.get("tie_word_embeddings") for part in _nested(config))
    types = model_types(config)
    converted = () if _CONVERTED.isdisjoint(types) else _CONVERTED_LAYERS
    for group in groups:
        for module in group["targets"]:
            if "actorder" in group["weights"]:
                yield (
                    module,
                    "compressed-tensors no longer reads weight_g_idx; quantize its dequantize() again",
                )
            elif is_tied and _HEAD.fullmatch(module):
                yield module, "it is tied to the embedding; keep it in float"
            elif module.rpartition(".")[2] in converted:
                yield module, "it is split or reordered as it is loaded; keep it in float"
            elif split := _SPLIT & types:
                yield module, f"it opens no {min(split)} model with quantized layers; keep the model in float"
    if "llama4_text" in types and not any(map(_EXPERT.fullmatch, matrices)):
        for module in filter(_ROUTER.fullmatch, matrices):
            yield (
                module,
                "it wants a matrix for each expert once any layer is quantized; keep the model in float",
            )
    if found := _expert_obstacle(groups, matrices):
        yield found


def _unmatched(config: Settings, groups: list[Settings]) -> Iterator[tuple[str, str]]:
    """Yield the modules that `targets` cannot make it take quantized, with the reason."""
    types = model_types(config)
    is_renamed = not (_RENAMED | _CONVERTED).isdisjoint(types)
    has_experts = any(part[key] for part in _nested(config) for key in part if key.endswith("_experts"))
    for group in groups:
        reads_weights = "pack" in group["format"] and not _READING_WEIGHTS.isdisjoint(types)
        for module in group["targets"]:
            if is_conv1d(module, types):
                yield module, "is a Conv1D"
            elif _TABLE.fullmatch(module):
                yield module, "is an embedding"
            elif has_experts and _ROUTER.fullmatch(module):
                yield module, "is the experts' router"
            elif is_renamed:
                yield module, "is in a model whose layers are renamed"
            elif reads_weights and "language_model" not in module:
                yield module, "is in a model that cannot hold packed layers"


def _ending(module: str) -> tuple[str, str]:
    """Split a name where the part begins that stays, whichever class opens the model: at its block."""
    match = re.search(r"[^.]+\.\d+(\..*)?$", module)
    start = match.start() if match else module.find(".") + 1
    return module[:start], module[start:]


def _pattern(ending: str) -> str:
    return r"\.".join(r"\d+" if word.isdigit() else re.escape(word) for word in ending.split("."))


def _distinction(head: str, ending: str, rivals: Iterable[str]) -> str:
    """Return a pattern for what precedes an ending in one tower of a model, and in none of its rivals."""
    own, foreign = {*(head + ending).split("."), "model", ""}, set()
    needs_own = False
    for rival in rivals:
        foreign |= (words := {word for word in rival.split(".") if not word.isdigit()} - own)
        needs_own |= not words
    if needs_own:
        return rf"(.*\.)?{re.escape(head.partition('.')[2] or head)}" if head else ""
    refusal = rf"(?!(.*\.)?({'|'.join(map(re.escape, sorted(foreign)))})\.)" if foreign else ""
    return refusal + r"(.*\.)?"


def _targets(modules: Iterable[str], matrices: Collection[str]) -> list[str]:
    """Return patterns that find `modules` under any prefix, and no other of `matrices`."""
    families: dict[tuple[str, str], list[str]] = defaultdict(list)
    for module in matrices:
        head, ending = _ending(module)
        families[head, _pattern(ending)].append(module)
    chosen, found = set(modules), []
    for (head, pattern), members in families.items():
        if not (endings := [_ending(module)[1] for module in members if module in chosen]):
            continue
        matches = (re.fullmatch(rf"(.*\.)?{pattern}", others[0]) for others in families.values())
        rivals = {match[1] or "" for match in matches if match} - {head}
        if len(endings) < len(members):
            pattern = f"({'|'.join(map(re.escape, endings))})"
        found.append(f"re:{_distinction(head, endings[0], rivals)}{pattern}$")
    return found


def _refusal(module: str, reason: str) -> ValueError:
    return ValueError(
        f"tensor {module + '.weight'!r}: transformers could not open the model: {reason}, {FOR_CLGEMM_ALONE}"
    )


def adapted(quantization: Settings, config: Settings) -> Settings:
    """Turn settings whose targets are the file's names into ones that transformers follows, or refuse."""
    everyone = quantization["config_groups"]
    groups = [group for group in everyone.values() if group.get("weights")]
    matrices = [*(module for group in groups for module in group["targets"]), *quantization["ignore"]]
    for module, reason in _obstacles(config, groups, matrices) if groups else ():
        raise _refusal(module, reason)
    is_one_scheme = len(everyone) == len(groups) == 1 and not (
        {"input_activations", "output_activations", "kv_cache_scheme"} & {*groups[0], *quantization}
    )
    unmatched = next(_unmatched(config, groups), None)
    if unmatched and not is_one_scheme:
        remedy = "so all layers must have one scheme, for their weights alone; see to that, keep it in float"
        raise _refusal(unmatched[0], f"it {unmatched[1]}, {remedy}")
    # Its modules decode the formats with small floats for scales to bfloat16, whatever the model's type.
    is_decoded = is_one_scheme and (unmatched or "scale_dtype" in groups[0]["weights"])
    # It takes the first group that mentions experts for theirs.
    ordered = sorted(
        everyone.items(), key=lambda item: not any(map(_EXPERT.match, item[1].get("targets", ())))
    )
    matched = {
        key: group | {"targets": _targets(group["targets"], matrices)} if group.get("weights") else group
        for key, group in ordered
    }
    return quantization | {"config_groups": matched} | ({"dequantize": True} if is_decoded else {})
