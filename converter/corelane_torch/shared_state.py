"""Decide which buffers of which entry points are one state, and what it is called."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, product

import numpy as np
import torch

from corelane.errors import ConversionError
from corelane.ir.dtypes import raw_bytes
from corelane.runtime.ndarray import to_numpy
from corelane_torch.entry_point import EntryPoint, Slot


@dataclass(frozen=True)
class SharedState:
    names: dict[Slot, str]
    initial: dict[str, torch.Tensor]

    def of(self, entry: EntryPoint) -> dict[str, list[Slot]]:
        """An entry point's states: buffers, then inputs. Tied buffers are several slots of one."""
        states: dict[str, list[Slot]] = {}
        for slot in sorted(entry.slots, key=lambda slot: slot.leaf is not None):
            if slot in self.names:
                states.setdefault(self.names[slot], []).append(slot)
        return states


def resolve_state(entry_points: Sequence[EntryPoint]) -> SharedState:
    """Writers share a state if they write one tensor, or use one name. Readers join them."""
    writers = [slot for entry in entry_points for slot in entry.written]
    _refuse_overlaps([slot for entry in entry_points for slot in entry.slots])
    by_tensor: dict[object, list[Slot]] = defaultdict(list)
    by_path: dict[str | None, list[Slot]] = defaultdict(list)
    for slot in writers:
        by_tensor[_identity(slot)].append(slot)
        by_path[slot.path].append(slot)

    names: dict[Slot, str] = {}
    first_by_name: dict[str, Slot] = {}
    for slot in writers:
        names[slot] = name = _name(by_tensor[_identity(slot)])
        first = first_by_name.setdefault(name, slot)
        if not (_identity(slot) == _identity(first) or _start_equal(slot, first)):
            raise ConversionError(
                f"two entry points write different buffers as the state {name!r}: make their "
                "initial values equal to share it, or tell them apart with state_names="
            )

    for entry in entry_points:
        for slot in entry.slots:
            if slot.tensor is None or slot.written_by is not None:
                continue
            # By identity; or, for programs that were loaded or copied apart, by path and value.
            alike = (other for other in by_path[slot.path] if _start_equal(slot, other))
            candidates = chain(by_tensor[_identity(slot)], alike)
            # One that nothing reads is no reason for a state, but may be tied to one of its own.
            needed = (w for w in candidates if slot.node.users or w.node.graph is slot.node.graph)
            if writer := next(needed, None):
                names[slot] = names[writer]
    initial = {name: s.initial for name, s in first_by_name.items() if s.initial is not None}
    return SharedState(names, initial)


def _refuse_overlaps(slots: Sequence[Slot]) -> None:
    """A state has memory of its own, so no other view of a buffer would see its writes."""
    by_storage: dict[int, list[Slot]] = defaultdict(list)
    for slot in slots:
        is_used = slot.node.users or slot.written_by is not None
        if is_used and slot.tensor is not None and slot.tensor.data_ptr():
            by_storage[slot.tensor.untyped_storage().data_ptr()].append(slot)
    for sharing in by_storage.values():
        writers = (slot for slot in sharing if slot.written_by is not None)
        for writer, other in product(writers, sharing):
            is_view = _identity(writer) != _identity(other)
            if is_view and np.shares_memory(to_numpy(writer.tensor), to_numpy(other.tensor)):
                raise ConversionError(
                    f"{other.path} shares memory with {writer.path}, which the model writes: keep "
                    "one buffer, and take the view of it in forward"
                )


def _name(slots: list[Slot]) -> str:
    given = list(dict.fromkeys(slot.given_name for slot in slots if slot.given_name))
    if len(given) > 1:
        raise ConversionError(f"the buffer {slots[0].path} is one state, but has the names {given}")
    return given[0] if given else slots[0].node.name


def _identity(slot: Slot) -> object:
    """Equal for slots that are one tensor."""
    x = slot.tensor
    return slot if x is None or not x.data_ptr() else (x.data_ptr(), x.shape, x.stride(), x.dtype)


def _start_equal(a: Slot, b: Slot) -> bool:
    if a.initial is None or b.initial is None:
        return a.leaf is not None and b.leaf is not None
    x, y = to_numpy(a.initial), to_numpy(b.initial)
    return (x.shape, x.dtype) == (y.shape, y.dtype) and bool((raw_bytes(x) == raw_bytes(y)).all())
