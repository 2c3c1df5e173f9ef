"""Map Apple's ops, including those and the variants that corelane does not declare, to ours."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, TypeAlias, cast

from corelane.assets.apple import combiners, quantized, windows
from corelane.assets.apple.combiners import Combiner
from corelane.assets.apple.constant_operands import as_operand, constant_of, is_constant, sizes_in
from corelane.assets.apple.interpolation import interpolate, interpolate_coordinates
from corelane.assets.apple.run_time_axes import (
    POSITIONS,
    for_each_length,
    for_each_value,
    vector_settings,
)
from corelane.assets.apple.type_mapping import as_declared, widened
from corelane.errors import IRError
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder import Tensor
from corelane.ir.builder.core import emit, refine, size_vector
from corelane.ir.builder.indexing import covered_by
from corelane.ir.ops.base import INDICES
from corelane.ir.types import Spec, normalize_axis

OpMapping: TypeAlias = Callable[..., Tensor | Sequence[Tensor] | None]
"""Takes the operands, and the other arguments of `build` by keyword. `None` keeps the op as is."""

REFUSED = {
    "coreai.delegate": "it holds code compiled for Apple's hardware; open the asset it came from",
    "udml.placeholder": "it stands for an op of another dialect, whose meaning is not in the file",
}
"""The ops that cannot run, each with the reason."""

_BROADCASTING = "coreai.decomposable.broadcasting_"

MAPPINGS: dict[str, OpMapping] = {}


def _general_name(name: str) -> str:
    """corelane declares only the broadcasting form of each elementwise op."""
    general = name.replace("coreai.", _BROADCASTING)
    return general if name not in ops.OPS and general in ops.OPS else name


def is_known(name: str) -> bool:
    return name in MAPPINGS or _general_name(name) in ops.OPS


def refusal(name: str) -> str:
    """Why an op that is not known cannot run."""
    return REFUSED.get(name, "corelane does not know this op")


def build(
    name: str,
    operands: list[Tensor],
    results: list[Spec],
    mode: str | None = None,
    combiner: Combiner | None = None,
    *,
    is_ours: bool = False,
) -> list[Tensor]:
    """Build Apple's op `name`, whose declared result types are `results`.

    `is_ours` says that the operands already keep the rules of our op, as those we wrote do.
    """
    name = _general_name(name)
    if not is_known(name):
        raise IRError(refusal(name))

    def build_with(positions: list[int], *replacements: Tensor) -> list[Tensor]:
        given = dict(enumerate(operands)) | dict(zip(positions, replacements, strict=True))
        return build(name, list(given.values()), results, mode, combiner, is_ours=is_ours)

    if lists := [i for i in vector_settings(name, len(operands)) if operands[i].shape == (None,)]:
        rank = max(operands[0].ndim, len(results[0].shape))
        return for_each_length([operands[i] for i in lists], rank, partial(build_with, lists))
    for at in POSITIONS.get(name, ()):
        if not is_constant(operands[at]):
            rank = max(operands[0].ndim, len(results[0].shape), 1)
            return for_each_value(operands[at], rank, partial(build_with, [at]))
    kind = ops.OPS.get(name)
    if not (kind and issubclass(kind, ops.Compression | ops.MetalCopy)):
        operands = list(map(widened, operands))
    built: Tensor | Sequence[Tensor] | None = None
    if kind in (ops.GatherAlongAxis, ops.ScatterAlongAxis) and not is_ours:
        built = _on_corner(name, operands, mode)
    elif name in MAPPINGS:
        built = MAPPINGS[name](*operands, mode=mode, results=results, combiner=combiner)
    if built is None:
        assert kind
        given = map(as_operand, operands, (k for _, k in kind.operand_kinds(len(operands))))
        mode = None if kind.modes is None or mode == kind.modes.default else mode
        built = emit(kind, *given, mode=mode, shape=results[0].shape)
    values = [built] if isinstance(built, Tensor) else built
    return [as_declared(x, spec) for x, spec in zip(values, results, strict=True)]


def _on_corner(name: str, operands: list[Tensor], mode: str | None) -> Tensor:
    """With dynamic sizes, Apple's runtime lets indices be smaller than the data on any axis."""
    x, indices, *updates, axis = operands
    window = covered_by(indices, x, constant_of(axis))
    corner = b.read_window(x, window)
    updates = [b.read_window(given, covered_by(indices, given, None)) for given in updates]
    result = corner.spec if updates else Spec(indices.shape, x.dtype)
    (built,) = build(name, [corner, indices, *updates, axis], [result], mode, is_ours=True)
    return b.write_window(x, window, built) if updates else built


