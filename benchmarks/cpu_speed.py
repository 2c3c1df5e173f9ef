"""The `cpu` unit against eager PyTorch and against torch.onnx.export + ONNX Runtime.

python -m benchmarks.cpu_speed [WORKLOAD ...] [--rounds N] [--threads N]
"""

import argparse
import asyncio
import logging
import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch

from benchmarks.timing import Speedup, milliseconds, take_turns
from benchmarks.workloads import WORKLOADS, Workload
from corelane.runtime import AIModel, SpecializationOptions
from corelane_torch import TorchConverter

TARGET = 0.9
LARGEST_ERROR = 1e-4


def eager(workload: Workload) -> Callable[[], Any]:
    return torch.no_grad()(lambda: workload.model(**workload.inputs).numpy())


def corelane_cpu(workload: Workload, folder: Path, threads: int) -> Callable[[], Any]:
    program = TorchConverter().add_exported_program(workload.export()).to_coreai()
    program.optimize()
    asset = program.save_asset(folder / "model.aimodel")
    options = SpecializationOptions.cpu_only().with_threads(threads).with_fallback(allowed=False)
    loop = asyncio.new_event_loop()
    function = loop.run_until_complete(AIModel.load(asset.path, options)).load_function("main")
    inputs, state = {name: x.numpy() for name, x in workload.inputs.items()}, function.make_state()
    (output,) = function.desc.output_names
    return lambda: loop.run_until_complete(function(inputs, state))[output].numpy()


class _BuffersAsArguments(torch.nn.Module):
    """ONNX has no state, so a model's cache goes in as inputs and comes back as outputs."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, inputs: dict[str, torch.Tensor], buffers: list[torch.Tensor]) -> Any:
        cache = {name: x.clone() for name, x in zip(self.names, buffers, strict=True)}
        return torch.func.functional_call(self.model, cache, (), inputs), *cache.values()


def onnx_runtime(workload: Workload, folder: Path, threads: int) -> Callable[[], Any]:
    exported = workload.export()
    mutated = list(exported.run_decompositions({}).graph_signature.buffers_to_mutate.values())
    buffers = []
    if mutated:
        unlifted = exported.module()
        buffers = [unlifted.get_buffer(name).clone() for name in mutated]
        stateless = _BuffersAsArguments(unlifted, mutated)
        exported = torch.export.export(stateless, (workload.inputs, buffers))
    torch.onnx.export(exported, f=folder / "model.onnx", verbose=False)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [argument.name for argument in session.get_inputs()]
    inputs, cache = ([x.numpy() for x in group] for group in (workload.inputs.values(), buffers))

    def call() -> Any:
        output, *cache[:] = session.run(None, dict(zip(names, inputs + cache, strict=True)))
        return output

    return call


def measure(name: str, rounds: int, threads: int) -> bool:
    workload = WORKLOADS[name]()
    with tempfile.TemporaryDirectory() as folder:
        contenders = {
            "cpu": corelane_cpu(workload, Path(folder), threads),
            "onnx": onnx_runtime(workload, Path(folder), threads),
            "eager": eager(workload),
        }
        expected = contenders["eager"]()
        errors = {
            k: np.abs(f() - expected).max() / np.abs(expected).max() for k, f in contenders.items()
        }
        if not max(errors.values()) <= LARGEST_ERROR:
            raise SystemExit(
                f"{name}: wrong answers, by these shares of the largest value: {errors}"
            )
        seconds = take_turns(contenders, rounds)
    against_onnx, against_eager = (Speedup(seconds["cpu"], seconds[k]) for k in ("onnx", "eager"))
    cells = [
        name,
        milliseconds(seconds["cpu"]),
        against_onnx,
        against_eager,
        f"{errors['cpu']:.0e}",
    ]
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    return against_onnx.ratio >= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"unknown workloads {sorted(unknown)}; choose from {', '.join(WORKLOADS)}")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(arguments.threads)

    print("| model | cpu, ms | against ONNX Runtime | against eager | error |")
    print("|---|---|---|---|---|")
    names = arguments.workloads or WORKLOADS
    missed = [name for name in names if not measure(name, arguments.rounds, arguments.threads)]
    print(f"\nBelow {TARGET}x ONNX Runtime: {', '.join(missed) or 'none'}")


if __name__ == "__main__":
    main()
