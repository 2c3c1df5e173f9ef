"""A program's weights: read-only arrays by name, each stored once."""

import re
import zlib
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from corelane.ir.dtypes import Array, raw_bytes
from corelane.ir.types import Spec


class Resources(Mapping[str, Array]):
    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        self._arrays = dict(arrays or {})
        self._by_fingerprint: dict[tuple[Spec, int], list[str]] = {}

    def add(self, values: Array, hint: str) -> str:
        """Store a copy of `values` unless equal ones were added before; return their name."""
        data = raw_bytes(values)
        sample = data[:: max(1, data.size // 4096) | 1].tobytes()
        lookalikes = self._by_fingerprint.setdefault((Spec.of(values), zlib.crc32(sample)), [])
        for name in lookalikes:
            if name in self._arrays and np.array_equal(raw_bytes(self._arrays[name]), data):
                return name
        name = unique_name(_identifier(hint), self._arrays)
        self._arrays[name] = stored = np.array(values, order="C")
        stored.flags.writeable = False
        lookalikes.append(name)
        return name

    def keep_only(self, names: Collection[str | None]) -> None:
        self._arrays = {name: array for name, array in self._arrays.items() if name in names}

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


def unique_name(wanted: str, taken: Collection[str]) -> str:
    name, count = wanted, 0
    while name in taken:
        count += 1
        name = f"{wanted}_{count}"
    return name


def _identifier(text: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_.]", "_", text)
    return name if name[:1].isalpha() else f"w_{name}"
