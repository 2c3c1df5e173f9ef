"""Ops that rearrange elements, or make tensors from sizes."""

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

from corelane.ir import dtypes
from corelane.ir.ops import syntax
from corelane.ir.ops.base import (
    AXES,
    AXIS,
    COUNTS,
    SIGNED_SIZES,
    SIZES,
    TENSOR,
    Modes,
    Op,
    Operand,
    Values,
    known_elements,
    require,
    same_dtype,
)
from corelane.ir.types import (
    Spec,
    broadcast_shapes,
    compatible,
    element_count,
    format_shape,
    normalize_axes,
    normalize_axis,
    spec_of,
    unify,
)

_Size = TypeVar("_Size")
Sizes: TypeAlias = Sequence[int | None]

_POSITION = Operand(dtypes.INTEGER, rank=0, values=Values.BOUND)


class GetShape(Op):
    """The sizes of the axes, as a vector."""

    name = "coreai.get_shape"
    signature = {"input": TENSOR}
    syntax = syntax.ARROW
    only_moves = True

    @staticmethod
    def infer(x: Spec) -> Spec:
        return Spec((len(x.shape),), dtypes.uint32)

    def known_elements(self) -> list[int | None]:
        return list(spec_of(self.operands[0]).shape)


class Reshape(Op):
    """The same elements in row-major order under a new shape, of which one size may be -1."""

    name = "coreai.reshape"
    signature = {"input": TENSOR, "shape": SIGNED_SIZES.of(Values.SAME_COUNT)}
    is_view = True

    @staticmethod
    def infer(x: Spec, shape: Sizes) -> Spec:
        problem = f"cannot reshape {x} to {format_shape(tuple(shape))}"
        require(shape.count(-1) <= 1 and all(n is None or n >= -1 for n in shape), problem)
        rest = element_count(n for n in shape if n != -1)
        missing = x.size // rest if x.size is not None and rest else None
        result = Spec(tuple(missing if n == -1 else n for n in shape), x.dtype)
        require(compatible((x.size,), (result.size,)), problem)
        return result


class Transpose(Op):
    """Axis `i` of the result is axis `permutation[i]` of the input."""

    name = "coreai.transpose"
    signature = {"input": TENSOR, "permutation": COUNTS.of(Values.PERMUTATION)}
    is_view = True

    @staticmethod
    def infer(x: Spec, permutation: list[int]) -> Spec:
        require(sorted(permutation) == list(range(len(x.shape))), f"bad permutation {permutation}")
        return Spec(tuple(x.shape[axis] for axis in permutation), x.dtype)


class ExpandDims(Op):
    """Insert axes of size 1, at the given positions of the result."""

    name = "coreai.expand_dims"
    signature = {"input": TENSOR, "axes": AXES}
    syntax = syntax.FUNCTION_TO
    is_view = True

    @staticmethod
    def infer(x: Spec, axes: list[int]) -> Spec:
        shape = list(x.shape)
        for axis in sorted(normalize_axes(axes, len(shape) + len(axes))):
            shape.insert(axis, 1)
        return Spec(tuple(shape), x.dtype)


class ShrinkDims(Op):
    """Remove axes of size 1."""

    name = "coreai.shrink_dims"
    signature = {"input": TENSOR, "axes": AXES}
    syntax = syntax.FUNCTION_TO
    is_view = True

    @staticmethod
    def infer(x: Spec, axes: list[int]) -> Spec:
        axes = normalize_axes(axes, len(x.shape))
        require(all(x.shape[axis] == 1 for axis in axes), f"cannot drop {axes} from {x}")
        return Spec(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), x.dtype)


class BroadcastTo(Op):
    """Repeat along new leading axes and axes of size 1, as NumPy does."""

    name = "coreai.broadcast_to"
    signature = {"input": TENSOR, "shape": SIZES.of(Values.BROADCAST)}
    is_view = True

    @staticmethod
    def infer(x: Spec, shape: Sizes) -> Spec:
        return Spec(unify(broadcast_shapes(x.shape, tuple(shape)), tuple(shape)), x.dtype)


class Concat(Op):
    """Join two or more tensors along an axis."""

    name = "coreai.concat"
    signature = {"axis": AXIS, "inputs": Operand(dtypes.ANY, variadic=True)}
    only_moves = True

    @staticmethod
    def infer(axis: int, *inputs: Spec) -> Spec:
        require(len(inputs) >= 2, "it needs two inputs or more")
        axis = normalize_axis(axis, len(inputs[0].shape))
        shape = with_size(inputs[0].shape, axis, None)
        for x in inputs:
            require(len(x.shape) == len(shape), "the inputs' ranks differ")
            shape = unify(shape, with_size(x.shape, axis, None))
        total = _sum([x.shape[axis] for x in inputs])
        return Spec(with_size(shape, axis, total), same_dtype(*inputs))

    def known_elements(self) -> list[int | None] | None:
        if any(spec_of(piece).size is None for piece in self.operands[1:]):
            return None
        return [n for piece in self.operands[1:] for n in known_elements(piece)]


class Tile(Op):
    """Repeat the whole tensor along each axis."""

    name = "coreai.tile"
    signature = {"input": TENSOR, "repeats": SIZES}
    only_moves = True

    @staticmethod
    def infer(x: Spec, repeats: Sizes) -> Spec:
        require(len(repeats) == len(x.shape), "it needs one count per axis")
        return Spec(tuple(map(element_count, zip(x.shape, repeats, strict=True))), x.dtype)


class Reverse(Op):
    """Reverse the order of elements along the given axes."""

    name = "coreai.reverse"
    signature = {"input": TENSOR, "axes": AXES}
    is_view = True

    @staticmethod
    def infer(x: Spec, axes: list[int]) -> Spec:
        normalize_axes(axes, len(x.shape))
        return x


class Pad(Op):
    """Add `padding[2 * i]` elements before axis `i` and `padding[2 * i + 1]` after it."""

    name = "coreai.pad"
    signature = {"input": TENSOR, "padding": SIZES, "value": Operand(dtypes.ANY, rank=0)}
    modes = Modes("mode", ("constant", "reflect", "replicate", "circular"))
    only_moves = True

    @staticmethod
    def infer(x: Spec, padding: Sizes, value: Spec) -> Spec:
        require(len(padding) == 2 * len(x.shape), "it needs two amounts per axis")
        sizes = zip(x.shape, padding[::2], padding[1::2], strict=True)
        return Spec(tuple(map(_sum, sizes)), same_dtype(x, value))


class Range(Op):
    """`start`, `start + step`, ... up to but excluding `stop`."""

    name = "coreai.range"
    signature = {"start": _POSITION, "stop": _POSITION, "step": _POSITION}

    @staticmethod
    def infer(start: Spec, stop: Spec, step: Spec) -> Spec:
        return Spec((None,), same_dtype(start, stop, step))


def with_size(shape: tuple[_Size, ...], axis: int, size: _Size) -> tuple[_Size, ...]:
    """`shape` with the size of one axis replaced."""
    return (*shape[:axis], size, *shape[axis + 1 :])


def _sum(sizes: Sizes) -> int | None:
    return None if None in sizes else sum(size or 0 for size in sizes)
