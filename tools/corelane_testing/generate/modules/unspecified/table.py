"""The table of rules, and the predicates that several rules share."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload

aten, prims = torch.ops.aten, torch.ops.prims

FLOAT32 = torch.finfo(torch.float32)
BATCH_NORMS = aten.native_batch_norm, aten._native_batch_norm_legit, aten._batch_norm_with_update

Rule = Callable[..., Any]
"""Takes an op's arguments, with floats widened, the `op`, and the model's `coarsest` dtype."""

_RULES: dict[str, list[tuple[Rule, str]]] = defaultdict(list)


def unspecified(reason: str, *ops: Any) -> Callable[[Rule], Rule]:
    """Register a rule for these ops. Give an op of an optional library by name, as a string."""

    def register(rule: Rule) -> Rule:
        for op in ops:
            _RULES[str(op)].append((rule, reason))
        return rule

    return register


def why_unspecified(
    op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any], coarsest: torch.dtype
) -> str | None:
    """Why the op's result on these arguments is not specified, or `None` if it is."""
    for rule, reason in _RULES.get(str(op.overloadpacket), ()):
        if rule(*args, **kwargs, op=op, coarsest=coarsest):
            return reason
    return None


def tensors_among(values: Iterable[Any]) -> list[torch.Tensor]:
    """The values that are tensors."""
    return [x for x in values if isinstance(x, torch.Tensor)]


def is_not_finite(*operands: Any, **_: Any) -> bool:
    """Whether an operand holds NaN or an infinity."""
    return not all(x.isfinite().all() for x in tensors_among(operands))


def exceeds(x: torch.Tensor, dtype: torch.dtype) -> bool:
    """Whether a finite element of `x` is too large for `dtype`."""
    return x.is_floating_point() and bool((x.isfinite() & x.to(dtype).isinf()).any())
