"""Activation functions. The others decompose into these and arithmetic."""

from typing import Any

import numpy as np

from corelane.ir import builder as b
from corelane.ir.builder import Tensor
from corelane.ir.builder.fused import hard_sigmoid
from corelane_torch.lowerings.common import as_vector, like
from corelane_torch.lowerings.registry import aten, lowers

lowers(aten.relu.default)(b.relu)
lowers(aten.silu.default)(b.silu)
lowers(aten.gelu.default)(b.gelu)
lowers(aten.sigmoid.default, promote="x")(b.sigmoid)
lowers(aten.hardsigmoid.default, promote="input")(hard_sigmoid)


@lowers(aten.leaky_relu.default, promote="x negative_slope")
def leaky_relu(x: Tensor, negative_slope: Tensor) -> Tensor:
    return b.where(x > 0, x, x * negative_slope)


@lowers(aten.elu.default, promote="x", widen=True)
def elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return b.where(x > 0, x * scale, b.expm1(x * input_scale) * (alpha * scale))


@lowers(aten.hardswish.default, promote="x", widen=True)
def hardswish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x)


@lowers(aten.softplus.default, promote="x", widen=True)
def softplus(x: Tensor, beta: float = 1, threshold: float = 20) -> Tensor:
    # Never `exp` of a positive number: hardware that computes in fp16 overflows from 11.1 on.
    scaled = x if beta == 1 else x * beta
    smooth = b.relu(scaled) + b.log1p(b.exp(-abs(scaled)))
    return b.where(scaled > threshold, x, smooth if beta == 1 else smooth / beta)


@lowers(aten.mish.default, promote="x", widen=True)
def mish(x: Tensor) -> Tensor:
    return x * b.tanh(softplus(x))


@lowers(aten.softmax.int, aten._softmax.default, promote="x")
def softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    return like(b.softmax(as_vector(x), dim), x)


@lowers(aten._safe_softmax.default, promote="x")
def safe_softmax(x: Tensor, dim: int) -> Tensor:
    is_fully_masked = like(b.all(as_vector(x) == -np.inf, dim, keepdims=True), x)
    return b.where(is_fully_masked, 0, softmax(x, dim))


@lowers(aten.log_softmax.int, aten._log_softmax.default, promote="x")
def log_softmax(x: Tensor, dim: int, half_to_float: bool = False) -> Tensor:
    return like(b.log_softmax(as_vector(x), axis=dim % max(x.ndim, 1)), x)


@lowers(
    *(aten.dropout.default, aten.feature_dropout.default),
    *(aten.alpha_dropout.default, aten.feature_alpha_dropout.default),
)
def dropout(x: Tensor, p: float, train: bool) -> Any:
    return NotImplemented if p and train else x
