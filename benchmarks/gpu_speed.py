"""The `gpu` unit against eager PyTorch and torch.compile on the same GPU.

python -m benchmarks.gpu_speed [WORKLOAD ...] [--rounds N] [--stand-in]
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import mlx.core as mx
import torch

from benchmarks import contenders
from benchmarks.timing import Speedup, milliseconds, take_turns
from benchmarks.workloads import WORKLOADS, Workload
from corelane.runtime import SpecializationOptions, StorageKind

TARGETS = {"smollm2_decode": 1.5}
"""Against eager; parity for the others."""


def torch_device() -> str | None:
    """The GPU that both MLX and torch can use."""
    if mx.metal.is_available() and torch.backends.mps.is_available():
        return "mps"
    return "cuda" if mx.cuda.is_available() and torch.cuda.is_available() else None


def in_torch(model: Any, workload: Workload, device: str) -> contenders.Contender:
    inputs = {name: x.to(device) for name, x in workload.inputs.items()}
    return torch.no_grad()(lambda: model(**inputs).cpu().numpy())


def measure(name: str, device: str, rounds: int) -> None:
    workload = WORKLOADS[name]()
    with tempfile.TemporaryDirectory() as folder:
        options = SpecializationOptions.from_preferred_compute_unit_kind("gpu")
        ours = contenders.on_unit(
            workload, contenders.save(workload, Path(folder)), options, StorageKind.METAL
        )
    expected = contenders.eager(workload)()
    # Made there rather than moved, as a model may hold its cache outside its buffers too.
    with torch.device(device if workload.strict else "cpu"):
        model = WORKLOADS[name]().model.to(device)
    # Every contender starts with its inputs on the device, and ends with its output on the host.
    runs = {
        "gpu": lambda: ours().numpy(),
        "eager": in_torch(model, workload, device),
        "compiled": in_torch(torch.compile(model), workload, device),
    }
    # GPUs may multiply float32 with a 10-bit mantissa.
    errors = contenders.check_answers(runs, expected, 1e-2)
    seconds = take_turns(runs, rounds)
    speedups = [Speedup(seconds["gpu"], seconds[peer]) for peer in ("eager", "compiled")]
    verdict = "met" if speedups[0].ratio >= TARGETS.get(name, 1) else "missed"
    verdict = "no GPU" if device == "cpu" else verdict
    contenders.print_row(
        name, milliseconds(seconds["gpu"]), *speedups, f"{errors['gpu']:.0e}", verdict
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--stand-in", action="store_true", help="with no GPU, run on the CPU anyway"
    )
    arguments = contenders.parse_arguments(parser, rounds=30)
    if not (device := torch_device() or (arguments.stand_in and "cpu")):
        print("gpu_speed: not run, as there is no GPU that both MLX and torch can use")
        return
    contenders.print_headings(
        "model", "gpu, ms", "against eager", "against torch.compile", "error", "target"
    )
    for name in arguments.workloads:
        measure(name, device, arguments.rounds)


if __name__ == "__main__":
    main()
