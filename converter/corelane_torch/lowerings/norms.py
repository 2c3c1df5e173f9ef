"""Normalization layers. Each lowers to the composite of the same name."""

from collections.abc import Sequence

import torch
from torch.fx import Node

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor, fused
from corelane.ir.builder.fused import normalize_groups
from corelane.ir.dtypes import DType
from corelane_torch.fx_nodes import example_of, static_value
from corelane_torch.lowerings.registry import aten, lowers


def _or_filled(given: Tensor | None, value: int, shape: Sequence[Size], dtype: DType) -> Tensor:
    return b.full(shape, value, dtype) if given is None else given


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    x = b.widen(x)
    mean = b.mean(x, axes, keepdims=True)
    return mean, b.mean((x - mean) * (x - mean), axes, keepdims=True)


def _statistics(node: Node, x: Tensor, mean: Tensor, variance: Tensor, eps: float) -> list[Tensor]:
    """The mean and reciprocal standard deviation, which the `native_` ops also return."""
    is_wide = example_of(node)[1].dtype != example_of(node)[0].dtype
    return [y if is_wide else y.astype(x.dtype) for y in (mean, b.rsqrt(variance + eps))]


def _last_axes(x: Tensor, shape: Sequence[Size]) -> list[int]:
    return list(range(x.ndim - len(shape), x.ndim))


@lowers(aten.layer_norm.default)
def layer_norm(
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enable: bool = False,
) -> Tensor:
    gamma, beta = _or_filled(weight, 1, shape, x.dtype), _or_filled(bias, 0, shape, x.dtype)
    return b.layer_norm(x, gamma, beta, axes=_last_axes(x, shape), eps=float(eps))


@lowers(aten.native_layer_norm.default)
def native_layer_norm(
    x: Tensor,
    shape: Sequence[Size],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    *,
    node: Node,
) -> list[Tensor]:
    statistics = _statistics(node, x, *_moments(x, _last_axes(x, shape)), eps)
    return [layer_norm(x, shape, weight, bias, eps), *statistics]


@lowers(aten.rms_norm.default)
def rms_norm(
    x: Tensor, shape: Sequence[Size], weight: Tensor | None, eps: float | None, *, node: Node
) -> Tensor:
    if eps is None:
        eps = torch.finfo(torch.promote_types(example_of(node).dtype, torch.float32)).eps
    axes = -1 if len(shape) == 1 else _last_axes(x, shape)
    return b.rms_norm(x, _or_filled(weight, 1, shape, x.dtype), axes=axes, eps=float(eps))


@lowers(aten.group_norm.default)
def group_norm(
    x: Tensor,
    groups: int,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    channels = b.size(x, 1)
    weight = _or_filled(weight, 1, [channels], x.dtype)
    bias = _or_filled(bias, 0, [channels], x.dtype)
    if isinstance(channels, Tensor):  # The composite has the number of channels as an attribute.
        return normalize_groups(x, weight, bias, groups, float(eps), channels)
    return b.group_norm(x, weight, bias, num_groups=groups, num_channels=channels, eps=float(eps))


@lowers(aten.native_group_norm.default)
def native_group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    eps: float,
    *,
    node: Node,
) -> list[Tensor]:
    moments = _moments(b.reshape(x, [batch, groups, channels // groups * area]), [2])
    statistics = [b.squeeze(y, 2) for y in _statistics(node, x, *moments, eps)]
    return [group_norm(x, groups, weight, bias, eps), *statistics]


@lowers(aten.instance_norm.default)
def instance_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
) -> Tensor:
    if not use_input_stats:
        return batch_norm(x, weight, bias, mean, variance, False, momentum, eps)
    assert mean is None, "`functionalize` traces the update of running statistics"
    gamma, beta = (
        b.along(_or_filled(given, fill, [b.size(x, 1)], x.dtype), 0, x.ndim - 1)
        for given, fill in ((weight, 1), (bias, 0))
    )
    return fused.instance_norm(x, gamma, beta, eps=float(eps))


def _batch_moments(x: Tensor) -> list[Tensor]:
    return [b.flatten(y) for y in _moments(x, [0, *range(2, x.ndim)])]


@lowers(aten.batch_norm.default)
def batch_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = False,
) -> Tensor:
    if x.spec.size == 0:
        return x
    if training:
        mean, variance = _batch_moments(x)
    channels = [b.size(x, 1)]
    gamma, beta = _or_filled(weight, 1, channels, x.dtype), _or_filled(bias, 0, channels, x.dtype)
    return b.batch_norm(x, gamma, beta, mean, variance, eps=float(eps))


@lowers(aten._native_batch_norm_legit_functional.default)
def batch_norm_with_update(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    training: bool,
    momentum: float,
    eps: float,
    *,
    node: Node,
) -> list[Tensor | None]:
    result = batch_norm(x, weight, bias, mean, variance, training, momentum, eps)
    if not training:
        return [result, *_no_statistics(node, x), mean, variance]
    batch_mean, batch_variance = _batch_moments(x)
    count = b.asarray(b.product(b.sizes(x)) // b.size(x, 1), batch_mean.dtype)
    stay_wide = example_of(node)[3].dtype != example_of(node)[0].dtype
    updated = [
        (b.widen(old) * (1 - momentum) + new * momentum).astype(new.dtype if stay_wide else x.dtype)
        for old, new in ((mean, batch_mean), (variance, batch_variance * count / (count - 1)))
    ]
    return [result, *_statistics(node, x, batch_mean, batch_variance, eps), *updated]


@lowers(aten._native_batch_norm_legit_no_training.default)
def batch_norm_for_inference(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    eps: float,
    *,
    node: Node,
) -> list[Tensor | None]:
    result = batch_norm(x, weight, bias, mean, variance, False, momentum, eps)
    return [result, *_no_statistics(node, x)]


def _no_statistics(node: Node, x: Tensor) -> list[Tensor | None]:
    """The saved statistics in eval mode. They are empty on the CPU, and vary on other devices."""
    result, mean, *_ = example_of(node)
    dtype = x.dtype if mean.dtype == result.dtype else dtypes.float32
    return [b.full([0], 0, dtype) if [*map(static_value, mean.shape)] == [0] else None] * 2
