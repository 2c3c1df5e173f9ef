"""Half precision and compressed weights, for any program and without torch."""

from corelane.compression.accuracy import Accuracy, measure_accuracy
from corelane.compression.compressor import apply_recipe
from corelane.compression.precision import PRECISIONS, set_precision
from corelane.compression.quantization import WeightReport, quantize
from corelane.compression.recipe import Recipe, WeightRule
from corelane.compression.rules import CompressionError
from corelane.compression.samples import Sample
from corelane.compression.schemes import SCHEMES

__all__ = [
    "PRECISIONS",
    "SCHEMES",
    "Accuracy",
    "CompressionError",
    "Recipe",
    "Sample",
    "WeightReport",
    "WeightRule",
    "apply_recipe",
    "measure_accuracy",
    "quantize",
    "set_precision",
]
