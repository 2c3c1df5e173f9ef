"""Cut a function into ONNX Runtime sessions, with the interpreter for what lies between."""

from dataclasses import dataclass, field

import onnxruntime
from xdsl.ir import Block, SSAValue

from corelane.errors import UnitUnavailableError
from corelane.ir import ops
from corelane.ir.module import Module, ops_of
from corelane.ir.types import spec_of
from corelane.units.base import Executable, Fallback, Placement, Settings
from corelane.units.cpu.onnx_graph import NoKernelError
from corelane.units.cpu.prepare import prepare
from corelane.units.cpu.segment import Segment
from corelane.units.cpu.session import SessionError
from corelane.units.cpu.translate import translate
from corelane.units.dataflow import WRITES
from corelane.units.interpreter.unit import interpreted
from corelane.units.plan import Plan, PlannedExecutable, Step, control_flow_step, fallback


class CpuUnit:
    device = f"ONNX Runtime {onnxruntime.__version__} on the CPU"

    def compile(self, module: Module, entry_point: str, settings: Settings) -> Executable:
        module, flow = prepare(module, entry_point)
        planner = _Planner(module, flow.in_place, settings)
        try:
            plan = Plan(flow.block, planner, module.constant_value)
        except SessionError as error:
            raise UnitUnavailableError(f"ONNX Runtime refused {entry_point!r}: {error}") from error
        fallbacks, notes = (*flow.fallbacks, *planner.fallbacks), tuple(planner.notes)
        return PlannedExecutable(plan, Placement("cpu", self.device, fallbacks, notes=notes))


@dataclass
class _Planner:
    module: Module
    in_place: frozenset[ops.Op]
    settings: Settings
    fallbacks: list[Fallback] = field(default_factory=list)
    notes: dict[str, None] = field(default_factory=dict)

    def _segment(self) -> Segment:
        return Segment(self.module, may_round_activations=self.settings.may_round_activations)

    def __call__(self, block: Block) -> list[Step]:
        *body, terminator = ops_of(block)
        segment = self._segment()
        pieces: list[Segment | Step] = [segment]
        for op in body:
            if not isinstance(op, ops.Constant) and (step := self._place(op, segment)):
                segment = self._segment()
                # The sessions within control flow time themselves.
                if self.settings.tracer and not isinstance(op, ops.ControlFlow):
                    step = self.settings.tracer.timed(step)
                pieces += [step, segment]

        # Backwards, since a session computes only what later steps ask for.
        needed: set[SSAValue] = set(terminator.operands)
        steps: list[Step] = []
        for piece in reversed(pieces):
            step = piece.step(needed, self.settings) if isinstance(piece, Segment) else piece
            if isinstance(piece, Segment):
                self.notes |= dict.fromkeys(piece.notes)
            if step:
                steps.append(step)
                needed.update(step.inputs)
        return steps[::-1]

    def _place(self, op: ops.Op, segment: Segment) -> Step | None:
        """Add the op to the segment, or return the step that runs it outside."""
        if isinstance(op, ops.ControlFlow):
            return control_flow_step(op, self, self.module.constant_value)
        in_place = op in self.in_place
        if in_place and not _may_write_in_session(op):
            return interpreted(self.module, op, in_place=True)
        try:
            translate(segment, op)
        except NoKernelError as error:
            self.fallbacks.append(fallback(op, str(error)))
            return interpreted(self.module, op, in_place=in_place)
        if in_place:
            segment.in_place.add(op)
        return None


def _may_write_in_session(write: ops.Op) -> bool:
    """A session orders its nodes only by their data, so nothing else may read the old value.

    Otherwise, and for a chain of writes, the write is a step of its own between two sessions.
    """
    old = write.operands[0]
    is_first = isinstance(old.owner, Block)
    is_last = not any(isinstance(use.operation, WRITES) for use in write.result.uses)
    return is_first and is_last and old.has_one_use() and bool(spec_of(old).size)
