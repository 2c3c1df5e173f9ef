"""The operands on which a PyTorch op has no single right answer.

PyTorch's own devices disagree on these, so a unit need not agree with its CPU kernels.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

aten = torch.ops.aten

FATAL = "embedding_bag"
"""PyTorch does not check the operands of ops with this in their name, and may kill the process."""

Rule = Callable[..., Any]
_RULES: dict[Any, tuple[Rule, str]] = {}
_MAX_MODE = 2
_FLOAT32 = torch.finfo(torch.float32)


def why_unspecified(op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str | None:
    """Why the op's result on these arguments is not specified, or `None` if it is."""
    rule, reason = _RULES.get(op.overloadpacket, (None, None))
    return reason if rule and rule(*args, **kwargs) else None


def _unspecified(reason: str, *ops: Any) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, (rule, reason)))
        return rule

    return register


def _has_repeats(x: torch.Tensor, dim: int = -1) -> bool:
    ordered = torch.atleast_1d(x).sort(dim).values.movedim(dim, 0)
    return bool(((ordered[1:] == ordered[:-1]) | ordered[:-1].isnan()).any())


_TIES = "the index among tied values is unspecified"


@_unspecified(_TIES, aten.topk, aten.kthvalue)
def _selects_among_ties(x: torch.Tensor, k: int, dim: int = -1, *_: Any, **__: Any) -> bool:
    return _has_repeats(x, dim)


@_unspecified(_TIES, aten.median, aten.nanmedian)
def _middle_is_tied(x: torch.Tensor, dim: int | None = None, *_: Any, **__: Any) -> bool:
    return dim is not None and _has_repeats(x, dim)


@_unspecified("the mode is unspecified among ties and NaN", aten.mode)
def _mode_is_ambiguous(x: torch.Tensor, dim: int = -1, *_: Any, **__: Any) -> bool:
    return _has_repeats(x, dim) or bool(x.isnan().any())


_REPEATS = "the last of several writes to one element is unspecified"


@_unspecified(_REPEATS, aten.scatter, aten.scatter_, aten.index_copy, aten.index_copy_)
def _scatters_twice(x: torch.Tensor, dim: int, index: torch.Tensor, *_: Any, **kwargs: Any) -> bool:
    return "reduce" not in kwargs and _has_repeats(index, dim if index.ndim > 1 else 0)


@_unspecified(_REPEATS, aten.index_put, aten.index_put_)
def _puts_twice(x: torch.Tensor, indices: Any, values: Any, accumulate: bool = False) -> bool:
    return not accumulate and _has_repeats(
        aten.index(torch.arange(x.numel()).view(x.shape), indices).flatten()
    )


@_unspecified("a cast to an integer that cannot hold the value is undefined", aten._to_copy)
def _casts_out_of_range(x: torch.Tensor, *, dtype: torch.dtype | None = None, **_: Any) -> bool:
    if not x.is_floating_point() or dtype in (None, torch.bool):
        return False
    if dtype.is_floating_point or dtype.is_complex:
        return False
    limits = torch.iinfo(dtype)
    return not ((x > limits.min - 1.0) & (x < limits.max + 1.0)).all()


@_unspecified("a search in unsorted values is undefined", aten.searchsorted)
def _searches_unsorted(ordered: torch.Tensor, *_: Any, sorter: Any = None, **__: Any) -> bool:
    ordered = ordered if sorter is None else ordered.gather(-1, sorter)
    return bool(ordered.isnan().any() or (ordered[..., 1:] < ordered[..., :-1]).any())


@_unspecified("a search in unsorted values is undefined", aten.bucketize)
def _buckets_are_unsorted(x: Any, boundaries: torch.Tensor, **_: Any) -> bool:
    return bool(_searches_unsorted(boundaries))


@_unspecified(
    "squares leave the range of float32, which only PyTorch's CPU kernels exceed",
    *(aten.var, aten.std, aten.var_mean, aten.std_mean, aten.linalg_vector_norm, aten.norm),
    *(aten.native_layer_norm, aten.native_group_norm, aten.native_batch_norm),
)
def _squares_leave_float32(x: torch.Tensor, *_: Any, **__: Any) -> bool:
    squares = x[x.isfinite() & (x != 0)].abs().double() ** 2
    return bool(squares.sum() > _FLOAT32.max or (squares < _FLOAT32.tiny).any())


_FACTORS = "whether a sum of products is infinite or NaN depends on how it is factored"


@_unspecified(_FACTORS, aten._scaled_dot_product_flash_attention_for_cpu)
def _attends_to_infinity(query: Any, key: Any, value: torch.Tensor, *_: Any, **__: Any) -> bool:
    return bool(value.isinf().any())


@_unspecified(_FACTORS, aten._trilinear, aten._softmax_backward_data)
def _has_an_infinite_factor(*operands: Any, **_: Any) -> bool:
    return any(isinstance(x, torch.Tensor) and x.isinf().any() for x in operands)


@_unspecified(
    "bags are undefined if their offsets decrease, and so is their maximum of NaN",
    *(aten._embedding_bag, aten._embedding_bag_forward_only),
)
def _has_bad_bags(
    weight: Any, indices: Any, offsets: Any, scale: bool = False, mode: int = 0, *_: Any, **__: Any
) -> bool:
    return bool((offsets[1:] < offsets[:-1]).any() or (mode == _MAX_MODE and weight.isnan().any()))


@_unspecified(
    "a sample at NaN or infinity is undefined", aten.grid_sampler_2d, aten.grid_sampler_3d
)
def _samples_nowhere(x: torch.Tensor, grid: torch.Tensor, *_: Any, **__: Any) -> bool:
    return not grid.isfinite().all()


@_unspecified("whether a product overflows depends on its order", aten.prod, aten.cumprod)
def _product_leaves_float32(x: torch.Tensor, dim: int | None = None, *_: Any, **__: Any) -> bool:
    logs = x.abs().double().log().nan_to_num(0, 0, 0)
    extremes = (side.sum(dim).abs() for side in (logs.clamp(min=0), logs.clamp(max=0)))
    return x.is_floating_point() and any((n > -math.log(_FLOAT32.tiny)).any() for n in extremes)
