"""Steps that run ops with the reference kernels: the interpreter, and every unit's fallback."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from corelane.compiler.dataflow import dataflow, use_references
from corelane.compiler.interface import Call, Settings
from corelane.compiler.metal_steps import emulated_step
from corelane.compiler.plan import Plan, Planner, Step, failure, op_by_op
from corelane.ir import ops
from corelane.ir.builder.control_flow import ASSERTION
from corelane.ir.dtypes import Array
from corelane.ir.module import Module, ops_of
from corelane.passes.dead_code import sweep
from corelane.reference.indexing import WRITERS, Write
from corelane.reference.kernels import OP_FAILURES, bind

_DEFAULTS = Settings()


def reference_step(module: Module, op: ops.Op, *, in_place: bool = False) -> Step:
    """One op as one step. A composite runs as its body. `in_place` is for a write to a state."""
    if op.composite and op.definition is ASSERTION:
        return _assertion_step(op, op.composite.attrs["message"])
    if isinstance(op, ops.Invoke):
        return _body_step(module, op)
    if in_place:
        return undoable_write_step(op, Write.apply)
    return kernel_step(op, bind(op))


def kernel_step(op: ops.Op, kernel: Callable[..., Array]) -> Step:
    """A step that calls what `bind` returned, and names the op if it fails."""

    def run(call: Call, *operands: Array) -> Sequence[Array]:
        try:
            return (kernel(*operands),)
        except OP_FAILURES as error:
            raise failure(op, error) from None

    return Step(run, op.operands, op.results)


def undoable_write_step(op: ops.Op, action: Callable[[Write, Array], Callable[[], None]]) -> Step:
    """A step that calls `Write.apply` or `Write.save` on the state itself, and logs the undo."""

    def write(state: Array, *operands: Any, undo: list[Any], **options: Any) -> Array:
        undo.append(action(WRITERS[type(op)](state, *operands, **options), state))
        return state

    kernel = bind(op, write)

    def run(call: Call, *operands: Array) -> Sequence[Array]:
        try:
            return (kernel(*operands, undo=call.undo),)
        except OP_FAILURES as error:
            raise failure(op, error) from None

    return Step(run, op.operands, op.results)


def plan_of_checks(module: Module, entry_point: str) -> Plan:
    """Only the assertions and overflow checks of a function, for a runtime that ignores them.

    The plan takes the states and the inputs, and changes neither.
    """
    block = dataflow(module, entry_point, lambda call: call.has_effects, keep_metal=True).block
    *body, end = ops_of(block)
    checked = (op for op in body if any(isinstance(x, ops.Op) and x.narrowed for x in op.walk()))
    end.operands = [result for op in checked for result in op.results]
    sweep(block)
    use_references(module, block, "a check of the program depends on its result")
    return Plan(block, reference_planner(module), module.constant_value)


def host_step(module: Module, op: ops.Op, settings: Settings, *, in_place: bool = False) -> Step:
    """Like `reference_step`, but a Metal kernel that `dataflow` has kept runs its own source."""
    if isinstance(op, ops.MetalLaunch) and settings.may_run_metal:
        return emulated_step(op, settings)
    return reference_step(module, op, in_place=in_place)


def reference_planner(
    module: Module, in_place: Collection[ops.Op] = (), settings: Settings = _DEFAULTS
) -> Planner:
    return op_by_op(
        lambda op: host_step(module, op, settings, in_place=op in in_place), module.constant_value
    )


def _body_step(module: Module, call: ops.Invoke) -> Step:
    graph = module.graphs[call.callee].clone()
    for op in graph.walk():
        op.location = call.location
    plan = Plan(graph.body, reference_planner(module), module.constant_value)
    return Step(plan, call.operands, call.results)


def _assertion_step(op: ops.Op, message: str) -> Step:
    def check(call: Call, condition: Array) -> Sequence[Array]:
        if not condition:
            raise failure(op, message)
        return (condition,)

    return Step(check, op.operands, op.results)
