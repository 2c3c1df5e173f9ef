"""A passed validation on disk: the asset, PyTorch's tensors, and a manifest. Needs no torch."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from corelane import AIModelAsset, AIProgram
from corelane.assets.files import replacing
from corelane.assets.manifest import Format
from corelane.assets.npz import read_npz, write_npz
from corelane.errors import AssetError
from corelane.ir.dtypes import Array
from corelane.ir.resources import unique_name
from corelane_testing.compare import Tolerance
from corelane_testing.fixture_paths import ASSET_FILE, DATA_FILE
from corelane_testing.recording import Finding, RecordedCall, Recording, replay_on

FIXTURE = Format("corelane.fixture", version=1, files=(ASSET_FILE, DATA_FILE))


def save_fixture(program: AIProgram, recording: Recording, path: Path) -> None:
    arrays: dict[str, Array] = {}

    def store(tensors: Mapping[str, Array], prefix: str) -> dict[str, Any]:
        entries = {}
        for name, array in tensors.items():
            arrays[key := unique_name(prefix + name, arrays)] = array
            entries[name] = {"key": key, "dtype": array.dtype.name}
        return entries

    calls = []
    for number, call in enumerate(recording.calls, 1):
        scope = "" if number == 1 else f"call{number}/"
        calls.append(
            {
                "entry_point": call.entry_point,
                "inputs": store(call.inputs, scope),
                "outputs": store(call.outputs, scope),
                "given_state": store(call.given_state, f"{scope}initial_state_"),
                "final_state": store(call.final_state, f"{scope}final_state_"),
            }
        )
    initial_state = store(recording.initial_state, "initial_state_")

    if path.exists() and not (path.is_dir() and FIXTURE.is_only_content_of(path)):
        raise AssetError(f"{path} exists and is not just a fixture, so it was left alone")
    with replacing(path) as draft:
        draft.mkdir()
        program.save_bytecode(draft / ASSET_FILE)
        write_npz(arrays, draft / DATA_FILE)
        tolerance = asdict(recording.tolerance)
        FIXTURE.write_manifest(draft, tolerance=tolerance, initial_state=initial_state, calls=calls)


def load_fixture(path: Path) -> tuple[AIModelAsset, Recording]:
    manifest, _ = FIXTURE.read_folder(path)
    arrays = read_npz(path / DATA_FILE)

    def fetch(entries: Mapping[str, Any]) -> dict[str, Array]:
        return {
            name: arrays[e["key"]].astype(e["dtype"], copy=False) for name, e in entries.items()
        }

    try:
        groups = ("inputs", "outputs", "final_state", "given_state")
        calls = [
            RecordedCall(call["entry_point"], *(fetch(call[group]) for group in groups))
            for call in manifest["calls"]
        ]
        tolerance = Tolerance(**manifest["tolerance"])
        recording = Recording(calls, fetch(manifest["initial_state"]), tolerance)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise AssetError(
            f"{path}: the manifest does not describe {DATA_FILE} ({error!r})"
        ) from None
    return AIModelAsset.load(path / ASSET_FILE), recording


def remove_fixture(path: Path) -> None:
    if path.is_dir() and FIXTURE.is_only_content_of(path):
        shutil.rmtree(path)


def replay_fixture(path: Path, unit: str) -> list[Finding]:
    return replay_on(*load_fixture(path), unit)
