"""Values that still read a state when a write is about to change it in place."""

from collections.abc import Collection, MutableMapping

from xdsl.ir import Block, SSAValue

from corelane.codegen.expressions import Tensor
from corelane.codegen.program import Program
from corelane.codegen.storing import axis_order, copy
from corelane.ir import ops
from corelane.ir.module import inputs_of


class StateReaders:
    """`Dataflow.in_place` rules out later readers of a state and of its views. But here any op may
    be lazy, or a view as a widening cast is, so those must be copied before the write.
    """

    def __init__(self, block: Block, in_place: Collection[ops.Op]) -> None:
        self._in_place = in_place
        self._last_uses = {value: op for op in block.ops for value in inputs_of(op)}
        self._views: set[SSAValue] = set(block.args)
        self._waiting: dict[SSAValue, None] = {}

    def before(
        self, op: ops.Op, program: Program, values: MutableMapping[SSAValue, Tensor]
    ) -> None:
        if op in self._in_place:
            written = values[op.operands[0]].states
            for value in dict.fromkeys([*self._waiting, *op.operands[1:]]):
                if (x := values[value]).states & written:
                    values[value] = copy(program, x, axis_order(x))

    def after(self, op: ops.Op, values: MutableMapping[SSAValue, Tensor]) -> None:
        for value in inputs_of(op):
            if self._last_uses[value] is op:
                self._waiting.pop(value, None)
        if op in self._in_place or (op.is_view and op.operands[0] in self._views):
            self._views.add(op.result)
        else:
            self._waiting |= {
                x: None for x in op.results if x in self._last_uses and values[x].states
            }
