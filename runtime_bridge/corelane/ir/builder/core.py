"""`Tensor`, constants, and the insertion point where new ops are added."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from corelane.errors import IRError
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array, DType
from corelane.ir.location import UNKNOWN
from corelane.ir.module import Module
from corelane.ir.ops.base import Operand
from corelane.ir.ops.constant import MAX_LITERAL_SIZE
from corelane.ir.types import Shape, Spec, spec_of, tensor_type, unify

__all__ = ["Scalar", "Size", "Tensor", "TensorLike", "as_index", "asarray", "constant", "is_static"]

Scalar: TypeAlias = bool | int | float | complex
"""A Python number."""

_current: ContextVar[Builder] = ContextVar("builder")


@dataclass
class Builder:
    """An insertion point: new ops are appended to `block`, or inserted before the op `before`."""

    module: Module
    block: Block
    before: Operation | None = None
    location: LocationAttr = UNKNOWN
    narrowed: DType | None = None
    """The dtype that stands in for a 64-bit one. Ops that can overflow it are marked `narrowed`."""

    random_state: Tensor | None = None
    """The generator's state for the next draw, in a function that has random ops."""

    memo: dict[object, Tensor] = field(default_factory=dict)

    @contextmanager
    def active(self) -> Iterator[Builder]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def nested(self, block: Block) -> Builder:
        """A builder for a region of the op that is being built."""
        return Builder(self.module, block, None, self.location, self.narrowed, self.random_state)

    def insert(self, op: Operation) -> list[Tensor]:
        op.location = self.location
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)
        return [Tensor(result) for result in op.results]

    def once(self, key: object, make: Callable[[], Tensor]) -> Tensor:
        """Call `make` the first time that `key` is seen in this block, and reuse its result."""
        if key not in self.memo:
            self.memo[key] = make()
        return self.memo[key]


def current() -> Builder:
    """The active builder. Outside a lowering or a pass, this raises `IRError`."""
    try:
        return _current.get()
    except LookupError:
        raise IRError("the builder can only be used inside a lowering or a pass") from None


@contextmanager
def rewriting(module: Module, op: Operation) -> Iterator[None]:
    """Insert new ops before `op`, with its source location."""
    assert op.parent is not None
    with Builder(module, op.parent, op, op.location).active():
        yield


def emit(
    kind: type[ops.Op],
    *operands: Any,
    mode: str | None = None,
    shape: Shape | None = None,
    dtype: DType | None = None,
    narrowed: bool | None = None,
) -> Tensor:
    """Add one op, turning Python values into the constants or size vectors that it takes.

    `shape` supplies sizes that the type rule cannot infer, and `dtype` is the target of a cast.
    """
    builder = current()
    try:
        kinds = kind.operand_kinds(len(operands))
        values = [_operand(given, k).value for given, (_, k) in zip(operands, kinds, strict=True)]
        spec = kind.result_spec(values)
        spec = Spec(spec.shape if shape is None else unify(spec.shape, shape), dtype or spec.dtype)
    except IRError as error:
        raise IRError(f"{kind.name}: {error}") from None
    if spec.size == 0 and None not in spec.shape:
        # There is nothing to compute, and Apple's verifier rejects many ops on empty tensors.
        return constant(np.empty([n or 0 for n in spec.shape], spec.dtype))
    if narrowed is None:
        is_narrowed_dtype = builder.narrowed is not None and spec.dtype == builder.narrowed
        narrowed = is_narrowed_dtype and _may_overflow(kind, mode, values, spec)
    op = kind.assemble(values, [tensor_type(spec)], mode=mode, narrowed=narrowed)
    return builder.insert(op)[0]


def _may_overflow(
    kind: type[ops.Op], mode: str | None, operands: Sequence[SSAValue], result: Spec
) -> bool:
    if kind is ops.Cast:
        return not np.can_cast(spec_of(operands[0]).dtype, result.dtype)
    only_selects = kind.modes is not None and mode in (None, "max", "min")
    return kind.can_overflow and not only_selects


def signed(positions: Tensor) -> Tensor:
    """Cast the uint32 sizes or positions that an op returned to int32. They always fit."""
    return emit(ops.Cast, positions, dtype=dtypes.int32, narrowed=False)


def _operand(given: Any, kind: Operand) -> Tensor:
    if isinstance(given, Tensor):
        return given
    (dtype,) = kind.dtypes
    return size_vector(given, dtype) if kind.sizes else constant(given, dtype)


