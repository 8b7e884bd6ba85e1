"""Writing the layouts of compressed-tensors."""

import json
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from clgemm.quant._arguments import Array
from clgemm.quant._bits import pack, signed
from clgemm.quant._checkpoints._activations import scheme_for
from clgemm.quant._checkpoints._carried_settings import Carried
from clgemm.quant._checkpoints._compressed_tensors import (
    METHOD,
    PACKED_FLOATS,
    QOQ,
    SUFFIXES,
    module_name,
)
from clgemm.quant._checkpoints._contents import Tensor
from clgemm.quant._checkpoints._errors import about
from clgemm.quant._checkpoints._rows import Rows, rows_of, tiled
from clgemm.quant._checkpoints._safetensors_file import storable
from clgemm.quant._checkpoints._settings import Settings
from clgemm.quant._checkpoints._transformers import FOR_CLGEMM_ALONE, is_conv1d
from clgemm.quant._params import holds_exactly
from clgemm.quant._quantized import QuantizedArray

_E4M3, _E8M0 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float8_e8m0fnu)
_MX_FORMATS = {4: "mxfp4-pack-quantized", 6: "mxfp6-pack-quantized", 8: "mxfp8-quantized"}
# With smaller groups, a scale for each would undo the saving.
_SMALLEST_GROUP = 16
_CONV1D_BLOCK = 64


class _Layer(NamedTuple):
    """A weight's tensors by suffix, its format, and its group's "weights"."""

    parts: dict[str, Array]
    format: str
    scheme: Settings
    tensor_scale: float | None = None


def _refusal(q: QuantizedArray, reason: str = "") -> ValueError:
    return ValueError(
        f"{METHOD} has no layout for {q.params._scheme()}{reason}; it holds matrices of integers of up to 8 "
        'bits, "fp8_e4m3", "nvfp4" and the MX formats. Quantize it to one of those, try .gguf, or pickle it'
    )


def _float_scales(q: QuantizedArray, rows: Rows) -> Array:
    is_stored = rows.stored_scale.itemsize > 1 and q.params._stored_scale[1] == 1
    return rows.stored_scale if is_stored else rows.scale


def _strategy(q: QuantizedArray, rows: Rows) -> tuple[Rows, Settings]:
    """Return the rows in groups that divide them, as the package needs, and how to say so."""
    inputs = q.shape[1]
    if q.params.axis is None:
        return rows, {"strategy": "tensor"}
    if q.params.block is None:
        return rows, {"strategy": "channel"}
    size = math.gcd(rows.block, inputs)
    if size < min(rows.block, _SMALLEST_GROUP):
        raise _refusal(q, f" in rows of {inputs}, which its blocks must divide")
    return rows.regrouped(size), {"strategy": "group", "group_size": size}


def _for_strategy(grid: Array, scheme: Settings) -> Array:
    return grid[0] if scheme["strategy"] == "tensor" else grid


