"""Raise `softmax(q @ k.mT * scale + mask) @ v` to attention, if nothing else uses the weights.

`masked_fill` is not matched: it replaces a NaN score, whereas adding a mask keeps it.

In half precision, adding a large finite mask rounds a score coarsely. That matters only for a query
that sees no key, but there the composite, which adds in float32, would give another answer.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import current
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.passes.attention_masks import has_a_zero_in_every_row, possible_values
from corelane.passes.patterns import before_cast, both_orders, operands, times_number
from corelane.passes.registry import register_pass
from corelane.passes.rewrite import behind_views, producer, rewrite, setting
from corelane.passes.symbolic_sizes import SymbolicSizes

_ABSORBING = -1e30
"""Added to any ordinary score, a value below this gives itself, in float32 too."""

_MAX_SCALE = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class _Match:
    build: Callable[[Callable[[Tensor], Tensor]], Tensor]
    """Builds the composite, applies the function to its result, and restores the batch axes."""

    product: ops.Op
    bias: SSAValue | None
    has_sinks: bool


@register_pass("raise-attention", positions=[250])
def raise_attention(module: Module) -> None:
    sizes = SymbolicSizes(module)

    def rule(op: ops.Op) -> Tensor | None:
        if not (found := _Matcher(sizes).match(op)):
            return None
        if not (bias := found.bias) or has_a_zero_in_every_row(module, sizes, bias):
            return found.build(lambda result: result)
        values = module.constant_value(bias)
        values = possible_values(bias) if values is None else values
        if spec_of(bias).dtype in dtypes.HALF and not _adds_as_in_float32(values):
            return None
        if values is not None and not (values == -np.inf).any():
            return found.build(lambda result: result)
        if found.has_sinks:
            return None
        # For a query that sees no key, the composite gives zeros where softmax gives NaN.
        sees_nothing = b.all(b.with_rank(Tensor(bias) == -np.inf, 1), -1, keepdims=True)
        return found.build(lambda result: b.where(sees_nothing, np.nan, result))

    rewrite(module, ops.Matmul, rule, raising=True)


@register_pass("branch-to-attention")
def branch_to_attention(module: Module) -> None:
    """Raise half-precision attention with any mask, in a branch for when every query sees a key."""
    sizes = SymbolicSizes(module)

    def rule(op: ops.Op) -> Tensor | None:
        found = _Matcher(sizes).match(op) if spec_of(op.result).dtype in dtypes.HALF else None
        if not (found and found.bias and found.product.parent is op.parent):
            return None
        all_see = b.all(b.any(b.with_rank(Tensor(found.bias) == 0, 1), -1))
        return b.cond(
            all_see, lambda: [found.build(lambda x: x)], lambda: _copy_path(found.product, op)
        )[0]

    rewrite(module, ops.Matmul, rule, raising=True)


def _adds_as_in_float32(values: np.ndarray | None) -> bool:
    if values is None:
        return False
    return bool(((values == 0) | (values.astype(np.float32) < _ABSORBING)).all())


def _copy_path(first: ops.Op, last: ops.Op) -> list[Tensor]:
    """Build copies of `first`, and of the ops up to `last` that depend on it."""
    copies: dict[SSAValue, SSAValue] = {}
    op, results = first, current().insert(first.clone(copies))
    while op is not last:
        assert isinstance(op.next_op, ops.Op)
        op = op.next_op
        if any(value in copies for value in op.operands):
            results = current().insert(op.clone(copies))
    return results


@dataclass(frozen=True)
class _Matcher:
    sizes: SymbolicSizes

    def match(self, op: ops.Op) -> _Match | None:
        given, value = op.operands
        if not operands(behind_views(before_cast(behind_views(given))), ops.Softmax):
            return None  # Most products stop here, before any size is analysed.
        weights = self._before_regrouping(given)
        shape, dtype = spec_of(weights)
        if not (2 <= len(shape) <= 4 and (found := self._softmax(before_cast(weights)))):
            return None
        softmax, masked, sinks = found
        scaled, bias = self._without_bias(masked := before_cast(masked))
        scores, scale = times_number(scaled)
        product = producer(self._before_regrouping(scores), ops.Matmul)
        if not product or not 0 < scale < np.inf or spec_of(scores) != (shape, dtype):
            return None
        steps = given, weights, softmax, masked, scaled, scores, product.result
        is_wide = spec_of(softmax).dtype in (dtype, dtypes.float32) and dtype != dtypes.float64
        if not (is_wide and all(x.has_one_use() for x in steps)):
            return None
        q, k = (self._regrouped(Tensor(x), product.result, scores) for x in product.operands)
        v = self._regrouped(Tensor(value), given, weights)
        if q is None or k is None or v is None or not _batch_axes_match(q, k, v):
            return None
        # The composite scales the query too, and does not round it to half precision.
        unscaled, factor = times_number(q.value)
        if 0 < factor * scale < _MAX_SCALE:
            q, scale = Tensor(unscaled), factor * scale

        def build(fix: Callable[[Tensor], Tensor]) -> Tensor:
            result = b.scaled_dot_product_attention(
                b.with_rank(q, 4),
                b.with_rank(b.swapaxes(k, -1, -2), 4),
                b.with_rank(v, 4),
                Tensor(bias) if bias else None,
                b.reshape(Tensor(sinks), [-1]) if sinks else None,
                scale=float(np.float32(scale)),
            )
            result = b.squeeze(fix(result), range(4 - len(shape)))
            return result if weights is given else _with_batch_of(Tensor(value), result)

        return _Match(build, product, bias, sinks is not None)

    def _softmax(self, weights: SSAValue) -> tuple[SSAValue, SSAValue, SSAValue | None] | None:
        """The softmax over the last axis, its scores, and the sinks that are appended to them."""
        cut = producer(weights, ops.Slice)
        softmax = producer(cut.operands[0] if cut else weights, ops.Softmax)
        last = -1, len(spec_of(weights).shape) - 1
        if not softmax or setting(softmax, "axis") not in last:
            return None
        if not cut:
            return softmax.result, softmax.operands[0], None
        join = producer(softmax.operands[0], ops.Concat)
        if not join or len(join.operands) != 3 or setting(join, "axis") not in last:
            return None
        _, scores, column = join.operands
        sinks = next(iter(operands(column, ops.BroadcastTo)), column)
        shape = spec_of(scores).shape
        is_per_head = len(shape) == 4 and shape[1] and spec_of(sinks).shape == (1, shape[1], 1, 1)
        drops_only_sinks = (
            spec_of(column).shape[-1] == 1
            and self.sizes.shape(weights) == self.sizes.shape(scores)
            and ops.known_elements(cut.operands[1])[-1] == 0
            and setting(cut, "strides")[-1] == 1
        )
        return (softmax.result, scores, sinks) if is_per_head and drops_only_sinks else None

    def _before_regrouping(self, value: SSAValue) -> SSAValue:
        """Look through the reshapes of batch axes that a decomposed matmul has around it."""
        source = next(iter(operands(value, ops.Reshape)), value)
        is_regrouped = source is not value and (
            self.sizes.shape(source)[-2:] == self.sizes.shape(value)[-2:]
        )
        return source if is_regrouped else value

    def _regrouped(self, x: Tensor, old: SSAValue, new: SSAValue) -> Tensor | None:
        """`x` with the batch axes of `new`, if it has those of `old`."""
        if old is new:
            return x
        if self.sizes.shape(x.value)[:-2] != self.sizes.shape(old)[:-2]:
            return None
        source = self._before_regrouping(x.value)
        if self.sizes.shape(source)[:-2] == self.sizes.shape(new)[:-2]:
            return Tensor(source)
        return _with_batch_of(Tensor(new), x)

    def _without_bias(self, value: SSAValue) -> tuple[SSAValue, SSAValue | None]:
        for scores, bias in both_orders(value, ops.Add):
            if operands(self._before_regrouping(times_number(scores)[0]), ops.Matmul):
                return scores, bias
        return value, None


def _with_batch_of(other: Tensor, x: Tensor) -> Tensor:
    return b.reshape(x, [*b.sizes(other)[:-2], *b.sizes(x)[-2:]])


def _batch_axes_match(q: Tensor, k: Tensor, v: Tensor) -> bool:
    """Whether the products broadcast nothing, except one key head over all query heads."""
    leading = q.shape[:-2]
    allowed = (leading, (*leading[:-1], 1)) if leading else ((),)
    return k.shape[:-2] == v.shape[:-2] and k.shape[:-2] in allowed
