"""The C++ program being written: its kernels, and the function that calls them in order."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any, TypeVar

from corelane.codegen.c_types import STORAGE_TYPES
from corelane.codegen.expressions import Buffer
from corelane.codegen.sizes import Dynamic, Size, Sizes, count_text, is_non_negative
from corelane.compiler.plan import describe
from corelane.ir import ops
from corelane.ir.dtypes import Array, DType
from corelane.passes.polynomial import Polynomial, Symbol

T = TypeVar("T")

NO_MEMORY = "memory could not be allocated"

_PRELUDE = """\
#define TRY(succeeds) if (!(succeeds)) return false
#define CALL(site, kernel, ...) TRY(run.call(kernel, (const Word[]){__VA_ARGS__}, site))
"""


class Kernel:
    """A function that takes addresses and sizes as an array of words.

    What varies from layer to layer is a word, so that the layers of a model share their kernels.
    """

    def __init__(self, program: Program) -> None:
        self._program = program
        self.words: list[str] = []
        self.buffers: dict[Buffer, str] = {}
        self._sizes: dict[Size, str] = {}
        self._declarations: list[str] = []

    def pointer(self, buffer: Buffer) -> str:
        """The name of a pointer to its elements, or to its bytes if they are of a compact dtype."""
        if buffer not in self.buffers:
            kind = f"{STORAGE_TYPES.get(buffer.dtype, 'u8')}*"
            self.buffers[buffer] = self._word("p", kind, self._program.address(buffer))
        return self.buffers[buffer]

    def size(self, size: Size) -> str:
        """A static size is written out, for the compiler to use."""
        if isinstance(size, int):
            return str(size) if abs(size) < 2**31 else f"i64({size % 2**64}ull)"
        if size not in self._sizes:
            self._sizes[size] = self.variable(size)
        return self._sizes[size]

    def variable(self, size: Size) -> str:
        """Like `size`, but kernels that differ only in this number are the same kernel."""
        return self._word("s", "i64", str(size))

    def _word(self, prefix: str, kind: str, expression: str) -> str:
        number = len(self.words)
        self._declarations.append(f"auto {prefix}{number} = ({kind})words[{number}];\n")
        self.words.append(expression)
        return f"{prefix}{number}"

    def source(self, body: str) -> str:
        return "".join(self._declarations) + body


@dataclass
class _Scope:
    statements: list[str] = field(default_factory=list)
    last_uses: dict[Buffer, int] = field(default_factory=dict)
    """For each buffer that it must release, the position of the last statement that needs it."""

    def text(self) -> str:
        releases = defaultdict(list)
        for buffer, position in self.last_uses.items():
            releases[position].append(f"run.release({buffer.address});")
        lines = (x for i, line in enumerate(self.statements) for x in (line, *releases[i]))
        return "\n".join(lines)


class Program:
    def __init__(self) -> None:
        self.op: ops.Op | None = None
        """The op that a kernel or a failure is attributed to."""

        self.constants: list[Array] = []
        self.failures: list[list[str]] = [[NO_MEMORY]]
        """Each message, in pieces that numbers go between. They are counted from 1."""

        self.sites: list[ops.Op | None] = []
        """The op of each call of a kernel."""

        self.headers = {"functions.h", "elements.h", "reductions.h", "run.h"}
        self._kernels: dict[str, str] = {}
        self._scopes = [_Scope()]
        self._memo = ChainMap[Hashable, Any]()
        self._variable_count = 0

    def statement(self, text: str, uses: Iterable[Buffer] = ()) -> None:
        for buffer in uses:
            for scope in self._scopes:
                if buffer in scope.last_uses:
                    scope.last_uses[buffer] = len(scope.statements)
        self._scopes[-1].statements.append(text)

    @contextmanager
    def scope(self) -> Iterator[Callable[[], str]]:
        """Collect statements apart. Yields a function that returns them, in braces, afterwards.

        They must be the next statement of the scope around them.
        """
        self._scopes.append(scope := _Scope())
        self._memo = self._memo.new_child()
        yield lambda: block(scope.text())
        self._scopes.pop()
        self._memo = self._memo.parents

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """The result of `make`, or of an earlier one with this key that is sure to have run."""
        if key not in self._memo:
            self._memo[key] = make()
        made: T = self._memo[key]
        return made

    def new_size(
        self, expression: str, uses: Iterable[Buffer] = (), *, signed: bool = False
    ) -> Dynamic:
        self._variable_count += 1
        size = Dynamic(Polynomial.of(Symbol(self._variable_count, is_size=not signed)))
        self.statement(f"i64 {size} = {expression};", uses)
        return size

    def define(self, expression: str, *, signed: bool = False) -> Size:
        """A variable for an expression of other variables. Equal expressions share one."""
        return self.once(expression, lambda: self.new_size(expression, signed=signed))

    def require(self, condition: str | bool, *message: str | Size) -> None:
        """Fail at run time unless the condition holds. The message never enters the source."""
        if condition is not True:
            self.once(("require", condition), lambda: self._check(condition or "false", message))

    def require_equal(self, first: Size, second: Size, *message: str | Size) -> None:
        problem = message or ("the sizes ", first, " and ", second, " differ")
        self.require(first == second or f"{first} == {second}", *problem)

    def as_size(self, number: Size) -> Size:
        """The number, checked not to be negative."""
        if is_non_negative(number):
            return number
        self.require(f"{number} >= 0", "the size ", number, " is negative")
        return self.define(str(number))

    def _check(self, condition: str, message: tuple[str | Size, ...]) -> None:
        pieces, numbers = [""], []
        for part in message:
            if isinstance(part, Dynamic):
                pieces.append("")
                numbers.append(str(part))
            else:
                pieces[-1] += str(part)
        details = f", (const i64[]){{{', '.join(numbers)}}}, {len(numbers)}" if numbers else ""
        self.statement(f"if (!({condition})) return run.fail({self.failure(*pieces)}{details});")

    def failure(self, first: str, *others: str) -> int:
        """The number of a new message about the current op."""
        self.failures.append(
            [f"{describe(self.op)} failed: {first}" if self.op else first, *others]
        )
        return len(self.failures)

    def declare_buffer(self, dtype: DType) -> Buffer:
        """A variable for an address, which the caller assigns and releases."""
        self._variable_count += 1
        buffer = Buffer(dtype, f"b{self._variable_count}")
        self.statement(f"Word {buffer.address};")
        return buffer

    def allocate(self, dtype: DType, shape: Sizes) -> Buffer:
        """Memory that is released after the last statement that uses it."""
        self.adopt(buffer := self.declare_buffer(dtype))
        size, message = (
            count_text([*shape, dtype.itemsize]),
            self.failure(NO_MEMORY),
        )
        self.statement(f"TRY(run.allocate({buffer.address}, {size}, {message}));", [buffer])
        return buffer

    def adopt(self, buffer: Buffer) -> None:
        """Make the current scope release the buffer, though not before its next statement."""
        self._scopes[-1].last_uses[buffer] = len(self._scopes[-1].statements)

    def keep(self, buffer: Buffer) -> None:
        """Undo `adopt`."""
        self._scopes[-1].last_uses.pop(buffer, None)

    def address(self, buffer: Buffer) -> str:
        if buffer.constant and not buffer.address:
            buffer.address = f"run.constants[{len(self.constants)}]"
            self.constants.append(buffer.constant.data)
        return buffer.address

    def call(self, kernel: Kernel, body: str, op: ops.Op | None = None) -> None:
        """Run a kernel, unless the call has been cancelled."""
        self.sites.append(op or self.op)
        arguments = ", ".join([self._name(kernel, body), *kernel.words])
        self.statement(f"CALL({len(self.sites) - 1}, {arguments});", kernel.buffers)

    def call_regardless(self, kernel: Kernel, body: str) -> None:
        """Run a kernel that cannot fail, even if the call has been cancelled."""
        words = f"(const Word[]){{{', '.join(kernel.words)}}}"
        self.statement(f"{self._name(kernel, body)}(run, {words});", kernel.buffers)

    def call_on_failure(self, kernel: Kernel, body: str) -> None:
        """Run a kernel if anything after this point fails. The latest such kernel runs first."""
        words = f"(const Word[]){{{', '.join(kernel.words)}}}, {len(kernel.words)}"
        self.statement(f"TRY(log.add(run, {self._name(kernel, body)}, {words}));")
        for buffer in kernel.buffers:
            self.keep(buffer)

    def _name(self, kernel: Kernel, body: str) -> str:
        return self._kernels.setdefault(kernel.source(body), f"kernel{len(self._kernels)}")

    def source(self) -> str:
        includes = "".join(f'#include "{name}"\n' for name in sorted(self.headers))
        kernels = "".join(
            f"static void {name}(Run& run, const Word* words) {block(body)}\n\n"
            for body, name in self._kernels.items()
        )
        # It only calls kernels, and optimising thousands of calls would take the longest.
        main = "__attribute__((optnone)) static bool program(Run& run, UndoLog& log) "
        main += block(self._scopes[0].text(), "return true;")
        return f"{includes}\n{_PRELUDE}\n{kernels}{main}\n"


def block(*statements: str) -> str:
    """The statements in braces."""
    return "{\n" + indent("\n".join(filter(None, statements)), "  ") + "\n}"
