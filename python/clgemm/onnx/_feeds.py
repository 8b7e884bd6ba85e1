"""Checking a caller's inputs against those that the model declares."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from clgemm._foreign import adopt
from clgemm.onnx._graph import Array, Graph
from clgemm.onnx._schedule import Values


def _converted(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    if array.dtype == dtype:
        return array
    are_integers = array.dtype.kind in "iub" and dtype.kind in "iub"
    # An image of bytes has most likely not been scaled.
    are_floats = array.dtype.kind in "fV" and dtype.kind in "fV"
    if not (are_integers or are_floats or array.dtype.kind + dtype.kind == "UO"):
        raise TypeError(f"{name} is {array.dtype}, but the model takes {dtype}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        is_lost = np.isfinite(array) & ~np.isfinite(converted) if are_floats else converted != array
    if is_lost.any():
        raise ValueError(f"{name} holds {array[is_lost][0]}, but the model takes {dtype}")
    return converted


def _checked(given: Any, declared: TypeProto, name: str) -> Any:
    tensor = declared.tensor_type
    if not tensor.elem_type:
        return given
    if np.ma.isMaskedArray(given):
        raise TypeError(f"{name} is a masked array, whose mask would be ignored; pass its filled(value)")
    try:
        array = np.asarray(adopt(given, name))
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    sizes = [size.dim_value if size.dim_value > 0 else size.dim_param or "any" for size in tensor.shape.dim]
    if tensor.HasField("shape") and (
        len(sizes) != array.ndim
        or any(
            isinstance(size, int) and size != actual for size, actual in zip(sizes, array.shape, strict=True)
        )
    ):
        raise ValueError(
            f"{name} has shape {array.shape}, but the model takes ({', '.join(map(str, sizes))})"
        )
    view = _converted(array, helper.tensor_dtype_to_np_dtype(tensor.elem_type), name).view()
    view.flags.writeable = False
    return view


def checked_feeds(graph: Graph, feeds: Any, name: str) -> Values:
    """Return read-only arrays of the declared dtypes. `name` is a message's subject, such as "run: feeds"."""
    if not isinstance(feeds, Mapping):
        raise TypeError(
            f"{name} must be a dict with an array for each of {list(graph.inputs)}, "
            f"not a {type(feeds).__name__}"
        )
    for key in feeds:
        if key not in graph.inputs:
            kind = "a constant" if key in graph.constants else "no input"
            raise ValueError(f"{name} has {key!r}, which is {kind}; the inputs are {list(graph.inputs)}")
    if absent := [key for key in graph.inputs if key not in feeds]:
        raise ValueError(f"{name} lacks the inputs {absent}")
    return {key: _checked(value, graph.inputs[key], f"{name}[{key!r}]") for key, value in feeds.items()}
