"""The settings that pass from the checkpoint `like` to the one that is saved."""

import json
import re
from collections.abc import Collection, Mapping

from clgemm.quant._checkpoints._compressed_tensors import METHODS, groups_for, module_name, scheme_of
from clgemm.quant._checkpoints._known_settings import require_understood
from clgemm.quant._checkpoints._rotations import groups_of, transform_groups
from clgemm.quant._checkpoints._settings import Settings, block_shape, section

_SIDES = {"input_activations": "input", "output_activations": "output"}
_OF_ACTIVATIONS = re.compile(r"activation|static_(kv|attention)_dtype|kv_cache_(scheme|quant_algo)")
_FP8 = {"type": "float", "num_bits": 8, "symmetric": True}


def _lost(what: str) -> ValueError:
    return ValueError(f"it has {what}, which would be lost; give the float model as like")


def _fp8_group(settings: Settings) -> Settings:
    """Return DeepSeek's scheme in the words of compressed-tensors."""
    size, kind = settings.get("weight_block_size"), settings.get("activation_scheme")
    if kind not in ("static", "dynamic"):
        raise _lost(f"the activation_scheme {kind!r:.80}")
    inputs: Settings = {"strategy": "tensor", "dynamic": kind == "dynamic"}
    if size and kind == "dynamic":
        inputs |= {"strategy": "group", "group_size": block_shape(size, "weight_block_size")[1]}
    return {"input_activations": _FP8 | inputs}


class Carried:
    """`quantized` are the names of like's quantized weights, and `names` those of the tensors to be saved."""

    def __init__(self, like: Settings, quantized: Collection[str], names: Collection[str]) -> None:
        self._like, self._quantized, self._names = like, quantized, names
        self._is_compressed = like.get("quant_method") in METHODS
        require_understood(like)
        if self._is_compressed:
            if like.get("kv_cache_scheme") and not section(like, "kv_cache_scheme").get("dynamic"):
                self._require_cache_scales()
            return
        if like.get("quant_method") == "mxfp4":
            raise _lost("the quant_method mxfp4")
        for own in (like, *section(like, "extra_config").values(), *section(like, "dynamic").values()):
            for key, value in (own or {}).items():
                if value and (
                    _OF_ACTIVATIONS.fullmatch(key) or (key == "act_bits" and value not in (16, 32))
                ):
                    raise _lost(f"the setting {key}")
        if like.get("quant_method") == "modelopt" and any(name.endswith("input_scale") for name in names):
            raise _lost("ModelOpt's scheme for the activations")

    def _require_cache_scales(self) -> None:
        if not any(name.endswith(("k_scale", "kv_scale")) for name in self._names):
            raise ValueError("it has a kv_cache_scheme, but tensors lacks its k_scale and v_scale")

    def activations(self, name: str, weights: Settings, shape: tuple[int, ...]) -> Settings:
        """Return how `like` quantizes the activations of a layer, if its weights keep their scheme."""
        if name not in self._quantized:
            return {}
        scheme = scheme_of({"weights": weights})
        if self._like.get("quant_method") == "fp8":
            is_kept = scheme.is_float and scheme.bits == 8 and "activation_scheme" in self._like
            groups = [_fp8_group(self._like)] if is_kept else []
        else:
            groups = [
                group
                for group in (groups_for(name, self._like) if self._is_compressed else [])
                if scheme_of(group)[:2] == scheme[:2]
            ]
            same = [
                group for group in groups if scheme_of(group).for_shape(*shape) == scheme.for_shape(*shape)
            ]
            groups = same or groups
            groups = [group for group in groups if "Linear" in str(group.get("targets"))] or groups
        choices = [{side: section(group, side) for side in _SIDES if group.get(side)} for group in groups]
        if len({json.dumps(choice, sort_keys=True) for choice in choices}) > 1:
            raise ValueError(
                f"several config_groups of like fit it; add {module_name(name)!r} to the targets of its own"
            )
        for side, arguments in choices[0].items() if choices else ():
            kind = arguments.get("dynamic")
            needed = f"{module_name(name)}.{_SIDES[side]}_{'global_scale' if kind == 'local' else 'scale'}"
            if kind is not True and needed not in self._names:
                raise ValueError(f"like gives it static {side}, but tensors lacks {needed!r}")
        return choices[0] if choices else {}

    def groups(self) -> list[Settings]:
        """Return the groups that quantize activations alone, such as attention's."""
        groups = section(self._like, "config_groups").values() if self._is_compressed else ()
        found = [group for group in groups if group and not group.get("weights")]
        if any("Linear" in str(group.get("targets")) for group in found):
            raise _lost("a scheme for the activations of layers with float weights")
        return found

    @property
    def has_rotations(self) -> bool:
        return bool(transform_groups(self._like, online=True))

    def others(self, rotations: Mapping[str, int]) -> Settings:
        """The modules' rotations are those of the tensors to be saved, whatever those of `like` were."""
        transforms = transform_groups(self._like, online=False) | groups_of(rotations)
        cache = self._like.get("kv_cache_scheme") if self._is_compressed else None
        both = {"kv_cache_scheme": cache, "transform_config": transforms and {"config_groups": transforms}}
        return {key: value for key, value in both.items() if value}

    def require_plain(self, name: str) -> None:
        if self._is_compressed and f"{name}_scale" in self._names and name.endswith(".weight"):
            raise ValueError(
                "like has it calibrated but not yet compressed, which would be lost; "
                f"leave {name + '_scale'!r} and its like out, or compress the model first"
            )
