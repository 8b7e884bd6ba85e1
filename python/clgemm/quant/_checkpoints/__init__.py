"""Quantized checkpoints: GGUF, and the layouts that are stored in safetensors."""

from clgemm.quant._checkpoints._load import Checkpoint, load
from clgemm.quant._checkpoints._save import save

__all__ = ["Checkpoint", "load", "save"]
