"""Prints whether a layer of bytes is right, on a device that turns out poorer than it said.

python replanned_layer.py SHIM POSE
"""

import sys

import numpy as np
import shim

from clgemm import quant

shim.attach(*sys.argv[1:])
rng = np.random.default_rng(0)
x, w = rng.integers(-9, 9, (5, 24), np.int8), rng.integers(-9, 9, (24, 20), np.int8)
weights = quant.QuantizedArray(w, quant.QParams(1))
for rows in [x, x[:0]]:
    print(
        np.array_equal(
            quant.linear(quant.QuantizedArray(rows, quant.QParams(1, 2)), weights), (rows - 2) @ w.astype(int)
        )
    )
