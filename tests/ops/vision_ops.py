"""torchvision's detection ops, or if it is not installed, stand-ins with the same names.

The stand-ins are plain loops over the definitions in torchvision's manual.
"""

import math
from importlib.util import find_spec
from itertools import product

import torch


def _nms(boxes, scores, threshold):
    def overlap(a, b):
        shared = (a[2:].minimum(b[2:]) - a[:2].maximum(b[:2])).relu().prod()
        return float(shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared))

    kept = []
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not any(overlap(boxes[other], boxes[index]) > threshold for other in kept):
            kept.append(index)
    return torch.tensor(kept, dtype=torch.int64)


def _sample(image, y, x):
    """Bilinear, with zeros outside the image."""
    rows, columns = (
        (1 - (torch.arange(n).float() - at).abs()).relu()
        for n, at in zip(image.shape[-2:], (y, x), strict=True)
    )
    return rows @ image @ columns


def _roi_align(images, rois, scale, height, width, samples, aligned):
    result = images.new_zeros(len(rois), images.shape[1], height, width)
    rows, columns = images.shape[2:]
    for out, roi in zip(result, rois, strict=True):
        left, top, right, bottom = (roi[1:] * scale - 0.5 * aligned).tolist()
        sides = [n if aligned else max(n, 1) for n in (bottom - top, right - left)]
        tall, wide = sides[0] / height, sides[1] / width
        down, across = (samples if samples > 0 else math.ceil(n) for n in (tall, wide))
        for i, j, p, q in product(*map(range, (height, width, down, across))):
            y, x = top + (i + (p + 0.5) / down) * tall, left + (j + (q + 0.5) / across) * wide
            if -1 <= y <= rows and -1 <= x <= columns:
                inside = min(max(y, 0), rows - 1), min(max(x, 0), columns - 1)
                out[:, i, j] += _sample(images[int(roi[0])], *inside) / (down * across)
    return result


def _deform_conv2d(x, weight, offsets, mask, bias, sy, sx, py, px, dy, dx, groups, parts, masked):
    rows, columns = weight.shape[2:]
    result = x.new_zeros(len(x), len(weight), *offsets.shape[2:])
    for n, i, j in product(*map(range, (len(x), *offsets.shape[2:]))):
        shifts = offsets[n, :, i, j].view(parts, rows, columns, 2)
        patch = x.new_zeros(parts, x.shape[1] // parts, rows, columns)
        for part, p, q in product(*map(range, (parts, rows, columns))):
            at = torch.tensor([i * sy - py + p * dy, j * sx - px + q * dx]) + shifts[part, p, q]
            patch[part, :, p, q] = _sample(x[n].chunk(parts)[part], *at)
        if masked:
            patch *= mask[n, :, i, j].view(parts, 1, rows, columns)
        patch = patch.flatten(0, 1)
        result[n, :, i, j] = torch.conv2d(patch, weight, bias, groups=groups).flatten()
    return result


def _define(name, parameters, kernel, shape):
    schema = f"({parameters}) -> Tensor"
    op = torch.library.custom_op(f"torchvision::{name}", kernel, mutates_args=(), schema=schema)
    op.register_fake(shape)


if find_spec("torchvision"):
    import torchvision  # noqa: F401
else:
    _define(
        "nms",
        "Tensor dets, Tensor scores, float iou_threshold",
        _nms,
        # Like torchvision's, this claims that at least two boxes are kept.
        lambda x, *_: x.new_empty(
            torch.library.get_ctx().new_dynamic_size(min=2), dtype=torch.int64
        ),
    )
    _define(
        "roi_align",
        "Tensor input, Tensor rois, float spatial_scale, SymInt pooled_height, "
        "SymInt pooled_width, int sampling_ratio, bool aligned",
        _roi_align,
        lambda x, rois, _, h, w, *__: x.new_empty(rois.shape[0], x.shape[1], h, w),
    )
    _define(
        "deform_conv2d",
        "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, "
        "SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, "
        "SymInt groups, SymInt offset_groups, bool use_mask",
        _deform_conv2d,
        lambda x, w, offsets, *_: x.new_empty(x.shape[0], w.shape[0], *offsets.shape[2:]),
    )

ops = torch.ops.torchvision
