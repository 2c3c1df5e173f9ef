"""A tensor's memory, which is on the host or on a device and moves when it is needed."""

import threading
import weakref
from typing import Any, Protocol

import numpy as np

from corelane.ir.dtypes import Array, DType


class DeviceArray(Protocol):
    """An immutable tensor in the memory of a unit's device."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The sizes."""

    @property
    def dtype(self) -> DType:
        """The element type, as a NumPy dtype."""

    def to_host(self) -> Array:
        """A contiguous copy in host memory."""


class Buffer:
    """A tensor as the runtime passes it to a unit, and as a unit returns it."""

    def __init__(self, data: Array | DeviceArray) -> None:
        self.data = data
        """The current memory. A unit may replace a state's, while it holds `lock`."""
        self.shape = data.shape
        """The sizes."""
        self.dtype = data.dtype
        """The element type."""
        self.lock = threading.RLock()
        """Held while `data` is replaced, so that a reader cannot restore an old value."""
        self._lent: weakref.ref[Array] | None = None
        self._marked: tuple[str, weakref.ref[Array | DeviceArray]] | None = None

    @property
    def is_on_host(self) -> bool:
        """Whether `data` is a NumPy array."""
        return isinstance(self.data, np.ndarray)

    def read(self) -> Array:
        """The values, not to be written. Data on a device is copied, and stays there."""
        if isinstance(data := self.data, np.ndarray):
            return data
        with self.lock:
            return self.data if isinstance(self.data, np.ndarray) else self.data.to_host()

    def on_host(self) -> Array:
        """Move the data to the host if it is not there, and return it to read or write."""
        self._marked = None
        if isinstance(self.data, np.ndarray):
            return self.data
        with self.lock:
            self.data = moved = self.read()
        return moved

    def lend(self) -> Array:
        """A view on the host for the user, who may write through it for as long as it lives."""
        data = self.on_host()
        lent = self._lent() if self._lent else None
        if lent is None or not np.may_share_memory(lent, data):
            # Unlike a plain view, this one stays the base of all views that are taken of it.
            lent = np.lib.stride_tricks.as_strided(data.view(f"V{data.itemsize}"))
            self._lent = weakref.ref(lent)
        return lent.view(data.dtype)

    def mark(self, fact: str) -> None:
        """Remember a fact about the values, unless the user holds a view that could change them."""
        if not self._lent or self._lent() is None:
            self._marked = fact, weakref.ref(self.data)

    def is_marked(self, fact: str) -> bool:
        """Whether this was the last fact marked, and nothing can have changed the values since."""
        return (
            self._marked is not None and self._marked[0] == fact and self._marked[1]() is self.data
        )

    def item(self) -> Any:
        """The only element, as a Python number."""
        return self.read().item()
