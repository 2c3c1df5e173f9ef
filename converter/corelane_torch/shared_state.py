"""Decide which buffers of which entry points are one state, and what it is called."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    names: dict[Slot, str] = {}
    first_by_name: dict[str, Slot] = {}
    for slot in writers:
        names[slot] = name = _name([other for other in writers if _is_same_tensor(slot, other)])
        first = first_by_name.setdefault(name, slot)
        if not (_is_same_tensor(slot, first) or _start_equal(slot, first)):
            raise ConversionError(
                f"two entry points write different buffers as the state {name!r}: make their "
                "initial values equal to share it, or tell them apart with state_names="
            )

    for entry in entry_points:
        for slot in entry.slots:
            if slot.tensor is None or slot.written_by is not None:
                continue
            # One that nothing reads is no reason for a state, but may be tied to one of its own.
            if writer := _find_writer(slot, writers if slot.node.users else entry.written):
                names[slot] = names[writer]
    initial = {name: s.initial for name, s in first_by_name.items() if s.initial is not None}
    return SharedState(names, initial)


def _name(slots: list[Slot]) -> str:
    given = list(dict.fromkeys(slot.given_name for slot in slots if slot.given_name))
    if len(given) > 1:
        raise ConversionError(f"the buffer {slots[0].path} is one state, but has the names {given}")
    return given[0] if given else slots[0].node.name


def _find_writer(reader: Slot, writers: list[Slot]) -> Slot | None:
    """By identity; or, for programs that were loaded or copied apart, by path and value."""
    same = (writer for writer in writers if _is_same_tensor(reader, writer))
    alike = (w for w in writers if w.path == reader.path and _start_equal(reader, w))
    return next(same, None) or next(alike, None)


def _is_same_tensor(a: Slot, b: Slot) -> bool:
    if a is b or a.tensor is None or b.tensor is None:
        return a is b
    x, y = a.tensor, b.tensor
    return x.data_ptr() == y.data_ptr() != 0 and (x.shape, x.dtype) == (y.shape, y.dtype)


def _start_equal(a: Slot, b: Slot) -> bool:
    if a.initial is None or b.initial is None:
        return a.leaf is not None and b.leaf is not None
    x, y = to_numpy(a.initial), to_numpy(b.initial)
    return (x.shape, x.dtype) == (y.shape, y.dtype) and bool((raw_bytes(x) == raw_bytes(y)).all())
