"""Lowerings by family. Importing a module registers them; `registry.py` calls them."""

from corelane_torch.lowerings import (  # noqa: F401
    activations,
    arithmetic,
    attention,
    complex_numbers,
    control_flow,
    convolution,
    creation,
    embeddings,
    fourier,
    gradients,
    grid_sample,
    indexing,
    linalg,
    logic,
    matmul,
    norms,
    pooling,
    quantized,
    reductions,
    resize,
    scatter,
    shapes,
    sorting,
    special,
    strides,
    symbolic,
    unary,
)
from corelane_torch.registry import LOWERINGS

__all__ = ["LOWERINGS"]
