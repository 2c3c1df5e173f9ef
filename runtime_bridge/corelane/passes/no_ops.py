"""Remove reshapes, transposes, casts and multiplications that change nothing, and merge chains.

Casts are never merged, because a round trip through a narrower type is lossy.
"""

from xdsl.rewriter import Rewriter

from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.builder import Tensor
from corelane.ir.module import Module
from corelane.ir.types import Spec, spec_of, unify
from corelane.passes.patterns import RESHAPES, both_orders, number
from corelane.passes.registry import register_pass
from corelane.passes.rewrite import producer, rewrite, setting


@register_pass("remove-no-ops", positions=[110, 300, 320])
def remove_no_ops(module: Module) -> None:
    movers = RESHAPES | ops.Transpose | ops.Cast | ops.BroadcastTo | ops.Slice
    rewrite(module, movers | ops.Mul, _simplify)


def _simplify(op: ops.Op) -> Tensor | None:
    if isinstance(op, ops.Mul):
        return next((Tensor(x) for x, y in both_orders(op.result, ops.Mul) if number(y) == 1), None)
    source, result = Tensor(op.operands[0]), spec_of(op.result)
    if isinstance(op, ops.Transpose):
        return _merge_transposes(source, setting(op, "permutation"))
    if isinstance(op, ops.Cast) and _can_absorb_cast(source, result):
        return Tensor(Rewriter.replace_value_with_new_type(source.value, op.result.type))
    if not isinstance(op, RESHAPES):
        unchanged = isinstance(op, ops.Cast) or None not in result.shape
        return source if unchanged and source.spec == result else None
    if isinstance(op, ops.Reshape):
        shape = ops.literal_of(op.operands[1])
        if shape is not None and 0 in shape:  # Folding can give that, and Core AI forbids it.
            return b.reshape(source, shape.tolist())
    original = source
    while isinstance(inner := original.value.owner, RESHAPES) and not _same(original, result):
        original = Tensor(inner.operands[0])
    if _same(original, result):
        return original
    if isinstance(op, ops.Reshape):
        op.operands[0] = original.value
    return None


def _can_absorb_cast(x: Tensor, cast: Spec) -> bool:
    """Whether the cast only adds static sizes, which the op that made `x` can declare itself."""
    is_refinement = x.dtype == cast.dtype and x.shape != cast.shape == unify(x.shape, cast.shape)
    # For other ops, Apple's verifier may require exactly the type that it infers.
    takes_sizes = isinstance(x.value.owner, ops.Slice | ops.Reshape | ops.BroadcastTo)
    return is_refinement and takes_sizes and x.value.has_one_use()


def _same(x: Tensor, reshaped: Spec) -> bool:
    """A reshape keeps the element count, which fixes one dynamic size unless the count is 0."""
    return x.spec == reshaped and x.shape.count(None) <= (0 if 0 in x.shape else 1)


def _merge_transposes(source: Tensor, permutation: list[int]) -> Tensor | None:
    if inner := producer(source.value, ops.Transpose):
        first = setting(inner, "permutation")
        return b.transpose(Tensor(inner.operands[0]), [first[axis] for axis in permutation])
    return source if permutation == sorted(permutation) else None
