"""The manifest of an asset or fixture: what it is, its format version, and its files' hashes."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from corelane.assets.files import map_file
from corelane.errors import AssetError
from corelane.ir.dtypes import Array

MANIFEST = "manifest.json"
_LITTER = {".DS_Store", "Thumbs.db"}


@dataclass(frozen=True)
class Format:
    name: str
    version: int
    """The version that this release writes, and the newest that it reads."""

    files: tuple[str, ...]

    def write_manifest(self, folder: Path, **fields: Any) -> None:
        hashes = {name: _describe(map_file(folder / name)) for name in self.files}
        manifest = {"format": self.name, "version": self.version, "files": hashes, **fields}
        text = json.dumps({**manifest, "checksum": _checksum(manifest)}, indent=2)
        (folder / MANIFEST).write_bytes(text.encode() + b"\n")

    def read(self, path: Path, read: Callable[[str], Array]) -> tuple[Any, dict[str, Array]]:
        """The manifest and each file's bytes, once all are found whole."""
        try:
            manifest = json.loads(read(MANIFEST).tobytes())
            name, version, checksum = (
                manifest["format"],
                manifest["version"],
                manifest.pop("checksum"),
            )
            is_whole = checksum == _checksum(manifest) and type(version) is int
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            is_whole = False
        if not is_whole:
            raise AssetError(f"{path}: {MANIFEST} is damaged, or is not corelane's")
        if name != self.name:
            raise AssetError(f"{path} is a {name}, not a {self.name}")
        if version > self.version:
            raise AssetError(
                f"{path} has format version {version}, and this release of corelane reads up to "
                f"version {self.version}: upgrade corelane"
            )
        files = {name: read(name) for name in self.files}
        for name, data in files.items():
            if _describe(data) != manifest.get("files", {}).get(name):
                raise AssetError(f"{path}: {name} is damaged: it does not match its recorded hash")
        return manifest, files

    def read_folder(self, path: Path) -> tuple[Any, dict[str, Array]]:
        def read(name: str) -> Array:
            if not (path / name).is_file():
                raise AssetError(f"{path} is not a whole {self.name}: it has no {name}")
            return map_file(path / name)

        return self.read(path, read)

    def is_only_content_of(self, folder: Path) -> bool:
        """Whether replacing the folder would lose nothing but an earlier save."""
        names = names_in(folder)
        if not names:
            return True
        if MANIFEST not in names or not names <= {MANIFEST, *self.files}:
            return False
        return f'"{self.name}"'.encode() in (folder / MANIFEST).read_bytes()


GRAPH, WEIGHTS = "graph.json", "weights.safetensors"
ASSET = Format("corelane.asset", version=1, files=(GRAPH, WEIGHTS))


def names_in(folder: Path) -> set[str]:
    """What a folder holds, but for the files that file browsers leave everywhere."""
    names = (entry.name for entry in folder.iterdir())
    return {name for name in names if name not in _LITTER and not name.startswith("._")}


def _describe(data: Array) -> dict[str, Any]:
    return {"size": data.size, "sha256": hashlib.sha256(data.data).hexdigest()}


def _checksum(manifest: dict[str, Any]) -> str:
    canonical = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()
