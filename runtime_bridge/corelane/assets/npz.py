"""Named arrays in NumPy's npz format, never pickled."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from corelane.assets.files import replacing
from corelane.errors import AssetError
from corelane.ir import dtypes
from corelane.ir.dtypes import Array


def write_npz(arrays: Mapping[str, Array], path: Path) -> None:
    """The format has no bfloat16, so that is stored as float32, which holds it exactly.

    `np.savez` would stamp the time, and take an array named "file" for its own argument.
    """
    if path.is_dir():
        raise AssetError(f"cannot write {path}: it is a folder")
    try:
        with replacing(path.resolve()) as draft, zipfile.ZipFile(draft, "w") as archive:
            for name, array in arrays.items():
                info = zipfile.ZipInfo(f"{name}.npy")
                info.compress_type, info.create_system = zipfile.ZIP_DEFLATED, 3
                stored = array.astype(np.float32) if array.dtype == dtypes.bfloat16 else array
                with archive.open(info, "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, stored, allow_pickle=False)
    except OSError as error:
        raise AssetError(f"cannot write {path}: {error.strerror or error}") from None


def read_npz(path: Path) -> dict[str, Array]:
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(
                    io.BytesIO(archive.read(name)), allow_pickle=False
                )
                for name in archive.namelist()
            }
    except OSError as error:
        raise AssetError(f"cannot read {path}: {error.strerror or error}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, NotImplementedError) as error:
        raise AssetError(f"{path} is not an npz file of plain arrays: {error}") from None
