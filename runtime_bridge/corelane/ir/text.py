"""Programs as MLIR text, in the syntax of Apple's dialect."""

import io

from xdsl.context import Context
from xdsl.ir import Attribute, Dialect, Operation
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import ParseError

from corelane.errors import IRError
from corelane.ir import ops
from corelane.ir.module import Module
from corelane.ir.types import HandleType, TokenType, parse_type
from corelane.ir.verify import verify

DIALECT = Dialect("coreai", list(ops.OPS.values()), [HandleType, TokenType])


def print_module(module: Module, *, locations: bool = False) -> str:
    stream = io.StringIO()
    printer = Printer(stream, print_debuginfo=locations)
    printer.print_string("module {")
    with printer.indented():
        # Callees first, as a reader meets them.
        for graph in sorted(module.graphs.values(), key=lambda g: g.header.composite is None):
            printer.print_string("\n")
            printer.print_op(graph)
    printer.print_string("\n}\n")
    return stream.getvalue()


def parse_module(text: str, filename: str = "<text>") -> Module:
    """Parse and verify graphs, with or without `module { ... }` around them."""
    context = Context()
    context.load_dialect(DIALECT)
    module = Module()
    parser = None
    try:
        parser = _Parser(context, text, filename)
        wrapped = parser.parse_optional_keyword("module") and parser.parse_punctuation("{")
        while (graph := parser.parse_optional_operation()) is not None:
            if not isinstance(graph, ops.Graph):
                raise IRError(f"expected coreai.graph, got {graph.name}")
            module.add(graph)
        if wrapped:
            parser.parse_punctuation("}")
        if text[parser.pos :].strip():
            parser.raise_error("expected coreai.graph")
    except ParseError as error:
        raise IRError(str(error).strip()) from None
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        line = text.count("\n", 0, parser.pos if parser else 0) + 1
        raise IRError(f"{filename}:{line}: {error}") from None
    for op in module.walk():
        for value in (*op.results, *(a for region in op.regions for a in region.block.args)):
            value.name_hint = None
    verify(module)
    return module


class _Parser(Parser):
    """xDSL's parser, but giving block arguments our own tensor type."""

    def parse_attribute(self) -> Attribute:
        at_tensor = self.lexer.input.content.startswith("tensor<", self.pos)
        return parse_type(self) if at_tensor else super().parse_attribute()

    def _parse_generic_operation(self, op_type: type[Operation]) -> Operation:
        self.raise_error("ops must be written in their own syntax, not in the generic form")
