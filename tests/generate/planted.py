"""Lowerings with one planted fault each. All of them pass a plain op test of their example."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from corelane.ir import builder as b
from corelane_testing import Call, Domain, make_dynamic_shapes
from corelane_torch import TorchConverter


@dataclass
class Planted:
    op: str
    lowering: Any
    model: Any
    inputs: tuple
    elements: int
    """The most elements that the shrunk example may have, over all of its calls."""

    calls: int = 1
    options: dict = field(default_factory=dict)

    def converter(self):
        converter = TorchConverter()
        converter.register_torch_lowering(f"aten::{self.op}", allow_override=True)(self.lowering)
        return converter


X = torch.tensor([[0.3, -1.2, 0.8, 1.7], [1.1, 0.4, -0.6, -0.1], [-0.9, 1.4, 0.2, 0.6]])
Y = X.flip(0, 1) + 0.05
N, M = torch.tensor([7, 12, 5], dtype=torch.int32), torch.tensor([2, 5, 3], dtype=torch.int32)


def in_float32(lowering):
    """So that half precision does not show a second fault first."""

    def widened(x, *arguments):
        return lowering(x.astype(np.float32), *arguments).astype(x.dtype)

    return widened


def last_argmax(x, dim, keepdim):
    return b.sizes(x)[dim] - 1 - b.argmax(b.flip(x, [dim]), dim).astype(np.int32)


def one_pass_variance(x, dim, *, correction, keepdim):
    wide = x.astype(np.float32)
    mean = b.mean(wide, dim)
    return (b.mean(wide * wide, dim) - mean * mean).astype(x.dtype)


def sum_in_pairs(x, dim, keepdim):
    even = b.sizes(x)[1] // 2 * 2
    return b.sum(x[:, :even], dim)


def maximum_without_broadcast(x, y):
    shape = b.sizes(x)
    if y.shape != x.shape and None not in (*x.shape, *y.shape):
        y = b.reshape(b.tile(b.reshape(y, [-1]), [x.spec.size // y.spec.size]), shape)
    return b.maximum(x, y)


def softmax_over_longer_axes(x, dim, *_):
    """Takes an axis of size 1 for a batch axis that is to be skipped."""
    return b.softmax(x, dim - 1 if x.shape[dim] == 1 else dim)


class Ring(torch.nn.Module):
    """Keeps the last four rows."""

    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 1))
        self.register_buffer("count", torch.zeros(1, dtype=torch.int64))

    def forward(self, x):
        self.rows.index_copy_(0, self.count % 4, x)
        self.count += 1
        return self.rows.sum(0)


class Meter(torch.nn.Module):
    """Only a call of `add` leaves something for `drain` to get wrong."""

    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.zeros(1))

    def add(self, x):
        self.level += x
        return x.clone()

    def drain(self, x):
        self.level.copy_(torch.lerp(self.level, x, 0.5))
        return self.level.clone()


PLANTED = {
    "overflow in exp": Planted(
        "softplus.default", in_float32(lambda x, *_: b.log1p(b.exp(x))), F.softplus, (X,), 1
    ),
    "lost digits near zero": Planted(
        "expm1.default", in_float32(lambda x: b.exp(x) - 1), torch.expm1, (X,), 1
    ),
    "cancellation": Planted(
        "var.correction", one_pass_variance, lambda x: x.var(1, correction=0), (X,), 4
    ),
    "NaN is dropped": Planted("relu.default", lambda x: b.where(x > 0, x, 0), F.relu, (X,), 1),
    "infinity times zero": Planted(
        "where.self",
        lambda c, x, y: x * c.astype(x.dtype) + y * (~c).astype(x.dtype),
        torch.where,
        (X > 0, X, Y),
        3,
    ),
    "zero": Planted(
        "sign.default", lambda x: b.where(x < 0, b.constant(-1, x.dtype), 1), torch.sign, (X,), 1
    ),
    "the last of tied maxima": Planted(
        "argmax.default", last_argmax, lambda x: x.argmax(1), (X,), 2
    ),
    "halves round up": Planted(
        "round.default", in_float32(lambda x: b.floor(x + 0.5)), torch.round, (X,), 1
    ),
    "negative integers": Planted(
        "remainder.Tensor", lambda x, y: abs(x) % abs(y), torch.remainder, (N, M), 2
    ),
    "integers through floats": Planted(
        "maximum.default",
        lambda x, y: b.maximum(x.astype(np.float32), y.astype(np.float32)).astype(x.dtype),
        torch.maximum,
        (N, M),
        2,
    ),
    "the end of an integer range": Planted(
        "gt.Tensor", lambda x, y: x - y > 0, torch.gt, (N, M), 2, options={"dtypes": []}
    ),
    "an odd size": Planted("sum.dim_IntList", sum_in_pairs, lambda x: x.sum(1), (X,), 3),
    "past a tile": Planted(
        "amax.default",
        lambda x, dim, keepdim: b.amax(x[:, :64], dim),
        lambda x: x.amax(1),
        (X,),
        65,
        options={"dynamic_shapes": make_dynamic_shapes(x=["rows", "columns"])},
    ),
    "a size of 1": Planted(
        "softmax.int", softmax_over_longer_axes, lambda x: x.softmax(1), (X,), 2
    ),
    "a size of 0": Planted(
        "sum.dim_IntList",
        lambda x, dim, _: b.mean(x, dim) * b.asarray(b.sizes(x)[1], x.dtype),
        lambda x: x.sum(1),
        (X,),
        0,
    ),
    "half precision": Planted(
        "hypot.default",
        lambda x, y: b.sqrt(x * x + y * y),
        torch.hypot,
        (X.abs(), Y.abs()),
        2,
        options={"domains": dict.fromkeys([0, 1], Domain(min=0.05, max=1000))},
    ),
    "broadcasting": Planted("maximum.default", maximum_without_broadcast, torch.maximum, (X, Y), 6),
    "layout": Planted(
        "as_strided.default",
        lambda x, size, stride, offset: b.reshape(x, [-1])[:2],
        lambda x: x.as_strided([2], [1]),
        (X,),
        12,
    ),
    "the fifth call": Planted(
        "remainder.Scalar", lambda x, n: b.minimum(x, n - 1), Ring(), (X[:1, :1],), 5, calls=5
    ),
    "the order of entry points": Planted(
        "lerp.Scalar",
        lambda start, end, weight: end * weight,
        Meter(),
        (),
        2,
        calls=2,
        options={"calls": [Call((X[0, :1],), entry_point=name) for name in ("drain", "add")]},
    ),
}
