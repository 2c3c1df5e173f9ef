"""How a converted program corresponds to the PyTorch model, for tools that compare the two."""

import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx import Interpreter, Node
from torch.utils._pytree import tree_leaves
from xdsl.ir import SSAValue

from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.dtypes import Array
from corelane.ir.location import Location
from corelane.ir.module import Module
from corelane.runtime.ndarray import to_numpy
from corelane_torch.export.entry_point import EntryPoint
from corelane_torch.export.noise import SameNoise
from corelane_torch.export.shared_state import SharedState
from corelane_torch.fx_nodes import example_of
from corelane_torch.fx_to_ir.graph_lowering import Observer


@dataclass(frozen=True)
class EntryPointInfo:
    """Where an entry point's inputs and states are in the PyTorch model.

    A position is an index into the flattened `(args, kwargs)` of `forward`. The tensors are the
    converter's own copies, made when the entry point was added. Do not write to them.
    """

    exported: ExportedProgram
    """The program that was added."""

    input_positions: dict[str, int]
    """The position of each input, by name."""

    state_positions: dict[str, int]
    """The position of each argument that `forward` mutates, by state name."""

    written_buffers: dict[str, str]
    """The path in the model of each buffer that `forward` mutates, by state name."""

    initial_state: dict[str, torch.Tensor]
    """The initial value of each buffer that is a state, by state name."""

    frozen: dict[str, torch.Tensor]
    """The parameters, buffers and constants that are not states, by path in the model."""

    random_state: str | None = None
    """The name of the generator's state, if the entry point has random ops."""


@dataclass(frozen=True)
class LoweredNode:
    """A node of the exported graph, with PyTorch's value for each IR value that stands for it."""

    name: str
    op: str
    location: Location
    inputs: dict[SSAValue, Array]
    results: dict[SSAValue, Array]


@dataclass(frozen=True)
class LoweringTrace:
    """One entry point in the IR, next to what its exported graph computes in PyTorch."""

    module: Module
    """The IR before any pass has run, so it contains every value in `nodes`."""

    nodes: list[LoweredNode]
    """The nodes that were lowered to tensors, in graph order."""

    outputs: list[Any]
    """The exported graph's outputs, as tensors and numbers."""


def describe(entry: EntryPoint, shared: SharedState) -> EntryPointInfo:
    states, inputs = shared.names, zip(entry.input_names, entry.inputs, strict=True)
    slots = filter(None, (*entry.slots, entry.generator))
    stored = [(slot, slot.initial) for slot in slots if slot.initial is not None]
    return EntryPointInfo(
        entry.original,
        {name: slot.leaf for name, slot in inputs if slot.leaf is not None},
        {states[slot]: slot.leaf for slot in entry.written if slot.leaf is not None},
        {states[slot]: slot.path for slot in entry.written if slot.path},
        {states[slot]: shared.initial[states[slot]] for slot, _ in stored if slot in states},
        {str(slot.path): tensor for slot, tensor in stored if slot not in states},
        states[entry.generator] if entry.generator else None,
    )


def trace_lowering(
    entry: EntryPoint,
    shared: SharedState,
    lower: Callable[[Observer], Module],
    inputs: Mapping[str, Array],
    state: Mapping[str, Array],
) -> LoweringTrace:
    lowered: dict[Node, tuple[Any, Location]] = {}
    module = lower(lambda node, result, location: lowered.update({node: (result, location)}))

    interpreter = Interpreter(entry.program.graph_module, garbage_collect_values=False)
    noise = SameNoise(state[shared.names[entry.generator]]) if entry.generator else nullcontext()
    with torch.no_grad(), noise:
        arguments = _torch_arguments(entry, shared, inputs, state)
        results = interpreter.run(*arguments, enable_io_processing=False)

    values = {
        node: dict(_paired(lowered[node][0], computed))
        for node, computed in interpreter.env.items()
        if node in lowered
    }
    nodes = [
        LoweredNode(
            node.name,
            str(node.target),
            lowered[node][1],
            {value: x for n in node.all_input_nodes for value, x in values.get(n, {}).items()},
            values[node],
        )
        for node in values
        if values[node] and node.target is not operator.getitem
    ]
    return LoweringTrace(module, nodes, [results[i] for i in entry.output_positions])


def _torch_arguments(
    entry: EntryPoint, shared: SharedState, inputs: Mapping[str, Array], state: Mapping[str, Array]
) -> Iterator[Any]:
    arrays = {slot: state[name] for name, slots in shared.of(entry).items() for slot in slots}
    arrays |= {s: inputs[name] for s, name in zip(entry.inputs, entry.input_names, strict=True)}
    for slot in entry.slots:
        example = example_of(slot.node)
        if slot not in arrays:
            yield example if slot.initial is None else slot.initial
        elif isinstance(example, torch.Tensor):
            # torch.from_numpy does not take bfloat16 or 8-bit floats.
            wide = dtypes.numbers(arrays[slot].astype(dtypes.accumulator(arrays[slot].dtype)))
            yield torch.from_numpy(wide).to(example.dtype)
        else:
            yield arrays[slot].item()


def _paired(lowered: Any, computed: Any) -> Iterator[tuple[SSAValue, Array]]:
    for ours, theirs in zip(tree_leaves(lowered), tree_leaves(computed), strict=False):
        if isinstance(ours, b.Tensor) and isinstance(theirs, torch.Tensor):
            yield ours.value, to_numpy(theirs)
        elif isinstance(ours, b.Tensor) and theirs is not None:
            yield ours.value, np.array(theirs).astype(ours.dtype)
