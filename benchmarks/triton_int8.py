"""An autotuned Triton int8 product with a fused Requantize, as a peer."""

import torch
import triton
import triton.language as tl

TILES = [(128, 256, 8, 3), (256, 128, 8, 3), (128, 128, 8, 4), (64, 128, 4, 4), (64, 64, 4, 4)]


@triton.autotune(
    [
        triton.Config({"TILE_M": m, "TILE_N": n}, num_warps=warps, num_stages=stages)
        for m, n, warps, stages in TILES
    ],
    key=["m", "n", "k"],
)
@triton.jit
def _multiply(a, b, out, scale, m, n, k, TILE_M: tl.constexpr, TILE_N: tl.constexpr):
    across = tl.cdiv(n, TILE_N)
    band, within = tl.program_id(0) // (8 * across), tl.program_id(0) % (8 * across)
    height = min(8, tl.cdiv(m, TILE_M) - 8 * band)
    rows = (8 * band + within % height) * TILE_M + tl.arange(0, TILE_M)[:, None]
    columns = within // height * TILE_N + tl.arange(0, TILE_N)[None, :]
    terms = tl.arange(0, 128)
    sums = tl.zeros((TILE_M, TILE_N), tl.int32)
    for first in range(0, k, 128):
        left = tl.load(a + rows % m * k + first + terms[None, :], terms[None, :] < k - first, 0)
        right = tl.load(b + columns % n * k + first + terms[:, None], terms[:, None] < k - first, 0)
        sums = tl.dot(left, right, sums, out_dtype=tl.int32)
    result = tl.extra.cuda.libdevice.rint(tl.clamp(sums.to(tl.float32) * scale, -128.0, 127.0))
    tl.store(out + rows * n + columns, result.to(tl.int8), (rows < m) & (columns < n))


def multiply(a: torch.Tensor, b: torch.Tensor, scale: float) -> torch.Tensor:
    """a is row-major and b column-major."""
    (m, k), n = a.shape, b.shape[1]
    out = torch.empty((m, n), dtype=torch.int8, device="cuda")
    _multiply[lambda tile: (triton.cdiv(m, tile["TILE_M"]) * triton.cdiv(n, tile["TILE_N"]),)](
        a, b, out, scale, m, n, k
    )
    return out
