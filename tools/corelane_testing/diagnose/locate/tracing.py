"""Read the intermediate values of one call, and extract ops to run them alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.ir import Block, SSAValue

from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.header import Header
from corelane.ir.location import Location
from corelane.ir.module import Module, inputs_of, ops_of
from corelane.ir.resources import Resources, unique_name
from corelane.ir.types import spec_of, tensor_type
from corelane.passes.dead_code import eliminate_dead_code
from corelane_testing.recording.recording import RecordedCall
from corelane_testing.recording.replay import call_once

Values = dict[SSAValue, Array]

_BATCH_SIZE = 200
"""How many sites share one compilation."""


@dataclass(frozen=True, eq=False)
class Site:
    """A node of PyTorch's graph or an IR op: the IR that computes `results` from `given`."""

    name: str
    op: str
    location: Location
    given: Values
    results: Values


@dataclass(frozen=True)
class Trace:
    """The intermediate values of a call, and its outputs and final state."""

    values: Values
    results: RecordedCall


def trace(module: Module, call: RecordedCall, unit: str, values: Iterable[SSAValue] = ()) -> Trace:
    """Make the call from its `given_state`, with `values` added to the outputs."""
    graph, values = module.graphs[call.entry_point], list(values)
    copies: dict[SSAValue, SSAValue] = {}
    body = graph.clone(copies).regions[0].detach_block(0)
    ops_of(body)[-1].operands = [copies[value] for value in (*graph.returned, *values)]
    own = graph.header.result_names
    names = [unique_name(f"traced{number}", own) for number in range(len(values))]
    exposed = with_entry(module, replace(graph.header, result_names=(*own, *names)), body)
    given = {name: call.given_state[name] for name in own[: graph.state_count]}
    actual = call_once(exposed, replace(call, given_state=given), unit)
    outputs = dict(actual.outputs)
    traced = {value: outputs.pop(name) for value, name in zip(values, names, strict=True)}
    return Trace(traced, replace(call, outputs=outputs, final_state=actual.final_state))


def cut(module: Module, sites: Sequence[Site]) -> tuple[Module, RecordedCall]:
    """Build a program that runs the sites independently, and a call with their values."""
    block, returned = Block(), list[SSAValue]()
    inputs: dict[str, Array] = {}
    outputs: dict[str, Array] = {}
    for site in sites:
        copies: dict[SSAValue, SSAValue] = {}
        for value in _dependencies(site):
            if value in site.given:
                copies[value] = block.insert_arg(tensor_type(spec_of(value)), len(inputs))
                inputs[f"input{len(inputs)}"] = site.given[value]
            elif value not in copies and isinstance(value.owner, ops.Op):
                block.add_op(value.owner.clone(copies))
        for value, array in site.results.items():
            returned.append(copies[value])
            outputs[unique_name(site.name, outputs)] = array
    block.add_op(ops.Output.assemble(returned))
    program = with_entry(module, Header("main", tuple(inputs), tuple(outputs)), block)
    return program, RecordedCall("main", inputs, outputs, {})


def run_alone(module: Module, sites: Sequence[Site], unit: str) -> Iterator[tuple[Site, Values]]:
    """Run each site on its own inputs, and yield the unit's results."""
    for start in range(0, len(sites), _BATCH_SIZE):
        program, call = cut(module, batch := sites[start : start + _BATCH_SIZE])
        outputs = iter(trace(program, call, unit).results.outputs.values())
        for site in batch:
            yield site, {value: next(outputs) for value in site.results}


def _dependencies(site: Site) -> list[SSAValue]:
    """The values that the site's results depend on, in topological order."""
    ordered: dict[SSAValue, None] = {}
    pending = list(site.results)
    while pending:
        value = pending[-1]
        producer = None if value in site.given else value.owner
        sources = inputs_of(producer) if isinstance(producer, ops.Op) else []
        if missing := [source for source in sources if source not in ordered]:
            pending += reversed(missing)
        else:
            ordered[pending.pop()] = None
    return list(ordered)


def with_entry(module: Module, header: Header, body: Block) -> Module:
    composites = {name: g.clone() for name, g in module.graphs.items() if g.header.composite}
    program = Module(composites, Resources(module.resources))
    program.add(ops.Graph.of(header, body))
    eliminate_dead_code(program)
    return program


def argument_names(graph: ops.Graph) -> dict[SSAValue, str]:
    """The name of each of the graph's arguments."""
    return dict(zip(graph.body.args, graph.header.argument_names, strict=True))


def arguments(graph: ops.Graph, call: RecordedCall) -> Values:
    """The values of the call's inputs, and of state reads that precede any write."""
    arrays: Mapping[str, Array] = {**call.given_state, **call.inputs}
    named = argument_names(graph)
    values: Values = {v: arrays[named[v]] for v in graph.body.args[graph.state_count :]}
    for op in ops_of(graph.body):
        if isinstance(op, ops.WriteHandle):
            named.pop(op.operands[0], None)
        elif isinstance(op, ops.ReadHandle) and op.operands[0] in named:
            values[op.result] = arrays[named[op.operands[0]]]
    return {value: array.astype(spec_of(value).dtype) for value, array in values.items()}