def size_vector(sizes: Sequence[Size], dtype: DType) -> Tensor:
    """Static and dynamic sizes as one vector of `dtype`."""
    pieces: list[Tensor] = []
    for is_dynamic, run in groupby(sizes, lambda size: isinstance(size, Tensor)):
        if is_dynamic:
            pieces += [emit(ops.ExpandDims, as_index(size).astype(dtype), [0]) for size in run]
        else:
            pieces.append(constant(np.array(list(run)), dtype))
    if len(pieces) > 1:
        return emit(ops.Concat, 0, *pieces)
    return pieces[0] if pieces else constant([], dtype)


def constant(value: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
    """A constant with the shape of `value`, cast to `dtype` (by default, NumPy's dtype for it).

    Raises `IRError` if the dialect lacks the dtype, or if it is an integer dtype and a value has a
    fraction. An integer that is out of range raises `OverflowError`; a float becomes infinite.
    """
    values = np.asarray(value)
    target = values.dtype if dtype is None else np.dtype(dtype)
    if target not in dtypes.ANY:
        raise IRError(f"the dialect has no type {target}")
    if target in dtypes.INTEGER and values.dtype != target:
        if values.dtype in dtypes.FLOAT and (values != np.trunc(values)).any():
            raise IRError(f"{value!r} is not an integer, as {target} needs")
        values = dtypes.narrow_exactly(values, target)
    with np.errstate(over="ignore"):
        values = values.astype(target, copy=False)
    builder = current()
    if values.size > MAX_LITERAL_SIZE:
        # Number the name here: searching for a free one would take quadratic time.
        return resource(values, f"constant_{len(builder.module.resources)}", learned=False)
    key = (Spec.of(values), values.tobytes())
    return builder.once(key, lambda: builder.insert(ops.Constant.of_literal(values))[0])


def resource(values: Array, name: str, *, learned: bool = True, copy: bool = True) -> Tensor:
    """A constant that is stored outside the graph. See `Resources.add` for the options."""
    builder = current()
    stored = builder.module.resources.add(values, name, learned=learned, copy=copy)
    op = ops.Constant.of_resource(stored, Spec.of(values))
    return builder.once(stored, lambda: builder.insert(op)[0])


def asarray(value: TensorLike, dtype: DType) -> Tensor:
    """Cast a tensor to `dtype`, or make a 0-d constant of `dtype` from a number."""
    return value.astype(dtype) if isinstance(value, Tensor) else constant(value, dtype)


def as_index(value: Size) -> Tensor:
    """An integer tensor or number as int32, the dtype of all indices.

    A 64-bit value that does not fit raises `ExecutionError` at run time.
    """
    if isinstance(value, Tensor) and value.dtype.itemsize == 8:
        return emit(ops.Cast, value, dtype=dtypes.int32, narrowed=True)
    return asarray(value, dtypes.int32)


def binary(kind: type[ops.Op], x: TensorLike, y: TensorLike) -> Tensor:
    return emit(kind, *as_tensors(x, y))


def as_tensors(*values: TensorLike) -> list[Tensor]:
    """Turn numbers into constants of the first tensor's dtype. Tensors are never promoted."""
    dtype = next((value.dtype for value in values if isinstance(value, Tensor)), None)
    if dtype is None:
        natural = np.asarray(values).dtype
        dtype = dtypes.NARROWED.get(natural, natural)
    return [value if isinstance(value, Tensor) else constant(value, dtype) for value in values]


def _operators(
    build: Callable[[Tensor, Tensor], Tensor],
) -> tuple[Callable[[Tensor, TensorLike], Tensor], Callable[[Tensor, TensorLike], Tensor]]:
    return (lambda x, y: build(*as_tensors(x, y))), (lambda y, x: build(*as_tensors(x, y)))


def _by_dtype(on_bools: type[ops.Op], on_numbers: type[ops.Op]) -> Callable[..., Tensor]:
    return lambda x, y: emit(on_bools if x.dtype == dtypes.bool_ else on_numbers, x, y)


def _true_divide(x: Tensor, y: Tensor) -> Tensor:
    if x.dtype in dtypes.INTEGER:
        raise IRError("`/` needs floats: cast first, or use `//`")
    return emit(ops.Divide, x, y)


def _remainder(x: Tensor, y: Tensor) -> Tensor:
    truncated = emit(ops.Modulo, x, y)
    if x.dtype in dtypes.UNSIGNED:
        return truncated
    wrong_sign = (truncated != 0) & ((truncated < 0) ^ (y < 0))
    # Adding -0.0 leaves every float unchanged, including the sign of zero.
    return truncated + emit(ops.Where, wrong_sign, y, constant(-0.0, x.dtype))


def _at_least(x: Tensor, y: Tensor) -> Tensor:
    return (x > y) | (x == y) if x.dtype in dtypes.FLOAT else ~(y > x)


class Tensor:
    """A value in the graph that is being built.

    It has NumPy's operators, broadcasting and basic indexing (sizes, slices with a positive step,
    `None` and `...`), but never promotes dtypes. Its elements exist only at run time, so using it
    as a Python bool, number or iterable raises `IRError`.
    """

    __slots__ = ("value",)
    __array_ufunc__ = None

    def __init__(self, value: SSAValue) -> None:
        self.value = value

    @property
    def spec(self) -> Spec:
        """The static shape and the dtype."""
        return spec_of(self.value)

    @property
    def shape(self) -> Shape:
        """The static shape, with `None` where a size is dynamic. See also `sizes`."""
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        """The element type, as a NumPy dtype."""
        return self.spec.dtype

    @property
    def ndim(self) -> int:
        """The number of axes, which is always static."""
        return len(self.shape)

    def astype(self, dtype: DTypeLike) -> Tensor:
        """Cast to `dtype`. Floats truncate to integers, and complex numbers lose their imaginary
        part. As a bool, every non-zero value is true.
        """
        target = np.dtype(dtype)
        if target == self.dtype:
            return self
        if self.dtype in dtypes.COMPLEX:
            return self != 0 if target == dtypes.bool_ else emit(ops.RealPart, self).astype(target)
        return emit(ops.Cast, self, dtype=target)

    __getitem__: ClassVar[Callable[[Tensor, Any], Tensor]]  # Defined in indexing.py.

    __add__, __radd__ = _operators(_by_dtype(ops.Or, ops.Add))
    __sub__, __rsub__ = _operators(lambda x, y: emit(ops.Sub, x, y))
    __mul__, __rmul__ = _operators(_by_dtype(ops.And, ops.Mul))
    __truediv__, __rtruediv__ = _operators(_true_divide)
    __floordiv__, __rfloordiv__ = _operators(lambda x, y: emit(ops.FloorDivide, x, y))
    __mod__, __rmod__ = _operators(_remainder)
    __pow__, __rpow__ = _operators(lambda x, y: emit(ops.Pow, x, y))
    __and__, __rand__ = _operators(_by_dtype(ops.And, ops.BitwiseAnd))
    __or__, __ror__ = _operators(_by_dtype(ops.Or, ops.BitwiseOr))
    __xor__, __rxor__ = _operators(_by_dtype(ops.Xor, ops.BitwiseXor))
    __gt__, __lt__ = _operators(lambda x, y: emit(ops.Greater, x, y))
    __ge__, __le__ = _operators(_at_least)

    def __eq__(self, other: TensorLike) -> Tensor:  # type: ignore[override]
        return binary(ops.Equal, self, other)

    def __ne__(self, other: TensorLike) -> Tensor:  # type: ignore[override]
        return binary(ops.NotEqual, self, other)

    __hash__ = None  # type: ignore[assignment]

    def __matmul__(self, other: Tensor) -> Tensor:
        return emit(ops.Matmul, self, other)

    def __neg__(self) -> Tensor:
        # 0 - x would lose the sign of a float zero.
        return self * -1 if self.dtype in dtypes.FLOAT else 0 - self

    def __abs__(self) -> Tensor:
        return self if self.dtype in dtypes.UNSIGNED | dtypes.BOOL else emit(ops.Abs, self)

    def __invert__(self) -> Tensor:
        if self.dtype == dtypes.bool_:
            return emit(ops.Not, self)
        return self ^ constant(~np.zeros((), self.dtype))

    def __bool__(self) -> NoReturn:
        raise IRError("a value that is only known at run time is needed at conversion")

    __index__ = __float__ = __iter__ = __bool__

    def __repr__(self) -> str:
        return f"Tensor({self.spec})"


TensorLike: TypeAlias = Tensor | Scalar
"""A tensor, or a number that takes the dtype of the tensor it is used with."""
Size: TypeAlias = int | Tensor
"""A size or offset: a Python int if it is static, and otherwise a 0-d integer tensor."""


def is_static(value: object, number: Scalar) -> bool:
    """Whether `value` is a Python number equal to `number`. For a tensor, this is false."""
    return not isinstance(value, Tensor) and value == number


def static_shape(sizes: Sequence[Size]) -> Shape:
    """The sizes as a `Shape`, with `None` for each dynamic one."""
    return tuple(None if isinstance(size, Tensor) else size for size in sizes)


def refine(x: Tensor, shape: Shape) -> Tensor:
    """`x` with the static sizes in `shape` added to its type."""
    known = unify(x.shape, shape)
    return x if known == x.shape else emit(ops.Cast, x, shape=known)
