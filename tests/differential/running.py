"""Compare two ways to run one program, on edge-case inputs."""

import numpy as np

from corelane.errors import ExecutionError
from corelane.ir import dtypes
from corelane.runtime import AIModel
from corelane.runtime.scheduler import run_blocking
from corelane.units import load_unit
from corelane_testing.compare.comparison import compare
from corelane_testing.compare.rules import Tolerance
from corelane_testing.generate.values import Fill

NOT_FINITE = np.nan, np.inf, -np.inf
PLANTED = [Fill("one {}", number) for number in (*NOT_FINITE, 1e30, -1e30)]
# No row is huge: sums of huge values cancel in any order, or overflow.
WHOLE = [Fill("a row of {}", number) for number in NOT_FINITE]
WHOLE += [Fill("noise times {}", 1e-30), Fill("multiples of {}", 1)]
WHOLE += [Fill("all {}", 0), Fill("all {}", 0.75)]


def hostile_inputs(examples, rounds):
    """Gives (label, arrays): the examples, with one float operand at a time filled anew."""
    random = np.random.default_rng(0)
    yield "as given", examples
    for position, x in enumerate(examples):
        for fill in PLANTED * rounds + WHOLE if x.dtype in dtypes.FLOAT else ():
            arrays = [*examples[:position], fill(x, random), *examples[position + 1 :]]
            yield f"operand {position}: {fill}", arrays


def runner(program, unit):
    """A function from the states, then the inputs, to the outputs and states, or to the failure."""
    function = AIModel(program.module, load_unit(unit), None).load_function("main")
    states, inputs = function.desc.state_names, function.desc.input_names

    async def run(arrays):
        state = function.make_state(dict(zip(states, arrays, strict=False)))
        try:
            outputs = await function(dict(zip(inputs, arrays[len(states) :], strict=True)), state)
        except ExecutionError:
            return {"failed": np.array(True)}
        return {name: array.numpy() for name, array in (outputs | state).items()}

    return run


def differences(reference, tested, examples, *, exact=False, rounds=12):
    """A line for each hostile input on which two runners disagree."""
    tolerance = Tolerance(0, 0) if exact else Tolerance()

    async def find():
        found = []
        for label, arrays in hostile_inputs([np.asarray(x) for x in examples], rounds):
            expected, actual = await reference(arrays), await tested(arrays)
            if expected.keys() != actual.keys():
                found.append(f"{label}: gives {list(actual)}, not {list(expected)}")
                continue
            results = (
                compare(expected[k], actual[k], tolerance, with_metrics=False) for k in expected
            )
            found += [f"{label}: {result.problem}" for result in results if result.problem]
        return found

    return run_blocking(find)
