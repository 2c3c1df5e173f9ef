"""Ops that read or replace chosen elements. Negative indices count from the end."""

from corelane.ir import dtypes
from corelane.ir.ops import syntax
from corelane.ir.ops.base import (
    AXES,
    AXIS,
    INDICES,
    SIGNED_SIZES,
    TENSOR,
    Modes,
    Op,
    Operand,
    Values,
    require,
    same_dtype,
)
from corelane.ir.ops.shape import Sizes, with_size
from corelane.ir.types import Spec, normalize_axis, unify

_ENDS, _STRIDES = SIGNED_SIZES.of(Values.END), AXES.of(Values.POSITIVE)
_TARGETS = INDICES.of(Values.DISTINCT_INDEX)


class Slice(Op):
    """`input[starts[0]:ends[0]:strides[0], ...]`, with bounds clamped as Python clamps them."""

    name = "coreai.slice"
    signature = {"input": TENSOR, "starts": SIGNED_SIZES, "ends": _ENDS, "strides": _STRIDES}
    is_view = True

    @staticmethod
    def infer(x: Spec, starts: Sizes, ends: Sizes, strides: list[int]) -> Spec:
        require(len(x.shape) == len(starts) == len(ends) == len(strides), "bounds and rank differ")
        require(all(stride > 0 for stride in strides), "strides must be positive")
        shape = (
            None if n is None or start is None or end is None else len(range(n)[start:end:stride])
            for n, start, end, stride in zip(x.shape, starts, ends, strides, strict=True)
        )
        return Spec(tuple(shape), x.dtype)


class SliceUpdate(Op):
    """The input with one slice of it replaced by `update`."""

    name = "coreai.slice_update"
    signature = {**Slice.signature, "update": TENSOR}
    syntax = "$input with $update at ($starts, $ends, $strides) : ($types) to $results"
    only_moves = True

    @staticmethod
    def infer(x: Spec, starts: Sizes, ends: Sizes, strides: list[int], update: Spec) -> Spec:
        unify(Slice.infer(x, starts, ends, strides).shape, update.shape)
        return Spec(x.shape, same_dtype(x, update))


class GatherNd(Op):
    """`input[indices[..., 0], indices[..., 1], ...]`. An index out of range is an error."""

    name = "coreai.gather_nd"
    signature = {"input": TENSOR, "indices": INDICES}
    syntax = "$input at $indices : ($types) to $results"
    only_moves = True

    @staticmethod
    def infer(x: Spec, indices: Spec) -> Spec:
        depth = indices.shape[-1] if indices.shape else None
        require(depth and depth <= len(x.shape), f"{indices} cannot index {x}")
        return Spec(indices.shape[:-1] + x.shape[depth:], x.dtype)


class ScatterNd(Op):
    """The input with the elements that `gather_nd` would read replaced by `updates`."""

    name = "coreai.scatter_nd"
    signature = {"input": TENSOR, "indices": _TARGETS, "updates": TENSOR}
    syntax = "$input with $updates at $indices $replace : ($types) to $results"
    only_moves = True

    @staticmethod
    def infer(x: Spec, indices: Spec, updates: Spec) -> Spec:
        unify(GatherNd.infer(x, indices).shape, updates.shape)
        return Spec(x.shape, same_dtype(x, updates))


class GatherAlongAxis(Op):
    """NumPy's `take_along_axis`, without broadcasting. An index out of range is an error."""

    name = "coreai.gather_along_axis"
    signature = {"input": TENSOR, "indices": INDICES, "axis": AXIS}
    syntax = "$input at $indices along $axis : ($types) to $results"
    only_moves = True

    @staticmethod
    def infer(x: Spec, indices: Spec, axis: int) -> Spec:
        others = with_size(x.shape, normalize_axis(axis, len(x.shape)), None)
        return Spec(unify(others, indices.shape), x.dtype)


class ScatterAlongAxis(Op):
    """The input with `updates` written to, or combined into, what `gather_along_axis` reads."""

    name = "coreai.scatter_along_axis"
    signature = {"input": TENSOR, "indices": _TARGETS, "updates": TENSOR, "axis": AXIS}
    modes = Modes("scatter_mode", ("update", "add", "mul", "max", "min"), default="update")
    can_overflow = True

    @staticmethod
    def infer(x: Spec, indices: Spec, updates: Spec, axis: int) -> Spec:
        unify(GatherAlongAxis.infer(x, indices, axis).shape, updates.shape)
        return Spec(x.shape, same_dtype(x, updates))


class NonZero(Op):
    """The coordinates of the non-zero elements, one row each, in row-major order."""

    name = "coreai.non_zero"
    signature = {"input": Operand(dtypes.REAL | dtypes.BOOL)}
    syntax = syntax.ARROW

    @staticmethod
    def infer(x: Spec) -> Spec:
        return Spec((None, len(x.shape)), dtypes.int32)
