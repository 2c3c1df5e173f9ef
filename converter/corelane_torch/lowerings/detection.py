"""torchvision's ops for object detection: `nms`, `roi_align` and `deform_conv2d`."""

from itertools import product

import numpy as np

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane_torch.lowerings.registry import lowers


@lowers("torchvision.nms.default")
def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    """Each iteration keeps the best box that is left, and drops the ones that overlap it."""
    if boxes.shape[0] == 0:
        return b.arange(0)
    order = b.argsort(scores, 0, descending=True)
    boxes, ranks = b.take(b.widen(boxes), order, 0), b.positions(order, 0)
    starts, ends = boxes[:, :2], boxes[:, 2:]
    areas = b.prod(ends - starts, 1)

    def keep_best(left: Tensor, kept: Tensor) -> list[Tensor]:
        best = b.argmax(left, 0)
        start, end, area = (b.take(x, best, 0) for x in (starts, ends, areas))
        shared = b.prod(b.relu(b.minimum(ends, end) - b.maximum(starts, start)), 1)
        overlaps = shared / (area + areas - shared) > _rounded_down(threshold, boxes)
        return [left & ~overlaps & (ranks != best), kept | (ranks == best)]

    start = [b.full_like(order, value, dtypes.bool_) for value in (True, False)]
    _, kept = b.while_loop(lambda left, _: b.any(left), keep_best, start)
    return b.take(order, b.argwhere(kept)[:, 0], 0)


def _rounded_down(threshold: float, like: Tensor) -> float:
    """torchvision compares in float64. `x > threshold` needs the float below it to do the same."""
    nearest = like.dtype.type(threshold)
    return float(np.nextafter(nearest, -np.inf) if float(nearest) > threshold else nearest)


def _bilinear(images: Tensor, image: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Sample `images`, of shape (count, height, width, channels), with zeros outside them.

    The three coordinates broadcast, and the result has one more axis for the channels.
    """

    def neighbours(position: Tensor, length: Size) -> list[tuple[Tensor, Tensor, Tensor]]:
        taps = []
        for offset in (0, 1):
            index = b.floor(position) + offset
            is_inside = (index > -1) & (index < b.asarray(length, index.dtype))
            weight = b.where(is_inside, 1 - abs(position - index), 0)
            taps.append((b.where(is_inside, index, 0).astype(dtypes.int32), weight, is_inside))
        return taps

    terms = []
    for corner in product(neighbours(y, b.size(images, 1)), neighbours(x, b.size(images, 2))):
        (row, row_weight, has_row), (column, column_weight, has_column) = corner
        # A weight of 0 would not hide inf or NaN.
        values = b.where(
            (has_row & has_column)[..., None], b.gather(images, [image, row, column]), 0
        )
        terms.append(values * (row_weight * column_weight)[..., None])
    return sum(terms[1:], terms[0])


@lowers("torchvision.roi_align.default", promote="x rois", widen=True)
def roi_align(
    x: Tensor, rois: Tensor, scale: float, height: Size, width: Size, samples: int, aligned: bool
) -> Tensor:
    """Each iteration adds one sample to every bin, so it needs no more memory than the result."""
    if rois.shape[0] == 0:
        return b.full([0, b.size(x, 1), height, width], 0, x.dtype)
    images, image = b.moveaxis(x, 1, -1), rois[:, 0, None, None].astype(dtypes.int32)
    corners = rois[:, 1:] * scale - (0.5 if aligned else 0)
    starts, extents = corners[:, :2], corners[:, 2:] - corners[:, :2]
    bins = b.stack([b.asarray(n, x.dtype) for n in (width, height)])
    steps = (extents if aligned else b.maximum(extents, 1)) / bins
    grid = b.full_like(steps, samples) if samples > 0 else b.relu(b.ceil(steps))
    counts = grid.astype(dtypes.int32)
    totals = counts[:, 0] * counts[:, 1]

    def coordinates(side: int, count: Size, sample: Tensor) -> tuple[Tensor, Tensor]:
        start, step, parts = (y[:, side, None] for y in (starts, steps, b.maximum(grid, 1)))
        within = (sample[:, None].astype(x.dtype) + 0.5) * step / parts
        position = start + b.arange(count).astype(x.dtype) * step + within
        length = b.asarray(b.size(x, 3 - side), x.dtype)
        return b.clip(position, 0, length - 1), (position >= -1) & (position <= length)

    def add_sample(index: Tensor, total: Tensor) -> list[Tensor]:
        columns = b.maximum(counts[:, 0], 1)
        xs, has_x = coordinates(0, width, index % columns)
        ys, has_y = coordinates(1, height, index // columns)
        counted = has_y[:, :, None] & has_x[:, None] & (index < totals)[:, None, None]
        values = _bilinear(images, image, ys[:, :, None], xs[:, None])
        return [total + b.where(counted[..., None], values, 0)]

    zeros = b.full([b.size(rois, 0), height, width, b.size(x, 1)], 0, x.dtype)
    (total,) = b.for_each(b.amax(b.pad(totals, [(0, 1)])), add_sample, [zeros])
    return b.moveaxis(total, -1, 1) / b.along(b.maximum(totals, 1).astype(x.dtype), 0, 4)


@lowers("torchvision.deform_conv2d.default", promote="x weight offsets mask bias", widen=True)
def deform_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    mask: Tensor,
    bias: Tensor,
    stride_y: int,
    stride_x: int,
    padding_y: int,
    padding_x: int,
    dilation_y: int,
    dilation_x: int,
    groups: int,
    offset_groups: int,
    uses_mask: bool,
) -> Tensor:
    (batch, channels, *space), (filters, depth, *window) = b.sizes(x), b.sizes(weight)
    height, width = b.sizes(offsets)[2:]
    count, taps = batch * offset_groups, b.product(window)
    images = b.moveaxis(b.reshape(x, [count, channels // offset_groups, *space]), 1, -1)
    shifts = b.reshape(offsets, [count, taps, 2, height, width])
    tap = b.arange(taps)[:, None, None]
    ys = tap // window[1] * dilation_y + (b.arange(height) * stride_y - padding_y)[:, None]
    xs = tap % window[1] * dilation_x + (b.arange(width) * stride_x - padding_x)
    patches = _bilinear(
        images,
        b.along(b.arange(count), 0, 4),
        ys.astype(x.dtype) + shifts[:, :, 0],
        xs.astype(x.dtype) + shifts[:, :, 1],
    )
    if uses_mask:
        patches *= b.reshape(mask, [count, taps, height, width, 1])
    columns = b.reshape(b.moveaxis(patches, -1, 1), [batch, groups, depth * taps, height * width])
    result = b.reshape(weight, [groups, filters // groups, depth * taps]) @ columns
    return b.reshape(result, [batch, filters, height, width]) + b.along(bias, 1, 4)
