"""Half precision and compressed weights, for any program and without torch."""

from corelane.compression.accuracy import Accuracy, measure_accuracy
from corelane.compression.precision import PRECISIONS, set_precision
from corelane.compression.quantization import WeightReport, quantize
from corelane.compression.rules import CompressionError
from corelane.compression.schemes import SCHEMES

__all__ = [
    "PRECISIONS",
    "SCHEMES",
    "Accuracy",
    "CompressionError",
    "WeightReport",
    "measure_accuracy",
    "quantize",
    "set_precision",
]
