"""Reading the layouts of compressed-tensors."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._bits import as_array, signed, unpack, word_count
from clgemm.quant._checkpoints._parts import FLOATS, FP8, INDICES, Parts, Weight, modules, those_that_fit
from clgemm.quant._checkpoints._rows import fp8_name, grouped, per_row, tiled
from clgemm.quant._checkpoints._safetensors_file import Stored
from clgemm.quant._checkpoints._settings import Settings, block_shape, section, whole_number
from clgemm.quant._formats import formats
from clgemm.quant._params import QParams
from clgemm.quant._quantized import QuantizedArray

METHOD = "compressed-tensors"
METHODS = (METHOD, "sparseml")
SUFFIXES = ("", "_packed", "_scale", "_shape", "_zero_point", "_g_idx", "_global_scale")
# The key, in the settings of a file that save() wrote, of NVFP4's tensor scales. See _tensor_scale().
TENSOR_SCALES = "tensor_scales"
# clgemm's own: int4 in groups, whose scales are uint8 multiples of each row's global scale.
QOQ = "qoq-pack-quantized"
PACKED_FLOATS = {4: np.dtype(ml_dtypes.float4_e2m1fn), 6: np.dtype(ml_dtypes.float6_e2m3fn)}
_MAY_PAD_WORDS = re.compile(r"0\.(1?\d|20)\b")
# A repeated group, or many repeats, can take for ever to match.
_SLOW_PATTERN = re.compile(r"\)[*+{]|(\.[*+][^|]*?){6}")


class _Scheme(NamedTuple):
    """Scales are shared by tiles of `height` by `width` weights. None is the whole length."""

    is_float: bool
    bits: int
    is_symmetric: bool
    height: int | None
    width: int | None

    def for_shape(self, outputs: int, inputs: int) -> tuple[int, int, int]:
        """Return what decides how a weight of this shape is read."""
        return self.bits, min(self.height or outputs, outputs), min(self.width or inputs, inputs)


def module_name(weight: str) -> str:
    return weight.removesuffix(".weight")


def find(tensors: Mapping[str, Stored]) -> Iterator[Weight]:
    for name in (stem + "weight" for stem in modules(tensors, "weight_packed", "weight_scale")):
        # Before compression, a float weight stands beside the scales that were calibrated for it.
        if name not in tensors or tensors[name].dtype not in FLOATS:
            yield weight(name)


def weight(name: str) -> Weight:
    return Weight(name, name, SUFFIXES, _read)


def is_slow_pattern(target: str) -> bool:
    return _SLOW_PATTERN.search(target) is not None


def matches(target: str, module: str) -> bool:
    try:
        return re.match(target.removeprefix("re:"), module) is not None
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"the target {target!r:.80} is not a regular expression: {error}") from None


def groups_for(name: str, settings: Settings) -> list[Settings]:
    """Return the groups that may be a weight's, in the package's precedence: by name, pattern, then class.

    A file records no classes, and its names need not be those of the modules, so there may be several.
    """
    module = module_name(name)
    groups = [
        (group, group["targets"] if isinstance(group.get("targets"), list) else [])
        for group in section(settings, "config_groups").values()
        if isinstance(group, dict) and section(group, "weights")
    ]
    everyone = [group for group, _ in groups]
    if len(groups) < 2:
        return everyone
    if named := [group for group, targets in groups if module in targets]:
        return named
    patterns = {str(t): group for group, targets in groups for t in targets if str(t).startswith("re:")}
    if any(map(is_slow_pattern, patterns)):
        return everyone
    if matched := [patterns[target] for target in sorted(patterns) if matches(target, module)]:
        return matched[:1]
    # What no pattern matches here may match under another name.
    return everyone


def scheme_of(group: Settings) -> _Scheme:
    arguments = section(group, "weights")
    kind, size = arguments.get("type", "int"), arguments.get("group_size")
    bits = whole_number(arguments.get("num_bits", 8), "num_bits")
    if bits not in {"int": range(2, 9), "float": (4, 6, 8)}.get(str(kind), ()):
        raise ValueError(f"its values are {kind!r:.80} of {bits} bits, which is not supported")
    strategy = arguments.get("strategy") or (
        "tensor" if size is None else "channel" if size == -1 else "group"
    )
    tile: tuple[int | None, int | None]
    if strategy in ("group", "tensor_group"):
        tile = 1, whole_number(size, "group_size")
    elif strategy == "block":
        tile = block_shape(arguments.get("block_structure"), "block_structure")
    elif strategy in ("tensor", "channel"):
        tile = None if strategy == "tensor" else 1, None
    else:
        raise ValueError(f"its strategy is {strategy!r:.80}, which is not supported")
    return _Scheme(kind == "float", bits, arguments.get("symmetric", True) is not False, *tile)


def _stored_values(parts: Parts, scheme: _Scheme) -> tuple[Array, int]:
    """Return the values as they are stored, and their number in a row."""
    if "_packed" not in parts and "_shape" not in parts and (scheme.bits == 8 or not scheme.is_float):
        values = parts.get("", FP8 if scheme.is_float else ["I8"], (None, None))
        return values, values.shape[1]
    if scheme.is_float:
        packed = parts.get("_packed", ["U8"], (None, None))
        if scheme.bits not in PACKED_FLOATS or 8 * packed.shape[1] % scheme.bits:
            raise ValueError(f"its rows of {packed.shape[1]} bytes are not packed {scheme.bits}-bit floats")
        return packed, 8 * packed.shape[1] // scheme.bits
    outputs, inputs = parts.get("_shape", INDICES, (2,)).tolist()
    return parts.get("_packed", ["I32"], (outputs, word_count(inputs, scheme.bits))), inputs


def _scales(parts: Parts, scheme: _Scheme, outputs: int, inputs: int) -> Array:
    if scheme.height is None:
        return parts.scalar("_scale")
    grid = -(-outputs // scheme.height), -(-inputs // (scheme.width or inputs))
    if not scheme.is_float:
        return parts.get("_scale", FLOATS, grid)
    if scheme.bits == 4 and scheme.width == 16:
        return parts.get("_scale", ["F8_E4M3"], grid)
    scale = parts.get("_scale", ["U8", "F8_E8M0", *FLOATS * (scheme.bits == 8)], grid)
    return scale.view(ml_dtypes.float8_e8m0fnu) if scale.dtype == np.uint8 else scale


def _zero_points(parts: Parts, scheme: _Scheme, grid: tuple[int, ...]) -> Array:
    none = np.zeros((), np.int8)
    if "_zero_point" not in parts and scheme.is_symmetric:
        return none
    stored = parts.get("_zero_point", ["I32", "I8", "U8", *FP8, *FLOATS])
    if stored.dtype == np.int32 and grid:
        packed = parts.get("_zero_point", ["I32"], (word_count(grid[0], scheme.bits), grid[1]))
        stored = signed(unpack(packed.T, scheme.bits, grid[0]), scheme.bits).T
    if scheme.is_symmetric or scheme.is_float:
        if stored.astype(np.float32).any():
            raise ValueError("its zero points are not 0, but its settings say that it is symmetric, or float")
        return none
    if stored.shape == grid and stored.dtype == np.int8:
        return stored
    return parts.get("_zero_point", ["I8"], grid) if grid else parts.scalar("_zero_point", ["I8"])


def _tensor_scale(parts: Parts, settings: Settings) -> np.float32:
    """The file holds the reciprocal, from which not every float32 comes back; so save() also notes it."""
    reciprocal = np.float32(parts.scalar("_global_scale"))
    if not np.isfinite(reciprocal):
        raise ValueError(f"its global scale is {reciprocal}, but must be finite")
    noted = section(settings, TENSOR_SCALES).get(parts.stem)
    if isinstance(noted, float) and np.float32(1) / np.float32(noted) == reciprocal:
        return np.float32(noted)
    return np.float32(np.float32(1) / reciprocal)


def _unpacked(stored: Array, scheme: _Scheme, inputs: int) -> Array:
    if stored.dtype == np.int32:
        return signed(unpack(stored, scheme.bits, inputs), scheme.bits)
    if stored.dtype == np.uint8:
        return as_array(
            unpack(stored, scheme.bits, inputs), PACKED_FLOATS[scheme.bits], (len(stored), inputs)
        )
    half = 1 << scheme.bits - 1
    if not scheme.is_float and not -half <= stored.min() <= stored.max() < half:
        raise ValueError(f"its values run from {stored.min()} to {stored.max()}, beyond {scheme.bits} bits")
    return stored.copy()


def _format_name(values: Array, scale: Array, scheme: _Scheme) -> str | None:
    if scale.dtype == ml_dtypes.float8_e4m3fn:
        return "nvfp4"
    if (
        scale.dtype == ml_dtypes.float8_e8m0fnu
        and scheme.width == 32
        and values.dtype != ml_dtypes.float8_e5m2
    ):
        return f"mxfp{scheme.bits}"
    return fp8_name(values)


def _read_qoq(parts: Parts) -> QuantizedArray:
    row = formats()["qoq"]
    if "_zero_point" in parts or "_g_idx" in parts:
        raise ValueError("it has zero points or g_idx, but its settings are those of qoq")
    scheme = _Scheme(False, row.bits, True, 1, row.block)
    stored, inputs = _stored_values(parts, scheme)
    multiples = parts.get("_scale", ["U8"], (len(stored), -(-inputs // (row.block or 1))))
    scale = parts.get("_global_scale", ["F32"], (len(stored), 1))
    params = QParams._from_sub_scales("qoq", 1, multiples, scale)
    return QuantizedArray._of_codes(_unpacked(stored, scheme, inputs), params)


def _read(parts: Parts, settings: Settings) -> QuantizedArray:
    method = settings.get("quant_method")
    groups = groups_for(parts.stem, settings)
    if method not in METHODS or not groups:
        found = "there are none" if method in (None, METHOD) else f"their quant_method is {method!r:.80}"
        raise ValueError(
            f"it has scales, and so needs the settings of {METHOD} in a config.json beside it, but {found}"
        )

    if all(group.get("format") == QOQ for group in groups):
        return _read_qoq(parts)

    def check(group: Settings) -> tuple[_Scheme, Array, int, Array, Array]:
        scheme = scheme_of(group)
        stored, inputs = _stored_values(parts, scheme)
        scale = _scales(parts, scheme, len(stored), inputs)
        if section(group, "weights").get("actorder") in ("group", "dynamic", True):
            parts.get("_g_idx", INDICES)
        return scheme, stored, inputs, scale, _zero_points(parts, scheme, scale.shape)

    fitting = those_that_fit([group for group in groups if group.get("format") != QOQ], check)
    scheme, stored, inputs, scale, zero_point = fitting[0]
    readings = {other.for_shape(len(stored), inputs) for other, *_ in fitting}
    if len(readings) > 1:
        raise ValueError(
            f"several config_groups fit it; add {module_name(parts.stem)!r} to the targets of its own"
        )
    # Early versions let no value cross a word. The shape shows that, but for some short rows.
    fits_padded = 32 % scheme.bits and stored.shape[1] == -(-inputs // (32 // scheme.bits)) > 1
    if stored.dtype == np.int32 and fits_padded and _MAY_PAD_WORDS.match(str(settings.get("version"))):
        raise ValueError(f"it is from version {settings['version']!r:.80}, which may have padded its words")
    is_nvfp4 = scale.dtype == ml_dtypes.float8_e4m3fn
    if "_global_scale" in parts and not is_nvfp4:
        raise ValueError("it has a global scale, but its settings are not those of NVFP4")
    factor = _tensor_scale(parts, settings) if is_nvfp4 else np.float32(1)
    index = parts.group_index("_g_idx", inputs, scale.shape[1]) if scheme.width else None
    values = _unpacked(stored, scheme, inputs)
    options: dict[str, Any] = {"bits": scheme.bits, "format": _format_name(values, scale, scheme)}
    if scheme.width == 1 and (scheme.height or 1) > 1 and index is None:
        return grouped(values.T, scale.T, scheme.height, zero_point=zero_point.T, **options).T
    if scheme.height is not None:
        scale, zero_point = (
            tiled(x, scheme.height, len(values)) if x.ndim else x for x in (scale, zero_point)
        )
        if scheme.width is None:
            return per_row(values, scale.reshape(-1), zero_point.reshape(-1), **options)
    return grouped(
        values, scale, scheme.width, factor=factor, zero_point=zero_point, group_index=index, **options
    )
