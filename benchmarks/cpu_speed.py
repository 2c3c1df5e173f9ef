"""The `cpu` unit against eager PyTorch and against torch.onnx.export + ONNX Runtime.

python -m benchmarks.cpu_speed [WORKLOAD ...] [--rounds N] [--threads N]
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime
import torch

from benchmarks import contenders
from benchmarks.timing import Speedup, milliseconds, take_turns
from benchmarks.workloads import WORKLOADS, Workload
from corelane.runtime import SpecializationOptions

TARGET = 0.9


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
    options = SpecializationOptions.cpu_only().with_threads(threads).with_fallback(allowed=False)
    with tempfile.TemporaryDirectory() as folder:
        runs = {
            "cpu": contenders.on_unit(workload, contenders.save(workload, Path(folder)), options),
            "onnx": onnx_runtime(workload, Path(folder), threads),
            "eager": contenders.eager(workload),
        }
        errors = contenders.check_answers(runs, runs["eager"]())
        seconds = take_turns(runs, rounds)
    speedups = [Speedup(seconds["cpu"], seconds[peer]) for peer in ("onnx", "eager")]
    contenders.print_row(name, milliseconds(seconds["cpu"]), *speedups, f"{errors['cpu']:.0e}")
    return speedups[0].ratio >= TARGET


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    arguments = contenders.parse_arguments(parser, rounds=30)
    torch.set_num_threads(arguments.threads)
    contenders.print_headings("model", "cpu, ms", "against ONNX Runtime", "against eager", "error")
    settings = arguments.rounds, arguments.threads
    missed = [name for name in arguments.workloads if not measure(name, *settings)]
    print(f"\nBelow {TARGET}x ONNX Runtime: {', '.join(missed) or 'none'}")


if __name__ == "__main__":
    main()
