"""Convolutions, plain and transposed, in one to three dimensions."""

from collections.abc import Sequence

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane_torch.lowerings.common import batched, per_axis
from corelane_torch.lowerings.registry import aten, lowers


def _add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + b.along(bias, 1, x.ndim)


def _conv_by_products(
    x: Tensor, weight: Tensor, stride: Sequence[int], dilation: Sequence[int], groups: int
) -> Tensor:
    """`b.conv` for a kernel of dynamic size, which the IR's op does not take.

    Each iteration gathers the patches for one row of the kernel, to limit the memory they take.
    """
    (batch, _, *space), (filters, depth, *window) = b.sizes(x), b.sizes(weight)
    geometry = list(zip(space, window, stride, dilation, strict=True))
    for n, k, _, d in geometry:
        b.require(n > d * (k - 1), "the kernel is larger than the padded input")
    counts = [(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in geometry]
    starts = [b.arange(count) * s for count, s in zip(counts, stride, strict=True)]
    inner, outputs = depth * b.product(window[1:]), b.product(counts)

    def add_row(row: Tensor, total: Tensor) -> list[Tensor]:
        patches = b.take(x, starts[0] + row * dilation[0], 2)
        for axis in range(1, len(window)):
            taps = b.arange(window[axis])[:, None] * dilation[axis] + starts[axis]
            patches = b.moveaxis(b.take(patches, taps, 2 * axis + 1), 2 * axis + 1, axis + 1)
        kernels = b.reshape(b.take(weight, row, 2), [groups, filters // groups, inner])
        product = b.widen(kernels) @ b.widen(b.reshape(patches, [batch, groups, inner, outputs]))
        return [total + product]

    zeros = b.full([batch, groups, filters // groups, outputs], 0, dtypes.accumulator(x.dtype))
    (total,) = b.for_each(window[0], add_row, [zeros])
    return b.reshape(total, [batch, filters, *counts]).astype(x.dtype)


@lowers(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default)
@lowers(aten.conv1d.padding, aten.conv2d.padding, aten.conv3d.padding)
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    stride, dilation = per_axis(stride, rank), per_axis(dilation, rank)
    if padding == "same":
        windows = b.sizes(weight)[2:]
        totals = [d * (k - 1) for k, d in zip(windows, dilation, strict=True)]
        widths = [(total // 2, total - total // 2) for total in totals]
    else:
        widths = [(n, n) for n in per_axis([0] if isinstance(padding, str) else padding, rank)]

    def apply(images: Tensor) -> Tensor:
        build = _conv_by_products if None in weight.shape[2:] else b.conv
        return _add_bias(build(b.pad(images, widths), weight, stride, dilation, groups), bias)

    return batched(apply, x, rank)


@lowers(aten.conv_transpose1d.default, aten.conv_transpose2d.input, aten.conv_transpose3d.input)
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> Tensor:
    rank = weight.ndim - 2
    s, p, d, extra = (per_axis(n, rank) for n in (stride, padding, dilation, output_padding))

    def apply(images: Tensor) -> Tensor:
        return _add_bias(b.conv_transpose(images, weight, s, p, d, extra, groups), bias)

    return batched(apply, x, rank)


@lowers(aten.convolution.default)
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Tensor:
    if transposed:
        return conv_transpose(x, weight, bias, stride, padding, output_padding, groups, dilation)
    return conv(x, weight, bias, stride, padding, dilation, groups)
