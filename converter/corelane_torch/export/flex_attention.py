"""`flex_attention` as plain tensor ops, with its two functions applied to every score at once."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex


def flex_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    score_mod: Callable[..., Tensor],
    block_mask: Sequence[Any],
    scale: float,
    kernel_options: object,
    score_operands: Sequence[Any] = (),
    mask_operands: Sequence[Any] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and each row's log-sum-exp and largest score, both in base 2.

    As in eager PyTorch, only the mask's function counts: its blocks are a hint for GPU kernels.
    """

    def modified(score: Tensor, *position: Tensor) -> Tensor:
        is_visible = block_mask[-1](*position, *mask_operands)
        return torch.where(is_visible, score_mod(score, *position, *score_operands), -math.inf)

    for axis in reversed(range(4)):
        modified = torch.vmap(modified, (0, *(0 if i == axis else None for i in range(4))))
    if query.shape[1] != key.shape[1]:
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value))
    wide = torch.promote_types(query.dtype, torch.float32)
    scores = query.to(wide) @ key.to(wide).mT * scale
    with TransformGetItemToIndex():
        scores = modified(scores, *(torch.arange(n) for n in scores.shape))
    output = torch._safe_softmax(scores, -1).to(query.dtype) @ value
    return output, scores.logsumexp(-1) / math.log(2), scores.amax(-1) / math.log(2)
