"""Run a program op by op and watch its values, which are the same on every processor.

Sums and library functions differ in their last bits between processors, and calibrated rounding
would turn any such difference into other codes. So those ops run in float64 here, and a long
product is then rounded to the precision of fp16, which hides float64's last bits.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from xdsl.ir import Block

from corelane.compiler.dataflow import graph_to_dataflow
from corelane.compiler.plan import Plan, PlannedExecutable, Step, op_by_op
from corelane.compiler.reference_steps import kernel_step, reference_step
from corelane.compression.float32_ops import MAX_COORDINATES, constant_behind
from corelane.compression.samples import Sample, run_samples
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.reference.kernels import KERNELS, bind
from corelane.runtime import AIModel
from corelane.units import Call, Executable, Placement, Settings
from corelane.units.interpreter.unit import InterpreterUnit

Watcher: TypeAlias = Callable[[Sequence[Array], Sequence[Array]], None]
"""A function that is called with an op's operands and its results."""

Watchers: TypeAlias = Callable[[tuple[ops.Op, ...], ops.Op], Watcher | None]
"""The watcher of an op, given the calls of composites that lead to it."""

_PRODUCTS = ops.Matmul | ops.Conv | ops.ConvTranspose
_VARYING = ops.Unary | ops.Pow | ops.Softmax | ops.ReduceSum | ops.ReduceMean | _PRODUCTS
_SAME_EVERYWHERE = ops.Abs | ops.Relu | ops.Round | ops.Sqrt | ops.Rsqrt
_DROPPED_BITS = 13
_FEW_ROWS = 64


def observe(original: Module, copy: Module, samples: Iterable[Sample], *watchers: Watchers) -> None:
    """Make the calls. The watchers get the ops of `copy`, a clone that this takes apart."""
    for _ in run_samples(AIModel(original, _ObservingUnit(copy, watchers), None), samples):
        pass


@dataclass(frozen=True)
class _ObservingUnit:
    module: Module
    watchers: Sequence[Watchers]
    device = InterpreterUnit.device

    def compile(self, module: Module, entry_point: str, settings: Settings) -> Executable:
        flow = graph_to_dataflow(self.module, self.module.graphs[entry_point], lambda _: True)
        return PlannedExecutable(self._plan(flow.block, ()), Placement("interpreter", self.device))

    def _plan(self, block: Block, calls: tuple[ops.Op, ...]) -> Plan:
        constants = self.module.constant_value
        return Plan(block, op_by_op(partial(self._step, calls), constants), constants)

    def _step(self, calls: tuple[ops.Op, ...], op: ops.Op) -> Step:
        run: Callable[..., Sequence[Array]]
        if isinstance(op, ops.Invoke) and not op.has_effects:
            run = self._plan(self.module.graphs[op.callee].body, (*calls, op))
        elif _varies(op):
            run = kernel_step(op, bind(op, _InFloat64(op))).run
        else:
            run = reference_step(self.module, op).run
        if not (watchers := [found for of in self.watchers if (found := of(calls, op))]):
            return Step(run, op.operands, op.results)

        def watched(call: Call, *operands: Array) -> Sequence[Array]:
            results = run(call, *operands)
            for watcher in watchers:
                watcher(operands, results)
            return results

        return Step(watched, op.operands, op.results)


def _varies(op: ops.Op) -> bool:
    is_exact = isinstance(op, _SAME_EVERYWHERE) or not isinstance(op, _VARYING)
    return not is_exact and spec_of(op.result).dtype in dtypes.HALF | {dtypes.float32}


class _InFloat64:
    """The kernel of an op."""

    def __init__(self, op: ops.Op) -> None:
        self._op, self._weight, self._widened = op, np.empty(0), np.empty(0)
        self._has_weight = isinstance(op, ops.Matmul) and bool(constant_behind(op.operands[1]))
        depth = spec_of(op.operands[0]).shape[-1] if isinstance(op, ops.Matmul) else None
        self._is_long_product = isinstance(op, _PRODUCTS) and (depth or np.inf) > MAX_COORDINATES

    def __call__(self, x: Array, *others: Any, **options: Any) -> Array:
        if self._has_weight and x.size < _FEW_ROWS * x.shape[-1]:
            # Widening the weight for every decode step would take most of the time.
            if self._weight.__array_interface__ != others[0].__array_interface__:
                self._weight, self._widened = others[0], others[0].astype(float)
            others = (self._widened,)
        wide = [
            y.astype(float, copy=False) if isinstance(y, np.ndarray) else y for y in (x, *others)
        ]
        result = np.array(KERNELS[type(self._op)](*wide, **options), np.float32)
        if self._is_long_product:
            bits = result.view(np.uint32)
            bits += 1 << _DROPPED_BITS - 1
            bits &= 0xFFFFFFFF << _DROPPED_BITS & 0xFFFFFFFF
        return result
