"""Quantize, measure, save and load PyTorch models. PyTorch runs the model, and clgemm its layers."""

try:
    import torch as _torch  # noqa: F401
    import tqdm as _tqdm  # noqa: F401
except ImportError as error:
    raise ImportError('clgemm.torch needs torch and tqdm: pip install "clgemm[torch]"') from error

from clgemm.torch._checkpoints import load, save
from clgemm.torch._comparing import ModelReport, compare, sensitivity
from clgemm.torch._quantizing import quantize
from clgemm.torch._weight import QuantizedWeight

__all__ = ["ModelReport", "QuantizedWeight", "compare", "load", "quantize", "save", "sensitivity"]
