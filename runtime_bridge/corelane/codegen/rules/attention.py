"""Attention, by the kernels of attention.h."""

from typing import Any

from corelane.codegen import views
from corelane.codegen.c_types import ELEMENTS, flag, literal
from corelane.codegen.expressions import Tensor, apply
from corelane.codegen.program import Kernel
from corelane.codegen.rules.products import static_or_zero, stored_as
from corelane.codegen.rules.table import FUSED, Context
from corelane.codegen.sizes import Size, Sizes
from corelane.codegen.storing import empty, stored, with_contiguous_rows
from corelane.ir import builder as b
from corelane.ir import dtypes

_TOKENS_FIRST = 0, 2, 1, 3
"""The layout of the result, in which the next product wants it."""


@FUSED.register(b.scaled_dot_product_attention, lambda window_size=0, **_: 0 <= window_size < 2**31)
def attention(
    g: Context,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    window_size: int = 0,
    **_: Any,
) -> Tensor:
    (batch, heads, queries, width), (key_heads, keys) = query.shape, key.shape[1:3]
    g.require(
        f"{key_heads} > 0 && {heads} % {key_heads} == 0",
        key_heads,
        " key heads do not divide ",
        heads,
        " heads",
    )
    key, are_keys_last = _cache(g, key, (batch, key_heads, keys, width))
    value_width = value.shape[3]
    value, are_values_last = _cache(g, value, (batch, key_heads, keys, value_width))
    query = with_contiguous_rows(g, query, dtypes.float32)
    bias = attn_mask and views.repeat(g, _bias(g, attn_mask, keys), (batch, heads, queries, keys))
    sinks = sinks and with_contiguous_rows(g, views.broadcast(g, sinks, (heads,)), dtypes.float32)
    result = empty(g, (batch, heads, queries, value_width), dtypes.float32, _TOKENS_FIRST)

    kernel = Kernel(g)
    factor = (
        f"1 / __builtin_sqrtf({kernel.size(width)})"
        if scale is None
        else literal(scale, dtypes.float32)
    )
    fields = [
        *map(kernel.size, (batch, heads, key_heads, queries, keys, width, value_width)),
        _heads(kernel, query),
        *(_heads(kernel, x, "(u8*)") for x in (key, value)),
        _heads(kernel, bias) if bias else "{}",
        _start(kernel, sinks) if sinks else "nullptr",
        _heads(kernel, result),
        f"{factor}, {flag(is_causal)}, {int(window_size)}",
    ]
    form = [
        f"{ELEMENTS[key.node.dtype]}, {stored_as(by_output=not are_keys_last)}",
        f"{ELEMENTS[value.node.dtype]}, {stored_as(by_output=are_values_last)}",
        static_or_zero(queries),
    ]
    g.headers.add("attention.h")
    g.call(kernel, f"attend<{', '.join(form)}>(run, {{{', '.join(fields)}}});")
    return result


def _cache(g: Context, x: Tensor, shape: Sizes) -> tuple[Tensor, bool]:
    """Keys or values with contiguous rows, and whether they had to be transposed for that.

    They keep the precision that they are stored in, and their batch may broadcast.
    """
    x = views.with_shape(g, stored(g, x), (None, None, *shape[2:]))
    assert x.memory
    down, across = x.memory[1].strides[2:]
    if has_tokens_last := down == 1 and across != 1:
        x = views.swap_last_axes(g, x)
    return views.repeat(g, with_contiguous_rows(g, x), (*shape[:2], *x.shape[2:])), has_tokens_last


def _bias(g: Context, mask: Tensor, keys: Size) -> Tensor:
    if mask.dtype == dtypes.bool_:
        mask = apply("{0} ? 0 : -INF", dtypes.float32, mask)
    mask = views.broadcast(g, mask, (*mask.shape[:-1], keys))
    return with_contiguous_rows(g, mask, dtypes.float32)


def _start(kernel: Kernel, x: Tensor) -> str:
    assert x.memory
    buffer, index = x.memory
    return f"({kernel.pointer(buffer)} + {kernel.variable(index.offset)})"


def _heads(kernel: Kernel, x: Tensor, conversion: str = "") -> str:
    assert x.memory
    strides = ", ".join(map(kernel.size, x.memory[1].strides[:3]))
    return f"{{{conversion}{_start(kernel, x)}, {strides}}}"
