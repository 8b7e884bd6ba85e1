"""Runs resident work on a GPU so small that it takes several launches, and prints a verdict on each result.

python in_parts.py SHIM
"""

import sys

import numpy as np
import shim

import clgemm
from clgemm import quant

state = shim.attach(sys.argv[1], "one_unit_gpu")
rng = np.random.default_rng(0)


def integers(shape, dtype):
    return rng.integers(-3, 4, shape).astype(dtype)


def check(call, operands, expected, least_launches):
    resident = [clgemm.to_device(x) for x in operands]
    call(*resident)  # builds the kernels
    launches, waits = state.launches, state.waits
    result = call(*resident)
    launches, waits = state.launches - launches, state.waits - waits
    is_right = np.array_equal(result.numpy(), expected)
    print(
        "right" if is_right and launches >= least_launches and not waits else f"{is_right},{launches},{waits}"
    )


a, b = integers((900_000, 2, 2), "i1"), integers((900_000, 2, 2), "i1")
check(
    lambda a, b: clgemm.gemmlowp(a, b, a_zero_point=1, kernel="blocks_1x4x8_packed"),
    [a, b],
    (a.astype("i4") - 1) @ b,
    6,
)
z = a + np.complex64(1j) * b
check(clgemm.matmul, [z[:, :1], z[:, :, :1]], z[:, :1] @ z[:, :, :1], 4)
check(lambda x: clgemm.topk(x, 1).values, [a[:, 0]], a[:, 0].max(-1, keepdims=True), 2)

x, w = np.float32(a[:, 0]), quant.quantize(np.eye(2, dtype="f"), quant.QParams(1.0))
x[:, 0] = 127
check(lambda x: quant.linear(x, w, quantize_x="int8"), [x], x, 3)

deep = integers((8, 40_000), "f8")
check(lambda a: clgemm.gemm(a, a.T, kernel="blocks_4x8x4/1"), [deep], deep @ deep.T, 2)
