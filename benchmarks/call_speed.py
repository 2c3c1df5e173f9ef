"""What a call costs beside its work: a program of one op, here and in Apple's runtime.

python -m benchmarks.call_speed [--rounds N]
"""

import argparse
import asyncio
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from coreai import authoring, runtime

from benchmarks.timing import Speedup, take_turns
from corelane import AIProgram
from corelane.runtime import AIModel, NDArray, SpecializationOptions

UNITS = ["interpreter", "cpu", "gpu", "neural_engine"]
CALLS = 200
PROGRAM = """
coreai.graph @main(%x: tensor<4xf32> {coreai.name = "x"}) -> (tensor<4xf32> {coreai.name = "y"}) {
  %0 = coreai.relu %x : (tensor<4xf32>) -> tensor<4xf32>
  coreai.output %0 : tensor<4xf32>
}
"""


def calling(runner: asyncio.Runner, model: Any, array: Any) -> Callable[[], None]:
    f, inputs = model.load_function("main"), {"x": array(np.float32([-1, 0, 1, 2]))}

    async def calls() -> None:
        for _ in range(CALLS):
            outputs = await f(inputs=inputs)
        assert outputs["y"].numpy().tolist() == [0, 0, 1, 2]

    return lambda: runner.run(calls())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        path = AIProgram.parse(PROGRAM).save_asset(Path(folder, "m.aimodel"), format="apple").path
        theirs = authoring.AIModelAsset.load(path).executable()
        contenders = {"Apple": calling(runner, runner.run(theirs.__aenter__()), runtime.NDArray)}
        for unit in UNITS:
            options = SpecializationOptions.from_preferred_compute_unit_kind(unit)
            contenders[unit] = calling(runner, runner.run(AIModel.load(path, options)), NDArray)
        seconds = take_turns(contenders, rounds)
        runner.run(theirs.__aexit__(None, None, None))
    for name, times in seconds.items():
        line = f"{name}: {statistics.median(times) / CALLS * 1e6:.0f} µs a call"
        if name in UNITS:
            speedup = Speedup(times, seconds["Apple"])
            line += f"; speed-up {speedup}; target 1x {'met' if speedup.ratio >= 1 else 'MISSED'}"
        print(line)


if __name__ == "__main__":
    main()
