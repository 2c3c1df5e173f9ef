"""The verifier: each op against its declaration, and the module as a whole."""

from xdsl.ir import Block, SSAValue

from corelane.errors import IRError
from corelane.ir import ops
from corelane.ir.location import Location, location_of
from corelane.ir.module import Module, ops_of, walk
from corelane.ir.ops.base import require
from corelane.ir.types import Spec, spec_of


def verify(module: Module) -> None:
    """Raise `IRError`, naming the op and its source line, at the first broken rule."""
    for name, graph in module.graphs.items():
        try:
            graph.check()
            _verify_block(module, graph.body, set())
        except IRError as error:
            raise IRError(f"in @{name}: {error}") from None
    _verify_no_recursion(module)
    _verify_states(module)


def _verify_block(module: Module, block: Block, outer: set[SSAValue]) -> None:
    defined = outer | set(block.args)
    for op in ops_of(block):
        try:
            require(isinstance(op, ops.Op) and not isinstance(op, ops.Graph), "it cannot be here")
            require(defined.issuperset(op.operands), "it uses a value before its definition")
            require(not op.regions or isinstance(op, ops.ControlFlow), "it takes no regions")
            op.check()
            _verify_references(module, op)
        except IRError as error:
            location = location_of(op)
            where = "" if location == Location() else f" from {location}"
            raise IRError(f"{op.name}{where}: {error}") from None
        for region in op.regions:
            _verify_block(module, region.block, defined)
        defined.update(op.results)


def _verify_references(module: Module, op: ops.Op) -> None:
    if isinstance(op, ops.Invoke):
        callee = module.graphs.get(op.callee)
        if callee is None or not callee.header.composite:
            raise IRError(f"there is no composite @{op.callee}")
        for given, declared in ((op.operands, callee.body.args), (op.results, callee.returned)):
            require(
                len(given) == len(declared)
                and all(
                    spec_of(a).admits(spec_of(b)) for a, b in zip(given, declared, strict=True)
                ),
                f"its types are not those of @{op.callee}",
            )
    elif isinstance(op, ops.Constant) and op.resource and op.resource in module.resources:
        stored = Spec.of(module.resources[op.resource])
        require(stored == spec_of(op.result), f"the resource {op.resource} is a {stored}")


def _verify_no_recursion(module: Module) -> None:
    earlier: set[str] = set()
    for name, graph in module.graphs.items():
        if graph.header.composite:
            callees = {op.callee for op in walk(graph.body) if isinstance(op, ops.Invoke)}
            require(callees <= earlier, f"@{name} calls a composite that is not defined before it")
            earlier.add(name)


def _verify_states(module: Module) -> None:
    specs: dict[str, Spec] = {}
    for graph in module.entry_points.values():
        handles = graph.body.args[: graph.state_count]
        for name, handle in zip(graph.header.argument_names, handles, strict=False):
            spec = specs.setdefault(name, spec_of(handle))
            require(spec.admits(spec_of(handle)), f"the state {name!r} has two types")
    for name, values in module.initial_state.items():
        require(
            name in specs and specs[name].admits(Spec.of(values)),
            f"the initial value of {name!r} fits no state",
        )
