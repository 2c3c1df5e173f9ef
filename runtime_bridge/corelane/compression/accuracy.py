"""How far a compressed program is from the original, and which layers cause the error."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from corelane.compiler.dataflow import dataflow
from corelane.compiler.plan import Plan, PlannedExecutable, Step, op_by_op
from corelane.compiler.reference_steps import reference_step
from corelane.compression.rules import CompressionError
from corelane.compression.samples import Sample, run_samples
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.location import location_of
from corelane.ir.module import Module
from corelane.metrics.signal_to_noise import is_clamped_mask, noise_ratio, psnr
from corelane.program import AIProgram, module_of
from corelane.runtime import AIModel
from corelane.units import Call, Executable, Placement, Settings
from corelane.units.interpreter.unit import InterpreterUnit

Tap = Callable[[ops.Op, Array], Array]
"""A function that sees each float result of a layer, and returns the value to continue with."""


@dataclass(frozen=True)
class Accuracy:
    """The errors of a compressed program, measured in one call on the interpreter."""

    psnr: dict[str, float]
    """By output: its largest magnitude over the root mean square of its error, in decibels."""

    layers: dict[str, float]
    """By module, the worst first: the relative error that one of its ops adds to exact inputs."""


def measure_accuracy(
    original: AIProgram,
    compressed: AIProgram,
    inputs: Mapping[str, Any],
    *,
    state: Mapping[str, Any] | None = None,
    function: str = "main",
) -> Accuracy:
    """Run a program and a compressed copy of it on the same inputs, and compare them.

    `inputs` and `state` map names to arrays. Programs with different outputs raise
    `CompressionError`.
    """
    exact: dict[object, deque[Array]] = defaultdict(deque)
    layers: dict[str, float] = {}

    def record(op: ops.Op, result: Array) -> Array:
        exact[op.name, location_of(op), result.shape].append(result)
        return result

    def correct(op: ops.Op, result: Array) -> Array:
        location = location_of(op)
        if not (waiting := exact[op.name, location, result.shape]):
            return result
        expected = waiting.popleft()
        layer = location.module or str(location)
        layers[layer] = max(layers.get(layer, 0), noise_ratio(result, expected))
        # Continue with the exact value, so that this error does not count against later layers.
        return np.where(is_clamped_mask(result, expected), result, expected.astype(result.dtype))

    expected = _call(original, record, function, inputs, state or {})
    _call(compressed, correct, function, inputs, state or {})
    actual = _call(compressed, lambda _, result: result, function, inputs, state or {})
    if actual.keys() != expected.keys():
        raise CompressionError(f"the programs' outputs differ: {list(expected)} and {list(actual)}")
    worst_first = sorted(layers.items(), key=lambda item: -item[1])
    return Accuracy({k: psnr(actual[k], expected[k]) for k in expected}, dict(worst_first))


def _call(
    program: AIProgram, tap: Tap, name: str, inputs: Mapping[str, Any], state: Mapping[str, Any]
) -> dict[str, Array]:
    sample = Sample(inputs, name, state=state).with_arrays()
    return next(run_samples(AIModel(module_of(program), _Tapped(tap), None), [sample]))


@dataclass(frozen=True)
class _Tapped:
    """An interpreter that passes each layer's results through `tap`. A composite is one op."""

    tap: Tap
    device = InterpreterUnit.device

    def compile(self, module: Module, entry_point: str, settings: Settings) -> Executable:
        def step(op: ops.Op) -> Step:
            return self._tapped(op, reference_step(module, op))

        flow = dataflow(module, entry_point, lambda _: True)
        plan = Plan(flow.block, op_by_op(step, module.constant_value), module.constant_value)
        return PlannedExecutable(plan, Placement("interpreter", self.device))

    def _tapped(self, op: ops.Op, step: Step) -> Step:
        is_layer = op.does_arithmetic or isinstance(op, ops.GatherNd)
        if not is_layer or isinstance(op, ops.Cast | ops.Compression):
            return step

        def run(call: Call, *operands: Array) -> Sequence[Array]:
            results = step.run(call, *operands)
            return [self.tap(op, x) if x.dtype in dtypes.FLOAT else x for x in results]

        return Step(run, step.inputs, step.outputs)
