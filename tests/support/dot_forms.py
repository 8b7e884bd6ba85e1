"""Checks products of bytes and a layer on a device that poses as a GPU, and prints the layer's kernel.

python dot_forms.py SHIM POSE
"""

import sys

import numpy as np
import shim

import clgemm
from clgemm import _core, quant

shim.attach(*sys.argv[1:])
rng = np.random.default_rng(0)
for a_dtype, b_dtype in [("uint8", "int8"), ("int8", "uint8")]:
    a, b = rng.integers(0, 256, (33, 77)).astype(a_dtype), rng.integers(0, 256, (77, 35)).astype(b_dtype)
    np.testing.assert_array_equal(clgemm.gemmlowp(a, b, kernel="tiled_32x32x16/1"), a.astype(int) @ b)

x, w = (
    rng.integers(-127, 128, (1, 64)).astype("f"),
    quant.quantize(rng.random((64, 8)), bits=4, axis=0, block=32),
)
x[:, ::32] = 127
np.testing.assert_allclose(quant.linear(x, w, quantize_x="int8"), x @ w.dequantize(), atol=1e-3)
kernel, *_ = _core.configure("linear", (x, w._tensor), {"quantize_x": "int8"}).summary()
print(clgemm.Kernel._from_core(kernel).name)
