"""cuBLASLt as a peer: every algorithm that its heuristic offers, each in a CUDA graph."""

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator
from ctypes import byref, c_float, c_int, c_int8, c_int32, c_int64, c_size_t, c_uint64, c_void_p, sizeof
from typing import Any

import torch
from cuda_graph import Graph, Pairs

# From library_types.h, cublas_api.h and cublasLt.h.
R_32F, R_16F, R_8I, R_16BF, R_8F_E4M3 = 0, 2, 3, 14, 28
COMPUTE_32F, COMPUTE_32I, COMPUTE_32F_FAST_TF32 = 68, 72, 77
REFUSALS = STATUS_INVALID_VALUE, STATUS_ARCH_MISMATCH, STATUS_NOT_SUPPORTED = 7, 8, 15
MATMUL_DESC_TRANSA, MATMUL_DESC_FAST_ACCUM = 3, 25
MATRIX_LAYOUT_BATCH_COUNT, MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 5, 6
MATMUL_PREF_MAX_WORKSPACE_BYTES = 1
OP_N, OP_T = 0, 1

# The operands' type, that of the sums, and the result's, in cuBLASLt and in PyTorch.
ARITHMETICS = {
    "int8": (R_8I, COMPUTE_32I, R_8I, torch.int8),
    "float8_e4m3fn": (R_8F_E4M3, COMPUTE_32F, R_16BF, torch.bfloat16),
    "bfloat16": (R_16BF, COMPUTE_32F, R_16BF, torch.bfloat16),
    "float16": (R_16F, COMPUTE_32F, R_16F, torch.float16),
    "tf32": (R_32F, COMPUTE_32F_FAST_TF32, R_32F, torch.float32),
    "float32": (R_32F, COMPUTE_32F, R_32F, torch.float32),
}
WORKSPACE_BYTES = 256 << 20
MOST_ALGORITHMS = 32


class _HeuristicResult(ctypes.Structure):
    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int),
        ("waves", c_float),
        ("reserved", c_int * 4),
    )


class _RefusedError(RuntimeError):
    """cuBLASLt has no kernel for these types, layouts or alignments."""


# PyTorch has loaded this library already, so the name finds that same copy.
_library = ctypes.CDLL(f"libcublasLt.so.{torch.version.cuda.partition('.')[0]}")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library, f"cublasLt{name}")(*arguments):
        error = _RefusedError if status in REFUSALS else RuntimeError
        raise error(f"cublasLt{name} failed with status {status}")


@functools.cache
def _handle_and_workspace() -> tuple[c_void_p, torch.Tensor]:
    handle, workspace = c_void_p(), torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")
    _call("Create", byref(handle))
    return handle, workspace


@contextlib.contextmanager
def _descriptor(kind: str, arguments: tuple[Any, ...], attributes: dict[int, Any]) -> Iterator[c_void_p]:
    descriptor = c_void_p()
    _call(f"{kind}Create", byref(descriptor), *arguments)
    try:
        for attribute, value in attributes.items():
            _call(f"{kind}SetAttribute", descriptor, attribute, byref(value), c_size_t(sizeof(value)))
        yield descriptor
    finally:
        _call(f"{kind}Destroy", descriptor)


def _layout(
    element: int, rows: int, columns: int, batches: int
) -> contextlib.AbstractContextManager[c_void_p]:
    """Dense column-major matrices, one after the other."""
    batching = {
        MATRIX_LAYOUT_BATCH_COUNT: c_int32(batches),
        MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: c_int64(rows * columns),
    }
    sizes = element, c_uint64(rows), c_uint64(columns), c_int64(rows)
    return _descriptor("MatrixLayout", sizes, batching if batches > 1 else {})


def algorithms(arithmetic: str, pairs: Pairs, b_by_columns: bool, scale: float = 1) -> list[Graph]:
    """The ways to compute scale * a @ b, of which there are none if cuBLASLt refuses the product.

    cuBLASLt is column-major, so it is asked for the transposed product, with b first.
    """
    element, compute, out_element, out_dtype = ARITHMETICS[arithmetic]
    (*leading, m, k), n = pairs[0][0].shape, pairs[0][1].shape[-1]
    batches, (handle, workspace) = math.prod(leading), _handle_and_workspace()
    out = torch.empty((*leading, m, n), dtype=out_dtype, device="cuda")
    options: dict[int, Any] = {MATMUL_DESC_TRANSA: c_int32(OP_T if b_by_columns else OP_N)}
    if element == R_8F_E4M3:
        options[MATMUL_DESC_FAST_ACCUM] = c_int8(1)
    limits = {MATMUL_PREF_MAX_WORKSPACE_BYTES: c_uint64(WORKSPACE_BYTES)}

    with (
        _descriptor("MatmulDesc", (compute, R_32F), options) as operation,
        _descriptor("MatmulPreference", (), limits) as preference,
        _layout(element, *((k, n) if b_by_columns else (n, k)), batches) as b_layout,
        _layout(element, k, m, batches) as a_layout,
        _layout(out_element, n, m, batches) as out_layout,
    ):

        def multiply(offer: _HeuristicResult, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            alpha, beta, result = c_float(scale), c_float(0), (c_void_p(out.data_ptr()), out_layout)
            factors = c_void_p(b.data_ptr()), b_layout, c_void_p(a.data_ptr()), a_layout
            scratch = c_void_p(workspace.data_ptr()), c_size_t(WORKSPACE_BYTES)
            stream = c_void_p(torch.cuda.current_stream().cuda_stream)
            product = byref(alpha), *factors, byref(beta), *result, *result
            _call("Matmul", handle, operation, *product, byref(offer.algo), *scratch, stream)
            return out

        offers, count = (_HeuristicResult * MOST_ALGORITHMS)(), c_int()
        problem = operation, b_layout, a_layout, out_layout, out_layout, preference
        with contextlib.suppress(_RefusedError):
            _call("MatmulAlgoGetHeuristic", handle, *problem, MOST_ALGORITHMS, offers, byref(count))
        graphs = []
        for offer in offers[: count.value]:
            if not offer.state:
                with contextlib.suppress(_RefusedError):
                    graphs.append(Graph(functools.partial(multiply, offer), pairs))
        return graphs
