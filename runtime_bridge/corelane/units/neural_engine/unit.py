"""A program with its weights, inputs, state and every op's result rounded to fp16.

A built-in composite counts as one op, and accumulation within an op is wide. Ops that would
leave the engine are rounded too, so that a dynamic shape cannot hide an overflow. The exception is
a function in mixed precision, which keeps its dtypes. A large function runs as generated code, and
any other on the reference kernels.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from corelane.codegen import build
from corelane.codegen.executable import NativeExecutable
from corelane.codegen.generate import UnsupportedOpError, generate
from corelane.codegen.lowering import HalfRounding
from corelane.codegen.worth import is_worth_compiling
from corelane.compiler.buffer import Buffer
from corelane.compiler.constants import PreparedConstants
from corelane.compiler.dataflow import Dataflow, dataflow
from corelane.compiler.interface import Call, Executable, Placement, Settings
from corelane.compiler.metal_steps import emulation_notes
from corelane.compiler.plan import Plan, PlannedExecutable, Step, op_by_op, traced
from corelane.compiler.reference_steps import host_step
from corelane.errors import UnitUnavailableError
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module, walk
from corelane.ir.resources import Resources
from corelane.ir.types import spec_of
from corelane.passes.legalize import legalize_block
from corelane.units.neural_engine.limits import is_mixed_precision, place
from corelane.units.neural_engine.rounding import (
    is_rounded,
    narrowed_to_half,
    round_in_place,
    to_half,
)

_ROUNDED = "every value is an fp16 value"

Observer = Callable[[ops.Op, Sequence[Array], Sequence[Array]], None]
"""A function that is called with each op, its operands, and its results before rounding."""


class NeuralEngineUnit:
    device = "an fp16 emulation, not the Neural Engine"

    def __init__(self, observer: Observer | None = None) -> None:
        self._observer = observer
        self._constants = PreparedConstants(lambda array: _read_only(to_half(array)))
        self._narrow_constants = PreparedConstants(narrowed_to_half)

    def compile(self, module: Module, entry_point: str, settings: Settings) -> Executable:
        flow = emulated_dataflow(module, entry_point, keep_metal=settings.may_run_metal)
        is_mixed = is_mixed_precision(flow.block)
        constant = module.constant_value if is_mixed else partial(self._constants, module)

        def step(op: ops.Op) -> Step:
            in_place = op.only_moves and op in flow.in_place
            exact = host_step(module, op, settings, in_place=in_place)
            return self._rounded(op, exact, rounds=op.does_arithmetic and not is_mixed)

        leaving, hand_overs = place(flow.block)
        fallbacks = (*flow.fallbacks, *leaving)
        placement = Placement(
            "neural_engine",
            self.device,
            fallbacks,
            is_hardware=False,
            hand_overs=hand_overs,
            notes=emulation_notes(flow.block, settings),
            engine="numpy",
        )
        executable: Executable | None = None
        if not self._observer and is_worth_compiling(module, entry_point):
            with suppress(UnsupportedOpError, UnitUnavailableError):
                executable = self._generated(module, entry_point, placement, settings)
        if executable is None:
            plan = Plan(flow.block, traced(op_by_op(step, constant), settings.tracer), constant)
            executable = PlannedExecutable(plan, placement)
        return executable if is_mixed else _WithRoundedArguments(executable)

    def _generated(
        self, original: Module, entry_point: str, placement: Placement, settings: Settings
    ) -> Executable:
        build.describe()
        module = Module(dict(original.graphs), Resources(original.resources))
        flow = emulated_dataflow(module, entry_point, keep_metal=settings.may_run_metal)
        for op in walk(flow.block):
            # Its check would be made of ops that round, and would then mean something else.
            if op.narrowed and any(is_rounded(spec_of(x).dtype) for x in (*op.operands, op.result)):
                raise UnsupportedOpError(op, "it is checked for overflow in floats")
        legalize_block(module, flow.block)
        if not all(op.only_moves for op in flow.in_place):
            flow = replace(flow, in_place=frozenset())
        exact = replace(settings, may_round_activations=False)
        state_count = module.graphs[entry_point].state_count
        is_mixed = is_mixed_precision(flow.block)
        rounding = HalfRounding(None if is_mixed else partial(self._narrow_constants, module))
        generated = generate(module, flow, state_count, exact, rounding)
        return NativeExecutable(generated, replace(placement, engine="native"), settings)

    def _rounded(self, op: ops.Op, step: Step, *, rounds: bool) -> Step:
        if not rounds and not self._observer:
            return step

        def run(call: Call, *operands: Array) -> list[Array]:
            results = step.run(call, *operands)
            if self._observer:
                self._observer(op, operands, results)
            return list(map(to_half, results) if rounds else results)

        return Step(run, step.inputs, step.outputs)


def emulated_dataflow(module: Module, entry_point: str, *, keep_metal: bool = False) -> Dataflow:
    """The function in the ops whose results the emulation rounds."""
    return dataflow(module, entry_point, partial(_is_one_op, module), keep_metal=keep_metal)


def _is_one_op(module: Module, call: ops.Invoke) -> bool:
    """Whether to round only its results. A user's composite or a loop is rounded op by op."""
    body = walk(module.graphs[call.callee].body)
    is_fused = call.composite is not None and call.composite.named_after is not None
    return is_fused and not any(isinstance(op, ops.ControlFlow | ops.MetalLaunch) for op in body)


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array


@dataclass(frozen=True)
class _WithRoundedArguments:
    inner: Executable

    @property
    def placement(self) -> Placement:
        return self.inner.placement

    def run(self, call: Call, states: Sequence[Buffer], inputs: Sequence[Buffer]) -> list[Buffer]:
        for state in states:
            if not state.is_marked(_ROUNDED):  # The caller may have written to it.
                round_in_place(state.on_host())
        outputs = self.inner.run(call, states, [Buffer(to_half(x.read())) for x in inputs])
        for state in states:
            state.mark(_ROUNDED)
        return outputs
