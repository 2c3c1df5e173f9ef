"""Matrix products. One stays pending until it is stored, so that what follows fuses into it."""

from collections.abc import Callable
from dataclasses import dataclass

from corelane.codegen import views
from corelane.codegen.c_types import ELEMENTS
from corelane.codegen.compressed import Compressed, expanded
from corelane.codegen.expressions import (
    Apply,
    Buffer,
    Index,
    Load,
    Node,
    Pending,
    Tensor,
    apply,
    cast,
)
from corelane.codegen.loop_nest import indices_of
from corelane.codegen.program import Kernel, block
from corelane.codegen.rules.reductions import row_sums
from corelane.codegen.rules.table import Context, rule
from corelane.codegen.sizes import Size, Sizes, estimate, is_multiple, product
from corelane.codegen.storing import contiguous, copy, stored, with_contiguous_rows
from corelane.ir import dtypes, ops

_FEW_ROWS = 8
"""As in products.h."""


@dataclass(frozen=True)
class _Weight:
    """The right operand, in a form that the kernels read where it is."""

    load: Load
    by_output: bool
    """Whether each stored row belongs to one column of the result."""

    text: Callable[[Kernel], str]
    suits_rounding: bool = False


def stored_as(*, by_output: bool) -> str:
    """The `Stored` of microkernels.h."""
    return "Stored::BY_OUTPUT" if by_output else "Stored::BY_INPUT"


def static_or_zero(rows: Size) -> str:
    """The template argument that tells a kernel how many rows it will get, if that is known."""
    return str(rows if isinstance(rows, int) else 0)


@rule(ops.Matmul)
def matmul(g: Context, x: Tensor, w: Tensor) -> Tensor:
    g.require_equal(x.shape[-1], w.shape[-2])
    if x.dtype != dtypes.float32:
        return _summed_products(g, x, w)
    if _is_the_weight(x, w):
        return views.swap_last_axes(
            g, matmul(g, views.swap_last_axes(g, w), views.swap_last_axes(g, x))
        )
    batch = views.broadcast_shapes(g, x.shape[:-2], w.shape[:-2])
    shape, depth = (*batch, x.shape[-2], w.shape[-1]), x.shape[-1]
    x = with_contiguous_rows(g, x, dtypes.float32)
    if all(size == 1 for size in w.shape[:-2]):
        x = views.reshape(g, x, [product(x.shape[:-1]), depth])
        x, batch = with_contiguous_rows(g, x, dtypes.float32), ()
        w = views.select_axes(g, w, [w.rank - 2, w.rank - 1])
    x = views.repeat(g, x, (*batch, *x.shape[-2:]))
    w = _readable(g, w)
    w = views.repeat(g, w, (*batch, *w.shape[-2:]))
    return Tensor.of(_pending(g, x, w, batch), shape)


def _summed_products(g: Context, x: Tensor, w: Tensor) -> Tensor:
    """For integers and float64, which have no kernel."""
    rows = views.select_axes(g, x, [*range(x.rank - 1), None, x.rank - 1])
    columns = views.select_axes(g, w, [*range(w.rank - 2), None, w.rank - 1, w.rank - 2])
    sums = row_sums(g, apply("{0} * {1}", x.dtype, *views.broadcast_all(g, rows, columns)))
    return views.select_axes(g, sums, range(sums.rank - 1))


def _is_the_weight(x: Tensor, other: Tensor) -> bool:
    """Whether the left operand is better read as the right one of the transposed product."""
    if not isinstance(x.node, Load) or isinstance(x.node.source, Pending):
        return False
    is_compressed = [isinstance(getattr(y.node, "source", None), Compressed) for y in (x, other)]
    if any(is_compressed):
        return not is_compressed[1]
    return estimate(other.shape[-1]) <= _FEW_ROWS < estimate(x.shape[-2])


