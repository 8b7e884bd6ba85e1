"""Convolutions on devices that are not here, from recorded facts: see c/plan_tool.c."""

import subprocess

import pytest

LAYER = {"dtype": "float16", "batches": 64, "m": 28, "n": 128, "k": 128, "window": 3}


def plan(built, **arguments):
    command = [built("plan_tool"), *(f"{key}={value}" for key, value in (LAYER | arguments).items())]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "kernel"),
    [
        ({"device": "generic"}, "tiled_"),
        ({"device": "tiny"}, "blocks_"),
        ({"device": "avx512"}, "cpu512_"),
        ({"dtype": "float32"}, "tiled_"),
        ({}, "wgmma_native_128x128"),
        ({"m": 56, "n": 64, "k": 64}, "wgmma_native_64x64"),
        ({"m": 17, "n": 192, "k": 320, "window": 5}, "wgmma_native_128x192"),
        ({"m": 14, "n": 320, "k": 160, "window": 5}, "wgmma_native_128x160"),
        ({"device": "without_wgmma"}, "mma_"),
        ({"k": 100}, "tiled_"),
        ({"window": 1}, "wgmma_"),
        ({"window": 1, "k": 131}, "tiled_"),
        ({"groups": 128}, "depthwise"),
    ],
)
def test_choices_need_no_copy_of_x(built, arguments, kernel):
    chosen, workspace_bytes, *_ = plan(built, **arguments).stdout.split()
    assert chosen.startswith(kernel) and int(workspace_bytes) < 1 << 20


def test_tensor_cores_say_what_they_need(built):
    assert "channels are a multiple of 16 bytes" in plan(built, kernel="mma_64x64", k=100).stderr
