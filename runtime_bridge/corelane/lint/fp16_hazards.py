"""Run the emulation on real inputs, and say where fp16 would go wrong and what to change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.location import Location, location_of
from corelane.ir.module import Module
from corelane.lint.findings import Finding, Severity
from corelane.passes.rewrite import behind_views
from corelane.units.neural_engine.rounding import to_half

ACCUMULATOR_LIMIT = 32_768
_NEAR = 0.9

_Where = tuple[str, Location]


@dataclass
class Linter:
    """An observer of the emulation. It reports only the first overflow, which causes the rest."""

    module: Module
    is_mixed_precision: bool
    """If so, only its float16 values are on the engine."""

    _found: dict[object, Finding] = field(default_factory=dict)

    @property
    def hazards(self) -> list[Finding]:
        return list(self._found.values())

    def check_arguments(self, arguments: Mapping[str, Array]) -> None:
        for name, values in arguments.items():
            self._check_range((f"the argument {name!r}", Location()), values)

    def __call__(self, op: ops.Op, operands: Sequence[Array], results: Sequence[Array]) -> None:
        composite = op.composite
        where = op.label, location_of(op)
        for operand in map(behind_views, op.operands):
            if (constant := self.module.constant_value(operand)) is not None:
                self._check_range((f"a constant of {op.label}", where[1]), constant)

        names = composite.input_names if composite else ()
        if isinstance(op, ops.Softmax):
            self._check_mask(where, operands[0])
        elif "attn_mask" in names:
            self._check_mask(where, operands[names.index("attn_mask")])

        for result in results:
            self._check_range(where, result)
            if result.dtype == dtypes.float16 and _overflowed_in_half(op, operands, result):
                self._overflow(where, "a result is")
        is_product = isinstance(op, ops.Matmul | ops.Conv | ops.ConvTranspose)
        largest = _largest(results[0]) if is_product and self._is_half(results[0]) else 0
        if largest >= _NEAR * ACCUMULATOR_LIMIT:
            problem = f"it reaches {largest:.6g}, and products overflow at {ACCUMULATOR_LIMIT:,}"
            advice = "Scale an operand down before the product, and the result up after it"
            self._add("matmul", where, problem, advice)

    def _is_half(self, values: Array) -> bool:
        return values.dtype == dtypes.float16 or not self.is_mixed_precision

    def _check_mask(self, where: _Where, scores: Array) -> None:
        if self._is_half(scores) and (scores == -np.inf).any():
            advice = "The engine's softmax mishandles it: mask with -40000 instead"
            self._add("mask", where, "its mask holds -inf", advice, once_for=where[1][:2])

    def _check_range(self, where: _Where, values: Array) -> None:
        is_rounded = values.dtype in dtypes.FLOAT and self._is_half(values)
        if is_rounded and ("overflow", None) not in self._found:
            lost = values[np.isinf(to_half(values)) & np.isfinite(values)]
            if lost.size:
                self._overflow(where, f"{float(lost.flat[0]):.6g} is")

    def _overflow(self, where: _Where, value: str) -> None:
        advice = "Scale the values down before this line, or clamp them; for a mask, use -40000"
        self._add("overflow", where, f"{value} beyond fp16's 65,504", advice)

    def _add(
        self, kind: str, where: _Where, problem: str, advice: str, once_for: object = None
    ) -> None:
        self._found.setdefault(
            (kind, once_for), Finding(kind, Severity.ERROR, *where, problem, advice)
        )


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0))


def _overflowed_in_half(op: ops.Op, operands: Sequence[Array], result: Array) -> bool:
    """A result that is fp16 by its type was rounded before it could be seen."""
    if not op.can_overflow:
        return False
    were_finite = all(np.isfinite(x).all() for x in operands)
    by_zero = isinstance(op, ops.Divide) and not operands[1].all()
    return were_finite and not by_zero and bool(np.isinf(result).any())
