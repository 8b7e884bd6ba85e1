"""What the host does in its own way: streams of codes, tiles of blocks, and threads."""

import platform

import numpy as np
import pytest
from reference import assert_same

from clgemm.quant import QParams, QuantizedArray, quantize

PRELUDE = """
import numpy as np
from clgemm.quant import quantize
w = np.random.default_rng(0).standard_normal((512, 2048), np.float32)
def rounded():
    return quantize(w, bits=5, axis=0, block=32).dequantize().tobytes()
"""


@pytest.mark.parametrize("bits", [2, 3, 4, 5, 6, 7, 8, 11, 16])
@pytest.mark.parametrize("width", [9, 300, 1024, 5003])
def test_long_rows_are_selected_at_any_bit(rng, bits, width):
    values = rng.integers(-(1 << bits - 1), 1 << bits - 1, (15, width)).astype("i1" if bits <= 8 else "i2")
    q = QuantizedArray(values, QParams(1, 0, values.dtype, bits=bits))
    rows = rng.integers(0, 15, 40)
    for index in np.s_[
        :, 1:, ::-2, rows, (rows, slice(8, None)), (..., slice(1, -1)), (..., slice(0, None, 3))
    ]:
        assert_same(q[index].values, values[index])
        assert_same(q[index].dequantize(), values[index].astype(np.float32))


@pytest.mark.parametrize("shape", [(37, 256), (3, 4096), (3, 4100)])
@pytest.mark.parametrize(
    "options",
    [{"bits": 4, "block": block, "method": method} for block in (16, 48) for method in ("minmax", "mse")]
    + [{"format": name} for name in ("nvfp4", "q4_0", "iq4_nl")],
    ids=str,
)
def test_blocks_along_rows_are_those_along_columns(rng, shape, options):
    x = rng.standard_t(3, shape).astype(np.float32)
    by_columns = quantize(np.ascontiguousarray(x.T), axis=0, **options)
    assert_same(quantize(x, axis=1, **options).dequantize(), by_columns.dequantize().T)


@pytest.mark.skipif(platform.system() != "Linux", reason="it forks")
def test_a_child_can_quantize_that_was_forked_while_another_thread_did(run_python):
    script = """
import os, threading
expected, is_done = rounded(), threading.Event()
def work():
    while not is_done.is_set():
        assert rounded() == expected
threading.Thread(target=work).start()
for _ in range(5):
    if os.fork() == 0:
        os._exit(rounded() != expected)
    print(os.wait()[1])
is_done.set()
"""
    result = run_python("-W", "ignore", "-c", PRELUDE + script)
    assert (result.stdout.split(), result.stderr) == (["0"] * 5, "")


@pytest.mark.skipif(
    (platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="FE_UPWARD's value"
)
def test_the_programs_rounding_mode_changes_nothing(run_python):
    script = """
import ctypes
expected, libm = rounded(), ctypes.CDLL("libm.so.6")
libm.fesetround(0x800)
print(rounded() == expected, libm.fegetround() == 0x800)
"""
    assert run_python("-c", PRELUDE + script).stdout.split() == ["True"] * 2
