"""Which states are caches, and may be half precision. Any other may be a sum, and would stall."""

from typing import cast

from xdsl.ir import Block, SSAValue

from corelane.compression.wide import ELEMENTWISE, WideOps, fits, is_float32
from corelane.ir import dtypes, ops
from corelane.ir.module import ops_of
from corelane.ir.types import spec_of
from corelane.units.dataflow import WRITES


def handles_of(graph: ops.Graph) -> list[tuple[str, SSAValue]]:
    states = graph.body.args[: graph.state_count]
    return list(zip(graph.header.argument_names, states, strict=False))


def find_caches(wide: WideOps) -> set[str]:
    module = wide.module
    handles = [pair for graph in module.entry_points.values() for pair in handles_of(graph)]
    return (
        {name for name, handle in handles if spec_of(handle).dtype == dtypes.float32}
        - {name for name, handle in handles if not _is_written_in_parts(handle, wide)}
        - {name for name, h in handles if any(op.does_arithmetic for op in carriers(h))}
        - {name for name, values in module.initial_state.items() if not fits(values, wide.half)}
    )


def _is_written_in_parts(handle: SSAValue, wide: WideOps) -> bool:
    accesses = (use.operation for use in handle.uses)
    sources = (op.operands[1].owner for op in accesses if isinstance(op, ops.WriteHandle))
    return all(
        isinstance(op, WRITES) and not op.does_arithmetic and not wide.is_kept(op) for op in sources
    )


def carriers(handle: SSAValue) -> set[ops.Op]:
    """The ops that take a state's old elements to new ones, as those of `total[0] += x` do."""
    accesses = [use.operation for use in handle.uses]
    carried: set[SSAValue] = {op.results[0] for op in accesses if isinstance(op, ops.ReadHandle)}
    downstream = []
    for op in ops_of(cast(Block, handle.owner)):
        keeps_elements = isinstance(op, ELEMENTWISE | WRITES) or op.is_view or op.only_moves
        if keeps_elements and not carried.isdisjoint(op.operands):
            carried.update(filter(is_float32, op.results))
            downstream.append(op)

    needed = {op.operands[1] for op in accesses if isinstance(op, ops.WriteHandle)}
    found = set()
    for op in reversed(downstream):
        if not needed.isdisjoint(op.results):
            needed.update(filter(is_float32, op.operands))
            found.add(op)
    return found
