"""One exported program's signature, in terms of inputs, outputs, buffers and weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Node

from corelane.errors import ConversionError
from corelane.ir.resources import unique_name
from corelane_torch.decompose import functionalize
from corelane_torch.options import listed, require_name

_WRITES_STORED = {OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION}
_WRITES_INPUT = {OutputKind.USER_INPUT_MUTATION}


@dataclass(eq=False)
class Slot:
    """A placeholder of the graph."""

    node: Node
    path: str | None = None
    """For a parameter, buffer or constant: where the model keeps it."""

    tensor: torch.Tensor | None = None
    initial: torch.Tensor | None = None
    """For a buffer: its values when the program was added, as the model may run on after that."""

    leaf: int | None = None
    """For an argument of `forward`: its position among the flattened arguments."""

    written_by: int | None = None
    """If it is mutated: the position of its new value among the graph's results."""

    given_name: str | None = None


class EntryPoint:
    def __init__(
        self,
        program: ExportedProgram,
        name: str,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
        state_names: Sequence[str] | None,
    ) -> None:
        self.name = name
        self.original = program
        self.program = program = functionalize(program)
        self.slots = _read_slots(program)
        self.written = [slot for slot in self.slots if slot.written_by is not None]
        self.written.sort(key=lambda slot: slot.leaf is not None)

        specs = program.graph_signature.input_specs
        self.inputs = [
            slot
            for slot, spec in zip(self.slots, specs, strict=True)
            if slot.leaf is not None
            and slot.written_by is None
            and not isinstance(spec.arg, ConstantArgument)
        ]
        outputs = _read_outputs(program)
        self.output_positions = list(outputs)

        self.input_names = self._names("input", input_names, [s.node.name for s in self.inputs])
        self.output_names = self._names("output", output_names, list(outputs.values()))
        self.outputs_are_named = output_names is not None
        if state_names is not None:
            given = self._names("state", state_names, [slot.node.name for slot in self.written])
            for slot, state_name in zip(self.written, given, strict=True):
                slot.given_name = state_name

    def _names(self, kind: str, given: Sequence[str] | None, defaults: list[str]) -> list[str]:
        if given is None:
            names: list[str] = []
            for default in defaults:
                names.append(unique_name(default, names))
            return names
        option = f"{kind}_names of {self.name!r}"
        given = listed(given, option)
        for name in given:
            require_name(name, f"each of the {option}")
        if len(given) != len(defaults):
            raise ConversionError(
                f"{option} has {len(given)} names, but the program has {len(defaults)} {kind}s: "
                f"{defaults}"
            )
        if len(set(given)) != len(given):
            raise ConversionError(f"{option} repeats a name: {given}")
        return given


def _read_slots(program: ExportedProgram) -> list[Slot]:
    signature = program.graph_signature
    # Kept apart, as an argument may have the name of a buffer.
    inputs_written, stored_written = (
        {spec.target: i for i, spec in enumerate(signature.output_specs) if spec.kind in kinds}
        for kinds in (_WRITES_INPUT, _WRITES_STORED)
    )
    stored: dict[str, Any] = {**program.state_dict, **program.constants}
    slots, leaves = [], 0
    for node, spec in zip(
        program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True
    ):
        if spec.kind is InputKind.USER_INPUT:
            slots.append(Slot(node, leaf=leaves, written_by=inputs_written.get(node.name)))
            leaves += 1
        elif spec.kind in (InputKind.TOKEN, InputKind.CUSTOM_OBJ):
            raise ConversionError(
                f"{node.name}: ops with side effects or custom objects cannot be converted"
            )
        else:
            tensor, position = stored[str(spec.target)], stored_written.get(spec.target)
            may_change = spec.kind is InputKind.BUFFER or position is not None
            initial = tensor.detach().clone() if may_change else None
            slots.append(Slot(node, spec.target, tensor, initial, written_by=position))
    return slots


def _read_outputs(program: ExportedProgram) -> dict[int, str]:
    """Default names by position among the graph's results. `None` is not an output."""
    outputs = {}
    for position, spec in enumerate(program.graph_signature.output_specs):
        if spec.kind is OutputKind.USER_OUTPUT:
            if not isinstance(spec.arg, ConstantArgument) or spec.arg.value is not None:
                outputs[position] = spec.arg.name or "constant"
        elif spec.kind not in _WRITES_STORED | _WRITES_INPUT:
            raise ConversionError(f"outputs of the kind {spec.kind.name} cannot be converted")
    return outputs
