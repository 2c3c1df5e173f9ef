"""Recognise `softmax(q @ k.mT * scale + mask) @ v`, where nothing else needs the weights."""

from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.passes.patterns import before_cast, either_way, number, operands, times_number
from corelane.passes.rewrite import behind_views, producer, rewrite, setting

_ABSORBS_SCORES = -1e30
"""To add this to a score is to replace the score with it."""


class _Mask(NamedTuple):
    """A bias to add; or a condition that `hides` the scores or keeps them, and their `fill`."""

    value: SSAValue
    fill: float | None = None
    hides: bool = True

    def build(self, dtype: dtypes.DType) -> Tensor:
        if self.fill is None:
            return Tensor(self.value)
        visible = ~Tensor(self.value) if self.hides else Tensor(self.value)
        return visible if self.fill == -np.inf else b.where(visible, b.asarray(0, dtype), self.fill)

    def may_blind(self, module: Module) -> bool:
        """Whether some query might have a score of -inf for every key."""
        if self.fill not in (None, -np.inf):
            return False
        if (values := module.constant_value(self.value)) is not None:
            hidden = values == (-np.inf if self.fill is None else self.hides)
            return bool(np.atleast_1d(hidden).all(-1).any())
        choices = [number(x) for x in operands(behind_views(self.value), ops.Where)[1:]]
        return not choices or None in choices or -np.inf in choices


def raise_attention(module: Module) -> None:
    rewrite(module, ops.Matmul, lambda op: _attention(module, *op.operands), raising=True)


def _attention(module: Module, given: SSAValue, value: SSAValue) -> Tensor | None:
    weights = _before_regrouping(given)
    softmax, (shape, dtype) = producer(before_cast(weights), ops.Softmax), spec_of(weights)
    if not softmax or setting(softmax, "axis") not in (-1, len(shape) - 1) or len(shape) > 4:
        return None
    masked = before_cast(softmax.operands[0])
    scaled, found = _without_mask(masked)
    scores, scale = times_number(scaled)
    product = _before_regrouping(scores)
    if not (pair := operands(product, ops.Matmul)) or not 0 < scale < np.inf:
        return None
    steps = given, weights, softmax.result, masked, scaled, scores, product
    is_wide = spec_of(softmax.result).dtype in (dtype, dtypes.float32) and dtype != dtypes.float64
    if not (all(x.has_one_use() for x in steps) and is_wide and spec_of(scores) == (shape, dtype)):
        return None
    q, k = (_regrouped(Tensor(x), product, scores) for x in pair)
    v = _regrouped(Tensor(value), given, weights)
    if q is None or k is None or v is None or not _line_up(q, k, v):
        return None
    # In float16 a sum with the lowest value rounds coarsely, which shows in a row that is all such.
    if dtype == dtypes.float16 and found and found.fill != -np.inf:
        return None

    mask = found.build(dtype) if found else None
    q, k, v = (b.with_rank(x, 4) for x in (q, b.swapaxes(k, -1, -2), v))
    result = b.scaled_dot_product_attention(q, k, v, mask, scale=float(np.float32(scale)))
    if found and mask is not None and found.may_blind(module):
        # The composite gives zeros where softmax gives NaN.
        hidden = ~mask if mask.dtype == dtypes.bool_ else mask == -np.inf
        result = b.where(b.all(b.with_rank(hidden, 1), -1, keepdims=True), np.nan, result)
    return _regrouped(b.squeeze(result, range(4 - len(shape))), weights, given)


def _before_regrouping(value: SSAValue) -> SSAValue:
    """Decomposed, a product of matrices has its batch axes merged before it and split after."""
    source, shape = operands(value, ops.Reshape), spec_of(value).shape
    is_static = bool(source) and None not in (*shape, *spec_of(source[0]).shape)
    return source[0] if is_static and spec_of(source[0]).shape[-2:] == shape[-2:] else value


def _regrouped(x: Tensor, old: SSAValue, new: SSAValue) -> Tensor | None:
    """`x` with the batch axes of `new`, if it has those of `old`."""
    if old is new:
        return x
    sizes = [*b.sizes(Tensor(new))[:-2], *b.sizes(x)[-2:]]
    return b.reshape(x, sizes) if x.shape[:-2] == spec_of(old).shape[:-2] else None


def _without_mask(value: SSAValue) -> tuple[SSAValue, _Mask | None]:
    for scores, bias in either_way(value, ops.Add):
        if operands(_before_regrouping(times_number(scores)[0]), ops.Matmul):
            return scores, _Mask(bias)
    if choice := operands(value, ops.Where):
        for scores, other, hides in ((choice[2], choice[1], True), (choice[1], choice[2], False)):
            if (fill := number(other)) is not None and fill < _ABSORBS_SCORES:
                return scores, _Mask(choice[0], fill, hides)
    return value, None


def _line_up(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Whether the products broadcast nothing, other than one key head over all the heads."""
    leading = q.shape[:-2]
    allowed = (leading, (*leading[:-1], 1)) if leading else ((),)
    return k.shape[:-2] == v.shape[:-2] and k.shape[:-2] in allowed
