"""Find the states that are caches, which can be stored in half precision.

Any other state may be a running sum, which would stop growing in half precision.
"""

from collections.abc import Callable, Collection, Iterable, Iterator

from xdsl.ir import Block, SSAValue

from corelane.compiler.dataflow import WRITES, update_index
from corelane.compression.float32_ops import ELEMENTWISE, WideOps, is_float32
from corelane.compression.ranges import Extremes, fits
from corelane.ir import dtypes, ops
from corelane.ir.module import Module, ops_of, walk
from corelane.ir.types import spec_of


def find_caches(
    module: Module,
    extremes: Extremes,
    is_kept: Callable[[ops.Op], bool],
    new_analysis: Callable[[], WideOps],
) -> tuple[set[str], WideOps]:
    """The names of the caches, and the entry points' ops that must then stay in float32."""
    graphs = list(module.entry_points.values())
    handles = [pair for graph in graphs for pair in graph.states.items()]
    carriers = {handle: found for graph in graphs for handle, found in _carriers(module, graph)}
    for name, handle in handles:
        for value in _reads(handle) if name in module.initial_state else ():
            extremes.add_array(value, module.initial_state[name])
    for graph in graphs:
        extremes.follow(graph.body)
    caches = (
        {name for name, handle in handles if spec_of(handle).dtype == dtypes.float32}
        - {
            name
            for name, h in handles
            if not all(_is_partial_write(x, is_kept) for x in _written(h))
        }
        - {name for name, h in handles if any(op.does_arithmetic for op in carriers[h])}
        - {name for name, x in module.initial_state.items() if not fits(x, extremes.half)}
    )
    while True:
        wide = new_analysis()
        for graph in graphs:
            others = [handle for name, handle in graph.states.items() if name not in caches]
            wide.found.update(loop_carriers(graph.body), *(carriers[handle] for handle in others))
            wide.find(graph.body, [value for handle in others for value in _reads(handle)])
        exact = wide.statistics | extremes.ranges.keys()
        if not (rejected := {n for n, h in handles if n in caches and exact & _written_parts(h)}):
            return caches, wide
        caches -= rejected


def loop_carriers(block: Block) -> set[ops.Op]:
    """The ops that update a loop's carried values elementwise, as `total + x` does."""
    found: set[ops.Op] = set()
    for body in (op.blocks[1] for op in walk(block) if isinstance(op, ops.While)):
        reached = _downstream(walk(body), body.args, _keeps_elements)
        found |= _upstream(reached, ops_of(body)[-1].operands)
    return found


def _reads(handle: SSAValue) -> list[SSAValue]:
    return [u.operation.results[0] for u in handle.uses if isinstance(u.operation, ops.ReadHandle)]


def _written(handle: SSAValue) -> list[SSAValue]:
    accesses = (use.operation for use in handle.uses)
    return [op.operands[1] for op in accesses if isinstance(op, ops.WriteHandle)]


def _is_partial_write(new: SSAValue, is_kept: Callable[[ops.Op], bool]) -> bool:
    return isinstance(op := new.owner, WRITES) and not op.does_arithmetic and not is_kept(op)


def _written_parts(handle: SSAValue) -> set[SSAValue]:
    """The values that are written into a cache."""
    parts, pending = set(), _written(handle)
    while pending:
        op = pending.pop().owner
        if isinstance(op, WRITES):
            parts.add(update := op.operands[update_index(op)])
            pending += [op.operands[0], update]
        elif isinstance(op, ops.Op) and op.is_view:
            pending.append(op.operands[0])
    return parts


def _carriers(module: Module, graph: ops.Graph) -> Iterator[tuple[SSAValue, set[ops.Op]]]:
    """For each state, the ops between its old and new elements, as in `total[0] += x`."""
    body, handles = list(walk(graph.body)), graph.states.values()
    bounding = _bounding_ops(module, body) if handles else set()
    # An elementwise sum may pass through several states.
    of_any = _downstream(body, (x for handle in handles for x in _reads(handle)), _keeps_elements)
    for handle in handles:
        of_own = _downstream(body, _reads(handle), lambda op: op not in bounding)
        yield handle, _upstream(of_any, _written(handle)) | _upstream(of_own, _written(handle))


def _keeps_elements(op: ops.Op) -> bool:
    return isinstance(op, ELEMENTWISE | WRITES | ops.ControlFlow) or op.is_view or op.only_moves


def _bounding_ops(module: Module, body: list[ops.Op]) -> set[ops.Op]:
    """Gates and attention, whose results are bounded, so no sum can accumulate through them."""
    found, weights = set[ops.Op](), set[SSAValue]()
    for op in body:
        takes_weights = not weights.isdisjoint(op.operands)
        if isinstance(op, ops.Softmax) or (takes_weights and _keeps_elements(op)):
            weights.update(op.results)
        is_gate = isinstance(op, ops.Sigmoid | ops.Tanh | ops.Softmax)
        if is_gate or (takes_weights and isinstance(op, ops.Matmul)) or _attends(module, op):
            found.add(op)
    return found


def _attends(module: Module, op: ops.Op) -> bool:
    inner = walk(module.graphs[op.callee].body) if isinstance(op, ops.Invoke) else ()
    return any(isinstance(x, ops.Softmax) or _attends(module, x) for x in inner)


def _downstream(
    body: Iterable[ops.Op], sources: Iterable[SSAValue], propagates: Callable[[ops.Op], bool]
) -> list[ops.Op]:
    """The ops that float32 values from `sources` reach, in order."""
    carried, found = set(sources), []
    for op in body:
        if not carried.isdisjoint(_inputs(op)) and propagates(op):
            carried.update(filter(is_float32, op.results))
            found.append(op)
    return found


def _upstream(body: list[ops.Op], targets: Collection[SSAValue]) -> set[ops.Op]:
    """The ops of `body` that `targets` depend on."""
    needed, found = set(targets), set()
    for op in reversed(body):
        if not needed.isdisjoint(op.results):
            needed.update(filter(is_float32, _inputs(op)))
            found.add(op)
    return found


def _inputs(op: ops.Op) -> list[SSAValue]:
    """The op's operands, and the values that its regions yield."""
    return [*op.operands, *(x for region in op.regions for x in ops_of(region.block)[-1].operands)]
