"""An example, and the tensors in its calls."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from corelane.ir import dtypes
from corelane.ir.dtypes import Array
from corelane_testing.validate.calls import Call


@dataclass(frozen=True)
class Example:
    """Calls to make from the initial state."""

    calls: Sequence[Call]
    is_dynamic: bool = False
    """Whether they run on the conversion with dynamic sizes, or on one for their own shapes."""


def tensors_of(call: Call) -> list[torch.Tensor]:
    """The tensors among a call's inputs, in order."""
    return [x for x in tree_leaves(call.inputs) if isinstance(x, torch.Tensor)]


def map_tensors(call: Call, function: Callable[[torch.Tensor], torch.Tensor]) -> Call:
    """The call with each tensor replaced, in order. Each keeps the order of its axes in memory."""

    def replaced(old: torch.Tensor) -> torch.Tensor:
        new = function(old)
        if new.ndim != old.ndim or old.is_contiguous():
            return new.contiguous()
        return torch.empty_permuted(new.shape, old.dim_order(), dtype=new.dtype).copy_(new)

    return replace(call, inputs=tree_map_only(torch.Tensor, replaced, call.inputs))


def with_tensors(call: Call, tensors: Sequence[torch.Tensor]) -> Call:
    """The call with these in place of its own tensors."""
    remaining = iter(tensors)
    return map_tensors(call, lambda _: next(remaining))


def to_torch(array: Array, dtype: torch.dtype) -> torch.Tensor:
    """Copy an array into a tensor. `torch.from_numpy` alone does not take bfloat16."""
    return torch.from_numpy(np.array(array, dtypes.accumulator(array.dtype))).to(dtype)
