"""Views of lazy tensors, which change the strides of the leaves and compute nothing."""

from collections.abc import Sequence
from dataclasses import replace

from corelane.codegen.expressions import Index, IndexMap, Tensor, map_indices
from corelane.codegen.loop_nest import indices_of, merge_axes
from corelane.codegen.program import Program
from corelane.codegen.sizes import Size, Sizes, dense_strides, product
from corelane.codegen.storing import contiguous, stored
from corelane.ir.ops.shape import with_size


def restride(program: Program, x: Tensor, shape: Sequence[Size], change: IndexMap) -> Tensor:
    """A tensor of this shape, with each index changed."""
    x = stored(program, x) if x.has_reduction else x
    return Tensor(map_indices(x.node, change), tuple(shape), x.dtype)


def select_axes(program: Program, x: Tensor, axes: Sequence[int | None]) -> Tensor:
    """With its axes in this order. `None` adds an axis, and one of size 1 may be left out."""
    if list(axes) == list(range(x.rank)):
        return x

    def change(index: Index) -> Index:
        return Index(
            index.offset, tuple(0 if axis is None else index.strides[axis] for axis in axes)
        )

    return restride(program, x, [1 if axis is None else x.shape[axis] for axis in axes], change)


def swap_last_axes(program: Program, x: Tensor) -> Tensor:
    return select_axes(program, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def narrow(
    program: Program, x: Tensor, axis: int, start: Size, size: Size, step: int = 1
) -> Tensor:
    """`size` positions of one axis. The caller has checked that they exist."""
    if (start, size, step) == (0, x.shape[axis], 1):
        return x

    def change(index: Index) -> Index:
        stride = index.strides[axis]
        return Index(index.offset + start * stride, with_size(index.strides, axis, stride * step))

    return restride(program, x, with_size(x.shape, axis, size), change)


def broadcast_shapes(program: Program, *shapes: Sizes) -> Sizes:
    """The common shape, if there is one. `broadcast` checks that there is."""
    rank = max(map(len, shapes))
    result: list[Size] = []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True):
        common, *others = sorted(
            set(column) - {1}, key=lambda n: (not isinstance(n, int), str(n))
        ) or [1]
        for other in [] if isinstance(common, int) else others:
            common = program.define(f"{common} == 1 ? {other} : {common}")
        result.append(common)
    return tuple(result)


def broadcast(program: Program, x: Tensor, shape: Sizes) -> Tensor:
    if x.shape == shape:
        return x
    # What is the same for a whole row is computed once for it. Anything else would be repeated.
    is_per_row = x.has_reduction and x.shape == (*shape[:-1], 1)
    repeats = (1,) * (len(shape) - x.rank) + x.shape != shape
    if not is_per_row and (x.has_reduction or (repeats and not x.is_cheap)):
        x = stored(program, x)
    return repeat(program, x, shape)


def repeat(program: Program, x: Tensor, shape: Sizes) -> Tensor:
    """`broadcast` that never stores `x` first. A reduction may be repeated only along its row."""
    added = len(shape) - x.rank
    moves: list[Size] = []
    for size, wanted in zip(x.shape, shape[added:], strict=True):
        if size in (wanted, 1):
            moves.append(int(size == wanted))
        else:
            message = "the sizes ", size, " and ", wanted, " do not broadcast"
            program.require(f"{size} == {wanted} || {size} == 1", *message)
            moves.append(1 if isinstance(size, int) else program.define(f"{size} != 1"))

    def change(index: Index) -> Index:
        strides = (stride * factor for stride, factor in zip(index.strides, moves, strict=True))
        return Index(index.offset, (*[0] * added, *strides))

    return Tensor(map_indices(x.node, change), shape, x.dtype)


def broadcast_all(program: Program, *tensors: Tensor) -> list[Tensor]:
    shape = broadcast_shapes(program, *(x.shape for x in tensors))
    return [broadcast(program, x, shape) for x in tensors]


def with_shape(program: Program, x: Tensor, shape: Sequence[Size | None]) -> Tensor:
    """`x`, checked to have these sizes and then known to have them. `None` allows any."""
    wanted = tuple(own if size is None else size for own, size in zip(x.shape, shape, strict=True))
    if wanted == x.shape:
        return x
    for own, size in zip(x.shape, wanted, strict=True):
        program.require_equal(own, size)
    return replace(x, shape=wanted)


def reshape(program: Program, x: Tensor, shape: Sequence[Size]) -> Tensor:
    """The caller has checked the number of elements. It copies only if the strides do not fit."""
    if (shape := tuple(shape)) == x.shape:
        return x
    if 0 in shape or 0 in x.shape:
        return Tensor.full(shape, 0, x.dtype)
    if x.has_reduction or (steps := _steps(x, shape)) is None:
        x = contiguous(program, x)
        strides = dense_strides(shape)
        return restride(program, x, shape, lambda index: Index(index.offset, strides))

    def change(index: Index) -> Index:
        strides = (0 if axis is None else index.strides[axis] * step for axis, step in steps)
        return Index(index.offset, tuple(strides))

    return restride(program, x, shape, change)


def _steps(x: Tensor, shape: Sizes) -> list[tuple[int | None, Size]] | None:
    """For each new axis, an old one and a multiple of its stride. `None` if it spans a gap."""
    runs = merge_axes(x.shape, range(x.rank), indices_of(x))
    steps: list[tuple[int | None, Size]] = []
    covered = product([])
    for size in reversed(shape):
        if len(runs) > 1 and covered == runs[-1].size:
            runs, covered = runs[:-1], 1
        steps.append((runs[-1].axis, covered))
        covered *= size
    return steps[::-1] if len(runs) == 1 else None