def maps(*names: str) -> Callable[[OpMapping], OpMapping]:
    """Register the decorated function as the mapping for these op names."""

    def register(function: OpMapping) -> OpMapping:
        MAPPINGS.update(dict.fromkeys(names, function))
        return function

    return register


@maps(ops.Cast.name, "coreai.image_to_tensor", "coreai.tensor_to_image")
@maps(ops.ToMetalBuffer.name, ops.FromMetalBuffer.name)
def identity(x: Tensor, **_: Any) -> Tensor:
    return x  # Every result is cast to its declared type.


# Apple's versions of these also take booleans.
for _kind, _function in (
    (ops.Add, Tensor.__add__),
    (ops.Mul, Tensor.__mul__),
    (ops.Maximum, b.maximum),
    (ops.Minimum, b.minimum),
):
    MAPPINGS[_kind.name] = lambda x, y, function=_function, **_: function(x, y)

MAPPINGS |= {
    ops.Concat.name: lambda axis, *inputs, **_: b.concatenate(
        [x if x.ndim else x[None] for x in inputs], constant_of(axis)
    ),
    ops.ShrinkDims.name: lambda x, axes, **_: b.squeeze(x, constant_of(axes)),
    ops.Gelu.name: lambda x, mode, **_: x * b.sigmoid(1.702 * x) if mode == "sigmoid" else None,
    "coreai.interpolate": interpolate,
    "coreai.interpolate_coordinates": interpolate_coordinates,
    "coreai.reduce": combiners.reduce,
    "coreai.reduce_index": combiners.reduce_index,
    ops.ScatterAlongAxis.name: combiners.scatter_along_axis,
    ops.Quantize.name: quantized.quantize,
    ops.Dequantize.name: quantized.dequantize,
    ops.BlockwiseShiftScale.name: quantized.blockwise_shift_scale,
    ops.LutToDense.name: quantized.lut_to_dense,
    "coreai.symmetric_quantization_statistics": quantized.symmetric_statistics,
    "coreai.asymmetric_quantization_statistics": quantized.asymmetric_statistics,
    **dict.fromkeys((ops.Conv2d.name, ops.Conv3d.name), windows.conv),
    **dict.fromkeys((ops.ConvTranspose2d.name, ops.ConvTranspose3d.name), windows.conv_transpose),
    **dict.fromkeys((ops.SumPool2d.name, ops.SumPool3d.name), windows.sum_pool),
    **dict.fromkeys((ops.MaxPool2d.name, ops.MaxPool3d.name), windows.max_pool),
    ops.Round.name: lambda x, **_: x if x.dtype in dtypes.INTEGER else None,
    ops.Sigmoid.name: lambda x, **_: 1 / (1 + b.exp(-x)) if x.dtype in dtypes.COMPLEX else None,
    ops.Silu.name: lambda x, **_: x / (1 + b.exp(-x)) if x.dtype in dtypes.COMPLEX else None,
}


def _also_on_scalars(kind: type[ops.Op], x: Tensor, *settings: Tensor, **_: Any) -> Tensor | None:
    """Apple's ops let the axis of a scalar be 0 or -1."""
    if x.ndim:
        return None
    return emit(kind, x[None], *map(constant_of, settings))[0]


