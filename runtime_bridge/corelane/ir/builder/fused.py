"""Built-in composites for normalisation, attention and other layers.

Their names and attributes match Core AI's. A unit runs either its own fused kernel or the body.
Like PyTorch, they compute half precision in float32 and round once.
"""

from collections.abc import Sequence

import numpy as np

from corelane.ir import dtypes
from corelane.ir.builder import reductions
from corelane.ir.builder.composites import built_in
from corelane.ir.builder.core import Size, Tensor, asarray
from corelane.ir.builder.elementwise import clip, exp, log, rsqrt, where, widen
from corelane.ir.builder.indexing import take
from corelane.ir.builder.reductions import amax, mean, softmax
from corelane.ir.builder.shapes import (
    along,
    arange,
    broadcast_to,
    concatenate,
    product,
    reshape,
    sizes,
    swapaxes,
    transpose,
    with_rank,
)

__all__ = [
    "batch_norm", "gather_mm", "group_norm", "layer_norm", "log_softmax", "rms_norm",
    "scaled_dot_product_attention",
]  # fmt: skip


def standardize(x: Tensor, axes: Sequence[int], eps: float) -> Tensor:
    """`(x - mean) / sqrt(variance + eps)` over `axes`, with the biased variance."""
    centered = x - mean(x, axes, keepdims=True)
    return centered * rsqrt(mean(centered * centered, axes, keepdims=True) + eps)


@built_in
def layer_norm(
    input: Tensor, gamma: Tensor, beta: Tensor, *, axes: Sequence[int], eps: float
) -> Tensor:
    """`(input - mean) / sqrt(variance + eps) * gamma + beta`, with statistics over `axes`.

    All are floats, and `gamma` and `beta` broadcast against `input`. The variance is biased. Half
    precision is computed in float32. The result has the shape and dtype of `input`.
    """
    return (standardize(widen(input), axes, eps) * widen(gamma) + widen(beta)).astype(input.dtype)


@built_in
def rms_norm(input: Tensor, scale: Tensor, *, axes: int | Sequence[int], eps: float) -> Tensor:
    """`input / sqrt(mean(input ** 2, axes) + eps) * scale`, where `scale` broadcasts.

    Both are floats. Half precision is computed in float32. The result has the dtype of `input`.
    """
    x = widen(input)
    return (x * rsqrt(mean(x * x, axes, keepdims=True) + eps) * widen(scale)).astype(input.dtype)


@built_in
def group_norm(
    input: Tensor, weight: Tensor, bias: Tensor, *, num_groups: int, num_channels: int, eps: float
) -> Tensor:
    """Normalise a float `input` of shape (batch, num_channels, ...) over each of `num_groups` equal
    groups of channels, then apply `weight` and `bias`, of shape (num_channels,).

    Half precision is computed in float32. The result has the shape and dtype of `input`.
    """
    return normalize_groups(input, weight, bias, num_groups, eps, num_channels)


