"""Lazy tensors. A tensor is a shape and an expression for the element at any of its positions.

Every node of an expression has the tensor's shape, since a view is applied to the leaves.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from corelane.codegen import c_types
from corelane.codegen.sizes import Size, Sizes, dense_strides
from corelane.ir import dtypes
from corelane.ir.dtypes import DType
from corelane.ir.packing import Packed


@dataclass(eq=False)
class Source:
    """What a `Load` reads: elements in a row."""

    dtype: DType

    @property
    def states(self) -> frozenset[Buffer]:
        """The states whose memory it reads."""
        raise NotImplementedError


@dataclass(eq=False)
class Buffer(Source):
    """Memory."""

    address: str = ""
    """Its C++ expression in the program. A constant gets one when a kernel first reads it."""

    constant: Packed | None = None
    is_state: bool = False

    @property
    def states(self) -> frozenset[Buffer]:
        return frozenset([self] if self.is_state else [])


@dataclass(eq=False)
class Computed(Source):
    """Elements that a formula gives, such as those of a compressed weight."""

    def element(self, position: Node) -> Node:
        raise NotImplementedError


@dataclass(eq=False)
class Pending(Source):
    """The rows of a matrix product that has not run yet, so that its users can be its epilogue."""

    rows: Size
    columns: Size
    launch: Callable[[Any, str], None]
    """Takes a `Kernel` and the body of the epilogue, and calls the kernel."""

    operands: tuple[Tensor, Tensor]
    result: Buffer | None = None
    """Where its sums are, if it has been run without an epilogue."""

    @property
    def states(self) -> frozenset[Buffer]:
        return self.operands[0].states | self.operands[1].states


class Node:
    """One step of an expression."""

    dtype: DType
    own_cost = 1

    @property
    def children(self) -> tuple[Node, ...]:
        return ()

    @cached_property
    def cost(self) -> int:
        """About how many vector instructions it takes, counting a shared node for each use."""
        return self.own_cost + sum(child.cost for child in self.children)

    def walk(self) -> Iterator[Node]:
        """Each node once, in a fixed order, starting with this one."""
        seen, pending = {self}, [self]
        while pending:
            yield (node := pending.pop())
            pending += [child for child in dict.fromkeys(node.children[::-1]) if child not in seen]
            seen.update(node.children)


@dataclass(eq=False)
class Index(Node):
    """`offset + sum(strides * position)`."""

    offset: Size
    strides: Sizes
    dtype = dtypes.int64


@dataclass(eq=False)
class Load(Node):
    source: Source
    index: Node
    shifts: tuple[tuple[Node, Size], ...] = ()
    """What gathers add to the index: each one's checked indices, and the stride of its axis."""

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.source.dtype

    @property
    def children(self) -> tuple[Node, ...]:
        return self.index, *(node for node, _ in self.shifts)


@dataclass(eq=False)
class Apply(Node):
    """C++ with `{0}`, `{1}` and so on in place of the operands."""

    template: str
    dtype: DType
    operands: tuple[Node, ...] = ()
    own_cost: int = 1

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands


@dataclass(eq=False)
class Reduce(Node):
    """A function of a whole row of `operand`, which has `length` elements along the last axis.

    The template has `{0}` for the length, and `{1}` for a lambda from a position to its element.
    """

    template: str
    dtype: DType
    length: Size
    operand: Node

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.operand,)


POLYNOMIAL_COST, LIBRARY_CALL_COST = 20, 300
"""The `own_cost` of a function such as `exp`, and of one that is not vectorised."""

IndexMap: TypeAlias = Callable[[Index], Index]


def map_indices(root: Node, change: IndexMap) -> Node:
    """A copy with each `Index` changed, except within a `Reduce`."""
    copies: dict[Node, Node] = {}

    def copy(node: Node) -> Node:
        if node not in copies:
            match node:
                case Index():
                    copies[node] = change(node)
                case Load():
                    shifts = tuple((copy(indices), stride) for indices, stride in node.shifts)
                    copies[node] = Load(node.source, copy(node.index), shifts)
                case Apply():
                    copies[node] = replace(node, operands=tuple(map(copy, node.operands)))
                case _:
                    copies[node] = node
        return copies[node]

    return copy(root)


@dataclass(frozen=True)
class Tensor:
    node: Node
    shape: Sizes
    dtype: DType
    """It may be wider than the node's: widening half precision takes no instruction."""

    elements: Sizes | None = field(default=None, compare=False)
    """For a scalar or a short vector of sizes, its elements, if the program has them at hand."""

    @staticmethod
    def of(source: Source, shape: Sizes, strides: Sizes | None = None) -> Tensor:
        index = Index(0, dense_strides(shape) if strides is None else strides)
        return Tensor(Load(source, index), shape, source.dtype)

    @staticmethod
    def full(shape: Sizes, number: Any, dtype: DType) -> Tensor:
        return Tensor(Apply(c_types.literal(number, dtype), dtype, own_cost=0), shape, dtype)

    @staticmethod
    def counting(shape: Sizes, offset: Size = 0, strides: Sizes | None = None) -> Tensor:
        """The int64 tensor `offset + sum(strides * position)`. By default all are `offset`."""
        return Tensor(Index(offset, strides or (0,) * len(shape)), shape, dtypes.int64)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def view(self) -> tuple[Source, Index] | None:
        """The source and the strides, if it only reads one source at regular steps."""
        node = self.node
        if isinstance(node, Load) and isinstance(node.index, Index) and not node.shifts:
            return node.source, node.index
        return None

    @property
    def memory(self) -> tuple[Buffer, Index] | None:
        """`view`, if the source is memory."""
        view = self.view
        return (view[0], view[1]) if view and isinstance(view[0], Buffer) else None

    @property
    def sources(self) -> list[Source]:
        return [node.source for node in self.node.walk() if isinstance(node, Load)]

    @property
    def has_reduction(self) -> bool:
        return any(isinstance(node, Reduce) for node in self.node.walk())

    @property
    def has_product(self) -> bool:
        return any(isinstance(source, Pending) for source in self.sources)

    @property
    def states(self) -> frozenset[Buffer]:
        return frozenset[Buffer]().union(*(source.states for source in self.sources))

    @property
    def is_cheap(self) -> bool:
        """Whether computing it again costs no more than reading a copy of it would."""
        if view := self.view:
            return not isinstance(view[0], Pending)
        return self.elements is not None or (self.node.cost <= 4 and not self.sources)


def apply(template: str, dtype: DType, *operands: Tensor, cost: int = 1) -> Tensor:
    """An element-wise function of tensors of one shape."""
    node = Apply(template, dtype, tuple(x.node for x in operands), cost)
    return Tensor(node, operands[0].shape, dtype)


def cast(x: Tensor, dtype: DType) -> Tensor:
    if x.dtype == dtype or (x.dtype in dtypes.HALF and dtype == dtypes.float32):
        return replace(x, dtype=dtype)
    if dtype in dtypes.HALF:
        if x.node.dtype == dtype:
            return replace(x, dtype=dtype)
        is_once = x.dtype == dtypes.float64 and dtype == dtypes.float16
        single = "to_odd({0})" if is_once else "f32({0})"
        return apply(f"{c_types.STORAGE_TYPES[dtype]}({single})", dtype, x)
    truncates = x.dtype in dtypes.FLOAT and dtype in dtypes.INTEGER
    return apply(f"truncate<{c_types.value_type(dtype)}>({{0}})" if truncates else "{0}", dtype, x)
