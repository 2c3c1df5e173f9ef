"""The backward ops of Core ATen that torch cannot decompose."""

import math
from collections.abc import Sequence

from corelane.ir import builder as b
from corelane.ir.builder import Tensor
from corelane_torch.lowerings.common import per_axis, static
from corelane_torch.lowerings.convolution import conv, conv_transpose
from corelane_torch.lowerings.pooling import adaptive_bounds, average_divisor, sliding_axes
from corelane_torch.lowerings.registry import aten, lowers


@lowers(aten.convolution_backward.default)
def convolution_backward(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: object,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    wanted: Sequence[bool],
) -> list[Tensor | None]:
    rank = x.ndim - 2
    stride, padding, dilation = (per_axis(n, rank) for n in (stride, padding, dilation))
    if transposed:
        of_input = conv(gradient, weight, None, stride, padding, dilation, groups)
    else:
        # Pad for the trailing rows that no window covers. There are fewer than a stride of them.
        spread = conv_transpose(gradient, weight, None, stride, [0], [0], groups, dilation)
        of_input = b.pad(spread, [(0, s + p) for s, p in zip(stride, padding, strict=True)])
    starts = [0] * rank if transposed else padding
    window = {2 + i: slice(start, start + b.size(x, 2 + i)) for i, start in enumerate(starts)}

    # The weight's gradient is a convolution too, with the batch and channel axes swapped.
    images, kernels = (gradient, x) if transposed else (x, gradient)
    batch, channels, *space = b.sizes(images)
    grouped = b.reshape(images, [batch, groups, static(channels, "the channels") // groups, *space])
    swapped = b.flatten(b.swapaxes(grouped, 0, 2), 1, 3)
    of_weight = conv(swapped, b.swapaxes(kernels, 0, 1), None, dilation, padding, stride, groups)
    taps = {axis: slice(b.size(weight, axis)) for axis in range(2, x.ndim)}

    results = (
        b.read_window(of_input, window),
        b.swapaxes(b.read_window(of_weight, taps), 0, 1),
        b.sum(gradient, [0, *range(2, x.ndim)]),
    )
    return [
        result if is_wanted else None for result, is_wanted in zip(results, wanted, strict=True)
    ]


def _spread(shares: Tensor, x: Tensor, bounds: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """Add each window's share to the elements between its (start, end) on the last two axes."""
    positions = (b.arange(b.size(x, axis)) for axis in (-2, -1))
    rows, columns = (
        ((start[:, None] <= here) & (here < end[:, None])).astype(shares.dtype)
        for (start, end), here in zip(bounds, positions, strict=True)
    )

    def spread(values: Tensor) -> Tensor:
        return b.swapaxes(rows, 0, 1) @ values.astype(shares.dtype) @ columns

    # In a product with the zeros above, inf and NaN would reach every element.
    total = spread(b.where(abs(shares) < math.inf, shares, 0))
    for sign in (1, -1):
        total += b.where(
            spread(~(shares * sign < math.inf)) > 0, sign * math.inf, b.full_like(total, 0)
        )
    return total


@lowers(aten.avg_pool2d_backward.default, promote="gradient", widen=True)
def avg_pool_backward(
    gradient: Tensor,
    x: Tensor,
    window: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    axes = sliding_axes(b.with_rank(x, 4), window, stride, padding, 1, ceil_mode)
    divisor = divisor_override or average_divisor(axes, count_include_pad)
    bounds = [(axis.starts(), axis.starts() + axis.window) for axis in axes]
    return _spread(gradient / b.asarray(divisor, gradient.dtype), x, bounds)


@lowers(aten._adaptive_avg_pool2d_backward.default, promote="gradient", widen=True)
def adaptive_avg_pool_backward(gradient: Tensor, x: Tensor) -> Tensor:
    bounds = [adaptive_bounds(b.size(x, axis), b.size(gradient, axis)) for axis in (-2, -1)]
    heights, widths = ((end - start).astype(gradient.dtype) for start, end in bounds)
    return _spread(gradient / (heights[:, None] * widths), x, bounds)
