"""SmolLM2's forward pass, which is Llama's, on float or quantized weights. See language_model.ipynb."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import clgemm
from clgemm import quant

Array = NDArray[Any]
Weight = Array | quant.QuantizedArray

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def _float32(tensor: Weight) -> Array:
    return tensor.dequantize() if isinstance(tensor, quant.QuantizedArray) else np.asarray(tensor, np.float32)


def _layer(stored: Weight) -> Weight:
    return stored.T if isinstance(stored, quant.QuantizedArray) else _float32(stored).T


def _product(x: Array, w: Weight, quantize_x: str | None = None) -> Any:
    if isinstance(w, quant.QuantizedArray):
        return quant.linear(x, w, quantize_x=quantize_x)
    return clgemm.gemm(x, w)


class SmolLM2:
    """The model in `folder`, cut to its first `blocks` transformer blocks if that is given.

    `weights` holds the blocks' linear layers by their names in the checkpoint, and `head` the output layer.
    Each is (inputs, outputs), in float32 unless the checkpoint has it quantized.
    """

    def __init__(self, folder: str | Path, blocks: int | None = None) -> None:
        self._config = json.loads(Path(folder, "config.json").read_bytes())
        self._blocks = [f"model.layers.{i}." for i in range(blocks or self._config["num_hidden_layers"])]
        tensors = quant.load(folder)
        self.weights = {
            name: _layer(tensors[name])
            for name in tensors
            if name.startswith(tuple(self._blocks)) and name.endswith("_proj.weight")
        }
        self.head = _layer(tensors["model.embed_tokens.weight"])
        self._embeddings = _float32(self.head.T)
        self._norms = {name: _float32(tensors[name]) for name in tensors if name.endswith("norm.weight")}

    def _normalize(self, name: str, x: Array) -> Any:
        mean_square = np.square(x).mean(-1, keepdims=True)
        return x / np.sqrt(mean_square + self._config["rms_norm_eps"]) * self._norms[f"{name}.weight"]

    def _rotate(self, x: Array) -> Array:
        """Apply the rotary position embedding to x of shape (..., tokens, features)."""
        tokens, half = x.shape[-2], x.shape[-1] // 2
        angles = np.outer(np.arange(tokens), self._config["rope_theta"] ** (-np.arange(half) / half))
        cos, sin = np.cos(angles, dtype=np.float32), np.sin(angles, dtype=np.float32)
        first, second = x[..., :half], x[..., half:]
        return np.concatenate([first * cos - second * sin, second * cos + first * sin], -1)

    def _attend(self, queries: Array, keys: Array, values: Array) -> Array:
        tokens, width = queries.shape
        groups, size = self._config["num_key_value_heads"], width // self._config["num_attention_heads"]
        # Each is (groups, heads, tokens, size). A group's query heads share one head of keys and of values.
        q, k, v = (x.reshape(tokens, groups, -1, size).transpose(1, 2, 0, 3) for x in (queries, keys, values))
        scores = clgemm.gemm(self._rotate(q), self._rotate(k).swapaxes(2, 3), alpha=size**-0.5)
        scores += np.triu(np.full((tokens, tokens), -np.inf, np.float32), 1)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed: Array = clgemm.gemm(shares, v) / shares.sum(-1, keepdims=True)
        return mixed.transpose(2, 0, 1, 3).reshape(tokens, width)

    def logits(
        self,
        tokens: Array,
        weights: Mapping[str, Weight] | None = None,
        head: Weight | None = None,
        *,
        quantize_x: str | None = None,
        record: dict[str, Array] | None = None,
    ) -> Array:
        """Score the successor of each token, for `tokens` of shape (sequences, length).

        `weights` and `head` stand in for the model's own. The blocks' layers take `quantize_x` if they are
        quantized, and put their inputs in `record`.
        """

        def layer(name: str, x: Array) -> Any:
            name += ".weight"
            if record is not None:
                record[name] = x
            return _product(x, (weights or self.weights)[name], quantize_x)

        x = self._embeddings[tokens]
        for block in self._blocks:
            h = self._normalize(f"{block}input_layernorm", x)
            projected = [layer(f"{block}self_attn.{part}_proj", h) for part in "qkv"]
            x = x + layer(f"{block}self_attn.o_proj", np.stack(list(map(self._attend, *projected))))
            h = self._normalize(f"{block}post_attention_layernorm", x)
            gate, up = layer(f"{block}mlp.gate_proj", h), layer(f"{block}mlp.up_proj", h)
            silu = 0.5 * gate * (1 + np.tanh(0.5 * gate))
            x = x + layer(f"{block}mlp.down_proj", silu * up)
        scores: Array = _product(self._normalize("model.norm", x), self.head if head is None else head)
        return scores
