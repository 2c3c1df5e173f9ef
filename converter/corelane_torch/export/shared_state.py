"""Decides which buffers of different entry points are the same state, and names the states."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch

from corelane.errors import ConversionError
from corelane.ir.resources import unique_name
from corelane.runtime.ndarray import to_numpy
from corelane_torch.export.entry_point import EntryPoint, Slot
from corelane_torch.export.tensors import have_same_bits
from corelane_torch.fx_nodes import example_of


@dataclass(frozen=True)
class SharedState:
    """The state name of each slot that is a state, and the initial values by state name."""

    names: dict[Slot, str]
    initial: dict[str, torch.Tensor]

    def of(self, entry: EntryPoint) -> dict[str, list[Slot]]:
        """An entry point's slots by state name: buffers, arguments, and then the generator.

        Tied buffers share a state.
        """
        states: dict[str, list[Slot]] = {}
        for slot in sorted(entry.slots, key=lambda slot: slot.leaf is not None):
            if slot in self.names:
                states.setdefault(self.names[slot], []).append(slot)
        return states | (
            {self.names[entry.generator]: [entry.generator]} if entry.generator else {}
        )


def resolve_state(entry_points: Sequence[EntryPoint], share_by_name: bool | None) -> SharedState:
    """Group the slots into states.

    Written slots are one state if they are the same tensor or were given the same name. A slot that
    only reads such a tensor joins its state. `share_by_name` decides for separate buffers that have
    the same path and equal values.
    """
    writers = [slot for entry in entry_points for slot in entry.written]
    _refuse_overlaps([slot for entry in entry_points for slot in entry.slots])
    by_tensor: dict[object, list[Slot]] = defaultdict(list)
    by_path: dict[str | None, list[Slot]] = defaultdict(list)
    for slot in writers:
        by_tensor[slot.identity].append(slot)
        by_path[slot.path].append(slot)

    names: dict[Slot, str] = {}
    first_by_name: dict[str, Slot] = {}
    wanted = {identity: _preferred_name(slots) for identity, slots in by_tensor.items()}
    for identity, slots in by_tensor.items():
        name, slot = wanted[identity], slots[0]
        first = first_by_name.get(name)
        if first and not _are_one_state(slots, by_tensor[first.identity], name, share_by_name):
            name = unique_name(name, {*wanted.values(), *first_by_name})
        first_by_name.setdefault(name, slot)
        names |= dict.fromkeys(slots, name)

    for slot in (slot for entry in entry_points for slot in entry.slots):
        if slot.tensor is None or slot.written_by is not None:
            continue
        # An unused buffer joins a state only if its own entry point writes the same tensor.
        tied = (w for w in by_tensor[slot.identity] if slot.node.users or _in_same_graph(w, slot))
        alike = (w for w in by_path[slot.path] if slot.node.users and _have_equal_values(slot, w))
        writer = next(tied, None)
        if not writer and (same_path := next(alike, None)) and _should_share(slot, share_by_name):
            writer = same_path
        if writer:
            names[slot] = names[writer]
    initial = {name: s.initial for name, s in first_by_name.items() if s.initial is not None}
    # All entry points draw from one generator.
    taken = [name for entry in entry_points for name in (*entry.input_names, *entry.output_names)]
    for generator in filter(None, (entry.generator for entry in entry_points)):
        names[generator] = unique_name(generator.node.name, {*first_by_name, *taken})
        initial[names[generator]] = example_of(generator.node)
    return SharedState(names, initial)


def _in_same_graph(a: Slot, b: Slot) -> bool:
    return a.node.graph is b.node.graph


def _are_one_state(a: list[Slot], b: list[Slot], name: str, share_by_name: bool | None) -> bool:
    """Whether two different written tensors that have the same state name are shared."""
    is_given = any(slot.given_name for slot in (*a, *b))
    if a[0].leaf is not None and b[0].leaf is not None:
        return True  # Both are arguments, so the caller supplies the value.
    if share_by_name is False and not is_given:
        return False
    if not _have_equal_values(a[0], b[0]):
        raise ConversionError(
            f"two entry points write different buffers as the state {name!r}: make their "
            "initial values equal to share it, or tell them apart with state_names="
        )
    return is_given or _should_share(a[0], share_by_name)


def _should_share(slot: Slot, share_by_name: bool | None) -> bool:
    if share_by_name is None:
        raise ConversionError(
            f"two entry points each have their own buffer {slot.path}, with equal values: pass "
            "share_state_by_name=True to TorchConverter to share it, or False to keep both"
        )
    return share_by_name


def _refuse_overlaps(slots: Sequence[Slot]) -> None:
    """A state gets its own memory, so another view of the buffer would not see its writes."""
    by_storage: dict[int, list[Slot]] = defaultdict(list)
    for slot in slots:
        is_used = slot.node.users or slot.written_by is not None
        if is_used and slot.tensor is not None and slot.tensor.data_ptr():
            by_storage[slot.tensor.untyped_storage().data_ptr()].append(slot)
    for sharing in by_storage.values():
        writers = (slot for slot in sharing if slot.written_by is not None)
        for writer, other in product(writers, sharing):
            is_view = writer.identity != other.identity
            if is_view and np.shares_memory(to_numpy(writer.tensor), to_numpy(other.tensor)):
                raise ConversionError(
                    f"{other.path} shares memory with {writer.path}, which the model writes: keep "
                    "one buffer, and take the view of it in forward"
                )


def _preferred_name(slots: list[Slot]) -> str:
    given = list(dict.fromkeys(slot.given_name for slot in slots if slot.given_name))
    if len(given) > 1:
        raise ConversionError(f"the buffer {slots[0].path} is one state, but has the names {given}")
    return given[0] if given else slots[0].node.name


def _have_equal_values(a: Slot, b: Slot) -> bool:
    return a.initial is not None and b.initial is not None and have_same_bits(a.initial, b.initial)
