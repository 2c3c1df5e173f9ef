"""Which ops must stay in float32 when the rest of a program goes to half precision.

A *statistic* is a sum, a mean or an integer made float, and whatever is computed from these and
small constants alone: a variance and its root, a position and its angle. Statistics stay wide,
with the squares that are summed for them and the one op that applies each to the data.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array, DType
from corelane.ir.module import Module, walk
from corelane.ir.types import TensorType, spec_of
from corelane.passes.fold_constants import SMALL
from corelane.passes.rewrite import behind_views, producer

_SUMS = ops.ReduceSum | ops.ReduceMean | ops.ReduceProduct | ops.Scan
ELEMENTWISE = ops.Unary | ops.Binary | ops.Where
_FLOAT32_ONLY = (
    ops.MetalKernel | ops.MetalCopy | ops.CreateComplex | ops.RealPart | ops.ImaginaryPart
)
_MASKS = {dtypes.float16: -40_000.0, dtypes.bfloat16: -2e38}
"""What a mask's sentinel becomes: low enough to mask, with room to add a score to it."""


def is_sentinel(values: Array) -> Array:
    """Numbers such as -1e9 and `finfo.max`, which only mean "beyond everything else"."""
    return np.asarray(np.isfinite(values) & ((values <= -1e9) | (values >= 1e30)))


def clamp_sentinels(values: Array, half: DType) -> Array:
    if not (sentinels := is_sentinel(values)).any():
        return values
    clamped = np.clip(values, _MASKS[half], float(ml_dtypes.finfo(half).max))
    return np.where(sentinels, clamped, values)


def fits(values: Array, half: DType) -> bool:
    """A weight may have elements that vanish, but a lone number such as an epsilon may not."""
    if values.dtype != dtypes.float32 or not values.size:
        return True
    info = ml_dtypes.finfo(half)
    if values.size == 1 and 0 < abs(values.item()) < float(info.smallest_normal):
        return False
    if -float(info.max) <= values.min() and values.max() <= float(info.max):
        return True
    return not (np.isfinite(values) & (np.abs(values) > info.max) & ~is_sentinel(values)).any()


def is_float32(value: SSAValue) -> bool:
    return isinstance(value.type, TensorType) and value.type.data.dtype == dtypes.float32


def constant_behind(value: SSAValue) -> ops.Constant | None:
    """The constant that the value is, or is a view of."""
    return producer(behind_views(value), ops.Constant)


@dataclass
class WideOps:
    module: Module
    half: DType
    is_kept: Callable[[ops.Op], bool]
    found: set[ops.Op] = field(default_factory=set)
    statistics: set[SSAValue] = field(default_factory=set)

    def find(self, block: Block, statistics: Iterable[SSAValue] = ()) -> None:
        self.statistics.update(statistics)
        body = list(walk(block))
        for op in body:
            self._forward(op)
        summed: set[ops.Op] = set()
        for op in reversed(body):
            readers = [use.operation for result in op.results for use in result.uses]
            is_summed = any(isinstance(reader, _SUMS) or reader in summed for reader in readers)
            if is_summed and (op.is_view or _grows(op)):
                summed.add(op)
            is_weight = op.is_view and constant_behind(op.result)
            if op in summed or ((is_weight or _grows(op)) and self.found.intersection(readers)):
                self.found.add(op)

    def _forward(self, op: ops.Op) -> None:
        floats = list(filter(is_float32, op.operands))
        constants = [constant for value in floats if (constant := constant_behind(value))]
        given = [value in self.statistics for value in floats if not _is_small_constant(value)]
        needs_range = not all(map(self._fits, constants))
        spreads = isinstance(op, ELEMENTWISE | ops.Matmul) or op.is_view or op.only_moves
        is_statistic = (
            isinstance(op, _SUMS)
            or (isinstance(op, ops.Cast) and _is_count(op.operands[0]))
            or (spreads and bool(given) and all(given) and not isinstance(op, ops.Sin | ops.Cos))
            or (needs_range and isinstance(op, ELEMENTWISE))
        )
        if is_statistic:
            self.statistics.update(op.results)
        if (
            is_statistic
            or (isinstance(op, ELEMENTWISE) and any(given))
            or isinstance(op, ops.Softmax | ops.Quantize | _FLOAT32_ONLY)
            or needs_range
            or op.narrowed
            or self.is_kept(op)
        ):
            self.found.add(op)

    def passes_an_angle(self, call: ops.Op, index: int) -> bool:
        """Whether a composite makes angles of this operand, as of positions or frequencies."""
        if type(call) is not ops.Invoke:
            return False
        value = call.operands[index]
        is_exact = value in self.statistics or _is_small_constant(value)
        return is_exact and self._leads_to_an_angle(call, index)

    def _leads_to_an_angle(self, call: ops.Invoke, index: int) -> bool:
        body = self.module.graphs[call.callee].body
        reached: set[SSAValue] = {body.args[index]}
        for op in walk(body):
            for position in (i for i, value in enumerate(op.operands) if value in reached):
                if isinstance(op, ops.Sin | ops.Cos) or (
                    type(op) is ops.Invoke and self._leads_to_an_angle(op, position)
                ):
                    return True
                reached.update(op.results)
        return False

    def _fits(self, constant: ops.Constant) -> bool:
        values = self.module.constant_value(constant.result)
        return values is None or fits(values, self.half)


def _is_count(value: SSAValue) -> bool:
    """Half precision holds every int8, but no position beyond 2,048 (bf16: 256)."""
    dtype = spec_of(value).dtype
    return dtype in dtypes.INTEGER and dtype.itemsize > 1


def _is_small_constant(value: SSAValue) -> bool:
    constant = constant_behind(value)
    return constant is not None and (spec_of(constant.result).size or 0) <= SMALL


def _grows(op: ops.Op) -> bool:
    is_square = isinstance(op, ops.Mul) and op.operands[0] is op.operands[1]
    return is_square or isinstance(op, ops.Pow | ops.Exp)
