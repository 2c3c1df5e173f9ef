"""MLX's own kernels for composites. Each takes the composite's inputs and attributes by name."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from corelane.ir import dtypes, ops
from corelane.ir.header import ASSERTION
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.units.gpu.checks import fail_if


def assertion(condition: mx.array, message: str, **_: Any) -> mx.array:
    fail_if(~condition, message)
    return condition


def layer_norm(input: mx.array, gamma: mx.array, beta: mx.array, eps: float, **_: Any) -> mx.array:
    return mx.fast.layer_norm(input, gamma, beta, eps)


def rms_norm(input: mx.array, scale: mx.array, eps: float, **_: Any) -> mx.array:
    return mx.fast.rms_norm(input, scale, eps)


def attention(
    query: mx.array, key: mx.array, value: mx.array, attn_mask: Any = None, **attrs: Any
) -> mx.array:
    scale = attrs.get("scale", query.shape[-1] ** -0.5)
    if attn_mask is None:
        causal = "causal" if attrs["is_causal"] else None
        return mx.fast.scaled_dot_product_attention(query, key, value, scale=scale, mask=causal)
    # The kernel does not give zeros for a query that may see no key.
    is_bool = attn_mask.dtype == mx.bool_
    blind = (~attn_mask if is_bool else mx.isneginf(attn_mask)).all(-1, keepdims=True)
    mask = attn_mask | blind if is_bool else mx.where(blind, 0, attn_mask)
    return mx.where(
        blind, 0, mx.fast.scaled_dot_product_attention(query, key, value, scale=scale, mask=mask)
    )


FUSED: dict[str, Callable[..., mx.array]] = {
    ASSERTION: assertion,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "scaled_dot_product_attention": attention,
    "floor": lambda x, **_: mx.floor(x),
    "ceil": lambda x, **_: mx.ceil(x),
}


def has_fused_kernel(module: Module, call: ops.Invoke) -> bool:
    composite = module.composite_of(call)
    if composite is None or composite.name not in FUSED:
        return False
    first, *others = specs = [spec_of(operand) for operand in call.operands]
    if any(spec.size == 0 or spec.dtype == dtypes.float64 for spec in specs):
        return False
    attrs = composite.attrs
    if "axes" in attrs:
        is_last = np.atleast_1d(attrs["axes"]).tolist() in ([-1], [len(first.shape) - 1])
        return is_last and all(other.shape == first.shape[-1:] for other in others)
    if composite.name == "scaled_dot_product_attention":
        is_square = first.shape[2] is not None and first.shape[2] == others[0].shape[2]
        is_plain = not attrs["is_causal"] or (is_square and len(others) == 2)
        return is_plain and not attrs["window_size"] and all(s.shape for s in others)
    return True
