"""Putting lazy tensors into memory: in which layout, and whether in a product's epilogue."""

from collections.abc import Callable, Sequence

import numpy as np

from corelane.codegen.c_types import STORAGE_TYPES
from corelane.codegen.expressions import Buffer, Index, Load, Pending, Tensor
from corelane.codegen.loop_nest import Loop, LoopNest, indices_of, merge_axes
from corelane.codegen.program import Kernel, Program
from corelane.codegen.sizes import Size, Sizes, dense_strides, estimate, product, static
from corelane.ir import dtypes
from corelane.ir.dtypes import Array, DType
from corelane.ir.packing import Packed, pack, unpack
from corelane.ir.types import Spec


def constant(array: Array | Packed) -> Tensor:
    packed = array if isinstance(array, Packed) else Packed(pack(array), Spec.of(array))
    shape = tuple(size or 0 for size in packed.spec.shape)
    return Tensor.of(Buffer(packed.spec.dtype, constant=packed), shape)


def array_of(x: Tensor) -> Array | None:
    """Its values, if it is a view of a constant."""
    if not (x.memory and (packed := x.memory[0].constant)):
        return None
    index = x.memory[1]
    shape, steps = static(x.shape), static([index.offset, *index.strides])
    if shape is None or steps is None:
        return None
    flat = unpack(*packed).reshape(-1)
    if 0 in shape:
        return np.empty(shape, x.dtype)
    offset, *strides = (step * flat.itemsize for step in steps)
    view = np.ndarray(shape, flat.dtype, flat.view(np.uint8), offset, strides)
    return view.astype(x.dtype, copy=False)


def is_dense(shape: Sizes, index: Index, order: Sequence[int] | None = None) -> bool:
    """Whether the elements lie without gaps, with their axes in this order."""
    steps = zip(shape, index.strides, dense_strides(shape, order), strict=True)
    return all(size == 1 or actual == wanted for size, actual, wanted in steps)


def axis_order(x: Tensor) -> list[int]:
    """The axes from outermost to innermost, as its main operand has them in memory."""
    natural = list(range(x.rank))
    if x.has_reduction:
        return natural
    loads = [node for node in x.node.walk() if isinstance(node, Load) and not node.shifts]
    for load in sorted(loads, key=lambda load: not isinstance(load.source, Pending)):
        assert isinstance(load.index, Index)
        strides = [abs(estimate(stride)) for stride in load.index.strides]
        moving = [axis for axis in natural if x.shape[axis] != 1]
        if all(strides[axis] for axis in moving):
            ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
            return [next(ordered) if axis in moving else axis for axis in natural]
    return natural


def empty(
    program: Program, shape: Sizes, dtype: DType, order: Sequence[int] | None = None
) -> Tensor:
    return Tensor.of(program.allocate(dtype, shape), shape, dense_strides(shape, order))


def copy(program: Program, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """In new memory, which has the tensor's own dtype. The layout is row-major by default."""
    write(program, result := empty(program, x.shape, x.dtype, order), x)
    return result


def stored(program: Program, x: Tensor) -> Tensor:
    """As a view of memory, in whichever layout is quickest to make."""
    return x if x.memory else copy(program, x, axis_order(x))


def reusable(program: Program, x: Tensor) -> Tensor:
    """In a form that is cheap to read more than once."""
    return x if x.is_cheap else stored(program, x)


def contiguous(program: Program, x: Tensor) -> Tensor:
    """As a row-major view of memory. A constant is rearranged now, not on each call."""
    if x.memory and is_dense(x.shape, x.memory[1]):
        return x
    return copy(program, x) if (array := array_of(x)) is None else constant(array)


def with_contiguous_rows(program: Program, x: Tensor, dtype: DType | None = None) -> Tensor:
    """As a view of memory, of this dtype if one is given, with a stride of 1 on the last axis."""
    if memory := x.memory:
        buffer, index = memory
        if buffer.dtype == (dtype or buffer.dtype) and 1 in (x.shape[-1], index.strides[-1]):
            return x
    x = Tensor(x.node, x.shape, dtype or x.dtype)
    order = [axis for axis in axis_order(x) if axis != x.rank - 1]
    return (
        copy(program, x, [*order, x.rank - 1])
        if (array := array_of(x)) is None
        else constant(array)
    )


def read(program: Program, x: Tensor) -> Sizes:
    """The elements of a short integer vector or of a scalar, as variables of the program."""
    if x.elements is not None:
        return x.elements
    if (array := array_of(x)) is not None:
        return tuple(map(int, array.ravel()))
    memory, count = contiguous(program, x).memory, product(x.shape)
    assert memory and isinstance(count, int)
    buffer, index = memory
    pointer = f"(({STORAGE_TYPES[buffer.dtype]}*){program.address(buffer)})"
    positions = (index.offset + number for number in range(count))
    return tuple(program.new_size(f"{pointer}[{at}]", [buffer], signed=True) for at in positions)


def write(
    program: Program,
    target: Tensor,
    value: Tensor,
    *,
    in_order: bool = False,
    call: Callable[[Kernel, str], None] | None = None,
) -> None:
    """Store `value` where `target` reads. With `in_order`, elements go one by one, row-major.

    `call` takes the place of `Program.call`.
    """
    if 0 in value.shape:
        return
    kernel, indices = Kernel(program), indices_of(target, value)
    fused = None if in_order or call or value.has_reduction else _epilogue(value, indices)
    for node in (*target.node.walk(), *value.node.walk()):
        if (
            isinstance(node, Load)
            and isinstance(node.source, Pending)
            and not (fused and node is fused[0])
        ):
            _run_alone(program, node.source)
    if fused:
        sums, loops = fused
        assert isinstance(sums.source, Pending)
        sums.source.launch(kernel, LoopNest(kernel, target, value, loops, sums).epilogue())
        return
    if value.has_reduction:
        *outer, last = range(value.rank)
        loops = [*merge_axes(value.shape, outer, indices), Loop(value.shape[last], last)]
    else:
        loops = merge_axes(
            value.shape, range(value.rank) if in_order else axis_order(target), indices
        )
    (call or program.call)(kernel, LoopNest(kernel, target, value, loops).whole(in_order=in_order))


def _epilogue(value: Tensor, indices: Sequence[Index]) -> tuple[Load, list[Loop]] | None:
    """A product that `value` reads exactly once, and loops that follow its rows."""
    for node in reversed(list(value.node.walk())):
        if not (isinstance(node, Load) and isinstance(pending := node.source, Pending)):
            continue
        if pending.result or node.shifts or value.sources.count(pending) > 1:
            continue
        assert isinstance(node.index, Index)
        order = axis_order(Tensor(node, value.shape, node.dtype))
        is_whole = node.index.offset == 0 and product(value.shape) == pending.rows * pending.columns
        loops = merge_axes(value.shape, order, indices, pending.columns)
        if (
            is_whole
            and is_dense(value.shape, node.index, order)
            and loops[-1].size == pending.columns
        ):
            return node, loops
    return None


def _run_alone(program: Program, pending: Pending) -> None:
    if not pending.result:
        shape: tuple[Size, Size] = pending.rows, pending.columns
        result, kernel = empty(program, shape, dtypes.float32), Kernel(program)
        sums = Tensor.of(pending, shape)
        assert isinstance(sums.node, Load) and result.memory
        nest = LoopNest(kernel, result, sums, [Loop(shape[0], 0), Loop(shape[1], 1)], sums.node)
        pending.launch(kernel, nest.epilogue())
        pending.result = result.memory[0]
