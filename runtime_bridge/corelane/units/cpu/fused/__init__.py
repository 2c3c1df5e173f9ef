"""ONNX Runtime's own kernels for composites. A call that one cannot take runs as its body."""

from corelane.units.cpu.fused import attention, kernels  # noqa: F401
from corelane.units.cpu.fused.table import FUSED, has_fused_kernel

__all__ = ["FUSED", "has_fused_kernel"]
