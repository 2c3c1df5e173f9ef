"""Choose operands that an op accepts, from nothing but its declaration.

Settings are drawn from their declared `Values`. Shapes are guessed, or left open, and the op's own
type rule then says which guesses fit and which sizes an open axis can have.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from corelane.errors import IRError
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array, DType
from corelane.ir.ops.base import Operand, Role, Values
from corelane.ir.ops.shape import with_size
from corelane.ir.types import Shape, Spec
from corelane_testing.generate.values import NOISE, all_fills, cast, mild_fills

T = TypeVar("T")

MAX_ELEMENTS = 4096
_SIZES = 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 7, 8, 9, 17, 33
_GUESSES = 60


@dataclass
class Chooser:
    """Makes the random choices of one program."""

    random: np.random.Generator

    def one_of(self, options: Sequence[T]) -> T:
        """One of the options."""
        return options[int(self.random.random() * len(options))]

    def chance(self, probability: float) -> bool:
        """True with this probability."""
        return bool(self.random.random() < probability)

    def dtype(self, allowed: Container[DType]) -> DType:
        """One of the dtypes, with a preference for those that most models use."""
        ordered = [dtype for dtype in dtypes.MLIR_NAMES if dtype in allowed]
        usual = [x for x in (dtypes.float32, dtypes.float32, dtypes.int32) if x in ordered]
        return self.one_of(usual if usual and self.chance(0.4) else ordered)

    def spec(self, operand: Operand) -> Spec:
        """Any small tensor that the operand's declaration allows."""
        rank = self.one_of((0, 1, 1, 2, 2, 2, 3, 3, 4, 5)) if operand.rank is None else operand.rank
        shape = [self.one_of(_SIZES) for _ in range(rank)]
        while math.prod(shape) > MAX_ELEMENTS // 4:
            shape[shape.index(max(shape))] //= 2
        if shape and self.chance(0.03):
            shape[self.random.integers(rank)] = 0
        return Spec(tuple(shape), self.dtype(operand.dtypes))

    def operands(self, kind: type[ops.Op], first: Spec) -> list[Any] | None:
        """A `Spec` for each tensor and a value for each setting, or `None` if none were found.

        `first` is the op's first `DATA` operand.
        """
        is_variadic = any(operand.variadic for operand in kind.signature.values())
        declared = kind.operand_kinds(len(kind.signature) + is_variadic * self.one_of((1, 1, 2)))
        anchor, rank = first_data_position(kind), len(first.shape)
        for _ in range(_GUESSES):
            # A vector has an element for each axis, for each spatial axis, or for each end of one.
            length = self.one_of((rank, max(rank - 2, 0), 2 * rank))
            chosen: list[Any] = []
            for position, (_, operand) in enumerate(declared):
                if position == anchor:
                    chosen.append(first)
                elif operand.role in (Role.SETTING, Role.SIZES):
                    chosen.append(
                        self._setting(operand, _static(first.shape), length if operand.rank else 1)
                    )
                else:
                    earlier = [first, *(x for x in chosen if isinstance(x, Spec))]
                    chosen.append(self._guess(operand, earlier))
            if accepts(kind, chosen) and self._close_axes(kind, chosen, first):
                return chosen
        return None

    def _guess(self, operand: Operand, earlier: Sequence[Spec]) -> Spec:
        fitting = [x.dtype for x in earlier if x.dtype in operand.dtypes]
        is_same = fitting and self.chance(0.9)
        dtype = self.one_of(fitting) if is_same else self.dtype(operand.dtypes)
        rank = len(earlier[0].shape)
        rank = (
            max(rank + self.one_of((0, 0, 0, -1, -2, 1, 2)), 0)
            if operand.rank is None
            else operand.rank
        )
        guesses: list[Shape] = [
            earlier[-1].shape,
            self.one_of(earlier).shape,
            (None,) * rank,
            tuple(self.one_of((1, 1, 2, 2, 3, 4)) for _ in range(rank)),
        ]
        shape = self.one_of([x for x in guesses if operand.rank in (None, len(x))])
        return Spec(shape, dtype)

    def _close_axes(self, kind: type[ops.Op], chosen: list[Any], first: Spec) -> bool:
        """Give each open axis a size that the type rule accepts."""
        for position, spec in enumerate(chosen):
            for axis in range(len(spec.shape)) if isinstance(spec, Spec) else ():
                if spec.shape[axis] is None:
                    likely = self.random.permutation([*_static(first.shape), 1, 2, 3]).tolist()
                    for size in (*likely, *range(max(_SIZES) + 1)):
                        chosen[position] = Spec(
                            with_size(chosen[position].shape, axis, size), spec.dtype
                        )
                        if accepts(kind, chosen):
                            break
                    else:
                        return False
        return True

    def _setting(self, operand: Operand, shape: list[int], length: int) -> Any:
        (dtype,), rank, random = operand.dtypes, len(shape), self.random
        if dtype == dtypes.bool_:
            return self.chance(0.5)
        match operand.values:
            case Values.AXIS:
                room = rank + self.chance(0.3)  # `expand_dims` counts the axes of its result.
                axes = random.permutation(max(room, 1))[: random.integers(1, room + 2)]
                values = axes - room * (dtype in dtypes.SIGNED) * (random.random(axes.size) < 0.3)
            case Values.PERMUTATION:
                values = random.permutation(rank)
            case Values.POSITIVE:
                values = self._some(length, [1, 1, 1, 2, 2, 3])
            case Values.AMOUNT:
                values = self._some(length, [0, 1, 1, 1, 1, 2, 2, 3])
            case Values.BOUND:
                values = self._some(length, [0, 0, 0, 0, 0, 0, 1, 1, 2, -1, -2, -40])
            case Values.END:
                values = self._some(length, [1, 2, 3, 3, 4, -1, 40, 2**31 - 1, 2**31 - 1])
            case Values.SAME_COUNT:
                values = self._factors(math.prod(shape))
            case Values.BROADCAST:
                padded = [1] * random.integers(3) + shape
                values = np.array([self.one_of((1, 2, 3)) if n == 1 else n for n in padded], int)
            case _:
                raise IRError(f"a setting needs values, but is declared with {operand.values}")
        return values.tolist() if operand.rank else values.tolist()[0]

    def _some(self, count: int, options: Sequence[int]) -> Array:
        return np.array([self.one_of(options) for _ in range(count)], int)

    def _factors(self, count: int) -> Array:
        shape = []
        for _ in range(self.random.integers(4)):
            shape.append(self.one_of([n for n in range(1, max(count, 3) + 1) if count % n == 0]))
            count //= shape[-1]
        is_scalar = not shape and count == 1
        last = [] if is_scalar else [-1 if count and self.chance(0.3) else count]
        return self.random.permutation(np.array([*shape, *last], int))

    def values(self, spec: Spec, allowed: Values, *, is_mild: bool) -> Array:
        """The elements of a new tensor."""
        shape, dtype = _static(spec.shape), spec.dtype
        if allowed is Values.SCALE:
            return dtypes.from_numbers(np.asarray(2.0 ** self.random.integers(-4, 3, shape)), dtype)
        is_float_zero = allowed is Values.ZERO_POINT and not is_integer(dtype)
        if is_float_zero or (allowed is Values.OFFSET and self.chance(0.5)):
            return np.zeros(shape, dtype)
        if dtype in dtypes.SUB_BYTE_INTEGER:
            codes = self.random.integers(2 ** dtypes.bits(dtype), size=shape)
            lowest = -(2 ** (dtypes.bits(dtype) - 1)) if dtype in (dtypes.int2, dtypes.int4) else 0
            return dtypes.from_numbers(np.asarray(codes + lowest), dtype)
        if allowed is Values.BOUND or dtype in dtypes.COMPACT:
            return cast(np.asarray(self.random.uniform(-6, 6, shape)), dtype)
        fill = self.one_of(mild_fills(dtype) if is_mild or self.chance(0.4) else all_fills(dtype))
        x = fill(NOISE(np.zeros(shape, dtype), self.random), self.random)
        is_divisor = allowed is Values.DIVISOR and dtype in dtypes.INTEGER
        return np.where(x == 0, np.ones_like(x), x) if is_divisor else x

    def indices(self, spec: Spec, of: Spec, axis: int | None, *, distinct: bool) -> Array | None:
        """Indices into `of`: along an axis, or else one row of coordinates for each element."""
        shape, sizes, random = _static(spec.shape), _static(of.shape), self.random
        limits = np.array(sizes[: shape[-1]] if axis is None else sizes[axis])
        count = math.prod(shape[:-1]) if axis is None else shape[axis]
        if not limits.all() or (distinct and count > limits.prod()):
            return None
        if not distinct:
            chosen = random.integers(limits, size=shape)
        elif axis is None:
            flat = random.permutation(limits.prod())[:count]
            chosen = np.stack(np.unravel_index(flat, limits), -1).reshape(shape)
        else:
            keys = random.random(_static(with_size(spec.shape, axis % len(shape), sizes[axis])))
            chosen = keys.argsort(axis).take(range(count), axis)
        return np.asarray(chosen - limits * (random.random(shape) < 0.2), spec.dtype)


def first_data_position(kind: type[ops.Op]) -> int:
    """The position of the operand that the op's settings and other operands are chosen for."""
    return [operand.role for operand in kind.signature.values()].index(Role.DATA)


def is_integer(dtype: DType) -> bool:
    """Whether the dtype holds integers, of any width."""
    return dtype in dtypes.INTEGER | dtypes.SUB_BYTE_INTEGER


def _static(shape: Shape) -> list[int]:
    return [size or 0 for size in shape]


def accepts(kind: type[ops.Op], chosen: Sequence[Any]) -> bool:
    """Whether the type rule takes these operands, and every tensor is small."""
    try:
        result = kind.infer(*chosen)
    except IRError:
        return False
    specs = [result, *(x for x in chosen if isinstance(x, Spec))]
    sizes = ([1 if n is None else n for n in spec.shape] for spec in specs)
    return all(min(shape, default=0) >= 0 and math.prod(shape) <= MAX_ELEMENTS for shape in sizes)
