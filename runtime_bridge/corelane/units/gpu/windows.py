"""Convolutions, for which MLX wants the channels last, and pools, which MLX lacks."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import mlx.core as mx
import numpy as np

from corelane.reference.windows import taps


def conv(
    x: mx.array, weight: mx.array, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> mx.array:
    if groups > 1 and x.ndim == 5:
        # MLX has groups in one and two dimensions only.
        parts = zip(mx.split(x, groups, 1), mx.split(weight, groups), strict=True)
        return mx.concatenate([conv(*part, stride, dilation, 1) for part in parts], 1)
    geometry: dict[str, Any] = {"stride": stride, "kernel_dilation": dilation, "groups": groups}
    result = mx.conv_general(mx.moveaxis(x, 1, -1), mx.moveaxis(weight, 1, -1), **geometry)
    return mx.moveaxis(result, -1, 1)


def conv_transpose(
    x: mx.array,
    weight: mx.array,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
) -> mx.array:
    """Each tap is added where it lands. Spreading the input out would multiply zeros by inf."""
    (batch, channels, *space), (_, filters, *window) = x.shape, weight.shape
    by_group = weight.reshape(groups, channels // groups, filters, -1)
    inputs = x.reshape(batch, groups, channels // groups, math.prod(space))
    geometry = list(zip(space, window, stride, dilation, output_padding, strict=True))
    lengths = [(n - 1) * s + d * (k - 1) + 1 + extra for n, k, s, d, extra in geometry]
    full = mx.zeros((batch, groups * filters, *lengths), x.dtype)
    for index, tap in enumerate(np.ndindex(*window)):
        steps = zip(tap, geometry, strict=True)
        where: Any = (
            ...,
            *(slice(i * d, i * d + (n - 1) * s + 1, s) for i, (n, _, s, d, _) in steps),
        )
        full[where] += (by_group[..., index].swapaxes(1, 2) @ inputs).reshape(
            batch, groups * filters, *space
        )
    crop: Any = (..., *(slice(p, n - p) for p, n in zip(padding, full.shape[2:], strict=True)))
    return full[crop]


def sum_pool(x: mx.array, *geometry: Sequence[int]) -> Any:
    return reduce(mx.add, taps(x, *geometry))


def max_pool(x: mx.array, *geometry: Any) -> Any:
    return reduce(mx.maximum, taps(x, *geometry[:3]))
