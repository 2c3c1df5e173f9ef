"""Ops that combine or order the elements along axes. Reduced axes stay, with size 1."""

from corelane.ir import dtypes
from corelane.ir.ops import syntax
from corelane.ir.ops.base import AXES, AXIS, BOOLS, COUNT, FLAG, FLOATS, REALS, Modes, Op, Values
from corelane.ir.types import Spec, normalize_axes, normalize_axis


class Reduction(Op):
    signature = {"input": REALS, "axes": AXES}
    syntax = syntax.FUNCTION_WITH_ATTRIBUTES

    @staticmethod
    def infer(x: Spec, axes: list[int]) -> Spec:
        axes = normalize_axes(axes, len(x.shape))
        return Spec(tuple(1 if axis in axes else n for axis, n in enumerate(x.shape)), x.dtype)


class ReduceSum(Reduction):
    """The sum. Half precision accumulates in float32."""

    name = "coreai.reduce_sum"
    can_overflow = True


class ReduceProduct(Reduction):
    """The product."""

    name = "coreai.reduce_product"
    can_overflow = True


class ReduceMean(Reduction):
    """The mean; NaN if there are no elements."""

    name = "coreai.reduce_mean"
    signature = {"input": FLOATS, "axes": AXES}


class ReduceMax(Reduction):
    """The largest element. NaN propagates."""

    name = "coreai.reduce_max"


class ReduceMin(Reduction):
    """The smallest element. NaN propagates."""

    name = "coreai.reduce_min"


class AllOf(Reduction):
    """Whether every element is true."""

    name = "coreai.all"
    signature = {"input": BOOLS, "axes": AXES}


class AnyOf(Reduction):
    """Whether some element is true."""

    name = "coreai.any"
    signature = AllOf.signature


class Argmax(Op):
    """The index of the first largest element. NaN is the largest."""

    name = "coreai.argmax"
    signature = {"input": REALS, "axis": AXIS}

    @staticmethod
    def infer(x: Spec, axis: int) -> Spec:
        return Spec(Reduction.infer(x, [axis]).shape, dtypes.uint32)


class Argsort(Op):
    """The indices that sort the elements. NaN comes last in either direction."""

    name = "coreai.argsort"
    signature = {"input": REALS, "axis": AXIS, "descending": FLAG, "stable": FLAG}

    @staticmethod
    def infer(x: Spec, axis: int, descending: bool, stable: bool) -> Spec:
        normalize_axis(axis, len(x.shape))
        return Spec(x.shape, dtypes.int32)


class Scan(Op):
    """The inclusive running sum, product, maximum or minimum."""

    name = "coreai.scan"
    signature = {"input": REALS, "axis": COUNT.of(Values.AXIS), "reverse": FLAG}
    modes = Modes("combiner", ("sum", "product", "max", "min"))
    can_overflow = True

    @staticmethod
    def infer(x: Spec, axis: int, reverse: bool) -> Spec:
        normalize_axis(axis, len(x.shape))
        return x
