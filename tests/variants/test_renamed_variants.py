"""Tuning files and pickles of earlier releases keep their choices, though variants have been renamed."""

import json
import pickle

import pytest
from planning import run_tool

import clgemm
from clgemm import _core, _tuning_file
from clgemm._renamed_variants import current_name

FORMER_NAMES = """
weights_wgmma_256x128 weights_wgmma_128x128 weights_wgmma_128x64 weights_wgmma_64x128 weights_wgmma_64x64
weights_mma_64x256 weights_mma_32x128 weights_mma_32x32 weights_mma_16x128 weights_mma_16x64 weights_mma_16x32
dots_wgmma_256x128 dots_wgmma_128x128 dots_wgmma_64x128
dots_wgmma_64x64 dots_wgmma_32x128 dots_wgmma_16x128 dots_wgmma_16x64 dots_mma_64x256 dots_mma_16x128
bytes_wgmma_128x128 bytes_wgmma_64x128 bytes_wgmma_64x64
bytes_wgmma_16x64 weights_1x512 weights_1x256 weights_4x512 weights_4x256 weights_8x256 weights512_1
weights512_4 weights256_1 weights256_4 weights128_1 weights128_4 dots_vnni512_1 dots512_1
dots_vnni512_4 dots512_4 dots_vnni256_1 dots256_1 dots_vnni256_4 dots256_4 dots_1x256 dots_4x256 dots_8x256
dots_tiled_128x64 dots_tiled_64x64 wgmma_turns_128x192 wgmma_split_128x128 wgmma_split_64x64 few_rows_16x32
mma_split_64x64 mma_split_16x128 mma_doubles_128x64 mma_doubles_128x64_packed mma_doubles_64x64
mma_doubles_64x64_packed mma_doubles_32x32 mma_doubles_32x32_packed
""".split()  # noqa: SIM905
REPLACED = {
    "weights_stream_8x16": "w4a16_mma_8x32",
    "weights_stream_8x8": "w4a16_mma_8x32",
    "dots_vnni512_6": "w4a8_vnni512_4",
    "bytes_wgmma_16x128": "w8a8_wgmma_16x64",
    "bytes_wgmma_128x64": "w8a8_wgmma_128x128",
}
PICKLE = (
    "cclgemm._pickling\nrestore\np0\n(I{version}\nVKernel\np1\n(dp2\nVfamily\np3\nVreshaped_only_rhs\np4\n"
    "sVlhs\np5\nNsVrhs\np6\nNsVname\np7\nV{name}\np8\nstp9\nRp10\n."
)
PRINT_CHOICE = """
import numpy as np, clgemm
from clgemm import _tuner
w = clgemm.quant.quantize(np.ones((50, 40)), bits=4, axis=0, block=32)
print(_tuner._Linear(np.ones((100, 50), "f"), w, None).kernel.name)
"""


def test_each_former_name_has_a_variant_of_its_own(built):
    names = run_tool(built("plan_tool"), list=1)
    renamed = {current_name(former): former for former in FORMER_NAMES}
    assert len(renamed) == len(FORMER_NAMES) and set(renamed) <= set(names)
    assert {former: current_name(former) for former in REPLACED} == REPLACED and set(
        REPLACED.values()
    ) <= set(names)
    for name, former in renamed.items():
        assert name.split("_")[-1] == former.split("_")[-1]
    assert [current_name(name) for name in names] == names


@pytest.mark.parametrize("version", [1, 2])
def test_a_pickled_kernel_is_the_one_that_is_listed(version):
    kernel = pickle.loads(PICKLE.format(version=version, name="weights128_4").encode())
    assert kernel.name == "w4a16_gemv128_4" and kernel in clgemm.kernels("linear", "float32")


def test_a_tuning_file_keeps_its_choices(tmp_path, monkeypatch, run_python):
    monkeypatch.setenv("CLGEMM_CACHE_DIR", str(tmp_path))
    sizes = {"m": 100, "n": 40, "k": 50, "batches": 1, "weight_bits": 4}
    choice = {
        "dtype": "float32",
        "precision": "highest",
        "prepared": True,
        "kernel": "weights128_4/1",
        **sizes,
    }
    assert run_python("-c", PRINT_CHOICE).stdout.split() != ["w4a16_gemv128_4"]
    _tuning_file.path_of(_core.open_device(None)).write_text(json.dumps({"version": 1, "choices": [choice]}))
    result = run_python("-c", PRINT_CHOICE)
    assert (result.stdout.split(), result.stderr) == (["w4a16_gemv128_4"], "")
