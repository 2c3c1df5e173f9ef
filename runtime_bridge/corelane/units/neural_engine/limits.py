"""Which ops would leave the engine. docs/reference/units.md gives each limit's source."""

from itertools import pairwise

from xdsl.ir import Block, SSAValue

from corelane.compiler.interface import Fallback
from corelane.ir import dtypes, ops
from corelane.ir.builder.control_flow import ASSERTION
from corelane.ir.module import walk
from corelane.ir.types import Spec, has_dtype, spec_of
from corelane.units.neural_engine.rounding import is_rounded

MAX_RANK = 5
MAX_WIDTH = 16_384
MAX_CHANNELS = 65_536

_DTYPES = dtypes.HALF | {dtypes.float32, dtypes.bool_, dtypes.int8, dtypes.uint8, dtypes.int16}
_LACKING: dict[str, tuple[type[ops.Op], ...]] = {
    "the engine has no scatter": (ops.ScatterNd, ops.ScatterAlongAxis),
    "the engine has no product reduction": (ops.ReduceProduct,),
    "the engine has no modulo": (ops.Modulo,),
    "the engine has no nonzero": (ops.NonZero,),
    "the engine has no inverse trigonometry": (
        ops.Asin,
        ops.Acos,
        ops.Atan,
        ops.Asinh,
        ops.Acosh,
        ops.Atanh,
    ),
    "only some chips can sort or gather": (ops.Argsort, ops.GatherNd, ops.GatherAlongAxis),
    "the engine has no control flow": (ops.ControlFlow,),
    "a Metal kernel runs on the GPU": (ops.MetalLaunch,),
}


def is_mixed_precision(block: Block) -> bool:
    """Whether it computes in float16, so that whatever it computes in a wider dtype is meant to be.

    Those ops leave the engine. Any other function is emulated as if it had been converted to fp16.
    """
    return any(
        op.does_arithmetic
        and not isinstance(op, ops.Constant | ops.Cast | ops.Compression)
        and any(has_dtype(result, dtypes.float16) for result in op.results)
        for op in walk(block)
    )


def reasons_to_leave(block: Block) -> dict[ops.Op, str | None]:
    """Each op that does work, in order, and why it would leave the engine, as "kind: details"."""
    is_mixed = is_mixed_precision(block)
    return {
        op: _why_it_leaves(op) or (_why_it_is_too_wide(op) if is_mixed else None)
        for op in walk(block)
        if not isinstance(op, ops.Constant | ops.Terminator) and op.definition is not ASSERTION
    }


def place(block: Block) -> tuple[list[Fallback], int]:
    """The ops that would leave the engine, and how often work moves on or off it."""
    reasons = reasons_to_leave(block)
    leaving = [Fallback.of(op, why) for op, why in reasons.items() if why]
    return leaving, sum(bool(a) != bool(b) for a, b in pairwise(reasons.values()))


def _why_it_leaves(op: ops.Op) -> str | None:
    for reason, kinds in _LACKING.items():
        if isinstance(op, kinds):
            return f"op: {reason}"
    if isinstance(op, ops.Decompress) and all(map(_is_stored, op.operands)):
        # The engine expands a weight as it reads it, so only the result counts.
        return None if op.stored_count is not None else _why_it_does_not_fit(spec_of(op.result))
    # Literals are settings such as axes, which the engine's compiler takes in.
    computed = (value for value in op.operands if ops.literal_of(value) is None)
    reasons = (_why_it_does_not_fit(spec_of(value)) for value in (*computed, *op.results))
    return next(filter(None, reasons), None)


def _why_it_is_too_wide(op: ops.Op) -> str | None:
    if isinstance(op, ops.Cast):
        return None  # It is the hand-over itself.
    found = (spec_of(value).dtype for value in (*op.operands, *op.results))
    return next((f"precision: it computes in {x.name}" for x in found if is_rounded(x)), None)


def _is_stored(value: SSAValue) -> bool:
    op = value.owner
    return isinstance(op, ops.Constant | ops.Sparse) and all(map(_is_stored, op.operands))


def _why_it_does_not_fit(spec: Spec) -> str | None:
    if spec.dtype not in _DTYPES:
        return f"dtype: the engine has no {spec.dtype.name}"
    if len(spec.shape) > MAX_RANK:
        return f"rank: {spec} has more than {MAX_RANK} axes"
    if None in spec.shape:
        return f"dynamic shape: {spec}"
    # Its compiler chooses the layout, so any one axis may serve as the channels.
    *others, longest = sorted([0, *(size or 0 for size in spec.shape)])
    if longest > MAX_CHANNELS or max(others, default=0) > MAX_WIDTH:
        return f"size: {spec} exceeds {MAX_CHANNELS:,} channels or a width of {MAX_WIDTH:,}"
    return None
