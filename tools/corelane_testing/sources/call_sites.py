"""Find the source text of the call by which a user's code entered this package."""

import ast
import inspect
import linecache
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PACKAGE = __name__.partition(".")[0]


@dataclass(frozen=True)
class CallSite:
    """A call expression in a Python file."""

    path: Path
    source: str
    """The whole file, with "\\n" as its line ends."""

    call: ast.Call
    scopes: list[ast.FunctionDef | ast.AsyncFunctionDef | ast.Module]
    """The functions around the call, innermost first, and then the module."""

    def argument(self, position: int, keyword: str) -> ast.expr | None:
        """The expression that is passed for a parameter, if it can be told."""
        given = self.call.args[: position + 1]
        if any(isinstance(node, ast.Starred) for node in given):
            return None
        named = (node.value for node in self.call.keywords if node.arg == keyword)
        return given[position] if len(given) > position else next(named, None)

    def is_in_block(self, manager: str) -> bool:
        """Whether the call is in a `with` block of a function of this name, such as "raises"."""
        blocks = (node for node in ast.walk(self.scopes[0]) if isinstance(node, ast.With))
        around = (item for block in blocks if self.call in ast.walk(block) for item in block.items)
        called = (item.context_expr for item in around if isinstance(item.context_expr, ast.Call))
        return any(ast.unparse(call.func).rpartition(".")[2] == manager for call in called)

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        """Where the node starts and ends in `source`."""
        lines = self.source.split("\n")

        def offset(line: Any, column: Any) -> int:
            before = sum(len(text) + 1 for text in lines[: line - 1])
            return before + len(lines[line - 1].encode()[:column].decode())

        return offset(node.lineno, node.col_offset), offset(node.end_lineno, node.end_col_offset)


def find_call_site() -> CallSite | None:
    """The innermost running call from outside this package, or `None` if it has no source."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == _PACKAGE:
        frame = frame.f_back
    if frame is None:
        return None
    name, where = frame.f_code.co_filename, inspect.getframeinfo(frame, 0).positions
    source = "".join(linecache.getlines(name))
    try:
        module = ast.parse(source)
    except SyntaxError:
        return None
    # By its end: Python starts the position of a chained method call at the method's name.
    end = where and (where.end_lineno, where.end_col_offset)
    calls = (node for node in ast.walk(module) if isinstance(node, ast.Call))
    call = next((node for node in calls if (node.end_lineno, node.end_col_offset) == end), None)
    if call is None:
        return None
    functions = (
        n for n in ast.walk(module) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef)
    )
    around = [function for function in functions if call in ast.walk(function)]
    return CallSite(Path(name), source, call, [*reversed(around), module])
