"""Builds an entry point's graph: reads the states, lowers the program, and writes the states."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Block, SSAValue

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.builder.core import Builder, current
from corelane.ir.header import Header
from corelane.ir.module import Module
from corelane.ir.resources import unique_name
from corelane.ir.types import TOKEN, HandleType, spec_of, tensor_type
from corelane_torch.export.dynamic_dims import dynamic_dims
from corelane_torch.export.entry_point import EntryPoint, Slot
from corelane_torch.export.guards import Guards
from corelane_torch.export.shared_state import SharedState
from corelane_torch.fx_nodes import example_of, torch_dtype
from corelane_torch.fx_to_ir.graph_lowering import GraphLowering, StoredTensor
from corelane_torch.fx_to_ir.trees import call_trees
from corelane_torch.lowerings.precision import Precision


def build_graph(
    module: Module, entry: EntryPoint, shared: SharedState, lowering: GraphLowering
) -> ops.Graph:
    states = shared.of(entry)
    arguments = [*(slots[0] for slots in states.values()), *entry.inputs]
    examples = [example_of(slot.node) for slot in arguments]
    specs, count = [lowering.precision.spec(example) for example in examples], len(states)
    block = Block(arg_types=[*map(HandleType, specs[:count]), *map(tensor_type, specs[count:])])

    dims, guards = dynamic_dims(entry.original, examples), Guards(entry.original, arguments)

    values = {slot: _fixed_value(slot) for slot in entry.slots}
    values.update(zip(entry.inputs, map(b.Tensor, block.args[count:]), strict=True))
    with Builder(module, block).active() as builder:
        accesses = [_StateAccess(handle) for handle in block.args[:count]]
        for access, slots in zip(accesses, states.values(), strict=True):
            values.update(dict.fromkeys(slots, access.old))
        builder.random_state = values.pop(entry.generator) if entry.generator else None
        results = lowering.lower(entry.program.graph_module, list(values.values()))
        if builder.random_state is not None:
            accesses[-1].write(builder.random_state)
        for access, slots in zip(accesses, states.values(), strict=True):
            positions = [slot.written_by for slot in slots if slot.written_by is not None]
            if len(positions) > 1:
                raise ConversionError(
                    f"{slots[0].path} and {slots[1].path} are the same tensor, and both are written"
                )
            for position in positions:
                access.write(results[position])
        outputs = [_as_tensor(results[i], lowering.precision) for i in entry.output_positions]
        returned = [*(access.token for access in accesses), *outputs]
        builder.insert(ops.Output.assemble([x.value for x in returned]))

    header = Header(
        entry.name,
        _state_names_then(list(states), entry.input_names, rename=False),
        _state_names_then(list(states), entry.output_names, rename=not entry.outputs_are_named),
        dims=dims,
        assumptions=guards.assumptions(dims),
    )
    if trees := call_trees(entry, header.result_names[count:]):
        module.annotations.trees[entry.name] = trees
    return ops.Graph.of(header, block)


class _StateAccess:
    def __init__(self, handle: SSAValue) -> None:
        builder = current()
        start = builder.once(
            TOKEN, lambda: builder.insert(ops.CreateToken.assemble([], [TOKEN]))[0]
        )
        types = [tensor_type(spec_of(handle)), TOKEN]
        self.old, self.token = builder.insert(ops.ReadHandle.assemble([handle, start.value], types))
        self._handle = handle

    def write(self, new: b.Tensor) -> None:
        # The write is a `copy_`, which casts and broadcasts.
        new = new.astype(self.old.dtype)
        if new.shape != self.old.shape:
            new = b.broadcast_to(new, b.sizes(self.old))
        write = ops.WriteHandle.assemble([self._handle, new.value, self.token.value], [TOKEN])
        (self.token,) = current().insert(write)


def _fixed_value(slot: Slot) -> Any:
    """The value of a placeholder that is neither an input nor a state."""
    if slot.initial is None:
        return example_of(slot.node)
    return StoredTensor(slot.initial, str(slot.path), slot.is_parameter)


def _as_tensor(result: Any, precision: Precision) -> b.Tensor:
    return result if isinstance(result, b.Tensor) else precision.scalar(result, torch_dtype(result))


def _state_names_then(states: list[str], names: Sequence[str], *, rename: bool) -> tuple[str, ...]:
    combined = list(states)
    for name in names:
        if name in states and not rename:
            raise ConversionError(f"{name!r} names both a state and an input or output")
        combined.append(unique_name(name, {*combined, *names}) if name in states else name)
    return tuple(combined)
