"""An op of Apple's module as the child process describes it, and the texts inside it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from corelane.errors import IRError
from corelane.ir import dtypes, literals
from corelane.ir.dtypes import Array
from corelane.ir.location import Location
from corelane.ir.ops.header_syntax import parse_attributes
from corelane.ir.text import DIALECT
from corelane.ir.types import Spec, parse_type

_SCAN_MODES = ("sum", "product", "min", "max")
_CONSTRAINTS = re.compile(r", #coreaix\.hw_constraints<[^<>]*>")

_CONTEXT = Context()
_CONTEXT.load_dialect(DIALECT)


class Region(NamedTuple):
    arguments: list[tuple[int, str]]
    """The number and the type of each."""

    nodes: list[Node]


@dataclass(frozen=True)
class Node:
    name: str
    operands: list[int]
    attributes: dict[str, Any]
    """Strings as themselves, those of arguments and results as dicts, and the rest as text."""

    regions: list[Region]
    results: list[tuple[int, str]]
    location: Location

    @staticmethod
    def of(plain: dict[str, Any]) -> Node:
        regions = [Region(values, list(map(Node.of, inner))) for values, inner in plain["regions"]]
        return replace(Node(**plain), regions=regions, location=Location(*plain["location"]))

    @property
    def mode(self) -> str | None:
        if scan := self.attributes.get("scan_op"):
            return _SCAN_MODES[int(scan.partition(" ")[0])]
        modes = (re.fullmatch(r"#coreai\.\w+<(\w+)>", str(a)) for a in self.attributes.values())
        return next((mode[1] for mode in modes if mode), None)

    @property
    def callee(self) -> str:
        bare, quoted = re.findall(
            r'@(?:([\w.$-]+)|("(?:[^"\\]|\\.)*"))', self.attributes["callee"]
        )[-1]
        return str(bare or Parser(_CONTEXT, quoted).parse_str_literal())


@lru_cache(maxsize=4096)
def type_of(text: str) -> Attribute:
    """Constraints on a tensor's layout mean nothing to our units, and are dropped."""
    try:
        return parse_type(Parser(_CONTEXT, _CONSTRAINTS.sub("", text)))
    except ParseError:
        raise IRError(f"corelane has no type {text}") from None


def graph_attributes(texts: Mapping[str, str]) -> dict[str, Any]:
    """As `Graph.parse` would find them; none if they are of a kind that we do not use."""
    entries = ", ".join(f"{key} = {text}" for key, text in texts.items())
    try:
        return parse_attributes(Parser(_CONTEXT, f"attributes {{{entries}}}"))
    except (ParseError, IRError, LookupError, TypeError):
        return {}


def resource_name(text: str) -> str | None:
    """The resource that a constant's `value` names, if it does."""
    named = re.match(r'dense_resource<"?(.*?)"?> :', text)
    return named[1] if named else None


def literal_values(text: str, spec: Spec) -> Array:
    if not (dense := re.match(r"dense<(.*?)> :", text, re.DOTALL)):
        raise IRError(f"corelane cannot read the constant {text[:80]}")
    literal = literals.parse_dense(Parser(_CONTEXT, dense[1]))
    if isinstance(literal, bytes) and spec.dtype == dtypes.bool_ and len(literal) != spec.size:
        bits = np.unpackbits(np.frombuffer(literal, np.uint8), count=spec.size, bitorder="little")
        literal = bits.tobytes()
    elif isinstance(literal, bytes) and dtypes.bits(spec.dtype) < 8:
        # Each takes a byte, into which its sign may have been extended.
        literal = (np.frombuffer(literal, np.uint8) % 2 ** dtypes.bits(spec.dtype)).tobytes()
    return literals.dense_array(literal, spec)
