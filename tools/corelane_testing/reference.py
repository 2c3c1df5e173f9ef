"""Record what eager PyTorch gives for a list of calls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from corelane import AIProgram
from corelane.errors import ConversionError
from corelane.ir.dtypes import Array, raw_bytes
from corelane.runtime import InferenceFunctionDescriptor
from corelane.runtime.ndarray import to_numpy
from corelane_testing.compare import MismatchError, Tolerance
from corelane_testing.recording import RecordedCall, Recording
from corelane_torch import TorchConverter
from corelane_torch.entry_point import EntryPoint
from corelane_torch.loading import Source
from corelane_torch.shared_state import resolve_state


@dataclass(frozen=True)
class EagerCall:
    entry_point: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]


def snapshot(value: Any) -> Array:
    return np.array(to_numpy(value))


def record(
    converter: TorchConverter,
    functions: Mapping[str, InferenceFunctionDescriptor],
    models: Mapping[str, torch.nn.Module],
    calls: Sequence[EagerCall],
    tolerance: Tolerance,
) -> Recording:
    """Run the calls on `models`, which they mutate, as they may the calls' own tensors."""
    entries = converter._entry_points
    shared = resolve_state(list(entries.values()))
    buffers = {
        shared.names[slot]: (models[entry.name], str(slot.path))
        for entry in entries.values()
        for slot in entry.written
        if slot.path
    }
    supplied: dict[str, torch.Tensor] = {}

    def buffer_values() -> dict[str, Array]:
        return {name: snapshot(attrgetter(path)(model)) for name, (model, path) in buffers.items()}

    initial, recorded = buffer_values(), []
    for call in calls:
        entry, model = entries[call.entry_point], models[call.entry_point]
        leaves = _flatten(entry, call)
        inputs = [snapshot(leaves[slot.leaf]) for slot in entry.inputs if slot.leaf is not None]
        written = {shared.names[s]: leaves[s.leaf] for s in entry.written if s.leaf is not None}
        # The same tensor again carries its state on; another one starts it afresh.
        given = {name: snapshot(x) for name, x in written.items() if supplied.get(name) is not x}
        supplied |= written
        with torch.no_grad():
            results = tree_leaves(model(*call.args, **call.kwargs))
        recorded.append(
            RecordedCall(
                entry.name,
                dict(zip(entry.input_names, inputs, strict=True)),
                name_outputs(functions[entry.name].output_names, results),
                buffer_values() | {name: snapshot(x) for name, x in supplied.items()},
                given,
            )
        )
    for entry in entries.values():
        _require_unchanged(models[entry.name], [s for s in entry.slots if s not in shared.names])
    return Recording(recorded, initial, tolerance)


def record_source(
    source: Source, converter: TorchConverter, count: int, tolerance: Tolerance
) -> tuple[AIProgram, Recording]:
    """Convert a source, and record `count` calls with its example inputs."""
    if source.exported.example_inputs is None:
        raise ConversionError("the program was saved without example inputs to compare on")
    program = converter.add_exported_program(source.exported).to_coreai()
    models = {"main": source.exported.module() if source.model is None else source.model}
    calls = [EagerCall("main", *source.exported.example_inputs)] * count
    return program, record(converter, program.functions, models, calls, tolerance)


def name_outputs(names: Sequence[str], results: Sequence[Any]) -> dict[str, Array]:
    """By position. A result beyond the program's outputs keeps a name, to be reported missing."""
    present = [result for result in results if result is not None]
    labels = [*names, *(f"#{position + 1}" for position in range(len(names), len(present)))]
    return dict(zip(labels, map(snapshot, present), strict=False))


def _flatten(entry: EntryPoint, call: EagerCall) -> list[Any]:
    structure = entry.original.call_spec.in_spec
    try:
        leaves: list[Any] = structure.flatten_up_to((call.args, dict(call.kwargs)))
    except ValueError as error:
        raise TypeError(
            f"every call of {entry.name!r} must have the same inputs: {error}"
        ) from None
    return leaves


def _require_unchanged(model: torch.nn.Module, slots: Sequence[Any]) -> None:
    buffers = dict(model.named_buffers(remove_duplicate=False))
    for slot in slots:
        if slot.initial is not None and slot.path in buffers:
            before, after = (raw_bytes(to_numpy(x)) for x in (slot.initial, buffers[slot.path]))
            if not np.array_equal(before, after):
                raise MismatchError(
                    f"PyTorch changed {slot.path!r}, which is not a state of the program"
                )
