"""Lets torch's ops take and return 8-bit floats, which in the IR only the compression ops do.

Such an op runs in float32, between a `dequantize` and a `quantize` with a scale of 1.
"""

from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder.core import current
from corelane_torch.fx_nodes import example_of

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in dtypes.FLOAT8}
_ONE = np.ones((), np.float32)
_NO_OFFSET = np.array(-0.0, np.float32)
"""Adding 0.0 would turn -0.0 into 0.0."""


def uses_float8(node: Node) -> bool:
    """Whether this is one of torch's own ops, and an operand or a result is an 8-bit float."""
    if not (isinstance(node.target, OpOverload) and node.target.namespace in ("aten", "prims")):
        return False
    examples = tree_leaves([example_of(x) for x in (node, *node.all_input_nodes)])
    return any(getattr(x, "dtype", None) in _DTYPES for x in examples)


def widened(x: Any) -> Any:
    """An 8-bit float as float32. Anything else is returned unchanged."""
    if not isinstance(x, b.Tensor) or x.dtype not in dtypes.FLOAT8:
        return x

    def dequantized() -> b.Tensor:
        known = current().module.constant_value(x.value)
        # Weights stay compressed, but the op takes neither a 0-d tensor nor exponents alone.
        if known is not None and (not x.ndim or x.dtype == dtypes.float8_e8m0fnu):
            return b.constant(dtypes.numbers(known))
        return b.dequantize(x, _ONE, offset=_NO_OFFSET)

    return current().once((widened, x.value), dequantized)


def narrowed(x: Any, example: Any, node: Node) -> Any:
    """A result of `node`, rounded to the dtype of `example` if that is an 8-bit float."""
    dtype = _DTYPES.get(getattr(example, "dtype", None))
    if dtype is None:
        return x
    if dtype == dtypes.float8_e8m0fnu:
        raise ConversionError(f"the dialect cannot make a {dtype}: cast it to float32 first")
    codes = b.quantize(x, _ONE, _NO_OFFSET.astype(dtype))
    sources = tree_leaves([example_of(source) for source in node.all_input_nodes])
    floats = {y.dtype for y in sources if isinstance(y, torch.Tensor) and y.is_floating_point()}
    if isinstance(node.target, OpOverload) and node.target.is_view and floats == {example.dtype}:
        # Nothing was rounded, so later ops can skip the round trip.
        current().once((widened, codes.value), lambda: x)
    elif not _saturates(example.dtype):
        info = ml_dtypes.finfo(dtype)
        half_step = 2.0 ** (info.maxexp - info.nmant - 2)
        b.require(~(abs(x) >= float(info.max) + half_step), f"a value is too large for {dtype}")
    return codes


def _saturates(dtype: torch.dtype) -> bool:
    """Whether this release of torch clips what is too large, as the IR's op does."""
    return bool(torch.tensor(1e9).to(dtype).float().isfinite())
