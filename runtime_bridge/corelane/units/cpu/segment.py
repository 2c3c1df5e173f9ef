"""A run of consecutive ops, translated into one ONNX Runtime session."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import onnx_ir as onnx
from xdsl.ir import SSAValue

from corelane.errors import ExecutionError
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.ir.types import Spec, spec_of
from corelane.units.base import Call, Settings
from corelane.units.cpu.onnx_graph import OnnxGraph
from corelane.units.cpu.session import Output, Session, SessionError
from corelane.units.plan import Step, failure
from corelane.units.tracing import Span

OpT = TypeVar("OpT", bound=ops.Op)


class Segment(OnnxGraph):
    def __init__(self, module: Module, *, may_round_activations: bool = True) -> None:
        super().__init__()
        self.module = module
        self.may_round_activations = may_round_activations
        self.notes: list[str] = []
        """What the user should know of the kernels chosen."""

        self.computed: dict[SSAValue, onnx.Value] = {}
        self.in_place: set[ops.Op] = set()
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
            x, axis = self.value(self.op.operands[entry[0]]), entry[1]
            return self("Shape", x, start=axis, end=axis + 1, result=dtypes.int64)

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
        """The kind of op that computed `value` in this segment."""
        node = value.producer()
        source = node and self.origins[str(node.name)][0]
        return type(source) if source else None

    def step(self, needed: Collection[SSAValue], settings: Settings) -> Step | None:
        """Compile what later steps need, if anything."""
        results = [value for value in self.computed if value in needed]
        if not results and not self.guards:
            return None
        graph_outputs = [self._distinct(value) for value in results]
        model, weights = self.finish([*graph_outputs, *self.guards])
        by_onnx_value = {onnx_value: value for value, onnx_value in self._outer.items()}
        inputs = [by_onnx_value[value] for value in model.graph.inputs]

        outputs = [
            Output(str(output.name), spec_of(value), self._overwritten_input(value, inputs))
            for output, value in zip(graph_outputs, results, strict=True)
        ]
        outputs += [Output(str(guard.name), Spec((), dtypes.int32)) for guard in self.guards]
        session, origins = Session(model, weights, outputs, settings), self.origins
        if settings.tracer:
            settings.tracer.deferred.append(lambda: _spans(session, origins))
        overwritten = [output.overwrites for output in outputs if output.overwrites is not None]

        def run(call: Call, *arrays: Array) -> list[Array]:
            call.overwritten += [arrays[index] for index in overwritten]
            try:
                return session.run(arrays)[: len(results)]
            except SessionError as error:
                op, problem = origins.get(error.node or "", (None, None))
                if op is None:
                    raise ExecutionError(f"ONNX Runtime failed: {error}") from None
                raise failure(op, problem or error) from None

        return Step(run, inputs, results)

    def _distinct(self, value: SSAValue) -> Any:
        """A graph output must come from a node, and no two may be the same value."""
        output = self.computed[value]
        node = output.producer()
        is_own = node is not None and self.origins[str(node.name)][0] is value.owner
        return output if is_own else self("Identity", output)

    def _overwritten_input(self, value: SSAValue, inputs: list[SSAValue]) -> int | None:
        write = value.owner
        if isinstance(write, ops.Op) and write in self.in_place:
            return inputs.index(write.operands[0])
        return None


def _spans(session: Session, origins: Mapping[str, tuple[ops.Op | None, object]]) -> Iterator[Span]:
    """ONNX Runtime names a node that it makes after one that it replaces, or after a value."""
    for node, kernel, start, duration in session.finish_profile():
        number = re.search(r"\b(?:node|v)(\d+)", node)
        op, _ = origins.get(f"node{number and number[1]}", (None, None))
        yield Span(_convolution_behind(op) if "Conv" in kernel else op, start, duration, kernel)


def _convolution_behind(op: ops.Op | None) -> ops.Op | None:
    """A fused convolution is named after the last op that it absorbed, such as a ReLU."""
    found: object = op
    while isinstance(found, ops.Op) and found.operands:
        if isinstance(found, ops.Conv | ops.ConvTranspose):
            return found
        found = found.operands[0].owner
    return op