def _readable(g: Context, w: Tensor) -> Tensor:
    """`w` in a form that `_as_weight` accepts."""
    if _as_weight(w):
        return w
    if not _as_weight(w := expanded(w)) and not w.memory:
        w = stored(g, cast(w, w.node.dtype) if w.node.dtype in dtypes.HALF else w)
    if _as_weight(w):
        return w
    return views.swap_last_axes(g, contiguous(g, views.swap_last_axes(g, w)))


def _as_weight(w: Tensor) -> _Weight | None:
    load = w.node
    if not (isinstance(load, Load) and isinstance(load.index, Index)):
        return None
    picks = [Tensor(node, w.shape, node.dtype) for node, _ in load.shifts]
    if any(index.strides[-2:] != (0, 0) for index in indices_of(*picks)):
        return None
    *outer, down, across = load.index.strides
    depth, columns = w.shape[-2:]
    by_output = down == 1 or (depth == 1 and across != 1)
    if not (by_output or across == 1 or columns == 1):
        return None
    source, stride, length = (load.source, *((across, depth) if by_output else (down, columns)))
    if isinstance(source, Buffer):

        def dense(kernel: Kernel) -> str:
            fields = f"(u8*){kernel.pointer(source)}, {kernel.size(stride)}"
            return f"Dense<{ELEMENTS[source.dtype]}>{{{fields}}}"

        return _Weight(load, by_output, dense)
    if not (isinstance(source, Compressed) and (matrix := source.as_matrix(length))):
        return None
    moving = [step for step, size in zip(outer, w.shape, strict=False) if size != 1]
    steps = [load.index.offset, *moving, *(step for _, step in load.shifts)]
    if stride != length or not all(is_multiple(step, matrix.length) for step in steps):
        return None
    return _Weight(load, by_output, matrix.text, by_output and matrix.suits_rounding)


def _offsets(g: Context, x: Tensor) -> Buffer:
    """Where each matrix of a batch starts."""
    first = views.narrow(g, views.narrow(g, x, x.rank - 1, 0, 1), x.rank - 2, 0, 1)
    load = first.node
    assert isinstance(load, Load)
    position: Node = load.index
    for indices, stride in load.shifts:
        position = Apply(
            "{0} + {1} * {2}", dtypes.int64, (position, indices, Index(stride, (0,) * x.rank))
        )
    (buffer,) = copy(g, Tensor(position, first.shape, dtypes.int64)).sources
    assert isinstance(buffer, Buffer)
    return buffer


def _pending(g: Context, x: Tensor, w: Tensor, batch: Sizes) -> Pending:
    weight, op = _as_weight(w), g.op
    assert weight and x.memory and isinstance(weight.load.index, Index)
    buffer, index = x.memory
    (rows, depth), columns = x.shape[-2:], w.shape[-1]
    is_rounded = g.may_round_activations and weight.suits_rounding
    g.has_rounded_activations |= is_rounded
    g.headers.add("rounded.h" if is_rounded else "products.h")

    def start(kernel: Kernel, operand: Tensor, offset: Size) -> str:
        if product(batch) != 1 or not operand.view:
            return kernel.pointer(_offsets(g, operand))
        return f"(const i64[]){{{kernel.variable(offset)}}}" if offset != 0 else "nullptr"

    def launch(kernel: Kernel, epilogue: str) -> None:
        assert isinstance(weight.load.index, Index)
        finish = f"auto finish = [=](const Tile tile) {block(epilogue)};"
        fields = [
            *map(kernel.size, (product(batch), rows, depth, columns)),
            f"{{{kernel.pointer(buffer)}, {kernel.size(index.strides[-2])}}}",
            start(kernel, x, index.offset),
            start(kernel, w, weight.load.index.offset),
        ]
        name = "multiply_rounded" if is_rounded else "multiply"
        function = f"{name}<{stored_as(by_output=weight.by_output)}, {static_or_zero(rows)}>"
        arguments = f"run, {{{', '.join(fields)}, finish}}, {weight.text(kernel)}"
        g.call(kernel, f"{finish}\n{function}({arguments});", op)

    return Pending(dtypes.float32, product(batch) * rows, columns, launch, (x, w))
