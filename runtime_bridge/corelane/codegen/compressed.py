"""A compressed tensor, which is never expanded in memory: it is read where it is used."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from corelane.codegen.c_types import ELEMENTS, flag
from corelane.codegen.expressions import (
    Apply,
    Buffer,
    Computed,
    Index,
    Load,
    Node,
    Tensor,
    cast,
)
from corelane.codegen.program import Kernel
from corelane.codegen.sizes import Size, Sizes, dense_strides, static
from corelane.codegen.storing import constant
from corelane.ir import dtypes
from corelane.ir.dtypes import Array

CHUNK = 32
"""As in vectors.h."""

_ROUNDABLE = {dtypes.int4, dtypes.uint4, dtypes.int8, dtypes.uint8}


@dataclass(eq=False)
class Compressed(Computed):
    """`(codes - zero) * scale + bias`, or `table[codes]`. `None` stands for a neutral parameter."""

    shape: Sizes
    counts: tuple[int, ...]
    """How many blocks each axis has. Each block has its own parameters."""

    codes: Buffer
    scale: Buffer | None = None
    zero: Buffer | None = None
    bias: Buffer | None = None
    table: Buffer | None = None
    to_half: bool = False
    """Whether every reader must round the elements to fp16. A product otherwise does not."""

    evaluate: Callable[[], Array | None] = lambda: None
    """Its values, if it is a constant."""

    @property
    def states(self) -> frozenset[Buffer]:
        parts = self.codes, self.scale, self.zero, self.bias, self.table
        return frozenset(part for part in parts if part and part.is_state)

    def element(self, position: Node) -> Node:
        block, value = self._block_of(position), _single(Load(self.codes, position))
        if self.table:
            entry = f"{{0}} * {2 ** dtypes.bits(self.codes.dtype)} + i64({{1}})"
            return Load(self.table, Apply(entry, dtypes.int64, (block, value)))
        for sign, parameter in (("-", self.zero), ("*", self.scale), ("+", self.bias)):
            if parameter:
                operands = value, _single(Load(parameter, block))
                value = Apply(f"{{0}} {sign} {{1}}", dtypes.float32, operands)
        rounded = dtypes.float16 if self.to_half else self.dtype
        return cast(Tensor(value, (), dtypes.float32), rounded).node

    def _block_of(self, position: Node) -> Node:
        block: Node = Index(0, ())
        for size, count, stride in zip(
            self.shape, self.counts, dense_strides(self.shape), strict=True
        ):
            if count > 1:
                assert isinstance(size, int)
                operands = block, position, Index(stride * (size // count), ())
                block = Apply(
                    f"{{0}} * {count} + u64({{1}}) / {{2}} % {count}", dtypes.int64, operands
                )
        return block

    def as_matrix(self, length: Size) -> "Matrix | None":
        """As rows of this length, if weights.h can expand those."""
        shape = static(self.shape)
        if not (shape and isinstance(length, int) and length and length % CHUNK == 0):
            return None
        splits = (at for at in range(len(shape)) if math.prod(shape[at:]) == length)
        if (at := next(splits, None)) is None or math.prod(shape[:at]) >= 2**31:
            return None
        rows, columns = (
            _block_size(shape[:at], self.counts[:at]),
            _block_size(shape[at:], self.counts[at:]),
        )
        if not (rows and columns):
            return None
        suits_chunks = columns % CHUNK == 0 or CHUNK % columns == 0
        fits = columns == length if self.table else suits_chunks
        return Matrix(self, length, rows, columns) if fits else None


@dataclass(frozen=True)
class Matrix:
    """A compressed tensor as a `Linear` or a `Palette` of weights.h."""

    tensor: Compressed
    length: int
    rows_per_block: int
    columns_per_block: int

    @property
    def suits_rounding(self) -> bool:
        """Whether rounded.h can multiply by it."""
        x = self.tensor
        is_plain = x.codes.dtype in _ROUNDABLE and not (x.table or x.bias or x.to_half)
        step, block = 2 * CHUNK, self.columns_per_block
        return is_plain and self.length % step == 0 and (block % step == 0 or block == CHUNK)

    def text(self, kernel: Kernel) -> str:
        x, blocks = self.tensor, self.length // self.columns_per_block
        parts: list[Buffer | None]
        if x.table:
            parts = [x.codes, x.table]
            kind = f"Palette<{dtypes.bits(x.codes.dtype)}, {ELEMENTS[x.table.dtype]}>"
        else:
            parts = [x.codes, x.scale, x.zero, x.bias]
            elements = ", ".join(ELEMENTS[part.dtype] if part else "Absent" for part in parts)
            kind = f"Linear<{elements}, {self.columns_per_block * (blocks > 1)}, {flag(x.to_half)}>"
        pointers = ", ".join(
            f"(u8*){kernel.pointer(part)}" if part else "nullptr" for part in parts
        )
        return f"{kind}{{{pointers}, {{{self.length}, {self.rows_per_block}, {blocks}}}}}"


def expanded(x: Tensor) -> Tensor:
    """A view of a compressed constant as one of its dense copy. Any other tensor is unchanged."""
    if not (isinstance(load := x.node, Load) and isinstance(source := load.source, Compressed)):
        return x
    values = source.evaluate()
    return (
        x if values is None else replace(x, node=replace(load, source=constant(values).sources[0]))
    )


def _single(node: Node) -> Node:
    return Apply("{0}", dtypes.float32, (node,))


def _block_size(shape: Sequence[int], counts: Sequence[int]) -> int | None:
    """The length of a block once the axes are flattened, if each block is then one run."""
    cut = [axis for axis, count in enumerate(counts) if count > 1]
    if cut and list(shape[: cut[-1]]) != list(counts[: cut[-1]]):
        return None
    return math.prod(shape) // math.prod(counts)
