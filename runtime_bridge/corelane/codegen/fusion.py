"""Which values of a block may stay lazy, so that they are computed inside their users' loops."""

from dataclasses import dataclass

from xdsl.ir import Block, Operation, SSAValue

from corelane.ir import ops
from corelane.ir.module import ops_of
from corelane.ir.types import spec_of

_ELEMENTWISE = ops.Unary | ops.Binary | ops.Where | ops.Cast


@dataclass(frozen=True)
class Fusion:
    shared: set[SSAValue]
    """The values that more than one loop nest reads."""

    read_in_passes: set[SSAValue]
    """The values that one nest reads in several passes over a row, as a norm does."""


def plan_fusion(block: Block) -> Fusion:
    body = ops_of(block)
    fusion = Fusion(set(), set())
    ends: dict[SSAValue, SSAValue] = {}
    """For each value, the last one of the chain that it is computed in."""

    reducing: set[SSAValue] = set()
    for value in [*(x for op in reversed(body) for x in op.results), *block.args]:
        users = {use.operation for use in value.uses if not isinstance(use.operation, ops.GetShape)}
        chains = {ends[op.results[0]] if op.parent is block and _fuses(op) else op for op in users}
        end = next(iter(chains)) if len(chains) == 1 else value
        ends[value] = end if isinstance(end, SSAValue) else value
        if isinstance(value.owner, ops.Op) and _reduces_rows(value.owner):
            reducing.add(ends[value])
        if len(chains) > 1:
            fusion.shared.add(value)
        elif len(users) > 1 and ends[value] in reducing:
            fusion.read_in_passes.add(value)
    return fusion


def _fuses(op: Operation) -> bool:
    return isinstance(op, _ELEMENTWISE) or _reduces_rows(op)


def _reduces_rows(op: Operation) -> bool:
    if not isinstance(op, ops.Reduction | ops.Softmax):
        return False
    axes = ops.literal_of(op.operands[1])
    return axes is not None and axes.ravel().tolist() in ([-1], [len(spec_of(op.result).shape) - 1])