def normalize_groups(
    x: Tensor, weight: Tensor, bias: Tensor, count: int, eps: float, channels: Size
) -> Tensor:
    """The body of `group_norm`, for any number of channels."""
    shape = sizes(x)
    members = product([channels // count, *shape[2:]])
    groups = standardize(reshape(widen(x), [shape[0], count, members]), [2], eps)
    weight, bias = (along(widen(vector), 1, x.ndim) for vector in (weight, bias))
    return (reshape(groups, shape) * weight + bias).astype(x.dtype)


@built_in
def instance_norm(input: Tensor, gamma: Tensor, beta: Tensor, *, eps: float) -> Tensor:
    """Normalise over the spatial axes. `gamma` and `beta` have size 1 on each of those axes."""
    normal = standardize(widen(input), range(2, input.ndim), eps)
    return (normal * widen(gamma) + widen(beta)).astype(input.dtype)


@built_in
def batch_norm(
    input: Tensor, gamma: Tensor, beta: Tensor, mean: Tensor, variance: Tensor, *, eps: float
) -> Tensor:
    """`(input - mean) / sqrt(variance + eps) * gamma + beta`, with given statistics.

    `input` is a float tensor of shape (batch, channels, ...), and the others have shape
    (channels,). Half precision is computed in float32. The result has the dtype of `input`.
    """
    scale = widen(gamma) * rsqrt(widen(variance) + eps)
    center, scale, shift = (along(widen(vector), 1, input.ndim) for vector in (mean, scale, beta))
    return ((widen(input) - center) * scale + shift).astype(input.dtype)


@built_in
def log_softmax(input: Tensor, *, axis: int) -> Tensor:
    """`log(softmax(input, axis))` of floats, without overflow. Keeps the shape and dtype."""
    x = widen(input)
    shifted = x - amax(x, axis, keepdims=True)
    return (shifted - log(reductions.sum(exp(shifted), axis, keepdims=True))).astype(input.dtype)


@built_in
def hard_sigmoid(input: Tensor) -> Tensor:
    """`clip(input + 3, 0, 6) / 6`."""
    return (clip(widen(input) + 3, 0, 6) / 6).astype(input.dtype)


@built_in
def pixel_shuffle(input: Tensor, *, upscale_factor: int) -> Tensor:
    """Rearrange (..., c * n * n, h, w) to (..., c, h * n, w * n), where n is `upscale_factor`."""
    *batch, channels, height, width = sizes(input)
    n, kept = upscale_factor, channels // upscale_factor**2
    cells = transpose(
        reshape(input, [product([*batch, kept]), n, n, height, width]), [0, 3, 1, 4, 2]
    )
    return reshape(cells, [*batch, kept, height * n, width * n])


@built_in
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    sinks: Tensor | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    window_size: int = 0,
) -> Tensor:
    """`softmax(query @ key.mT * scale + mask) @ value`, on floats.

    `query` is (batch, heads, queries, width), `key` is (batch, key_heads, keys, width), and `value`
    is (batch, key_heads, keys, value_width). `key_heads` must divide `heads`. The result is (batch,
    heads, queries, value_width), in the dtype of `query`. Half precision is computed in float32.
    `scale` defaults to `1 / sqrt(width)`.

    `attn_mask` broadcasts to (batch, heads, queries, keys). A bool mask is true where a key is
    visible, and a float mask is added to the scores. `is_causal` hides later keys, with the last
    query aligned to the last key. A non-zero `window_size` hides keys at that distance or more.
    `sinks`, of shape (heads,), is the score of one extra key whose value is zero. A query with no
    visible key gives zeros.
    """
    q, k, v = widen(query), widen(key), widen(value)
    batch, heads, queries, width = sizes(q)
    _, key_heads, keys, _ = sizes(k)

    factor = rsqrt(asarray(width, q.dtype)) if scale is None else scale

    # Stack the query heads that share a key head, so that keys are never repeated.
    stacked = [batch, key_heads, product([heads // key_heads, queries])]
    scores = reshape(q * factor, [*stacked, width]) @ swapaxes(k, -1, -2)
    scores = reshape(scores, [batch, heads, queries, keys])

    masks = [] if attn_mask is None else [attn_mask]
    if is_causal or window_size:
        distance = (arange(queries) + (keys - queries))[:, None] - arange(keys)
        masks += [distance >= 0] if is_causal else []
        masks += [abs(distance) < window_size] if window_size else []
    if masks:
        biases = [as_bias(mask, q.dtype) for mask in masks]
        bias = sum(biases[1:], biases[0])
        fully_masked = reductions.all(with_rank(bias, 1) == -np.inf, -1, keepdims=True)
        scores += where(fully_masked, 0, bias)

    if sinks is None:
        weights = softmax(scores, -1)
    else:
        extra = broadcast_to(along(sinks.astype(q.dtype), 1, 4), [batch, heads, queries, 1])
        weights = softmax(concatenate([scores, extra], -1), -1)[..., :keys]
    result = reshape(weights, [*stacked, keys]) @ v
    result = reshape(result, [batch, heads, queries, sizes(v)[-1]])
    return (where(fully_masked, 0, result) if masks else result).astype(query.dtype)


def as_bias(mask: Tensor, dtype: dtypes.DType) -> Tensor:
    """A mask as a bias to add to the scores: a bool becomes 0 if true and -inf if false."""
    if mask.dtype == dtypes.bool_:
        return where(mask, asarray(0, dtype), -np.inf)
    return mask.astype(dtype)


@built_in
def gather_mm(
    lhs: Tensor,
    rhs: Tensor,
    lhs_indices: Tensor | None = None,
    rhs_indices: Tensor | None = None,
    *,
    num_batch_axes: int = 0,
) -> Tensor:
    """`take(lhs, lhs_indices, num_batch_axes) @ take(rhs, rhs_indices, num_batch_axes)`.

    `lhs` is (..., m, k) and `rhs` is (..., k, n), of one dtype. An operand whose indices are `None`
    is used whole. The leading axes broadcast after indexing, and the result is (..., m, n).
    """
    x, y = (
        matrices if indices is None else take(matrices, indices, num_batch_axes)
        for matrices, indices in ((lhs, lhs_indices), (rhs, rhs_indices))
    )
    return x @ y