MAPPINGS |= {x.name: partial(_also_on_scalars, x) for x in (ops.Softmax, ops.Argmax, ops.Argsort)}


def _reduce_once(kind: type[ops.Op], x: Tensor, axes: Tensor, **_: Any) -> Tensor | None:
    """Apple's reductions let an axis be listed twice."""
    unique = sorted({normalize_axis(axis, x.ndim) for axis in constant_of(axes)})
    return None if axes.shape == (len(unique),) else emit(kind, x, unique)


MAPPINGS |= {x.name: partial(_reduce_once, x) for x in ops.Reduction.__subclasses__()}


@maps(ops.Pow.name)
def complex_power(x: Tensor, y: Tensor, **_: Any) -> Tensor | None:
    if x.dtype not in dtypes.COMPLEX:
        return None
    return b.where(y == 0, 1, b.where((x == 0) & (b.real(y) > 0), x, b.exp(y * b.log(x))))


@maps(ops.Tile.name)
def tile_last_axes(x: Tensor, repeats: Tensor, **_: Any) -> Tensor | None:
    if repeats.shape == (x.ndim,):
        return None
    counts = sizes_in(repeats)
    return b.tile(x, [1] * (x.ndim - len(counts)) + counts)


@maps(ops.GatherNd.name)
def gather_whole(x: Tensor, indices: Tensor, **_: Any) -> Tensor | None:
    """An index with no coordinates selects all of `x`."""
    return b.broadcast_to(x, b.sizes(indices)[:-1] + b.sizes(x)) if indices.shape[-1] == 0 else None


@maps(ops.ScatterNd.name)
def scatter_at_any_depth(x: Tensor, indices: Tensor, updates: Tensor, **_: Any) -> Tensor:
    """The number of coordinates in an index may be dynamic, or 0."""
    depth = x.ndim - updates.ndim + indices.ndim - 1
    if not depth:
        return b.reshape(updates, [b.product(b.sizes(indices)[:-1]), *b.sizes(x)])[-1]
    return emit(
        ops.ScatterNd,
        x,
        as_operand(refine(indices, (*indices.shape[:-1], depth)), INDICES),
        updates,
    )


def _flat_positions(x: Tensor) -> Tensor:
    """Each element's index in `b.flatten(x)`."""
    return b.reshape(b.arange(b.product(b.sizes(x))), b.sizes(x))


@maps(ops.Transpose.name)
def run_time_transpose(x: Tensor, permutation: Tensor, **_: Any) -> Tensor | None:
    if is_constant(permutation):
        return None
    if not x.ndim:
        return x
    axes, sizes = b.as_index(permutation), b.sizes(x)
    b.require(
        b.take(axes, b.argsort(axes, 0), 0) == b.arange(x.ndim), "the axes are no permutation"
    )
    strides = [b.product(sizes[axis + 1 :]) for axis in range(x.ndim)]
    counts, steps = (b.take(size_vector(own, dtypes.int32), axes, 0) for own in (sizes, strides))
    offsets = [b.along(b.arange(counts[i]) * steps[i], i, x.ndim) for i in range(x.ndim)]
    return b.take(b.flatten(x), sum(offsets[1:], offsets[0]), 0)


@maps("coreai.broadcast_in_dims")
def broadcast_in_dims(x: Tensor, sizes: Tensor, axes: Tensor, **_: Any) -> Tensor:
    shape = b.sizes(x)
    if not is_constant(axes):
        vector = b.scatter(size_vector(shape, dtypes.int32), [axes], b.as_index(sizes))
        return b.broadcast_to(x, sizes_in(vector))
    for axis, size in zip(constant_of(axes), sizes_in(sizes), strict=True):
        shape[axis] = size
    return b.broadcast_to(x, shape)


