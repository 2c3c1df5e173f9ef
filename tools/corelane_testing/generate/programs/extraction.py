"""Make a program of some of another's ops. What the others computed becomes its inputs."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.errors import CorelaneError
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.header import Header
from corelane.ir.module import inputs_of, ops_of
from corelane.ir.resources import unique_name
from corelane.ir.types import TOKEN, HandleType, spec_of
from corelane_testing.diagnose.locate.case import can_be_traced
from corelane_testing.diagnose.locate.tracing import argument_names, trace, with_entry
from corelane_testing.generate.programs.case import Case
from corelane_testing.recording.recording import RecordedCall


class Extractor:
    """Runs a case once for its intermediate values, and then cuts any number of parts from it."""

    def __init__(self, case: Case) -> None:
        self._case, graph = case, case.graph
        skipped = ops.Constant | ops.CreateToken | ops.Terminator
        self.ops = [op for op in ops_of(graph.body) if not isinstance(op, skipped)]
        """The ops that can be kept or left out. Constants follow the ops that use them."""

        self._names = argument_names(graph)
        given = {**case.call.given_state, **case.call.inputs}
        results = [value for op in self.ops for value in op.results if can_be_traced(value)]
        try:
            traced = trace(case.module, case.call, "interpreter", results).values
        except CorelaneError:  # The fault may be that the program does not run.
            traced = {value: _ones(value) for value in results}
        self.values: Mapping[SSAValue, Array] = traced | {
            x: given[k] for x, k in self._names.items()
        }

    def outputs(self, kept: Collection[ops.Op]) -> list[SSAValue]:
        """The results of the kept ops that the rest of the program used."""
        inside, needed = set(kept), set(self._case.graph.returned)
        needed.update(value for op in self.ops if op not in inside for value in inputs_of(op))
        return [
            x
            for op in self.ops
            if op in inside
            for x in op.results
            if x in needed and x in self.values
        ]

    def extract(self, kept: Collection[ops.Op], outputs: Collection[SSAValue]) -> Case:
        """A case that runs the kept ops on the values that they had, and returns `outputs`."""
        block, copies = Block(), dict[SSAValue, SSAValue]()
        states: list[SSAValue] = []
        inputs: list[SSAValue] = []
        tokens: dict[SSAValue, SSAValue] = {}

        def provide(value: SSAValue) -> None:
            if value in copies:
                return
            if isinstance(value.type, HandleType):
                copies[value] = block.insert_arg(value.type, len(states))
                states.append(value)
                block.add_op(start := ops.CreateToken.assemble([], [TOKEN]))
                tokens[value] = start.result
            elif value in self.values:
                copies[value] = block.insert_arg(value.type, len(block.args))
                inputs.append(value)
            elif isinstance(value.owner, ops.Op):
                copy(value.owner)

        def copy(op: ops.Op) -> None:
            is_access = isinstance(op, ops.HandleAccess)
            for value in inputs_of(op)[:-1] if is_access else inputs_of(op):
                provide(value)
            if is_access:
                copies[op.operands[-1]] = tokens[op.operands[0]]
            block.add_op(clone := op.clone(copies))
            if is_access:
                tokens[op.operands[0]] = clone.results[-1]

        for op in filter(set(kept).__contains__, self.ops):
            copy(op)
        block.add_op(
            ops.Output.assemble(
                [*map(tokens.__getitem__, states), *map(copies.__getitem__, outputs)]
            )
        )
        return self._as_case(block, states, inputs, len(outputs))

    def _as_case(
        self, block: Block, states: list[SSAValue], inputs: list[SSAValue], outputs: int
    ) -> Case:
        old, arguments, taken = self._case.graph, [*states, *inputs], set(self._names.values())
        names = [self._names.get(x) or unique_name(f"x{i}", taken) for i, x in enumerate(arguments)]
        results = names[: len(states)] + [unique_name(f"y{i}", taken) for i in range(outputs)]
        dims = tuple(
            replace(dim, argument=arguments.index(old.body.args[dim.argument]))
            for dim in old.header.dims
            if old.body.args[dim.argument] in arguments
        )
        header = Header(old.header.name, tuple(names), tuple(results), dims=dims)
        arrays = [(name, self.values[x]) for name, x in zip(names, arguments, strict=True)]
        held, given = dict(arrays[: len(states)]), dict(arrays[len(states) :])
        call = RecordedCall(header.name, given, {}, {}, held)
        return Case(with_entry(self._case.module, header, block), call)


def _ones(value: SSAValue) -> Array:
    spec = spec_of(value)
    return np.ones([1 if size is None else size for size in spec.shape], spec.dtype)
