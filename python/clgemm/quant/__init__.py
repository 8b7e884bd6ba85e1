"""Choose scales, quantize arrays, run quantized layers, and measure what was lost."""

from clgemm.quant._calibration import calibrate
from clgemm.quant._checkpoints import Checkpoint, load, save
from clgemm.quant._convolution import conv2d
from clgemm.quant._formats import formats
from clgemm.quant._joining import concatenate, stack
from clgemm.quant._left_in_float import LeftInFloat
from clgemm.quant._linear import linear
from clgemm.quant._params import QParams
from clgemm.quant._quantize import quantize
from clgemm.quant._quantized import QuantizedArray
from clgemm.quant._report import LayerReports, Report, compare
from clgemm.quant._statistics import Statistics

__all__ = [
    "Checkpoint",
    "LayerReports",
    "LeftInFloat",
    "QParams",
    "QuantizedArray",
    "Report",
    "Statistics",
    "calibrate",
    "compare",
    "concatenate",
    "conv2d",
    "formats",
    "linear",
    "load",
    "quantize",
    "save",
    "stack",
]
