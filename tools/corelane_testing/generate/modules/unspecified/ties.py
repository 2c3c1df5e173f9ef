"""Results that depend on the order of equal elements, or of NaN."""

from typing import Any

import torch

from corelane_testing.generate.modules.unspecified.table import aten, unspecified

_TIES = "the index among tied values is unspecified"
_REPEATS = "the last of several writes to one element is unspecified"


def _has_repeats(x: torch.Tensor, dim: int = -1) -> bool:
    ordered = torch.atleast_1d(x).sort(dim).values.movedim(dim, 0)
    return bool(((ordered[1:] == ordered[:-1]) | ordered[:-1].isnan()).any())


@unspecified(_TIES, aten.topk, aten.kthvalue)
def _selects_among_ties(x: torch.Tensor, k: int, dim: int = -1, *_: Any, **__: Any) -> bool:
    return _has_repeats(x, dim)


@unspecified(_TIES, aten.median, aten.nanmedian)
def _middle_is_tied(x: torch.Tensor, dim: int | None = None, *_: Any, **__: Any) -> bool:
    return dim is not None and _has_repeats(x, dim)


@unspecified("the mode is unspecified among ties and NaN", aten.mode)
def _mode_is_ambiguous(x: torch.Tensor, dim: int = -1, *_: Any, **__: Any) -> bool:
    return _has_repeats(x, dim) or bool(x.isnan().any())


@unspecified("the order of slices that hold NaN is undefined", aten.unique_dim)
def _orders_nan(x: torch.Tensor, *_: Any, **__: Any) -> bool:
    return bool(x.isnan().any())


@unspecified(_REPEATS, aten.scatter, aten.scatter_, aten.index_copy, aten.index_copy_)
def _scatters_twice(x: torch.Tensor, dim: int, index: torch.Tensor, *_: Any, **kwargs: Any) -> bool:
    return "reduce" not in kwargs and _has_repeats(index, dim if index.ndim > 1 else 0)


@unspecified(_REPEATS, aten.index_put, aten.index_put_)
def _puts_twice(x: Any, indices: Any, values: Any, accumulate: bool = False, **_: Any) -> bool:
    places = torch.arange(x.numel()).view(x.shape)
    return not accumulate and _has_repeats(aten.index(places, indices).flatten())
