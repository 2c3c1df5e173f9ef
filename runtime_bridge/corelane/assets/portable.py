"""The portable asset: a manifest, the graphs and the weights, as a folder or as one file."""

import shutil
from pathlib import Path

from corelane.assets import graph_json
from corelane.assets.archive import read_archive, write_archive
from corelane.assets.manifest import ASSET, GRAPH, MANIFEST, WEIGHTS
from corelane.assets.saving import saving
from corelane.assets.weights import read_weights, write_weights
from corelane.errors import AssetError
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.ir.resources import Resources
from corelane.ir.verify import verify

_INITIAL_STATE = "initial_state/"


def save_folder(module: Module, path: Path) -> None:
    with saving(path) as draft:
        _write(module, draft)


def save_file(module: Module, path: Path) -> None:
    with saving(path) as draft:
        _write(module, folder := draft.with_name("members"))
        write_archive((folder / name for name in (MANIFEST, *ASSET.files)), draft)


def _write(module: Module, folder: Path) -> None:
    _require_weights(module)
    folder.mkdir()
    (folder / GRAPH).write_bytes(graph_json.encode(module))
    initial = {_INITIAL_STATE + name: values for name, values in module.initial_state.items()}
    write_weights({**module.resources, **initial}, folder / WEIGHTS)
    # The library creates its file readable by the owner alone.
    shutil.copymode(folder / GRAPH, folder / WEIGHTS)
    ASSET.write_manifest(folder)


def _require_weights(module: Module) -> None:
    for op in module.walk():
        if isinstance(op, ops.Constant) and op.resource and op.resource not in module.resources:
            raise AssetError(f"the program has no data for the weight {op.resource}")


def load(path: Path) -> Module:
    try:
        _, files = ASSET.read_folder(path) if path.is_dir() else _read_file(path)
    except OSError as error:
        raise AssetError(f"cannot read the asset {path}: {error.strerror or error}") from None
    try:
        arrays = read_weights(files[WEIGHTS])
    except ValueError as error:
        raise AssetError(f"{path}: {WEIGHTS} is invalid: {error}") from None
    try:
        module = graph_json.decode(files[GRAPH].tobytes())
        for name in [name for name in arrays if name.startswith(_INITIAL_STATE)]:
            module.initial_state[name.removeprefix(_INITIAL_STATE)] = arrays.pop(name)
        module.resources = Resources(arrays)
        verify(module)
    except ValueError as error:
        raise AssetError(f"{path}: {GRAPH} is invalid: {error}") from None
    _require_weights(module)
    return module


def _read_file(path: Path) -> tuple[object, dict[str, Array]]:
    try:
        members = read_archive(path)
    except ValueError as error:
        raise AssetError(f"{path} is damaged, or is not an asset: {error}") from None
    if missing := {MANIFEST, *ASSET.files} - set(members):
        raise AssetError(f"{path} is not an asset: it has no {min(missing)}")
    return ASSET.read(path, members.__getitem__)
