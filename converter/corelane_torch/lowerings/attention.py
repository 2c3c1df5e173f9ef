"""Scaled dot-product attention, reshaped to the composite's (batch, heads, tokens, width)."""

from typing import Any

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane.ir.builder.fused import as_bias
from corelane_torch.lowerings.registry import aten, lowers


@lowers(aten.scaled_dot_product_attention.default)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: b.TensorLike | None,
    enable_gqa: bool,
) -> Any:
    if dropout_p:
        return NotImplemented
    if scale is None:
        width = b.size(query, -1)
        scale = (
            b.rsqrt(width.astype(dtypes.float32))
            if isinstance(width, Tensor)
            else max(width, 1) ** -0.5
        )
    if isinstance(scale, Tensor):
        query, scale = query * scale.astype(query.dtype), 1.0

    if is_causal and (query.shape[-2] is None or query.shape[-2] != key.shape[-2]):
        # torch aligns the first query with the first key, but the composite aligns the last ones.
        visible = b.arange(b.size(query, -2))[:, None] >= b.arange(b.size(key, -2))
        mask = (
            visible if mask is None else as_bias(mask, query.dtype) + as_bias(visible, query.dtype)
        )
        is_causal = False

    rank = max(x.ndim for x in (query, key, value))
    q, k, v = (b.with_rank(x, max(rank, 4)) for x in (query, key, value))
    leading = b.broadcast_sizes(*(b.sizes(x)[:-3] for x in (q, k, v)))
    key_heads = _key_heads(q, k, v)
    if not enable_gqa and q.shape[-3] == 1 and not b.is_static(key_heads, 1):
        q = b.broadcast_to(q, [*b.sizes(q)[:-3], key_heads, *b.sizes(q)[-2:]])
    q, k, v = (
        _one_batch_axis(q, leading),
        *(_one_batch_axis(_repeat_heads(x, key_heads), leading) for x in (k, v)),
    )
    if mask is not None and len(leading) > 1:
        mask = _one_batch_axis(b.with_rank(mask, rank), leading)

    result = b.scaled_dot_product_attention(
        q, k, v, mask, scale=float(scale.real), is_causal=is_causal
    )
    if len(leading) > 1:
        return b.reshape(result, [*leading, *b.sizes(result)[1:]])
    return b.squeeze(result, range(4 - rank))


def _key_heads(q: Tensor, k: Tensor, v: Tensor) -> Size:
    """A common number of heads for keys and values. torch lets them differ."""
    if k.shape[-3] == v.shape[-3]:
        return b.size(k, -3)
    return b.larger(b.size(q, -3), b.larger(b.size(k, -3), b.size(v, -3)))


def _repeat_heads(x: Tensor, heads: Size) -> Tensor:
    if x.shape[-3] is None or b.is_static(heads, x.shape[-3]):
        return x
    return b.take(x, b.arange(heads) // (heads // x.shape[-3]), -3)


def _one_batch_axis(x: Tensor, leading: list[Size]) -> Tensor:
    # Only static sizes of 1 broadcast: export makes any size that it broadcasts static.
    if any(n == 1 and not b.is_static(m, 1) for n, m in zip(x.shape, leading, strict=False)):
        x = b.broadcast_to(x, [*leading, *b.sizes(x)[-3:]])
    return b.flatten(x, 0, -3)


@lowers(aten._scaled_dot_product_flash_attention_for_cpu.default)
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None,
    scale: float | None,
) -> tuple[Tensor, None]:
    b.require(not dropout_p, "this kernel has no dropout")
    options = attn_mask, dropout_p, is_causal
    return attention(query, key, value, *options, scale=scale, enable_gqa=True), None