@maps("coreai.broadcast_shapes")
def broadcast_shapes(first: Tensor, second: Tensor, **_: Any) -> Tensor:
    if None not in (*first.shape, *second.shape):
        return size_vector(b.broadcast_sizes(sizes_in(first), sizes_in(second)), dtypes.uint32)
    rank = b.larger(b.size(first, 0), b.size(second, 0))
    first, second = (b.pad(x, [(rank - b.size(x, 0), 0)], value=1) for x in (first, second))
    return b.where(first == 1, second, first)


@maps("coreai.split")
def split(x: Tensor, sizes: Tensor, axis: Tensor, *, results: list[Spec], **_: Any) -> list[Tensor]:
    lengths = sizes_in(sizes) * (1 if sizes.ndim else len(results))
    along = normalize_axis(constant_of(axis), x.ndim)
    bounds = pairwise(accumulate(lengths, initial=0))
    return [b.read_window(x, {along: slice(start, stop)}) for start, stop in bounds]


@maps("coreai.sort")
def sort(x: Tensor, axis: Tensor, descending: Tensor, stable: Tensor, **_: Any) -> Tensor:
    along = constant_of(axis)
    return b.take_along_axis(x, emit(ops.Argsort, x, along, constant_of(descending), True), along)


@maps(ops.Range.name)
def float_range(start: Tensor, stop: Tensor, step: Tensor, *, results: list[Spec], **_: Any) -> Any:
    if start.dtype in dtypes.INTEGER:
        return None
    start, stop, step = map(b.widen, (start, stop, step))
    count = results[0].shape[0] or b.as_index(b.maximum(b.ceil((stop - start) / step), 0))
    return start + b.arange(count).astype(step.dtype) * step


def _is_forward(strides: Tensor) -> bool:
    return is_constant(strides) and min(constant_of(strides), default=1) > 0


@maps(ops.Slice.name)
def gathered_slice(x: Tensor, *bounds: Tensor, **_: Any) -> Tensor | None:
    """Our op needs strides that are positive constants."""
    if _is_forward(bounds[2]):
        return None
    for axis, (start, end, stride) in enumerate(zip(*map(sizes_in, bounds), strict=True)):
        if isinstance(stride, int) and stride > 0:
            x = b.read_window(x, {axis: slice(start, end, stride)})
            continue
        size, (first, last, step) = b.size(x, axis), map(b.as_index, (start, end, stride))
        # Going backwards, an end of -1 means "through the first element", and does not wrap.
        lowest = b.where(step < 0, -1, 0)
        first = b.clip(b.where(first < 0, first + size, first), 0, size + lowest)
        last = b.clip(b.where(last < lowest, last + size, last), lowest, size + lowest)
        count = b.clip(-((first - last) // step), 0, size)
        x = b.take(x, first + b.arange(sizes_in(count)[0]) * step, axis)
    return x


@maps(ops.SliceUpdate.name)
def scattered_slice_update(x: Tensor, *operands: Tensor, **_: Any) -> Tensor | None:
    *bounds, update = operands
    if _is_forward(bounds[2]):
        return None
    positions = cast(Tensor, gathered_slice(_flat_positions(x), *bounds))
    return b.reshape(b.scatter(b.flatten(x), [b.flatten(positions)], b.flatten(update)), b.sizes(x))


@maps(ops.Pad.name)
def symmetric_pad(x: Tensor, padding: Tensor, value: Tensor, *, mode: str, **_: Any) -> Any:
    if mode != "symmetric":
        return None
    amounts = sizes_in(padding)
    for axis, (before, after) in enumerate(zip(amounts[::2], amounts[1::2], strict=True)):
        mirror, size = b.flip(x, axis), b.size(x, axis)
        head = b.read_window(mirror, {axis: slice(size - before, None)})
        x = b.concatenate([head, x, b.read_window(mirror, {axis: slice(after)})], axis)
    return x
