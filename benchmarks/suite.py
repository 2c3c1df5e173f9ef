"""What the sections of `python -m benchmarks` share: settings, files made once, and rows."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import contenders, peers
from benchmarks.timing import Speedup
from benchmarks.workloads import WORKLOADS, Workload
from corelane import AIModelAsset
from corelane.compression import quantize, set_precision
from corelane.runtime import SpecializationOptions

DECODER = "smollm2_decode"
ENCODERS = [name for name in WORKLOADS if name != DECODER]


class Row(NamedTuple):
    what: str
    measured: str
    target: str
    is_met: bool | None


def at_least(what: str, speedup: Speedup, target: float) -> Row:
    return Row(what, speedup.with_times(), f"≥ {target:g}x", speedup.ratio >= target)


def at_most(what: str, slowdown: Speedup, target: float) -> Row:
    return Row(what, str(slowdown), f"≤ {target:g}x", slowdown.ratio <= target)


@dataclass
class Suite:
    rounds: int
    threads: int
    scratch: Path
    """For our own files, which are always made anew."""

    peer_files: Path
    """For the peers' files, which take minutes to make and are kept."""

    _assets: dict[str, Path] = field(default_factory=dict)

    @property
    def cpu(self) -> SpecializationOptions:
        return self.on("cpu").with_fallback(allowed=False)

    def on(self, unit: str) -> SpecializationOptions:
        options = SpecializationOptions.from_preferred_compute_unit_kind(unit)
        return options.with_threads(self.threads)

    @property
    def few_rounds(self) -> int:
        """The number of rounds for work that takes seconds."""
        return max(3, self.rounds // 7)

    def asset(self, name: str) -> Path:
        if name not in self._assets:
            self._assets[name] = contenders.save(WORKLOADS[name](), self.scratch / name)
        return self._assets[name]

    def compressed(self, source: Path, form: str) -> Path:
        """A copy of the asset in a form such as "fp16", "int8" or "fp16 + int4"."""
        if not (path := source.with_name(f"{form}.aimodel")).exists():
            program = AIModelAsset.load(source).program
            for step in form.split(" + "):
                (set_precision if step == "fp16" else quantize)(program, step)
            program.save_asset(path)
        return path

    def onnx_file(self, name: str) -> Path:
        path = self.peer_files / f"{name}.onnx"
        if not (buffers := path.with_suffix(".json")).exists():
            buffers.write_text(json.dumps(peers.export_onnx(WORKLOADS[name](), path)))
        return path

    def onnx_arguments(self, name: str, workload: Workload) -> list[np.ndarray]:
        names = json.loads(self.onnx_file(name).with_suffix(".json").read_text())
        buffers = map(workload.model.get_buffer, names)
        return [x.numpy().copy() for x in (*workload.inputs.values(), *buffers)]

    def coreai_torch_asset(self, name: str) -> Path:
        path = self.peer_files / f"{name}.aimodel"
        if not (path / "main.hash").exists():
            peers.convert_with_coreai_torch(WORKLOADS[name]().export(), path)
        return path
