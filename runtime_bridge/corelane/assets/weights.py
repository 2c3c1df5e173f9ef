"""Arrays in the safetensors format. Its library copies on load, so the file is mapped here."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy

from corelane.ir import dtypes
from corelane.ir.dtypes import Array

_DTYPES = {
    "BOOL": dtypes.bool_,
    "BF16": dtypes.bfloat16,
    "C64": dtypes.complex64,
    **{
        f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype
        for dtype in dtypes.REAL - {dtypes.bfloat16}
    },
}


def write_weights(arrays: Mapping[str, Array], path: Path) -> None:
    # The library writes a strided array's memory as if it were contiguous.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    try:
        safetensors.numpy.save_file(contiguous, path)
    except safetensors.SafetensorError as error:
        raise OSError(str(error)) from None


def read_weights(data: Array) -> dict[str, Array]:
    """Views of `data`, the bytes of a file. Malformed data raises `ValueError`."""
    try:
        start = 8 + int.from_bytes(data[:8].tobytes(), "little")
        header = json.loads(data[8:start].tobytes())
        header.pop("__metadata__", None)
        body = data[start:]
        return {
            name: body[slice(*entry["data_offsets"])]
            .view(_DTYPES[entry["dtype"]])
            .reshape(entry["shape"])
            for name, entry in header.items()
        }
    except (TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"malformed header ({type(error).__name__}: {error})") from None
