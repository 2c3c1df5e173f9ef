"""Graphs, calls between them, and access to state."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Self, cast

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Attribute, Block, Region, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator

from corelane.errors import IRError
from corelane.ir.assumptions import compile_assumption
from corelane.ir.header import ASSERTION, Composite, DynamicDim, Header
from corelane.ir.literals import format_string, format_value, plain_value
from corelane.ir.ops import syntax
from corelane.ir.ops.base import Op, require
from corelane.ir.ops.constant import Property
from corelane.ir.types import TOKEN, HandleType, TensorType, parse_type, spec_of

_NAME = "coreai.name"
_MUTATION = "MutableBuffers.buffer_mutation"
_DIMS = "corelane.dims"
_ASSUMPTIONS = "corelane.assumptions"


class Terminator(Op):
    traits = traits_def(IsTerminator())
    syntax = "$operands : $types"

    @property
    def has_effects(self) -> bool:
        return True

    def check(self) -> None:
        require(self.next_op is None and not self.results, "it must end its block")

    def print(self, printer: Printer) -> None:
        if self.operands:
            super().print(printer)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        if syntax.at_operand(parser):
            return super().parse(parser)
        return cls.assemble()


class Output(Terminator):
    """Return from a graph."""

    name = "coreai.output"


class Graph(Op):
    """An entry point, or the private body of a composite."""

    name = "coreai.graph"
    traits = traits_def(IsolatedFromAbove())

    @classmethod
    def of(cls, header: Header, body: Block) -> Self:
        return cls.create(properties={"header": Property(header)}, regions=[Region(body)])

    @property
    def header(self) -> Header:
        return cast(Property[Header], self.properties["header"]).data

    @property
    def body(self) -> Block:
        return self.regions[0].block

    @property
    def returned(self) -> Sequence[SSAValue]:
        return returned_by(self.body, Output)

    @property
    def state_count(self) -> int:
        return sum(isinstance(argument.type, HandleType) for argument in self.body.args)

    def check(self) -> None:
        header, arguments, states = self.header, self.body.args, self.state_count
        for kind, names, values, first in (
            ("argument", header.argument_names, arguments, HandleType),
            ("result", header.result_names, self.returned, type(TOKEN)),
        ):
            require(len(set(names)) == len(names) == len(values), f"each {kind} needs its own name")
            expected = [first] * states + [TensorType] * (len(values) - states)
            require([type(v.type) for v in values] == expected, f"states must be the first {kind}s")
        require(
            header.argument_names[:states] == header.result_names[:states],
            "states must have the same names as arguments and as results",
        )
        require(not (header.composite and states), "a composite cannot have state")
        if header.composite:
            _check_composite(header.composite, arguments, self.returned)
        for assumption in header.assumptions:
            require(isinstance(assumption, str), "an assumption must be a string")
            compile_assumption(assumption)
        for dim in header.dims:
            require(_fits(dim, arguments), f"bad {dim}")

    def print(self, printer: Printer) -> None:
        header, write = self.header, printer.print_string
        write(f"{' private noinline' if header.composite else ''} {_symbol(header.name)}(")
        for index, (name, argument) in enumerate(
            zip(header.argument_names, self.body.args, strict=True)
        ):
            argument.name_hint = f"arg{index}"
            write(", " if index else "")
            printer.print_block_argument(argument, print_type=False)
            state = {_MUTATION: name} if isinstance(argument.type, HandleType) else {}
            write(f": {argument.type} {format_value({**state, _NAME: name})}")
        results = zip(header.result_names, self.returned, strict=True)
        write(f") -> ({', '.join(f'{v.type} {format_value({_NAME: n})}' for n, v in results)}) ")
        if attributes := _format_attributes(header):
            write(f"attributes {{{attributes}}} ")
        printer.print_region(self.regions[0], print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        for keyword in ("private", "noinline"):
            parser.parse_optional_keyword(keyword)
        name = parser.parse_symbol_name().data

        def argument() -> tuple[Parser.Argument, str | None]:
            unresolved = parser.parse_argument(expect_type=False)
            parser.parse_punctuation(":")
            type_, name = _parse_named_type(parser)
            return unresolved.resolve(type_), name

        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, argument)
        results = _parse_results(parser) if parser.parse_optional_punctuation("->") else []
        attributes = parse_attributes(parser)
        body = parser.parse_region([argument for argument, _ in arguments]).detach_block(0)
        declared = [type_ for type_, _ in results]
        require(
            [value.type for value in returned_by(body, Output)] == declared,
            f"@{name} does not return the types that it declares",
        )
        header = Header(
            name,
            tuple(f"arg{i}" if given is None else given for i, (_, given) in enumerate(arguments)),
            tuple(f"out{i}" if given is None else given for i, (_, given) in enumerate(results)),
            attributes.get("composite_decl"),
            attributes.get(_DIMS) or (),
            attributes.get(_ASSUMPTIONS) or (),
        )
        return cls.of(header, body)


def _check_composite(
    composite: Composite, arguments: Sequence[SSAValue], results: Sequence[SSAValue]
) -> None:
    names = (composite.name, *composite.input_names, *composite.output_names)
    require(all(isinstance(name, str) for name in names), "a composite's names must be strings")
    format_value(composite.attrs)  # Refuses what no attribute can hold.
    if composite.name == ASSERTION:
        is_whole = "message" in composite.attrs and len(arguments) == len(results) == 1
        require(is_whole, f"{ASSERTION} has a message, one argument and one result")


def _fits(dim: DynamicDim, arguments: Sequence[SSAValue]) -> bool:
    numbers = dim.argument, dim.axis, dim.scale, dim.offset, dim.min
    if not all(type(n) is int for n in numbers) or not isinstance(dim.max, int | None):
        return False
    shape = spec_of(arguments[dim.argument]).shape if 0 <= dim.argument < len(arguments) else ()
    is_dynamic = shape[dim.axis : dim.axis + 1] == (None,)
    return is_dynamic and dim.scale != 0 and isinstance(dim.symbol, str)


def returned_by(block: Block, terminator: type[Terminator]) -> Sequence[SSAValue]:
    if not isinstance(block.last_op, terminator):
        raise IRError(f"its body must end with {terminator.name}")
    return block.last_op.operands


def _symbol(name: str) -> str:
    return "@" + (name if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", name) else format_string(name))


def _format_attributes(header: Header) -> str:
    if composite := header.composite:
        fields = {
            "input_names": composite.input_names,
            "op_attrs": composite.attrs,
            "output_names": composite.output_names,
        }
        declaration = f"{format_string(composite.name)} = {format_value(fields)}"
        return f"composite_decl = #coreai.composite_declaration<{declaration}>"
    dims = [{k: v for k, v in asdict(dim).items() if v is not None} for dim in header.dims]
    attributes = {_ASSUMPTIONS: header.assumptions, _DIMS: dims}
    return ", ".join(f"{key} = {format_value(value)}" for key, value in attributes.items() if value)


def parse_attributes(parser: Parser) -> dict[str, Any]:
    def entry() -> tuple[str, Any]:
        key = parser.parse_identifier()
        if not parser.parse_optional_punctuation("="):
            return key, None
        if key == "composite_decl":
            parser.parse_characters("#coreai.composite_declaration")
            with parser.in_angle_brackets():
                name = parser.parse_str_literal()
                parser.parse_punctuation("=")
                fields = plain_value(parser.parse_attribute())
            names = fields["input_names"], fields["output_names"]
            return key, Composite.declare(name, *names, fields.get("op_attrs", {}))
        value = plain_value(parser.parse_attribute())
        require(key != _ASSUMPTIONS or isinstance(value, tuple), f"{key} must be a list")
        return key, tuple(DynamicDim(**dim) for dim in value) if key == _DIMS else value

    if not parser.parse_optional_keyword("attributes"):
        return {}
    return dict(parser.parse_comma_separated_list(parser.Delimiter.BRACES, entry))


def _parse_named_type(parser: Parser) -> tuple[Attribute, str | None]:
    type_ = parse_type(parser)
    name = parser.parse_optional_attr_dict().get(_NAME)
    return type_, name.data if isinstance(name, StringAttr) else None


def _parse_results(parser: Parser) -> list[tuple[Attribute, str | None]]:
    named = parser.parse_optional_comma_separated_list(
        parser.Delimiter.PAREN, lambda: _parse_named_type(parser)
    )
    return [(parse_type(parser), None)] if named is None else named


class Invoke(Op):
    """Call a composite."""

    name = "coreai.invoke"

    @classmethod
    def of(cls, callee: str, operands: Sequence[SSAValue], results: Sequence[Attribute]) -> Self:
        return cls.create(
            operands=operands, result_types=results, properties={"callee": StringAttr(callee)}
        )

    @property
    def callee(self) -> str:
        return cast(StringAttr, self.properties["callee"]).data

    @property
    def has_effects(self) -> bool:
        return self.callee.startswith(ASSERTION)

    def check(self) -> None:
        """The module checks the call against its callee."""

    def print(self, printer: Printer) -> None:
        printer.print_string(f" {_symbol(self.callee)}")
        printer.print_operands(self.operands)
        printer.print_string(" : ")
        printer.print_function_type(self.operand_types, self.result_types)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        callee = parser.parse_symbol_name().data
        with parser.in_parens():
            operands = syntax.parse_operands(parser)
        return cls.of(callee, operands, parse_function_type(parser, operands))


def parse_function_type(parser: Parser, operands: list[SSAValue]) -> list[Attribute]:
    """Parse `: (operand types) -> result types`, and return the latter."""
    parser.parse_punctuation(":")
    with parser.in_parens():
        syntax.expect_types(parser, operands)
    parser.parse_punctuation("->")
    return syntax.parse_result_types(parser)


class CreateToken(Op):
    """The token that the first access of a handle waits for."""

    name = "coreai.create_token"
    syntax = ": $results"

    def check(self) -> None:
        require(not self.operands and self.result_types == (TOKEN,), "it makes one token")


class HandleAccess(Op):
    @property
    def has_effects(self) -> bool:
        return True

    def check_types(self, operands: list[type[Attribute]], results: list[type[Attribute]]) -> None:
        require(isinstance(self.parent_op(), Graph), "state cannot be accessed in control flow")
        require([type(t) for t in self.operand_types] == operands, "wrong operand types")
        require([type(t) for t in self.result_types] == results, "wrong result types")
        data = next(v for v in (*self.operands, *self.results) if isinstance(v.type, TensorType))
        require(spec_of(self.operands[0]).admits(spec_of(data)), "the state has another type")


class ReadHandle(HandleAccess):
    """The value of a state. Accesses of one handle happen in the order of the text."""

    name = "coreai.read_handle"
    syntax = "$operands : ($types) -> ($results)"

    def check(self) -> None:
        self.check_types([HandleType, type(TOKEN)], [TensorType, type(TOKEN)])


class WriteHandle(HandleAccess):
    """Replace the value of a state."""

    name = "coreai.write_handle"

    def check(self) -> None:
        self.check_types([HandleType, TensorType, type(TOKEN)], [type(TOKEN)])