def _integers(q: QuantizedArray, rows: Rows, is_packed: bool) -> _Layer:
    bits = q.params.bits
    rows, scheme = _strategy(q, rows)
    shift = np.uint8((1 << bits - 1) * (q.params.dtype.kind == "i"))
    codes, zeros = (x.astype(np.uint8) + shift for x in (rows.values, rows.zero_point))
    is_symmetric = bool((zeros == 1 << bits - 1).all())
    parts = {"_scale": _for_strategy(_float_scales(q, rows), scheme)}
    if is_packed:
        parts |= {"_packed": pack(codes, bits, np.int32), "_shape": np.array(q.shape, np.int64)}
    else:
        parts[""] = signed(codes, bits)
    if not is_symmetric and is_packed and scheme["strategy"] != "tensor":
        parts["_zero_point"] = pack(zeros.T, bits, np.int32).T
    elif not is_symmetric:
        parts["_zero_point"] = _for_strategy(signed(zeros, bits), scheme)
    if q._input_order is not None:
        parts["_g_idx"] = (np.argsort(q._input_order) // rows.block).astype(np.int32)
        scheme["actorder"] = "group"
    layout = "pack-quantized" if is_packed else "int-quantized"
    return _Layer(parts, layout, scheme | {"type": "int", "num_bits": bits, "symmetric": is_symmetric})


def _conv1d(q: QuantizedArray) -> _Layer:
    """A (K, N) weight's groups run down its columns, so they are blocks that are one column wide."""
    params, rows = q.params, rows_of(q.T)
    # transformers takes one scheme for all layers, whatever their K.
    height = math.gcd(params.block or _CONV1D_BLOCK, q.shape[0])
    if not params._element.is_integer or params.bits > 8 or rows.offset is not None or q._transform:
        raise _refusal(q, " in a Conv1D, which must be integers")
    rows, shift = rows.regrouped(height), np.uint8((1 << params.bits - 1) * (params.dtype.kind == "i"))
    codes, zeros = (x.T.astype(np.uint8) + shift for x in (rows.values, rows.zero_point))
    parts = {"_packed": pack(codes, params.bits, np.int32), "_shape": np.array(q.shape, np.int64)}
    parts |= {"_scale": _float_scales(q, rows).T, "_zero_point": signed(zeros, params.bits)}
    scheme = {"strategy": "block", "block_structure": [height, 1], "type": "int", "num_bits": params.bits}
    return _Layer(parts, "pack-quantized", scheme | {"symmetric": False})


def _qoq(q: QuantizedArray) -> _Layer:
    params, rows = q.params, rows_of(q)
    multiples, scale = params._sub_scales()
    packed = pack((rows.values + 8).view(np.uint8), 4, np.int32)
    parts = {"_packed": packed, "_shape": np.array(q.shape, np.int64), "_scale": multiples}
    scheme = {"strategy": "group", "group_size": params.block, "type": "int", "num_bits": 4}
    return _Layer(parts | {"_global_scale": scale}, QOQ, scheme | {"symmetric": True})


def _fp8(q: QuantizedArray, rows: Rows) -> _Layer:
    scale, side = _float_scales(q, rows), q.params.block
    if side and len(scale) > 1 and np.array_equal(tiled(scale[::side], side, len(scale)), scale):
        scale, scheme = scale[::side], {"strategy": "block", "block_structure": [side, side]}
    else:
        rows, scheme = _strategy(q, rows)
        scale = _for_strategy(_float_scales(q, rows), scheme)
    return _Layer({"": rows.values, "_scale": scale}, "float-quantized", scheme)


def _nvfp4(q: QuantizedArray, rows: Rows) -> _Layer:
    factor, scale = q.params._stored_scale[1], rows.stored_scale
    if not rows.scale.any():
        factor, scale = np.float32(1), rows.scale
    with np.errstate(all="ignore"):
        reciprocal = np.float32(1) / factor
    if not np.isfinite(reciprocal):
        raise _refusal(q, f" with a tensor scale of {factor}, whose reciprocal is infinite")
    parts = {"_scale": scale.astype(_E4M3), "_global_scale": np.array([reciprocal])}
    scheme = {"strategy": "tensor_group", "group_size": 16, "scale_dtype": "torch.float8_e4m3fn"}
    return _Layer(parts, "nvfp4-pack-quantized", scheme, float(factor))


def _floats(q: QuantizedArray, rows: Rows) -> _Layer:
    bits, block = q.params.bits, q.params.block
    is_whole = block is not None and q.shape[1] % block == 0
    is_mx = rows.stored_scale.dtype == _E8M0 or bits < 8
    if is_whole and block == 32 and is_mx and holds_exactly(_E8M0, rows.scale):
        scheme = {"strategy": "group", "group_size": 32, "scale_dtype": "torch.uint8"}
        layer = _Layer({"_scale": rows.scale.astype(_E8M0).view(np.uint8)}, _MX_FORMATS[bits], scheme)
    elif bits == 8:
        layer = _fp8(q, rows)
    elif (
        is_whole and block == 16 and bits == 4 and holds_exactly(_E4M3, rows.stored_scale.astype(np.float32))
    ):
        layer = _nvfp4(q, rows)
    else:
        raise _refusal(q, " with these scales" if is_whole else f" in rows of {q.shape[1]}")
    layer.parts.update(
        {"": rows.values} if bits == 8 else {"_packed": pack(rows.values.view(np.uint8), bits)}
    )
    layer.scheme.update(type="float", num_bits=bits, symmetric=True)
    return layer


def _layer(q: QuantizedArray, is_packed: bool) -> _Layer:
    params, rows = q.params, rows_of(q)
    if len(q.shape) == 3:
        raise ValueError(
            f"it is of shape {q.shape}, and {METHOD} has a matrix for each expert; name it like "
            "'mlp.experts.up_proj.weight' to save it as 'mlp.experts.0.up_proj.weight' and so on"
        )
    if len(q.shape) != 2:
        raise _refusal(q, f" of shape {q.shape}")
    if rows.offset is not None and rows.offset.any():
        raise _refusal(q, " with offsets")
    if params.dtype.kind in "iu" and params.codebook is None and params.bits <= 8:
        if q._input_order is not None:
            rows = rows._replace(values=rows.values.take(np.argsort(q._input_order), 1))
        return _integers(q, rows, is_packed)
    if params.dtype in (_E4M3, *PACKED_FLOATS.values()) and q._input_order is None:
        return _floats(q, rows)
    raise _refusal(q)


def _require_free_names(name: str, names: Collection[str]) -> None:
    for suffix in SUFFIXES[1:]:
        if name + suffix in names:
            raise ValueError(f"{name + suffix!r} would be taken for one of its parts; rename one of the two")


def encode(
    tensors: Iterable[tuple[str, Tensor]],
    names: Collection[str],
    like: Carried,
    model_types: Collection[str],
    quantize_x: Mapping[str, Any],
) -> tuple[dict[str, Array], Settings, dict[str, float | None]]:
    """Return the arrays to store, their quantization_config, and each quantized weight's tensor scale.

    A model gets only layouts that other programs read.
    """
    is_model = bool(model_types)
    arrays: dict[str, Array] = {}
    groups: dict[str, Settings] = {}
    unquantized, tensor_scales, rotations = [], {}, {}
    for name, tensor in tensors:
        with about(f"tensor {name!r}"):
            if name == "__metadata__":
                raise ValueError("safetensors keeps that name for itself; rename it")
            if isinstance(tensor, np.ndarray):
                like.require_plain(name)
                arrays[name] = storable(tensor)
                if tensor.ndim == 2 and name != module_name(name):
                    unquantized.append(module_name(name))
                continue
            _require_free_names(name, names)
            if tensor.rotation:
                rotations[module_name(name)] = tensor.rotation
                # A model that had rotations was not one for transformers before, either.
                if is_model and not like.has_rotations:
                    raise ValueError(
                        "it is rotated, and transformers would run the model without rotating its inputs; "
                        f"leave rotate out, {FOR_CLGEMM_ALONE}"
                    )
            is_qoq = tensor._format.name == "qoq" and len(tensor.shape) == 2 and not is_model
            axis, block = tensor._format.axis, tensor._format.block
            if is_conv1d(module_name(name), model_types) and axis is not None and axis % 2 != bool(block):
                layer = _conv1d(tensor)
            else:
                layer = _qoq(tensor) if is_qoq else _layer(tensor, is_packed=True)
            activations = like.activations(name, layer.scheme, tensor.shape)
            if name in quantize_x:
                activations = {"input_activations": scheme_for(quantize_x[name], tensor)}
            if activations and layer.format == "pack-quantized" and layer.scheme["num_bits"] == 8:
                layer = _layer(tensor, is_packed=False)
        arrays |= {name + suffix: storable(part) for suffix, part in layer.parts.items()}
        group = {"format": layer.format, "weights": layer.scheme | {"dynamic": False}, **activations}
        groups.setdefault(json.dumps(group), {"targets": [], **group})["targets"].append(module_name(name))
        tensor_scales[name] = layer.tensor_scale
    formats = {group["format"] for group in groups.values()} or {"dense"}
    all_groups = [*groups.values(), *like.groups()]
    others = like.others(rotations)
    config = {
        "quant_method": METHOD,
        "quantization_status": "compressed",
        "format": formats.pop() if len(formats) == 1 else "mixed-precision",
        "config_groups": {f"group_{number}": group for number, group in enumerate(all_groups)},
        "ignore": unquantized,
        **others,
    }
    return arrays, config if all_groups or others else {}, tensor_scales
