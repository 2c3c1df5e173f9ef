"""From a module to a saved asset: against coreai-torch, and against a model a tenth the size."""

import asyncio
import multiprocessing
import os
import re
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch

from benchmarks import contenders, peers
from benchmarks.suite import DECODER, Row, Suite, at_least, at_most
from benchmarks.timing import Speedup, alternate, seconds_of
from benchmarks.workloads import WORKLOADS, Workload
from corelane.runtime import AIModel, SpecializationOptions
from corelane_torch import TorchConverter

SIZES = {"ops": ((150, 16), (1500, 16)), "weights": ((8, 768), (8, 2429))}
"""Layers and width, small and ten times as large."""


def conversion(suite: Suite) -> Iterator[Row]:
    """Both sides pay for `torch.export`."""

    def theirs(workload: Workload) -> None:
        peers.convert_with_coreai_torch(workload.export(), suite.scratch / "theirs.aimodel")

    for name, make in WORKLOADS.items():
        workload = make()
        ways = partial(contenders.save, workload, suite.scratch / "ours"), partial(theirs, workload)
        timed = {str(index): partial(seconds_of, way) for index, way in enumerate(ways)}
        speedup = Speedup(*alternate(timed, suite.few_rounds).values())
        target = 1 if name == DECODER else 2
        yield at_least(f"module to saved asset, {name}, against coreai-torch", speedup, target)


def _status(field: str) -> int:
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1])


def _cost(layers: int, width: int) -> tuple[float, int]:
    """The seconds and the extra memory to convert, optimise, save and load, once warmed up."""
    for count, size in ((2, 16), (layers, width)):
        blocks = [m for _ in range(count) for m in (torch.nn.Linear(size, size), torch.nn.GELU())]
        exported = torch.export.export(torch.nn.Sequential(*blocks), (torch.ones(4, size),))
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = _status("VmRSS")
        seconds = seconds_of(partial(_convert_and_load, exported))
    return seconds, _status("VmHWM") - before


def _convert_and_load(exported: torch.export.ExportedProgram) -> None:
    (program := TorchConverter().add_exported_program(exported).to_coreai()).optimize()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CORELANE_CACHE_DIR"] = str(Path(folder, "cache"))
        path = program.save_asset(Path(folder, "model.aimodel")).path
        asyncio.run(AIModel.load(path, SpecializationOptions.cpu_only()))


def _in_a_new_process(layers: int, width: int) -> tuple[float, int]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_cost, layers, width).result()


def scaling(suite: Suite) -> Iterator[Row]:
    for what, sizes in SIZES.items():
        measures = {str(size): partial(_in_a_new_process, *size) for size in sizes}
        small, large = alternate(measures, suite.few_rounds).values()
        for index, cost in enumerate(("time", "memory")):
            growth = Speedup(*([pair[index] for pair in pairs] for pairs in (small, large)))
            yield at_most(f"ten times the {what}: {cost} to convert, optimise and load", growth, 12)
