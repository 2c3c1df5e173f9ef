"""A function's dataflow as C++ source, with all that is needed to call it."""

from dataclasses import dataclass, field
from typing import Any

from corelane.codegen import views
from corelane.codegen.expressions import Buffer, Tensor
from corelane.codegen.lowering import HalfRounding, Lowering, require_dtype
from corelane.codegen.program import NO_MEMORY
from corelane.codegen.rules import Context
from corelane.codegen.storing import copy, write
from corelane.compiler.dataflow import Dataflow
from corelane.compiler.interface import Settings
from corelane.compiler.partition import NoKernelError
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module, ops_of
from corelane.ir.types import Spec, spec_of


class UnsupportedOpError(Exception):
    """The native engine has no code for `op`. The message says what it lacks."""

    def __init__(self, op: ops.Op, reason: object) -> None:
        super().__init__(reason)
        self.op = op


@dataclass(frozen=True)
class Generated:
    source: str
    constants: list[Array]
    """Their bytes, which for most weights are still the asset's own."""

    dynamic_sizes: list[tuple[int, int]]
    """The argument and the axis of each size that is passed after the arguments' addresses."""

    outputs: list[Spec]
    failures: list[list[str]]
    """As in `Program`."""

    rounds_activations: bool
    sites: list[Any] = field(default_factory=list)
    """As in `Program`, if there is a tracer. They cannot be cached."""


def generate(
    module: Module,
    flow: Dataflow,
    state_count: int,
    settings: Settings,
    rounding: HalfRounding | None = None,
) -> Generated:
    """The block must be legalized. Raises `UnsupportedOpError`."""
    g = Context(may_round_activations=settings.may_round_activations)
    try:
        return _generate(g, module, flow, state_count, settings, rounding)
    except NoKernelError as error:
        raise UnsupportedOpError(g.op or ops_of(flow.block)[-1], error) from None


def _generate(
    g: Context,
    module: Module,
    flow: Dataflow,
    state_count: int,
    settings: Settings,
    rounding: HalfRounding | None,
) -> Generated:
    specs, end = list(map(spec_of, flow.block.args)), ops_of(flow.block)[-1]
    outputs = list(map(spec_of, end.operands[state_count:]))
    for spec in (*specs, *outputs):
        require_dtype(spec.dtype)
    dynamic = [
        (i, axis) for i, spec in enumerate(specs) for axis, n in enumerate(spec.shape) if n is None
    ]
    sizes = {
        place: g.new_size(f"run.arguments[{len(specs) + i}]") for i, place in enumerate(dynamic)
    }
    arguments = [
        Tensor.of(
            Buffer(dtype, f"run.arguments[{i}]", is_state=i < state_count),
            tuple(sizes[i, axis] if n is None else n for axis, n in enumerate(shape)),
        )
        for i, (shape, dtype) in enumerate(specs)
    ]
    results = Lowering(g, module, flow.in_place, rounding).block(flow.block, arguments)
    for number, (x, value) in enumerate(
        zip(results[state_count:], end.operands[state_count:], strict=True)
    ):
        g.op = value.owner if isinstance(value.owner, ops.Op) else None
        _return(g, number, x)
    _commit(g, arguments[:state_count], results[:state_count])
    sites = g.sites if settings.tracer else []
    return Generated(
        g.source(), g.constants, dynamic, outputs, g.failures, g.has_rounded_activations, sites
    )


def _return(g: Context, number: int, x: Tensor) -> None:
    buffer, shape = g.declare_buffer(x.dtype), ", ".join(map(str, x.shape or [0]))
    allocation = f"{buffer.address} = run.allocate_output({number}, (const i64[]){{{shape}}})"
    g.statement(f"if (!({allocation})) return run.fail({g.failure(NO_MEMORY)});")
    write(g, Tensor.of(buffer, x.shape), x)


def _commit(g: Context, states: list[Tensor], new: list[Tensor]) -> None:
    """Everything that can fail comes before the first write."""
    changed = [(state, x) for state, x in zip(states, new, strict=True) if x.node is not state.node]
    # One state's new value may be another's old one.
    ready = [x if x.memory and not x.states else copy(g, x) for _, x in changed]
    ready = [
        views.with_shape(g, x, state.shape) for x, (state, _) in zip(ready, changed, strict=True)
    ]
    g.statement("if (*run.is_cancelled) return run.fail(CANCELLED);")
    for (state, _), x in zip(changed, ready, strict=True):
        write(g, state, x, call=g.call_regardless)
