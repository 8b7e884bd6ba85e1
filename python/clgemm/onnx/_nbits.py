"""The weights of ONNX Runtime's MatMulNBits: a row of blocks for each column, lowest bits first."""

import numpy as np

from clgemm.onnx._graph import Array
from clgemm.quant import QParams, QuantizedArray
from clgemm.quant._bits import pack, unpack

_WIDTHS = (2, 4, 8)
_BLOCKS = (16, 32, 64, 128, 256)


def read_weights(
    packed: Array,
    scales: Array,
    zero_points: Array | None,
    groups: Array | None,
    k: int,
    n: int,
    bits: int,
    block: int,
) -> QuantizedArray:
    """Return the (K, N) weights. `groups` gives each input's block, if they are not in order."""
    if bits not in _WIDTHS:
        raise ValueError(f"bits is {bits}, but must be one of {_WIDTHS}")
    count = -(-k // block)
    scales = scales.reshape(n, count)
    if zero_points is None:
        zero_points = np.full(scales.shape, 2 ** (bits - 1), np.uint8)
    elif zero_points.dtype == np.uint8:
        zero_points = unpack(zero_points.reshape(n, -1), bits, count)
    zero_points = zero_points.reshape(n, count)
    if groups is not None and not np.array_equal(groups[:k], np.arange(k) // block):
        scales, zero_points, block = scales[:, groups[:k]], zero_points[:, groups[:k]], 1
    offset = None
    if zero_points.dtype != np.uint8:
        zero_points, offset = np.zeros((), int), -zero_points.astype(np.float32) * scales
    params = QParams(scales, zero_points, "uint8", bits=bits, axis=1, block=block, offset=offset)
    return QuantizedArray(unpack(packed.reshape(n, -1), bits, k), params).T


def can_hold(params: QParams) -> bool:
    """Whether the operator holds (K, N) integers with these parameters, if need be by repeating scales."""
    if params.block:
        return params.bits <= 8 and params.axis == 0 and params.block % _BLOCKS[0] == 0
    return params.bits <= 8 and params.axis in (None, 1, -1)


def write_weights(w: QuantizedArray) -> tuple[list[Array], dict[str, int]]:
    """Return the operator's inputs after the first, and its attributes."""
    params, (k, n) = w.params, w.shape
    bits = min(width for width in _WIDTHS if width >= params.bits)
    if params.block:
        block = max(size for size in _BLOCKS if params.block % size == 0)
    else:
        block = min(_BLOCKS, key=lambda size: -(-k // size) * (size * bits + 32))
    owners = np.arange(0, k, block) // (params.block or k)
    scales, zero_points = (
        np.broadcast_to(part, (owners[-1] + 1, n))[owners].T for part in (params.scale, params.zero_point)
    )
    middle = 2 ** (bits - 1)
    shift = middle if params.dtype.kind == "i" else 0
    codes, zero_points = (
        (part.astype(np.int16) + shift).astype(np.uint8) for part in (w.values.T, zero_points)
    )
    tensors = [pack(np.pad(codes, [(0, 0), (0, -k % block)]), bits).reshape(n, -1, block * bits // 8), scales]
    if (zero_points != middle).any():
        tensors.append(pack(zero_points, bits))
    return tensors, {"K": k, "N": n, "bits": bits, "block_size": block}
