"""Files' hashes as a manifest records them. A large file is hashed in blocks, on every core."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from corelane.ir.dtypes import Array

BLOCK = 2**24
OF_BLOCKS = "sha256_of_blocks"


@contextmanager
def hashing(
    files: Mapping[str, Array], in_blocks: Iterable[str]
) -> Iterator[Callable[[str], dict[str, Any]]]:
    """Starts on the blocks at once, and gives a function that waits for a file's entry."""
    pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="corelane-hash")
    blocks = {
        name: pool.map(_digest, np.split(files[name], range(BLOCK, files[name].size, BLOCK)))
        for name in in_blocks
    }

    def describe(name: str) -> dict[str, Any]:
        if name not in blocks:
            return {"size": files[name].size, "sha256": _digest(files[name]).hex()}
        of_digests = hashlib.sha256(b"".join(blocks[name]))
        return {"size": files[name].size, OF_BLOCKS: of_digests.hexdigest()}

    try:
        yield describe
    finally:
        pool.shutdown(cancel_futures=True)


def _digest(data: Array) -> bytes:
    return hashlib.sha256(data.data).digest()
