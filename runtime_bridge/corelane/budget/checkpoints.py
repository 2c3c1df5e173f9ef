"""Keep what a search has measured in the cache folder, so that the next one resumes from there."""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from corelane.cache_folder import NOTHING_SHARED, CacheFolder
from corelane.compression.calibration import Moments
from corelane.runtime.caching import source_hashes

T = TypeVar("T")


class Checkpoints:
    def __init__(self, *subject: str) -> None:
        """`subject` is all that every measurement depends on: the program and the calls."""
        self._folder, self._key = (
            CacheFolder.from_environment(),
            json.dumps([source_hashes(), subject]),
        )
        entry = self._folder and self._folder.fetch(self._key, NOTHING_SHARED)
        self._known: dict[str, Any] = json.loads(entry["known"].tobytes()) if entry else {}
        self.reused = 0
        """The number of measurements that an earlier search made."""
        self._earlier = set(self._known)

    def remember(self, key: object, measure: Callable[[], T]) -> T:
        """The result of `measure`, which must be plain JSON data."""
        if (text := repr(key)) in self._earlier:
            self._earlier.remove(text)
            self.reused += 1
        elif text not in self._known:
            self._known[text] = measure()
            if self._folder:
                known = np.frombuffer(json.dumps(self._known).encode(), np.uint8)
                self._folder.store(self._key, {"known": known}, NOTHING_SHARED)
        return self._known[text]  # type: ignore[no-any-return]

    def fetch_moments(self) -> dict[str, Moments] | None:
        if not (
            entry := self._folder and self._folder.fetch(f"{self._key} moments", NOTHING_SHARED)
        ):
            return None
        return {
            name: Moments(entry[key].view(np.float32).reshape(columns, columns), count)
            for name, (key, columns, count) in json.loads(entry["index"].tobytes()).items()
        }

    def store_moments(self, moments: dict[str, Moments]) -> None:
        if self._folder:
            index = {name: (str(id(x)), len(x.mean), x.count) for name, x in moments.items()}
            parts = {str(id(x)): x.mean.reshape(-1).view(np.uint8) for x in moments.values()}
            parts["index"] = np.frombuffer(json.dumps(index).encode(), np.uint8)
            self._folder.store(f"{self._key} moments", parts, NOTHING_SHARED)
