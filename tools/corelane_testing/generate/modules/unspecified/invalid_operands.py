"""Operands that an op is not meant for, and that PyTorch's CPU kernel does not refuse."""

import math
import re
from typing import Any

import torch

from corelane_testing.generate.modules.unspecified.table import (
    BATCH_NORMS,
    FLOAT32,
    aten,
    is_not_finite,
    tensors_among,
    unspecified,
)

FATAL = re.compile(r"embedding_bag|\b(gcd|lcm)\b")
"""The names of the ops that such operands may make kill the process."""

_UNSORTED = "a search in unsorted values is undefined"
_NOWHERE = "a sample has no position, or one too far away for its arithmetic"
_PAST_THE_END = "PyTorch does not check an operand's size, and may read past its end"
_MAX_MODE = _REFLECTION = 2


@unspecified(_UNSORTED, aten.searchsorted)
def _searches_unsorted(ordered: torch.Tensor, *_: Any, sorter: Any = None, **__: Any) -> bool:
    ordered = ordered if sorter is None else ordered.gather(-1, sorter)
    return bool(ordered.isnan().any() or (ordered[..., 1:] < ordered[..., :-1]).any())


@unspecified(_UNSORTED, aten.bucketize)
def _buckets_are_unsorted(x: Any, boundaries: torch.Tensor, **_: Any) -> bool:
    return bool(_searches_unsorted(boundaries))


@unspecified(
    "a bag of negative length is undefined, and so is the maximum of one with NaN",
    *(aten._embedding_bag, aten._embedding_bag_forward_only),
)
def _has_bad_bags(
    weight: Any, indices: Any, offsets: Any, scale: bool = False, mode: int = 0, *_: Any, **__: Any
) -> bool:
    lengths = offsets.diff(append=offsets.new_tensor([len(indices)]))
    return bool((lengths < 0).any() or (mode == _MAX_MODE and weight.isnan().any()))


@unspecified("the lowest integer has no magnitude", aten.gcd, aten.lcm)
def _has_the_lowest_integer(*operands: torch.Tensor, **_: Any) -> bool:
    return any(x.dtype.is_signed and (x == torch.iinfo(x.dtype).min).any() for x in operands)


@unspecified(_NOWHERE, aten.grid_sampler_2d, aten.grid_sampler_3d)
def _samples_nowhere(x: Any, grid: Any, mode: int, padding: int, *_: Any, **__: Any) -> bool:
    return not (grid.abs() < (1 / FLOAT32.eps if padding == _REFLECTION else math.inf)).all()


@unspecified(_NOWHERE, "torchvision.roi_align")
def _names_no_image(x: torch.Tensor, rois: torch.Tensor, *_: Any, **__: Any) -> bool:
    return not ((rois[:, 0] > -1) & (rois[:, 0] < len(x))).all()


unspecified(_NOWHERE, "torchvision.roi_align", "torchvision.deform_conv2d")(is_not_finite)


@unspecified(_PAST_THE_END, aten.lu_unpack)
def _lacks_a_pivot(table: torch.Tensor, pivots: torch.Tensor, *_: Any, **__: Any) -> bool:
    return pivots.shape != (*table.shape[:-2], min(table.shape[-2:]))


@unspecified(_PAST_THE_END, *BATCH_NORMS)
def _lacks_a_channel(x: torch.Tensor, *others: Any, **_: Any) -> bool:
    return any(y.numel() != x.shape[1] for y in tensors_among(others))


@unspecified("rows that are in no group are uninitialised", aten._grouped_mm)
def _leaves_rows_out(x: torch.Tensor, y: Any, ends: Any = None, *_: Any, **__: Any) -> bool:
    return ends is not None and bool(ends[-1] != len(x) or (ends.diff() < 0).any() or ends[0] < 0)


@unspecified("a window of only padding has no index", aten.max_pool2d_with_indices_backward)
def _has_an_empty_window(gradient: Any, x: torch.Tensor, *geometry: Any, **_: Any) -> bool:
    return bool(aten.max_pool2d(torch.zeros_like(x), *geometry[:-1]).isinf().any())


@unspecified(
    "PyTorch's CPU kernel has a special case for an empty input",
    *(aten.addmv, aten.bincount, aten.convolution_backward),
)
def _is_empty(*operands: Any, **_: Any) -> bool:
    return any(not x.numel() for x in tensors_among(operands))


@unspecified(
    "PyTorch's CPU kernel skips NaN in some norms", aten._cdist_forward, aten._pdist_forward
)
def _has_no_distance(*arguments: Any, **_: Any) -> bool:
    order = next((p for p in arguments if not isinstance(p, torch.Tensor)), 2)
    return order in (0, math.inf) and is_not_finite(*arguments)


@unspecified("only PyTorch's CPU kernel ignores input_dtype", aten._softmax_backward_data)
def _changes_dtype(*arguments: Any, coarsest: torch.dtype, **_: Any) -> bool:
    return bool(arguments[-1] != coarsest)
