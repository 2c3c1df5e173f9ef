"""Matrix products, softmax, convolutions and pools. Images are (batch, channels, *spatial)."""

from corelane.ir import dtypes
from corelane.ir.ops import syntax
from corelane.ir.ops.base import (
    AXIS,
    COUNT,
    COUNTS,
    FLAG,
    FLOATS,
    Op,
    Operand,
    Values,
    require,
    same_dtype,
)
from corelane.ir.types import Shape, Spec, broadcast_shapes, normalize_axis, unify

_IMAGE = Operand(dtypes.FLOAT, rank=4)
_VOLUME = Operand(dtypes.FLOAT, rank=5)


class Matmul(Op):
    """The matrix product over the last two axes; the others broadcast."""

    name = "coreai.decomposable.broadcasting_batch_matmul"
    signature = {"x": Operand(dtypes.NUMBER), "y": Operand(dtypes.NUMBER)}
    syntax = syntax.FUNCTION_WITH_ATTRIBUTES
    can_overflow = True

    @staticmethod
    def infer(x: Spec, y: Spec) -> Spec:
        require(len(x.shape) >= 2 and len(y.shape) >= 2, "both operands need rank 2 or more")
        unify(x.shape[-1:], y.shape[-2:-1])
        batch = broadcast_shapes(x.shape[:-2], y.shape[:-2])
        return Spec((*batch, x.shape[-2], y.shape[-1]), same_dtype(x, y))


class Softmax(Op):
    """`exp(x - max(x))`, scaled to sum to 1 along the axis."""

    name = "coreai.softmax"
    signature = {"input": FLOATS, "axis": AXIS}

    @staticmethod
    def infer(x: Spec, axis: int) -> Spec:
        normalize_axis(axis, len(x.shape))
        return x


def _window_counts(spatial: Shape, window: Shape, stride: list[int], dilation: list[int]) -> Shape:
    require(
        len(spatial) == len(window) == len(stride) == len(dilation),
        "each spatial axis needs one value",
    )
    require(
        all((*window, *stride, *dilation)), "window, stride and dilation must be static and > 0"
    )
    counts = tuple(
        None if n is None or k is None else (n - d * (k - 1) - 1) // s + 1
        for n, k, s, d in zip(spatial, window, stride, dilation, strict=True)
    )
    require(all(n is None or n > 0 for n in counts), "the window is larger than the input")
    return counts


class Conv(Op):
    @staticmethod
    def infer(x: Spec, weight: Spec, stride: list[int], dilation: list[int], groups: int) -> Spec:
        filters, depth, *window = weight.shape
        require(groups and (filters or 0) % groups == 0, f"{groups} groups do not divide {weight}")
        unify(x.shape[1:2], (depth and depth * groups,))
        spatial = _window_counts(x.shape[2:], tuple(window), stride, dilation)
        return Spec((x.shape[0], filters, *spatial), same_dtype(x, weight))


class Conv2d(Conv):
    """Cross-correlation with a (filters, channels / groups, height, width) weight, unpadded."""

    name = "coreai.conv2d"
    signature = {
        "input": _IMAGE,
        "weight": _IMAGE,
        "stride": COUNTS,
        "dilation": COUNTS,
        "groups": COUNT,
    }


class Conv3d(Conv):
    """`conv2d` over three spatial axes."""

    name = "coreai.conv3d"
    signature = {**Conv2d.signature, "input": _VOLUME, "weight": _VOLUME}


class ConvTranspose(Op):
    @staticmethod
    def infer(
        x: Spec,
        weight: Spec,
        stride: list[int],
        padding: list[int],
        dilation: list[int],
        output_padding: list[int],
        groups: int,
    ) -> Spec:
        channels, filters, *window = weight.shape
        unify(x.shape[1:2], (channels,))
        by_axis = (x.shape[2:], window, stride, padding, dilation, output_padding)
        require(
            all(len(values) == len(window) for values in by_axis),
            "each spatial axis needs one value",
        )
        require(groups and all((*stride, *dilation)), "stride, dilation and groups must be > 0")
        spatial = (
            None if n is None or k is None else (n - 1) * s - 2 * p + d * (k - 1) + extra + 1
            for n, k, s, p, d, extra in zip(*by_axis, strict=True)
        )
        return Spec((x.shape[0], filters and filters * groups, *spatial), same_dtype(x, weight))


class ConvTranspose2d(ConvTranspose):
    """The adjoint of `conv2d`, with a (channels, filters / groups, height, width) weight."""

    name = "coreai.conv_transpose2d"
    signature = {
        "input": _IMAGE,
        "weight": _IMAGE,
        "stride": COUNTS,
        "padding": COUNTS.of(Values.AMOUNT),
        "dilation": COUNTS,
        "output_padding": COUNTS.of(Values.AMOUNT),
        "groups": COUNT,
    }


class ConvTranspose3d(ConvTranspose):
    """`conv_transpose2d` over three spatial axes."""

    name = "coreai.conv_transpose3d"
    signature = {**ConvTranspose2d.signature, "input": _VOLUME, "weight": _VOLUME}


class SumPool(Op):
    @staticmethod
    def infer(x: Spec, window: list[int], stride: list[int], dilation: list[int]) -> Spec:
        spatial = _window_counts(x.shape[2:], tuple(window), stride, dilation)
        return Spec(x.shape[:2] + spatial, x.dtype)


class SumPool2d(SumPool):
    """The sum of each window, unpadded."""

    name = "coreai.sum_pool_2d"
    signature = {"input": _IMAGE, "window": COUNTS, "stride": COUNTS, "dilation": COUNTS}


class SumPool3d(SumPool):
    """`sum_pool_2d` over three spatial axes."""

    name = "coreai.sum_pool_3d"
    signature = {**SumPool2d.signature, "input": _VOLUME}


class MaxPool(Op):
    @staticmethod
    def infer(
        x: Spec, window: list[int], stride: list[int], dilation: list[int], ceil_mode: bool
    ) -> Spec:
        require(not ceil_mode, "ceil mode is not supported: pad the input instead")
        return SumPool.infer(x, window, stride, dilation)


class MaxPool2d(MaxPool):
    """The largest element of each window, unpadded. NaN propagates."""

    name = "coreai.max_pool_2d"
    signature = {**SumPool2d.signature, "input": Operand(dtypes.REAL, rank=4), "ceil_mode": FLAG}


class MaxPool3d(MaxPool):
    """`max_pool_2d` over three spatial axes."""

    name = "coreai.max_pool_3d"
    signature = {**MaxPool2d.signature, "input": Operand(dtypes.REAL, rank=5)}
