"""Run, quantize and save ONNX models, with their products and convolutions on clgemm."""

try:
    import onnx.helper as _helper  # noqa: F401
    import onnxruntime as _onnxruntime  # noqa: F401
except ImportError as error:
    raise ImportError('clgemm.onnx needs onnx and onnxruntime: pip install "clgemm[onnx]"') from error

from clgemm.onnx._model import Model
from clgemm.quant._left_in_float import LeftInFloat

__all__ = ["LeftInFloat", "Model"]
