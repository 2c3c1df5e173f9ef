"""Convert `torch.export` programs to Core AI's IR."""

from corelane_torch.converter import TorchConverter
from corelane_torch.decompose import get_decomp_table

__all__ = ["TorchConverter", "get_decomp_table"]
