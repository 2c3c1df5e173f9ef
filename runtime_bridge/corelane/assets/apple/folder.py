"""An `.aimodel` on disk: its hash, and the initial state that has to lie beside it."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corelane.assets.apple.bridge import INSTALL, AppleError, borrowed_child, is_installed
from corelane.assets.apple.bytecode import read_blobs
from corelane.assets.apple.nodes import Node
from corelane.assets.apple.reader import STATE_MARK, read_module
from corelane.assets.apple.writer import write
from corelane.assets.files import map_file, map_member
from corelane.assets.formats import initial_state_path
from corelane.assets.npz import as_declared, read_npz, write_npz
from corelane.assets.output_files import require_replaceable, writing
from corelane.assets.saving import APPLE_PROGRAM, saving
from corelane.errors import AssetError, IRError
from corelane.ir.dtypes import Array, raw_bytes
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.ir.verify import verify
from corelane.passes import PIPELINE, run_passes

SUFFIX = ".aimodel"
_HASH = "main.hash"


def save_folder(module: Module, path: Path) -> None:
    """The asset notes a hash of each initial value, so a lost or stale file is never silent."""
    if path.suffix != SUFFIX:
        raise AssetError(f"cannot save {path}: in Apple's format, its name must end in {SUFFIX}")
    digests = {name: _digest(values) for name, values in module.initial_state.items()}
    marks = {name: {STATE_MARK: digest} for name, digest in digests.items()}
    beside, pending = initial_state_path(path), _pending_state_path(path, digests)
    with _saving(path) as draft:
        write(module, made := draft.with_suffix(SUFFIX), marks)
        made.rename(draft)
        if digests:
            require_replaceable(beside)
            write_npz(module.initial_state, pending)
    if digests:
        with writing(beside) as draft:
            shutil.copyfile(pending, draft)
        pending.unlink(missing_ok=True)


def _pending_state_path(asset: Path, digests: dict[str, str]) -> Path:
    """Two paths cannot change in one step, so a new initial state waits here for its asset."""
    tag = hashlib.sha256(repr((asset.name, sorted(digests.items()))).encode()).hexdigest()
    return asset.with_name(f".corelane-{tag[:16]}.npz")


def save_file(module: Module, path: Path) -> None:
    with _saving(path) as draft:
        write(module, draft)


@contextmanager
def _saving(path: Path) -> Iterator[Path]:
    try:
        with saving(path) as draft:
            yield draft
    except AppleError as error:
        raise AssetError(f"cannot save {path}: {error}") from None


def load(path: Path) -> Module:
    """A folder, or one file of bytecode, which has no hash to check."""
    if not is_installed():
        raise AssetError(f"cannot read {path}: {INSTALL}")
    file = path / APPLE_PROGRAM if path.is_dir() else path
    try:
        blobs = read_blobs(_checked_program(path) if path.is_dir() else map_file(path))
        with borrowed_child() as child:
            tree = Node.of(child("read", file.absolute()))
        module, digests = read_module(tree, blobs)
        verify(module)
    except OSError as error:
        raise AssetError(f"cannot read {error.filename or path}: {error.strerror}") from None
    except IRError as error:
        raise AssetError(f"{path} cannot be run: {error}") from None
    except (ValueError, AppleError) as error:
        raise AssetError(f"{file} is damaged: {error}") from None
    if digests:
        pending = _pending_state_path(path, digests)
        _read_initial_state(
            module, digests, pending if pending.exists() else initial_state_path(path)
        )
    # Apple's converter spells many things its own way, and units look for ours.
    run_passes(module, PIPELINE)
    return module


def _checked_program(folder: Path) -> Array:
    program, recorded = (map_member(folder, name) for name in (APPLE_PROGRAM, _HASH))
    if program is None or recorded is None:
        missing = APPLE_PROGRAM if program is None else _HASH
        raise AssetError(f"{folder} is not a whole .aimodel: it has no {missing}")
    if hashlib.sha256(program.data).digest() != recorded.tobytes():
        raise AssetError(f"{folder}: {APPLE_PROGRAM} or {_HASH} is damaged: they do not match")
    return program


def _read_initial_state(module: Module, digests: dict[str, str], path: Path) -> None:
    if not path.exists():
        raise AssetError(f"the asset's state does not start at zero, and {path} is missing")
    arrays = read_npz(path)
    for graph in module.entry_points.values():
        handles = graph.body.args[: graph.state_count]
        for name, handle in zip(graph.header.argument_names, handles, strict=False):
            if name in digests and name in arrays:
                module.initial_state[name] = as_declared(arrays[name], spec_of(handle).dtype)
    if {name: _digest(values) for name, values in module.initial_state.items()} != digests:
        raise AssetError(f"{path} is not the initial state that the asset was saved with")


def _digest(values: Array) -> str:
    return hashlib.sha256(repr(values.shape).encode() + raw_bytes(values).tobytes()).hexdigest()
