"""Loaded layers in linear(). Each case builds a program, so layouts that decode alike are left out."""

import numpy as np
import pytest
from checkpoint_files import LAYERS, gguf_blocks, write_gguf

from clgemm import quant


def assert_runs(rng, q, weights):
    x = rng.standard_normal((3, weights.shape[1]), np.float32)
    exact, size = np.float64(x) @ weights.T, np.abs(np.float64(x)) @ np.abs(weights.T)
    assert (np.abs(quant.linear(x, q.T) - exact) <= 1e-5 * size).all()


@pytest.mark.parametrize(
    "name",
    ["gptq3-act-order-short-group", "gptq-uneven-groups", "awq", "nf4-across-rows", "nvfp4", "deepseek"],
)
def test_a_safetensors_layer(rng, tmp_path, name):
    layer = LAYERS[name](rng)
    assert_runs(rng, quant.load(layer.write(tmp_path))["up.weight"], layer.weights)


@pytest.mark.parametrize("name", ["IQ4_NL", "Q4_K", "Q6_K"])
def test_a_gguf_layer(rng, tmp_path, name):
    data, weights = gguf_blocks(rng, name, (10, 256))
    assert_runs(rng, quant.load(write_gguf(tmp_path / "a.gguf", {"w": (name, data)}))["w"], weights)
