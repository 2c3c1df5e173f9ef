"""The `neural_engine` emulation against the interpreter that it is built on.

python -m benchmarks.emulation_speed [WORKLOAD ...] [--rounds N]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import contenders
from benchmarks.timing import Speedup, milliseconds, take_turns
from benchmarks.workloads import WORKLOADS
from corelane.runtime import SpecializationOptions

TARGET = 0.5
UNITS = ("neural_engine", "interpreter")


def measure(name: str, rounds: int) -> bool:
    workload = WORKLOADS[name]()
    with tempfile.TemporaryDirectory() as folder:
        asset = contenders.save(workload, Path(folder))
        options = map(SpecializationOptions.from_preferred_compute_unit_kind, UNITS)
        runs = {
            u: contenders.on_unit(workload, asset, o) for u, o in zip(UNITS, options, strict=True)
        }
    expected = contenders.eager(workload)()
    noise = np.sqrt(np.mean((runs["neural_engine"]().numpy() - expected) ** 2))
    psnr = 20 * np.log10(np.abs(expected).max() / noise)
    seconds = take_turns(runs, rounds)
    speedup = Speedup(*seconds.values())
    contenders.print_row(name, milliseconds(seconds["neural_engine"]), speedup, f"{psnr:.0f} dB")
    return speedup.ratio >= TARGET


def main() -> None:
    arguments = contenders.parse_arguments(argparse.ArgumentParser(description=__doc__), rounds=7)
    contenders.print_headings("model", "emulation, ms", "against the interpreter", "PSNR")
    missed = [name for name in arguments.workloads if not measure(name, arguments.rounds)]
    print(f"\nBelow {TARGET}x the interpreter: {', '.join(missed) or 'none'}")


if __name__ == "__main__":
    main()
