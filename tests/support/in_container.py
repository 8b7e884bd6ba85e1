"""Prints the memory that clgemm finds under the control groups in SHIM_ROOT, and what it then refuses.

python in_container.py SHIM POSE
"""

import sys

import numpy as np
import shim

import clgemm

shim.attach(*sys.argv[1:])
print(clgemm._core.host_memory_bytes())
column = np.ones((7000, 1), "f")
for call in [lambda: clgemm.gemm(column, column.T), lambda: clgemm.empty((7000, 7000), "f")]:
    try:
        call()
        print("taken")
    except MemoryError as error:
        print("refused" if str(clgemm._core.host_memory_bytes()) in str(error) else error)
