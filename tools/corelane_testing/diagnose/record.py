"""`record`: store a long sequence of calls as a fixture, holding one call in memory at a time."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from corelane import AIProgram
from corelane.errors import InputError
from corelane.ir.dtypes import Array
from corelane.runtime.arguments import conform, select_inputs
from corelane.summary import bytes_on_disk
from corelane.units import Buffer
from corelane_testing.compare.rules import Gate, Tolerance
from corelane_testing.diagnose.replay import require_decisions_exist
from corelane_testing.recording.fixtures import save_fixture
from corelane_testing.recording.recording import RecordedCall, Recording, require_numbers
from corelane_testing.recording.source_recorder import Calls, SourceRecorder
from corelane_testing.reports.report import Report
from corelane_testing.sources.source import load_source
from corelane_torch import TorchConverter


def record(
    source: Any,
    output: str | os.PathLike[str],
    *,
    calls: Calls = 1,
    expect: Collection[int] | None = None,
    max_error: float | None = None,
    decisions: Sequence[str] = (),
    converter: TorchConverter | None = None,
    round_activations: bool = False,
) -> Report:
    """Run eager PyTorch over the calls, and write them with the converted model to `output`.

    `source` is a `.pt2` file, `file.py:function`, an `ExportedProgram` or `(module, inputs)`.
    `calls` is a count of calls with the example inputs, an iterable of each call's inputs, or a
    `file.py:function` that yields them. Results are stored for the call numbers in `expect`, by
    default all. A replay fails if a relative error exceeds `max_error`, or if a sign flips in an
    output named in `decisions`. `round_activations` allows the lossy kernels in every replay.
    """
    gate = Gate(max_error, decisions)
    if expect is not None and min(expect, default=0) < 1:
        raise InputError(f"expect must list calls, counting from 1; got {list(expect)}")
    recorder = SourceRecorder(load_source(source, converter))
    require_decisions_exist(recorder.program, decisions)
    recorder.program.optimize()
    checked: list[bool] = []

    def recorded() -> Iterator[RecordedCall]:
        numbered, state = enumerate(recorder.eager_calls(calls), 1), recorder.initial_state
        for call in recorder.run(
            replace(c, checked=not expect or n in expect) for n, c in numbered
        ):
            checked.append(call.checked)
            state = {**state, **call.given_state}
            _require_replayable(recorder.program, call, state, len(checked))
            yield call
        if expect and max(expect) > len(checked):
            raise InputError(
                f"there is no call {max(expect)} to expect: the last is {len(checked)}"
            )

    recording = Recording((), recorder.initial_state, Tolerance(), gate, round_activations)
    save_fixture(
        recorder.program, recording, path := Path(output), calls=require_numbers(recorded())
    )
    size = bytes_on_disk(path)
    facts = {"fixture": str(path), "calls": len(checked), "checked": sum(checked), "bytes": size}
    summary = f"wrote {path}: {len(checked)} calls, with PyTorch's results for {sum(checked)}"
    return Report(f"record {recorder.source.name}", True, summary, facts)


def _require_replayable(
    program: AIProgram, call: RecordedCall, state: Mapping[str, Array], number: int
) -> None:
    """Eager PyTorch accepts shapes and dtypes that the exported program does not."""
    desc = program.functions[call.entry_point]
    states = [Buffer(state[name]) for name in desc.state_names]
    try:
        conform(desc, [*states, *select_inputs(desc, call.inputs)])
    except InputError as error:
        raise InputError(f"call {number} could not be replayed: {error}") from None
