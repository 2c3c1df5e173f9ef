"""Calls of the built-in composites that units fuse. A composite declares no operand types."""

from collections.abc import Callable
from typing import TypeAlias

from corelane.ir import builder as b
from corelane_testing.generate.programs.operands import Chooser

Shape: TypeAlias = tuple[int, ...]
New: TypeAlias = Callable[..., b.Tensor]
"""Makes a tensor of the given sizes, with the dtype of the layer's input."""


def _layer_norm(x: b.Tensor, shape: Shape, new: New, choose: Chooser) -> b.Tensor:
    return b.layer_norm(x, new(shape[-1]), new(shape[-1]), axes=[x.ndim - 1], eps=1e-5)


def _rms_norm(x: b.Tensor, shape: Shape, new: New, choose: Chooser) -> b.Tensor:
    return b.rms_norm(x, new(shape[-1]), axes=-1, eps=1e-5)


def _group_norm(x: b.Tensor, shape: Shape, new: New, choose: Chooser) -> b.Tensor:
    channels = shape[1]
    groups = choose.one_of([n for n in range(1, channels + 1) if channels % n == 0])
    weight, bias = new(channels), new(channels)
    return b.group_norm(x, weight, bias, num_groups=groups, num_channels=channels, eps=1e-5)


def _log_softmax(x: b.Tensor, shape: Shape, new: New, choose: Chooser) -> b.Tensor:
    return b.log_softmax(x, axis=choose.one_of(range(x.ndim)))


def _attention(x: b.Tensor, shape: Shape, new: New, choose: Chooser) -> b.Tensor:
    batch, heads, queries, width = shape
    key_heads, keys = choose.one_of((1, heads)), choose.one_of((1, queries, queries + 3))
    key, value = (new(batch, key_heads, keys, width) for _ in range(2))
    masks = None, None, new(queries, keys), b.constant(choose.random.random((queries, keys)) < 0.7)
    mask, is_causal = choose.one_of(masks), choose.chance(0.3)
    return b.scaled_dot_product_attention(x, key, value, mask, is_causal=is_causal)


LAYERS: dict[str, tuple[int | None, Callable[[b.Tensor, Shape, New, Chooser], b.Tensor]]] = {
    "floor": (None, lambda x, *_: b.floor(x)),
    "ceil": (None, lambda x, *_: b.ceil(x)),
    "layer_norm": (3, _layer_norm),
    "rms_norm": (3, _rms_norm),
    "group_norm": (4, _group_norm),
    "log_softmax": (2, _log_softmax),
    "scaled_dot_product_attention": (4, _attention),
}
"""By name: the rank of the input, and a function that calls the composite on it."""
