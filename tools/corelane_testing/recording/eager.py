"""Run calls in eager PyTorch, and record the results under the converted program's names."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from corelane import AIProgram
from corelane.ir.dtypes import Array, raw_bytes
from corelane.runtime.ndarray import to_numpy
from corelane_testing.compare.comparison import MismatchError
from corelane_testing.recording.recording import RecordedCall
from corelane_torch import TorchConverter
from corelane_torch.export.noise import SameNoise
from corelane_torch.export.tensors import is_plain


@dataclass(frozen=True)
class EagerCall:
    """A call to make in PyTorch. Its results are recorded only if it is `checked`."""

    entry_point: str
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]
    checked: bool = True


def snapshot(value: Any) -> Array:
    """Copy a tensor or a number into a NumPy array."""
    return np.array(to_numpy(value))


class Recorder:
    """Records calls on `modules`, one for each entry point that `converter` made `program` from.

    The calls may mutate the modules and their own arguments, so pass copies.
    """

    def __init__(
        self, converter: TorchConverter, program: AIProgram, modules: Mapping[str, torch.nn.Module]
    ) -> None:
        self.converter, self.program, self._modules = converter, program, modules
        self.entry_points, self._functions = converter.describe_entry_points(), program.functions
        self._buffers = {
            state: (modules[name], path, entry.initial_state[state])
            for name, entry in self.entry_points.items()
            for state, path in entry.written_buffers.items()
        }
        self._noise = {
            state: SameNoise(snapshot(entry.initial_state[state]))
            for entry in self.entry_points.values()
            if (state := entry.random_state)
        }
        self._mutated_inputs: dict[str, torch.Tensor] = {}
        self.initial_state = self._buffer_values()

    def run(self, calls: Iterable[EagerCall]) -> Iterator[RecordedCall]:
        """Make the calls lazily. Raises `MismatchError` at the end if export missed a state."""
        yield from map(self._call, calls)
        # An entry point that does not read another's state still lists that buffer as frozen.
        states = {id(attrgetter(path)(module)) for module, path, _ in self._buffers.values()}
        for name, entry in self.entry_points.items():
            _require_unchanged(self._modules[name], entry.frozen, states)

    def try_from_initial_state(self, call: EagerCall) -> RecordedCall | None:
        """Reset the buffers and make a call. Returns `None` if PyTorch raises an error."""
        with torch.no_grad():
            for module, path, initial in self._buffers.values():
                attrgetter(path)(module).copy_(initial)
        for state, noise in self._noise.items():
            noise.state[:] = self.initial_state[state]
        mutated_inputs = dict(self._mutated_inputs)
        try:
            recorded = self._call(call)
        except Exception:
            self._mutated_inputs = mutated_inputs
            return None
        return replace(recorded, given_state={**self.initial_state, **recorded.given_state})

    def flatten(self, call: EagerCall) -> list[Any]:
        """The call's arguments as a flat list, in the order of the exported program."""
        structure = self.entry_points[call.entry_point].exported.call_spec.in_spec
        try:
            return list(structure.flatten_up_to((call.args, dict(call.kwargs))))
        except ValueError as error:
            raise TypeError(
                f"every call of {call.entry_point!r} must have the same inputs: {error}"
            ) from None

    def arguments(self, entry_point: str, leaves: Sequence[Any]) -> list[Any]:
        """Reorder flat arguments as the converted function takes them: states, then inputs."""
        entry = self.entry_points[entry_point]
        states = entry.initial_state | {k: leaves[i] for k, i in entry.state_positions.items()}
        ordered = (states[name] for name in self._functions[entry_point].state_names)
        return [*ordered, *(leaves[i] for i in entry.input_positions.values())]

    def _call(self, call: EagerCall) -> RecordedCall:
        name, leaves, earlier = call.entry_point, self.flatten(call), self._mutated_inputs
        entry = self.entry_points[name]
        inputs = {key: snapshot(leaves[i]) for key, i in entry.input_positions.items()}
        mutated = {key: leaves[i] for key, i in entry.state_positions.items()}
        # Passing the same tensor again continues its state. Another tensor replaces the state.
        given = {key: snapshot(x) for key, x in mutated.items() if earlier.get(key) is not x}
        earlier |= mutated
        noise = self._noise[entry.random_state] if entry.random_state else nullcontext()
        with torch.no_grad(), noise:
            results = tree_leaves(self._modules[name](*call.args, **call.kwargs))
        if not call.checked:
            return RecordedCall(name, inputs, {}, {}, given, checked=False)
        outputs = name_outputs(self._functions[name].output_names, results)
        state = self._buffer_values() | {key: snapshot(x) for key, x in earlier.items()}
        return RecordedCall(name, inputs, outputs, state, given)

    def _buffer_values(self) -> dict[str, Array]:
        buffers = {k: snapshot(attrgetter(path)(m)) for k, (m, path, _) in self._buffers.items()}
        return buffers | {state: noise.state.copy() for state, noise in self._noise.items()}


def name_outputs(names: Sequence[str], results: Sequence[Any]) -> dict[str, Array]:
    """Name results by position. Extra ones are named "#3" and so on, to be reported as missing."""
    present = [result for result in results if result is not None]
    labels = [*names, *(f"#{position + 1}" for position in range(len(names), len(present)))]
    return dict(zip(labels, map(snapshot, present), strict=False))


def _require_unchanged(
    module: torch.nn.Module, frozen: Mapping[str, torch.Tensor], states: set[int]
) -> None:
    for path, buffer in module.named_buffers(remove_duplicate=False):
        if path in frozen and id(buffer) not in states and is_plain(buffer):
            before, after = (raw_bytes(to_numpy(x)) for x in (frozen[path], buffer))
            if not np.array_equal(before, after):
                raise MismatchError(
                    f"PyTorch changed {path!r}, which is not a state of the program"
                )
