"""The call that is being searched, and the results of comparing its ops."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from xdsl.ir import SSAValue

from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.location import location_of
from corelane.ir.module import Module, inputs_of, ops_of
from corelane.ir.types import TensorType, spec_of
from corelane.metrics.distance import Metrics
from corelane_testing.compare.comparison import Comparison, compare
from corelane_testing.compare.rules import Tolerance
from corelane_testing.diagnose.locate.tracing import Site, Values
from corelane_testing.recording.recording import RecordedCall

INTERPRETER = "interpreter"


@dataclass(frozen=True)
class Step:
    """One op, and how far its results are from the reference's."""

    site: Site
    accumulated: Comparison
    """In the whole program, including the error of earlier ops."""

    own: Comparison | None = None
    """The op's own error, when both sides get the same inputs."""


@dataclass(frozen=True)
class Fault:
    """A wrong op and its cause."""

    culprit: str
    """One of "Metal kernel <name>", "lowering", "pass <name>" and "unit <name>"."""

    site: Site
    """The op, with the expected results."""

    actual: Values
    why: str
    module: Module
    against: str
    context: RecordedCall | None = None
    """The whole call with its expected results, if the op is wrong only within the program."""


@dataclass
class Case:
    """One call, made from a state that is known to be good."""

    call: RecordedCall
    tolerance: Tolerance
    names: dict[ops.Op, str] = field(default_factory=dict)
    """For ops that were lowered from a node of PyTorch's graph, that node's name."""

    def body(self, module: Module) -> list[ops.Op]:
        """The ops of the entry point that is called."""
        return ops_of(module.graphs[self.call.entry_point].body)

    def clone(self, module: Module) -> Module:
        """Copy the module, and give the copied ops the names of the originals."""
        pairs = zip(self.body(module), self.body(copy := module.clone()), strict=True)
        self.names |= {copied: self.names[op] for op, copied in pairs if op in self.names}
        return copy

    def compare(
        self, expected: Mapping[Any, Array], actual: Mapping[Any, Array], unit: str
    ) -> Comparison:
        """Compare the arrays key by key, and return the worst comparison."""
        found = (compare(expected[k], actual[k], self.tolerance, unit) for k in expected)
        return max(found, key=lambda c: c.severity, default=Comparison(None, Metrics()))

    def differ(self, expected: RecordedCall, actual: RecordedCall, unit: str) -> bool:
        """Whether an output, or a state that both calls have, is outside the tolerance."""
        outputs = self.compare(expected.outputs, actual.outputs, unit)
        final = {k: x for k, x in expected.final_state.items() if k in actual.final_state}
        return bool(outputs.problem or self.compare(final, actual.final_state, unit).problem)

    def sites(self, module: Module, values: Values) -> list[Site]:
        """A site for each IR op that has results in `values`."""
        sites, taken = [], set(self.names.values())
        numbers: dict[str, count[int]] = {}
        for op in self.body(module):
            results: Values = {v: values[v] for v in op.results if v in values}
            if results and not isinstance(op, ops.ReadHandle | ops.Constant):
                op = maker_of(op)  # noqa: PLW2901
                short = op.plain_label
                fresh = (f"{short}_{n}" for n in numbers.setdefault(short, count()))
                name = self.names.get(op) or next(name for name in fresh if name not in taken)
                given = {v: values[v] for v in map(_before_copy, inputs_of(op)) if v in values}
                sites.append(Site(name, qualified_name(op), location_of(op), given, results))
        return sites


def maker_of(op: ops.Op) -> ops.Op:
    """The op itself, or for the copy of a Metal kernel's result, the kernel."""
    source = op.operands[0].owner if isinstance(op, ops.FromMetalBuffer) else op
    return source if isinstance(source, ops.Op) else op


def _before_copy(value: SSAValue) -> SSAValue:
    return value.owner.operands[0] if isinstance(value.owner, ops.ToMetalBuffer) else value


def qualified_name(op: ops.Op) -> str:
    """The op's name with its dialect, to tell it from PyTorch's ops in a report."""
    composite = None if isinstance(op, ops.MetalLaunch) else op.composite
    return composite.name if composite else op.name


def variables(graph: ops.Graph) -> list[SSAValue]:
    """The tensors that depend on an input or a state, rather than on weights alone."""
    found: dict[SSAValue, None] = dict.fromkeys(graph.body.args)
    for op in ops_of(graph.body):
        if any(value in found for value in inputs_of(op)):
            found |= dict.fromkeys(op.results)
    return [value for value in found if can_be_traced(value)]


def can_be_traced(value: SSAValue) -> bool:
    """Whether the value's type is allowed for a function's input or output."""
    return type(value.type) is TensorType and spec_of(value).dtype in dtypes.ANY


def first_wrong(steps: Iterable[Step], graph: ops.Graph) -> Step | None:
    """The first op that is wrong by itself, preferring one whose error reaches a result."""
    written = (op.operands[1] for op in graph.body.ops if isinstance(op, ops.WriteHandle))
    reaches_result, first, first_to_reach = {*graph.returned, *written}, None, None
    for step in reversed(list(steps)):
        reaches = step.accumulated.problem and not reaches_result.isdisjoint(step.site.results)
        if reaches:
            reaches_result.update(step.site.given)
        if step.own and step.own.problem:
            first, first_to_reach = step, step if reaches else first_to_reach
    return first_to_reach or first
