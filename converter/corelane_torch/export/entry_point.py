"""Sorts an exported program's placeholders and results into inputs, outputs, state and weights."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.fx import Graph, Node

from corelane.errors import ConversionError
from corelane.ir.resources import unique_name
from corelane_torch.export.checks.assignments import refuse_misrecorded_assignments
from corelane_torch.export.checks.tied_inputs import refuse_tied_inputs
from corelane_torch.export.functionalization import functionalize
from corelane_torch.export.random_ops import has_random_ops
from corelane_torch.export.tensors import have_same_bits, is_plain
from corelane_torch.option_checks import listed, require_name

_WRITES_STORED = {OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION}
_WRITES_INPUT = {OutputKind.USER_INPUT_MUTATION}


@dataclass(eq=False)
class Slot:
    """A placeholder of the graph: an argument of `forward`, a parameter, buffer or constant."""

    node: Node
    path: str | None = None
    """For a parameter, buffer or constant: its path in the model."""

    tensor: torch.Tensor | None = None
    """The model's own tensor, used only to find aliases. The model may change it at any time."""

    initial: torch.Tensor | None = None
    """A copy of the tensor, made when the program was added."""

    is_parameter: bool = False

    leaf: int | None = None
    """For an argument of `forward`: its position among the flattened arguments."""

    written_by: int | None = None
    """If it is mutated: the position of its new value among the graph's results."""

    given_name: str | None = None

    @property
    def identity(self) -> object:
        """A key that is equal for slots that refer to the same tensor."""
        x = self.tensor
        if x is None or not is_plain(x) or not x.data_ptr():
            return self
        return x.data_ptr(), x.shape, x.stride(), x.dtype, x.is_conj(), x.is_neg()


class EntryPoint:
    """An exported program without in-place ops, and the names of its inputs and outputs.

    Its stored tensors are copied. A tensor that is unchanged since an `earlier` entry point copied
    it shares that copy. `lowered` holds the ops that have a lowering.
    """

    def __init__(
        self,
        program: ExportedProgram,
        name: str,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
        state_names: Sequence[str] | None,
        earlier: Iterable["EntryPoint"],
        lowered: Container[Any],
    ) -> None:
        refuse_tied_inputs(program)
        refuse_misrecorded_assignments(program)
        self.name = name
        self.original = program
        self.program = program = functionalize(program, lowered)
        self.slots: list[Slot] = _read_slots(
            program, [slot for entry in earlier for slot in entry.slots]
        )
        self.generator = _generator_slot() if has_random_ops(program.graph_module) else None
        """For a program with random ops, a slot for the generator's state. It is not in `slots`."""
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
        returned = _returned_values(program)
        self.result_positions = list(returned)
        """Among the graph's results, the position of each value that `forward` returns."""
        outputs = {position: name for position, name in returned.items() if name is not None}
        self.output_positions = list(outputs)
        """The same without the values that are `None`, which are not outputs."""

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


def _generator_slot() -> Slot:
    node = Graph().placeholder("random_state")
    node.meta["val"] = torch.zeros(3, dtype=torch.int32)
    return Slot(node, initial=node.meta["val"])


def _read_slots(program: ExportedProgram, earlier: list[Slot]) -> list[Slot]:
    copies = {slot.identity: slot.initial for slot in earlier}
    signature = program.graph_signature
    # Two tables, because an argument may have the same name as a buffer.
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
                f"{node.name}: ops with side effects or custom objects cannot be converted; for "
                "a torch.Generator, leave it out and seed the program's random_state"
            )
        else:
            tensor = stored[str(spec.target)].detach()
            slot = Slot(node, spec.target, tensor, written_by=stored_written.get(spec.target))
            copy = copies.get(slot.identity)
            if copy is None or not have_same_bits(copy, tensor):
                copy = copies[slot.identity] = (
                    tensor.clone(memory_format=torch.contiguous_format)
                    if is_plain(tensor)
                    else tensor
                )
            slot.initial, slot.is_parameter = copy, spec.kind is InputKind.PARAMETER
            slots.append(slot)
    return slots


def _returned_values(program: ExportedProgram) -> dict[int, str | None]:
    """The default name of each returned value, or `None` for a `None`, by its position."""
    names = {}
    for position, spec in enumerate(program.graph_signature.output_specs):
        if spec.kind is OutputKind.USER_OUTPUT:
            is_none = isinstance(spec.arg, ConstantArgument) and spec.arg.value is None
            names[position] = None if is_none else spec.arg.name or "constant"
        elif spec.kind not in _WRITES_STORED | _WRITES_INPUT:
            raise ConversionError(f"outputs of the kind {spec.kind.name} cannot be converted")
    return names
