"""Consecutive ops as one ONNX graph, with the mapping between IR values and ONNX values."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import onnx_ir as onnx
from xdsl.ir import Operation, SSAValue

from corelane.compiler.interface import Settings
from corelane.compiler.partition import Compiled
from corelane.compiler.plan import describe
from corelane.ir import dtypes, ops
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.passes.symbolic_sizes import SymbolicSizes
from corelane.units.cpu.onnx.graph import OnnxGraph
from corelane.units.cpu.onnx.serialized_model import SerializedModel

OpT = TypeVar("OpT", bound=ops.Op)


class Subgraph(OnnxGraph):
    def __init__(self, module: Module, settings: Settings, symbolic: SymbolicSizes) -> None:
        super().__init__()
        self.module, self.settings, self.symbolic = module, settings, symbolic
        self.notes: list[str] = []
        """What the user should know about the kernels that were chosen."""

        self.computed: dict[SSAValue, onnx.Value] = {}
        self.done_early: dict[Operation, onnx.Value] = {}
        """The results of later ops that an earlier op's kernel has computed already."""

        self.shared: dict[Hashable, onnx.Value] = {}
        """Values that several ops of one kind need, under a key that their rule chooses."""

        self.in_place: list[ops.Op] = []
        self._outer: dict[SSAValue, onnx.Value] = {}

    @property
    def op(self) -> ops.Op:
        assert self.source is not None
        return self.source

    def value(self, value: SSAValue) -> onnx.Value:
        """The ONNX value for an IR value: computed here, a constant, or a new input."""
        if value in self.computed:
            return self.computed[value]
        if value not in self._outer:
            array = self.module.constant_value(value)
            self._outer[value] = (
                self.input(spec_of(value)) if array is None else self.constant(array)
            )
        return self._outer[value]

    def shape(self, operand: int) -> Sequence[int | None]:
        return spec_of(self.op.operands[operand]).shape

    def sizes(self, *entries: int | tuple[int, int]) -> Any:
        """A vector of sizes, each a number or else an operand's position and one of its axes."""

        def piece(entry: int | tuple[int, int]) -> Any:
            size = entry if isinstance(entry, int) else self.shape(entry[0])[entry[1]]
            if size is not None or isinstance(entry, int):
                return [size]
            # One node for equal sizes, so that ONNX Runtime can merge what is computed from them.
            operand, axis = self.op.operands[entry[0]], entry[1]
            if (key := self.symbolic.shape(operand)[axis]) not in self.shared:
                x = self.value(operand)
                self.shared[key] = self("Shape", x, start=axis, end=axis + 1, result=dtypes.int64)
            return self.shared[key]

        pieces = list(map(piece, entries))
        if all(isinstance(one, list) for one in pieces):
            return [size for (size,) in pieces]
        return self("Concat", *pieces, axis=0)

    def fusable(self, operand: int, kind: type[OpT]) -> OpT | None:
        """The op that made an operand, if it is of this kind and its own operand is safe to read.

        A value from an earlier step might be a state that has been overwritten since.
        """
        value = self.op.operands[operand]
        if not isinstance(value.owner, kind):
            return None
        is_constant = isinstance(value.owner.operands[0].owner, ops.Constant)
        return value.owner if is_constant or value in self.computed else None

    def origin_of(self, value: onnx.Value) -> type[ops.Op] | None:
        """The kind of op that computed `value` in this subgraph."""
        node = value.producer()
        source = node and self.sources[str(node.name)]
        return type(source) if source else None

    def compile(self, needed: Collection[SSAValue]) -> Compiled[SerializedModel] | None:
        """A model that computes the `needed` values and the checks, or `None` if there are none."""
        results = [value for value in self.computed if value in needed]
        if not results and not self.guards:
            return None
        outputs = [self._distinct(value) for value in results]
        model, weights = self.finish([*outputs, *self.guards])
        by_onnx_value = {onnx_value: value for value, onnx_value in self._outer.items()}
        inputs = [by_onnx_value[value] for value in model.graph.inputs]

        made_by: dict[str, object] = {name: self.sources[name] for name in _names(model.graph)}
        made_by.update(zip(_names(outputs), (value.owner for value in results), strict=True))
        serialized = SerializedModel(
            onnx.to_proto(model).SerializeToString(),
            {name: dtypes.raw_bytes(array) for name, array in weights.items()},
            inputs=_names(model.graph.inputs),
            outputs=_names(outputs),
            overwrites=[self._overwritten_input(value, inputs) for value in results],
            guards=_names(self.guards),
            problems=self.problems,
            origins={name: describe(op) for name, op in made_by.items() if isinstance(op, ops.Op)},
            notes=self.notes,
            sources=self.sources if self.settings.tracer else {},
        )
        return Compiled(serialized, inputs, results)

    def _distinct(self, value: SSAValue) -> Any:
        """A graph output must come from a node, and no two may be the same value."""
        output = self.computed[value]
        node = output.producer()
        is_own = node is not None and self.sources[str(node.name)] is value.owner
        return output if is_own else self("Identity", output)

    def _overwritten_input(self, value: SSAValue, inputs: list[SSAValue]) -> int | None:
        write = value.owner
        # A write to a scalar is just its update, so the model does not take the target.
        if isinstance(write, ops.Op) and write in self.in_place and write.operands[0] in inputs:
            return inputs.index(write.operands[0])
        return None


def _names(items: Iterable[onnx.Value | onnx.Node]) -> list[str]:
    return [str(item.name) for item in items]
