"""The C++ of one loop nest, which evaluates an expression and stores it.

Axes that lie one after another in every operand are merged. The innermost run of them is a row,
whose loop the compiler vectorises, and the others are decoded from the number of the row.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from corelane.codegen.c_types import ELEMENTS, STORAGE_TYPES, value_type
from corelane.codegen.expressions import (
    POLYNOMIAL_COST,
    Apply,
    Buffer,
    Computed,
    Index,
    Load,
    Node,
    Pending,
    Reduce,
    Tensor,
)
from corelane.codegen.program import Kernel, block
from corelane.codegen.sizes import Size, Sizes, estimate, product
from corelane.ir import dtypes

_PIECE = 8192
"""Where there are too few rows to share among threads, each is cut into pieces this long."""

_MIN_ROWS = 8
_NANOSECONDS_PER_INSTRUCTION, _NANOSECONDS_PER_ROW = 0.04, 4
_VECTORIZE = "#pragma clang loop vectorize(assume_safety) vectorize_width(LANES) unroll(disable)"


@dataclass(frozen=True)
class Loop:
    size: Size
    axis: int | None
    """The innermost of the axes that it merges, if any. That axis gives its strides."""


def merge_axes(
    shape: Sizes, order: Sequence[int], indices: Sequence[Index], row_length: Size | None = None
) -> list[Loop]:
    """Loops over the axes in `order`, outermost first. The last stops growing at `row_length`."""
    loops = [Loop(1, None)] if row_length == 1 else []
    for axis in reversed([axis for axis in order if shape[axis] != 1]):
        last = loops[-1] if loops else Loop(1, None)
        is_full = len(loops) == 1 and last.size == row_length
        if (
            last.axis is not None
            and not is_full
            and all(
                index.strides[axis] == index.strides[last.axis] * last.size for index in indices
            )
        ):
            loops[-1] = Loop(last.size * shape[axis], last.axis)
        else:
            loops.append(Loop(shape[axis], axis))
    return loops[::-1] or [Loop(1, None)]


def indices_of(*tensors: Tensor) -> list[Index]:
    return [node for x in tensors for node in x.node.walk() if isinstance(node, Index)]


class LoopNest:
    """Writes `value` to `target`, a `Load` of the same shape."""

    def __init__(
        self,
        kernel: Kernel,
        target: Tensor,
        value: Tensor,
        loops: Sequence[Loop],
        sums: Load | None = None,
    ) -> None:
        """If `sums` is given, it is read from the argument of a product's epilogue."""
        self._kernel, self._target, self._value, self._sums = kernel, target, value, sums
        *self._outer, self._row = loops
        self._per_row: list[str] = []
        """The statements whose results are the same for a whole row."""

        self._per_element: list[str] = []
        self._varying: set[str] = set()
        self._names: dict[Node, str] = {}
        self._name_count = 0

    def epilogue(self) -> str:
        """The statements for the sums of a `Tile`."""
        row = self._one_row("tile.first", "tile.last")
        requests = []
        for load in self._target.node, *self._value.node.walk():
            if isinstance(load, Load) and load is not self._sums and (step := self._row_step(load)):
                start = f"{self._pointer(load)} + {self._index_text(load.index, 'tile.first')[0]}"
                requests.append(f"prefetch_next_strip({start}, {self._kernel.size(step)}, tile);")
        sums = "const f32* sums = tile.sums[row - tile.first_row] - tile.first;"
        each = block(sums, row, *requests)
        return f"for (i64 row = tile.first_row; row < tile.last_row; ++row) {each}"

    def _row_step(self, load: Load) -> Size | None:
        """How far apart two rows are, if each is a run of memory."""
        index, axes = load.index, (self._outer[-1].axis if self._outer else None, self._row.axis)
        is_plain = not (
            load.shifts or isinstance(load.source, Computed) or load.dtype in dtypes.COMPACT
        )
        if not (is_plain and isinstance(index, Index)) or axes[0] is None or axes[1] is None:
            return None
        return index.strides[axes[0]] if index.strides[axes[1]] == 1 else None

    def _pointer(self, load: Load) -> str:
        buffer = load.source.result if isinstance(load.source, Pending) else load.source
        assert isinstance(buffer, Buffer)
        return self._kernel.pointer(buffer)

    def _one_row(self, first: str, last: str, *, in_order: bool = False) -> str:
        """The statements for the elements from `first` to `last` of the row numbered `row`."""
        target = self._target.node
        assert isinstance(target, Load) and isinstance(target.source, Buffer)
        value, position = self._name(self._value.node), self._position(target)
        kind = STORAGE_TYPES[target.source.dtype]
        store = f"{self._kernel.pointer(target.source)}[{position}] = {kind}({value});"
        loop = f"for (i64 i = {first}; i < {last}; ++i) {block(*self._per_element, store)}"
        is_short = isinstance(self._row.size, int) and self._row.size < 8
        # A long chain of dependent instructions needs several vectors under way at once.
        has_polynomial = any(node.own_cost == POLYNOMIAL_COST for node in self._value.node.walk())
        vectors = 4 if has_polynomial else 1
        hint = [] if in_order or is_short else [f"{_VECTORIZE} interleave_count({vectors})"]
        return "\n".join([*self._coordinates(), *self._per_row, *hint, loop])

    def whole(self, *, in_order: bool = False) -> str:
        """The whole nest. Unless `in_order`, no element may depend on another's result."""
        size, rows = self._kernel.size, product(loop.size for loop in self._outer)
        length, work = size(self._row.size), self._work()
        is_long = estimate(self._row.size) >= 4 * _PIECE or not isinstance(self._row.size, int)
        if is_long and estimate(rows) < _MIN_ROWS and not (in_order or self._value.has_reduction):
            pieces = f"ceil_div({length}, {_PIECE})"
            start = f"const i64 row = item / {pieces}, first = item % {pieces} * {_PIECE};"
            body = start, self._one_row("first", f"min<i64>(first + {_PIECE}, {length})")
            items, work = f"{size(rows)} * {pieces}", f"{self._value.node.cost * _PIECE}"
        else:
            body = "const i64 row = item;", self._one_row("0", length, in_order=in_order)
            items = size(rows)
        cost = f"{_NANOSECONDS_PER_ROW} + {_NANOSECONDS_PER_INSTRUCTION} * ({work})"
        if in_order or items == "1":
            return f"for (i64 item = 0; item < {items}; ++item) {block(*body)}"
        each = block(f"for (; item < end; ++item) {block(*body)}")
        return f"run.parallel({items}, {cost}, [=](i64 item, i64 end, i64) {each});"

    def _work(self) -> str:
        """The instructions of one row, roughly."""
        lengths = [node.length for node in self._value.node.walk() if isinstance(node, Reduce)]
        longest = max([self._row.size, *lengths], key=estimate)
        return f"{self._value.node.cost + 2}. * {self._kernel.size(longest)}"

    def _coordinates(self) -> list[str]:
        statements, step = [], product([])
        for number, loop in reversed(list(enumerate(self._outer))):
            quotient = "u64(row)" if step == 1 else f"u64(row) / {self._kernel.size(step)}"
            wrap = f" % {self._kernel.size(loop.size)}" if number else ""
            statements.append(f"const i64 i{number} = {quotient}{wrap};")
            step *= loop.size
        return statements

    def _name(self, node: Node) -> str:
        """The variable that holds the node, after adding the statements that compute it."""
        if node not in self._names:
            self._names[node] = self._evaluate(node)
        return self._names[node]

    def _evaluate(self, node: Node) -> str:
        match node:
            case Index():
                return self._assign(node.dtype, *self._index_text(node, "i"))
            case Apply():
                names = list(map(self._name, node.operands))
                return self._assign(node.dtype, node.template.format(*names), names)
            case Reduce():
                return self._reduce(node)
        assert isinstance(node, Load)
        if node is self._sums:
            return self._assign(node.dtype, "sums[i]", ["i"])
        source, position = node.source, self._position(node)
        if isinstance(source, Computed):
            self._names[known := Index(0, ())] = position
            return self._name(source.element(known))
        pointer = self._pointer(node)
        if node.dtype in dtypes.COMPACT:
            return self._assign(
                node.dtype, f"at<{ELEMENTS[node.dtype]}>({pointer}, {position})", [position]
            )
        return self._assign(node.dtype, f"{pointer}[{position}]", [position])

    def _assign(self, dtype: dtypes.DType, expression: str, inputs: Sequence[str]) -> str:
        self._name_count += 1
        name, varies = f"v{self._name_count}", "i" in inputs or self._varying.intersection(inputs)
        self._varying.update([name] if varies else [])
        statements = self._per_element if varies else self._per_row
        statements.append(f"const {value_type(dtype)} {name} = {expression};")
        return name

    def _index_text(self, index: Node, column: str) -> tuple[str, list[str]]:
        """The expression of an `Index` at this column, and the variables that it depends on."""
        assert isinstance(index, Index)
        steps = [(f"i{number}", loop.axis) for number, loop in enumerate(self._outer)]
        moving = [
            (name, index.strides[axis])
            for name, axis in [*steps, (column, self._row.axis)]
            if axis is not None and index.strides and index.strides[axis] != 0
        ]
        terms = [name if by == 1 else f"{name} * {self._kernel.size(by)}" for name, by in moving]
        if index.offset != 0:
            terms.insert(0, self._kernel.variable(index.offset))
        return " + ".join(terms) or "0", [name for name, _ in moving]

    def _position(self, load: Load) -> str:
        names = list(map(self._name, load.children))
        if not load.shifts:
            return names[0]
        strides = (self._kernel.size(stride) for _, stride in load.shifts)
        terms = [f"{name} * {stride}" for name, stride in zip(names[1:], strides, strict=True)]
        return self._assign(dtypes.int64, " + ".join([names[0], *terms]), names)

    def _reduce(self, node: Reduce) -> str:
        outer = self._per_element, self._names
        per_row = {key: name for key, name in self._names.items() if name not in self._varying}
        self._per_element, self._names = [], per_row
        element = self._name(node.operand)
        function = f"[&](i64 i) {block(*self._per_element, f'return {element};')}"
        found = {key: name for key, name in self._names.items() if name not in self._varying}
        self._per_element, self._names = outer
        self._names.update(found)
        return self._assign(
            node.dtype, node.template.format(self._kernel.size(node.length), function), []
        )
