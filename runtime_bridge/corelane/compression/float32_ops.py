"""Find the ops that must stay in float32 when the rest of a program becomes half precision.

A *statistic* is a sum, a mean, an integer cast to float, or a position that is rounded to an index.
So is anything computed from only these and small constants, such as a variance and its root, or a
position and its angle. Statistics stay in float32, as do the squares that are summed for them and
the one op that applies each to the data.

On the Neural Engine every float32 op costs two hand-overs, so there a recipe scales what would
overflow, and only positions and running sums are statistics.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from xdsl.ir import Block, BlockArgument, SSAValue

from corelane.compression.masks import is_attention_mask
from corelane.compression.ranges import Extremes
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.module import Module, walk
from corelane.ir.types import has_dtype, spec_of
from corelane.passes.fold_constants import SMALL
from corelane.passes.rewrite import behind_views, producer

_SUMS = ops.ReduceSum | ops.ReduceMean | ops.ReduceProduct | ops.Scan
ELEMENTWISE = ops.Unary | ops.Binary | ops.Where
_FLOAT32_ONLY = (
    ops.MetalLaunch | ops.MetalCopy | ops.CreateComplex | ops.RealPart | ops.ImaginaryPart
)
MAX_COORDINATES = 4
"""A matrix product over at most this many terms is a coordinate transform, not a layer."""


def is_float32(value: SSAValue) -> bool:
    return has_dtype(value, dtypes.float32)


def constant_behind(value: SSAValue) -> ops.Constant | None:
    """The constant that the value is, or is a view of."""
    return producer(behind_views(value), ops.Constant)


@dataclass
class WideOps:
    """Collects in `found` the ops that stay in float32."""

    module: Module
    extremes: Extremes
    is_kept: Callable[[ops.Op], bool]
    wide_statistics: bool
    """Whether sums, softmax and all large integers stay in float32."""

    found: set[ops.Op] = field(default_factory=set)
    statistics: set[SSAValue] = field(default_factory=set)
    _given_masks: set[SSAValue] = field(default_factory=set)

    def find(self, block: Block, statistics: Iterable[SSAValue] = ()) -> None:
        """Analyse a block, given the statistics that enter it. Call `extremes.follow` first."""
        self.statistics.update(statistics)
        body = list(walk(block))
        if not self.wide_statistics:  # What is found so far are running sums, which have no bound.
            self.statistics.update(x for op in body if op in self.found for x in op.results)
        positions = _arithmetic_behind(body, self._rounds_to_a_step)
        self.statistics.update(result for op in positions for result in op.results)
        self.found |= positions | _arithmetic_behind(body, _takes_an_angle)
        self._find_given_masks(body)
        exact = None if self.wide_statistics else _arithmetic_behind(body, self._takes_a_position)
        for op in body:
            self._forward(op, exact)
        summed: set[ops.Op] = set()
        for op in reversed(body):
            readers = [use.operation for result in op.results for use in result.uses]
            is_summed = any(isinstance(reader, _SUMS) or reader in summed for reader in readers)
            if self.wide_statistics and is_summed and (op.is_view or _grows(op)):
                summed.add(op)
            is_weight = op.is_view and constant_behind(op.result)
            if op in summed or ((is_weight or _grows(op)) and self.found.intersection(readers)):
                self.found.add(op)

    def _forward(self, op: ops.Op, exact: set[ops.Op] | None) -> None:
        """`exact` holds the ops that need their integers exact, or is `None` if all do."""
        floats = list(filter(is_float32, op.operands))
        given = [value in self.statistics for value in floats if not _is_small_constant(value)]
        # A call takes each operand in the dtype that it needs.
        ranged = op.results if type(op) is ops.Invoke else (*floats, *op.results)
        needs_range = any(value in self.extremes.ranges for value in ranged)
        takes_number = needs_range and any(map(self._is_extreme_constant, floats))
        spreads = isinstance(op, ELEMENTWISE | _SUMS | ops.Matmul) or op.is_view or op.only_moves
        is_count = isinstance(op, ops.Cast) and _is_count(op.operands[0])
        is_statistic = (
            (self.wide_statistics and isinstance(op, _SUMS))
            or (is_count and (exact is None or any(x.operation in exact for x in op.result.uses)))
            or (spreads and bool(given) and all(given) and not _takes_an_angle(op))
            or (takes_number and isinstance(op, ELEMENTWISE))
        )
        if is_statistic:
            self.statistics.update(op.results)
        if (
            is_statistic
            or (isinstance(op, ELEMENTWISE) and any(given))
            or (self.wide_statistics and isinstance(op, ops.Softmax))
            or isinstance(op, ops.Quantize | _FLOAT32_ONLY)
            or needs_range
            or op.narrowed
            or self.is_kept(op)
        ):
            self.found.add(op)

    def _is_extreme_constant(self, value: SSAValue) -> bool:
        return value in self.extremes.ranges and constant_behind(value) is not None

    def _takes_a_position(self, op: ops.Op) -> bool:
        if type(op) is ops.Invoke:
            indices = range(len(op.operands))
            return any(self._leads_to_a_position(op, index, True) for index in indices)
        return _takes_an_angle(op) or self._rounds_to_a_step(op)

    def _rounds_to_a_step(self, op: ops.Op) -> bool:
        if isinstance(op, ops.Cast):
            return is_float32(op.operands[0]) and spec_of(op.result).dtype in dtypes.INTEGER
        composite = op.composite
        rounds = isinstance(op, ops.Round | ops.FloorDivide | ops.Modulo) or (
            composite is not None and composite.named_after in (b.floor, b.ceil)
        )
        return rounds and any(map(is_float32, op.operands))

    def _find_given_masks(self, body: list[ops.Op]) -> None:
        """Keep masks that come from the caller in float32, as they may hold any sentinel."""
        from_caller: set[SSAValue] = set()

        def is_from_caller(value: SSAValue) -> bool:
            return value in from_caller or (isinstance(value, BlockArgument) and is_float32(value))

        for op in body:
            propagates = op.is_view or op.only_moves or isinstance(op, ops.Add)
            if propagates and any(map(is_from_caller, op.operands)):
                from_caller.update(filter(is_float32, op.results))
        for op in reversed(body):
            if not self._given_masks.isdisjoint(op.results):
                self.found.add(op)
                self._given_masks.update(filter(is_from_caller, op.operands))
            for index, value in enumerate(op.operands):
                is_mask = isinstance(op, ops.Softmax) or is_attention_mask(op, index)
                if is_mask and is_from_caller(value):
                    self._given_masks.add(value)

    def takes_wide(self, call: ops.Op, index: int) -> bool:
        """Whether a half-precision composite must still take this operand in float32."""
        if type(call) is not ops.Invoke:
            return False
        value = call.operands[index]
        if value in self.extremes.ranges or value in self._given_masks:
            return True
        is_exact = value in self.statistics or _is_small_constant(value)
        return self._leads_to_a_position(call, index, is_exact)

    def _leads_to_a_position(self, call: ops.Invoke, index: int, or_angle: bool) -> bool:
        body = self.module.graphs[call.callee].body
        reached: set[SSAValue] = {body.args[index]}
        for op in walk(body):
            for position in (i for i, value in enumerate(op.operands) if value in reached):
                if (or_angle and _takes_an_angle(op)) or self._rounds_to_a_step(op):
                    return True
                if type(op) is ops.Invoke and self._leads_to_a_position(op, position, or_angle):
                    return True
                if or_angle or _is_arithmetic(op):
                    reached.update(filter(is_float32, op.results))
        return False


def _arithmetic_behind(body: list[ops.Op], is_end: Callable[[ops.Op], bool]) -> set[ops.Op]:
    """The ops that satisfy `is_end`, and the arithmetic before them, back to a layer or input."""
    found: set[ops.Op] = set()
    needed: set[SSAValue] = set()
    for op in reversed(body):
        if is_end(op) or (_is_arithmetic(op) and not needed.isdisjoint(op.results)):
            found.add(op)
            needed.update(filter(is_float32, op.operands))
    return found


def _is_arithmetic(op: ops.Op) -> bool:
    if isinstance(op, ops.Matmul):
        return (spec_of(op.operands[0]).shape[-1] or SMALL) <= MAX_COORDINATES
    is_look_up = isinstance(op, ops.GatherNd) and not _is_small_constant(op.operands[0])
    moves = (op.is_view or op.only_moves) and not is_look_up
    return moves or isinstance(op, ELEMENTWISE | _SUMS)


def _takes_an_angle(op: ops.Op) -> bool:
    return isinstance(op, ops.Sin | ops.Cos)


def _is_count(value: SSAValue) -> bool:
    """Whether it is an integer of over 8 bits. float16 is exact to 2,048, and bfloat16 to 256."""
    dtype = spec_of(value).dtype
    return dtype in dtypes.INTEGER and dtype.itemsize > 1


def _is_small_constant(value: SSAValue) -> bool:
    constant = constant_behind(value)
    return constant is not None and (spec_of(constant.result).size or 0) <= SMALL


def _grows(op: ops.Op) -> bool:
    is_square = isinstance(op, ops.Mul) and op.operands[0] is op.operands[1]
    return is_square or isinstance(op, ops.Pow | ops.Exp)
