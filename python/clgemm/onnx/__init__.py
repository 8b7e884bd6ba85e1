"""Run, quantize and save ONNX models, with their products and convolutions on clgemm."""

try:
    import onnx.reference as _reference  # noqa: F401
except ImportError as error:
    raise ImportError('clgemm.onnx needs the onnx package: pip install "clgemm[onnx]"') from error

from clgemm.onnx._model import Model

__all__ = ["Model"]
