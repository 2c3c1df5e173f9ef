"""A program with one call: what is generated, checked and reduced."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from corelane import AIProgram
from corelane.compiler.buffer import Buffer
from corelane.errors import CorelaneError
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.runtime.arguments import conform, select_inputs
from corelane.runtime.descriptors import states_of
from corelane.runtime.state import make_state
from corelane_testing.diagnose.locate.tracing import with_entry
from corelane_testing.generate.coverage import computing_ops
from corelane_testing.recording.fixtures import save_fixture
from corelane_testing.recording.recording import RecordedCall, Recording
from corelane_testing.recording.replay import call_once


@dataclass(frozen=True)
class Case:
    """A module, and a call that gives all of its entry point's inputs and states."""

    module: Module
    call: RecordedCall
    _results: dict[str, RecordedCall] = field(init=False, default_factory=dict)

    @property
    def graph(self) -> ops.Graph:
        """The entry point that is called."""
        return self.module.graphs[self.call.entry_point]

    @property
    def ops(self) -> list[ops.Op]:
        """The entry point's ops, with those in branches and loops, but without constants."""
        return computing_ops(self.graph.body)

    def run(self, unit: str) -> RecordedCall:
        """The call with this unit's results."""
        if unit not in self._results:
            self._results[unit] = call_once(self.module, self.call, unit)
        return self._results[unit]

    def save(self, path: Path, reference: str = "interpreter") -> None:
        """Write a fixture that expects the results of the unit `reference`, if that has any."""
        try:
            call = self.run(reference)
        except CorelaneError:
            call = replace(self.call, outputs={}, final_state={}, checked=False)
        save_fixture(AIProgram(self.module), Recording([call], {}), path)


def cases_of(module: Module, calls: Iterable[RecordedCall]) -> Iterator[Case]:
    """A case for each call, from the state that the interpreter has reached by then.

    A call that does not fit its function's signature raises `InputError`.
    """
    functions, state = AIProgram(module).functions, dict[str, Array]()
    every_state = states_of(functions.values())
    for call in calls:
        desc, state = functions[call.entry_point], {**state, **call.given_state}
        others = every_state.keys() - desc.states.keys()
        own = {name: x for name, x in state.items() if name not in others}
        start = make_state(desc.states, module.initial_state, own)
        buffers = [*(Buffer(x.numpy()) for x in start.values()), *select_inputs(desc, call.inputs)]
        arrays = [buffer.read() for buffer in conform(desc, buffers)]
        given = dict(zip(start, arrays[: len(start)], strict=True))
        inputs = dict(zip(desc.inputs, arrays[len(start) :], strict=True))
        case = Case(_only(module, desc.name), RecordedCall(desc.name, inputs, {}, {}, given))
        yield case
        with suppress(CorelaneError):
            state |= case.run("interpreter").final_state


def _only(module: Module, entry_point: str) -> Module:
    graph = module.graphs[entry_point]
    return with_entry(module, graph.header, graph.clone().regions[0].detach_block(0))
