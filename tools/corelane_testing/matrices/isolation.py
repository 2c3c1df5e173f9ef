"""Run a cell's steps in child processes, so that whatever becomes of them ends there."""

import fcntl
import json
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from corelane.assets.output_files import write_text
from corelane_testing.children import child, last_words
from corelane_testing.matrices.cells import FULL, Cell

FINISHED = ("passed", "failed")
"""Other cells were refused, crashed or timed out, and a rerun tries them again."""


@dataclass(frozen=True)
class Workspace:
    """The output folder."""

    root: Path

    @property
    def pending_file(self) -> Path:
        """A JSON list of the cells that are to run now."""
        return self.root / "pending.json"

    def fixture(self, cell: Cell, variant: str | None = None) -> Path:
        return self.root / "fixtures" / cell.folder / (variant or cell.variant)

    def result_file(self, cell: Cell) -> Path:
        return self.root / "cells" / f"{cell.name}.json"

    def result(self, cell: Cell) -> dict[str, Any] | None:
        """The last one, unless the cell or its model has changed since."""
        try:
            stored = json.loads(self.result_file(cell).read_bytes())
            return dict(stored["result"]) if stored["fingerprint"] == _key(cell) else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def store(self, cell: Cell, result: dict[str, Any]) -> None:
        write_text(
            self.result_file(cell), json.dumps({"fingerprint": _key(cell), "result": result})
        )

    def forget(self, cell: Cell) -> None:
        self.result_file(cell).unlink(missing_ok=True)
        for variant in (FULL, cell.variant):
            _stamp_of(self.fixture(cell, variant)).unlink(missing_ok=True)


def _key(cell: Cell) -> str:
    return cell.fingerprint({**asdict(cell), "timeout": None})


def _stamp_of(fixture: Path) -> Path:
    return fixture.with_name(f".{fixture.name}.stamp")


def run_cell(cell: Cell, workspace: Workspace, run_id: str) -> dict[str, Any]:
    original, fixture = workspace.fixture(cell, FULL), workspace.fixture(cell)
    failure = _once("convert", cell, run_id, original)
    if not failure and fixture != original:
        failure = _once("compress", cell, run_id, original, fixture)
    return failure or _step("run", cell, fixture)


def _once(step: str, cell: Cell, run_id: str, *paths: Path) -> dict[str, Any]:
    """Make the last of `paths` for all the cells that share it. A failure holds for one run."""
    made, fingerprint = paths[-1], cell.fingerprint()
    made.parent.mkdir(parents=True, exist_ok=True)
    with _stamp_of(made).open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        key, _, failure = stamp.read().partition(" ")
        if key == run_id:
            return dict(json.loads(failure))
        if key == fingerprint and made.is_dir():
            return {}
        stamp.truncate(0)
        result = _step(step, cell, *paths)
        stamp.write(f"{run_id} {json.dumps(result)}" if result else fingerprint)
        return result


def _step(step: str, cell: Cell, *paths: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="corelane-") as folder:
        answer, log = Path(folder, "answer"), Path(folder, "log")
        arguments = [step, json.dumps(asdict(cell)), *map(str, (answer, *paths))]
        with child(
            [sys.executable, "-P", "-m", f"{__package__}.steps", *arguments], log
        ) as process:
            try:
                status = process.wait(cell.timeout)
            except subprocess.TimeoutExpired:
                return {"status": "timed out", "message": f"{step} took over {cell.timeout:g} s"}
        if status or not answer.exists():
            return {"status": "crashed", "message": f"{step} {last_words(status, log)}"}
        return dict(json.loads(answer.read_text()))
