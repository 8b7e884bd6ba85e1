"""DistilGPT2's forward pass for transformer.ipynb, with the linear layers left to the caller."""

from collections.abc import Callable
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import clgemm

Array = NDArray[Any]

REPOSITORY = "distilbert/distilgpt2"
BLOCKS, HEADS = 6, 12
LAYERS = ("attn.c_attn", "attn.c_proj", "mlp.c_fc", "mlp.c_proj")


def _attention(projected: Array) -> Array:
    tokens = len(projected)
    queries, keys, values = projected.reshape(tokens, 3, HEADS, -1).transpose(1, 2, 0, 3)
    future = np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
    scores = clgemm.gemm(queries, keys.swapaxes(1, 2), alpha=queries.shape[-1] ** -0.5) + future
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed: Array = clgemm.gemm(weights / weights.sum(-1, keepdims=True), values)
    return mixed.swapaxes(0, 1).reshape(tokens, -1)


def _gelu(x: Array) -> Any:
    """GPT-2 was trained with this approximation."""
    return 0.5 * x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


class DistilGPT2:
    """`weights`, of shape (inputs, outputs), and `biases` are keyed by names like "0.mlp.c_fc"."""

    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
        stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
        self._tensors = {
            name.removeprefix("transformer.").removeprefix("h."): stored[name] for name in stored
        }
        names = [f"{block}.{layer}" for block in range(BLOCKS) for layer in LAYERS]
        self.weights = {name: self._tensors[f"{name}.weight"] for name in names}
        self.biases = {name: self._tensors[f"{name}.bias"] for name in names}
        self._vocabulary = clgemm.prepare(self._tensors["wte.weight"].T)

    def _normalize(self, name: str, x: Array) -> Any:
        standard = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return standard * self._tensors[f"{name}.weight"] + self._tensors[f"{name}.bias"]

    def logits(self, tokens: list[int], layer: Callable[[str, Array], Array]) -> Any:
        """Score the successor of each token. layer(name, x) stands for x @ weights[name] + biases[name]."""
        x = self._tensors["wte.weight"][tokens] + self._tensors["wpe.weight"][: len(tokens)]
        for block in range(BLOCKS):
            projected = layer(f"{block}.attn.c_attn", self._normalize(f"{block}.ln_1", x))
            x = x + layer(f"{block}.attn.c_proj", _attention(projected))
            widened = layer(f"{block}.mlp.c_fc", self._normalize(f"{block}.ln_2", x))
            x = x + layer(f"{block}.mlp.c_proj", _gelu(widened))
        return clgemm.gemm(self._normalize("ln_f", x), self._vocabulary)


def perplexity(logits: Array, tokens: list[int]) -> float:
    shifted = logits[:-1] - logits[:-1].max(-1, keepdims=True)
    surprise = np.log(np.exp(shifted).sum(-1)) - shifted[np.arange(len(shifted)), tokens[1:]]
    return float(np.exp(surprise.mean()))
