"""Convolutions and pools."""

import math
from typing import Any

import numpy as np
from onnx_ir import Value

from corelane.compiler.partition import NoKernelError
from corelane.ir import dtypes, ops
from corelane.units.cpu.onnx.graph import dtype_of
from corelane.units.cpu.onnx.rules.table import is_float, rule
from corelane.units.cpu.onnx.subgraph import Subgraph


def _unpadded(
    g: Subgraph, x: Value, fill: float, limit: list[int] | None = None
) -> tuple[Any, Any]:
    """The input before a `pad` of its spatial axes with `fill`, and that padding as ONNX's."""
    none = x, [0] * (2 * len(g.shape(0)) - 4)
    pad = g.fusable(0, ops.Pad)
    if pad is None or pad.mode != "constant" or g.module.constant_value(pad.operands[2]) != fill:
        return none
    amounts = ops.known_elements(pad.operands[1])
    pads = amounts[4::2] + amounts[5::2]
    if amounts[:4] != [0] * 4 or None in pads:
        return none
    if limit and any((n or 0) >= k for n, k in zip(pads, 2 * limit, strict=True)):
        return none
    return g.cast(g.value(pad.operands[0]), dtype_of(x)), pads


@rule(ops.Conv2d, ops.Conv3d)
def conv(
    g: Subgraph, x: Value, weight: Value, stride: list[int], dilation: list[int], groups: int
) -> Any:
    x, pads = _unpadded(g, x, 0)
    return g("Conv", x, weight, strides=stride, dilations=dilation, group=groups, pads=pads)


@rule(ops.ConvTranspose2d, ops.ConvTranspose3d)
def conv_transpose(
    g: Subgraph,
    x: Value,
    weight: Value,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    output_padding: list[int],
    groups: int,
) -> Any:
    if any(extra >= step for extra, step in zip(output_padding, stride, strict=True)):
        raise NoKernelError("ONNX Runtime's output padding must be less than the stride")
    geometry: dict[str, Any] = {"strides": stride, "pads": 2 * padding, "dilations": dilation}
    return g("ConvTranspose", x, weight, **geometry, output_padding=output_padding, group=groups)


@rule(ops.SumPool2d, ops.SumPool3d)
def sum_pool(
    g: Subgraph, x: Value, window: list[int], stride: list[int], dilation: list[int]
) -> Any:
    count = math.prod(window)
    if count.bit_count() == 1:
        mean = g("AveragePool", x, kernel_shape=window, strides=stride, dilations=dilation)
        return g("Mul", mean, count)
    # The mean times any other count is rounded twice, so a sum of integers would not be one.
    if channels := g.shape(0)[1]:
        ones = g.constant(np.ones([channels, 1, *window]), dtype_of(x))
        return conv(g, x, ones, stride, dilation, channels)
    # Groups must be static, so the channels become a spatial axis.
    ones = g.constant(np.ones([1, 1, 1, *window]), dtype_of(x))
    total = g("Conv", g("Unsqueeze", x, [1]), ones, strides=[1, *stride], dilations=[1, *dilation])
    return g("Squeeze", total, [1])


@rule(ops.MaxPool2d, ops.MaxPool3d)
def max_pool(
    g: Subgraph,
    x: Value,
    window: list[int],
    stride: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> Any:
    # The kernel is wrong for a window of only padding, which a dilated one can be.
    limit = [size if step == 1 else 1 for size, step in zip(window, dilation, strict=True)]
    x, pads = _unpadded(g, x, dtypes.lowest(dtype_of(x)), limit)
    geometry: dict[str, Any] = {
        "kernel_shape": window,
        "strides": stride,
        "dilations": dilation,
        "pads": pads,
    }
    largest = g("MaxPool", x, **geometry)
    if not is_float(x):
        return largest
    # The kernel skips NaN, and starts from the lowest finite number rather than from -inf.
    if g.origin_of(x) is ops.Relu and (channels := g.shape(0)[1]):
        # With nothing negative, this is NaN beside a NaN and else 0. It keeps the blocked layout.
        minus = g.constant(np.full([channels, 1, *window], -1), dtype_of(x))
        return g("Add", largest, g("Relu", g("Conv", x, minus, group=channels, **geometry)))
    above, nan = (
        g.cast(y, dtype_of(x)) for y in (g.test("Greater", x, -np.inf), g.test("IsNaN", x))
    )
    worst = g("MaxPool", g("Add", above, g("Mul", nan, 2)), **geometry)
    largest = g("Where", g.test("Equal", worst, 0), -np.inf, largest)
    return g("Where", g.test("Greater", worst, 1), np.nan, largest)
