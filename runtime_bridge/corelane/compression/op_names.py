"""Name ops by their module, source line and kind, as in `layers.3 model.py:41 add() #2`."""

import glob
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import PurePath
from typing import Self

from corelane.compression.rules import CompressionError, matches, require_matches
from corelane.ir import ops
from corelane.ir.location import Location, location_of
from corelane.ir.module import Module, walk

_PARTS = re.compile(
    r"(?P<module>.*?)\s*(?:(?<!\S)(?P<file>\S+):(?P<line>\d{1,9}))?"
    r"\s*(?:(?<!\S)(?P<kind>\S+)\(\))?\s*(?:(?<!\S)#(?P<number>[1-9]\d{0,8}))?"
)
_MAX_LENGTH = 500
_MAX_LISTED = 8


@dataclass(frozen=True)
class OpName:
    """It names the ops that match all of its parts. A part that is left out matches any op."""

    module: str = ""
    """A pattern of module paths."""

    file: str = ""
    """A pattern of the end of the source file's path."""

    line: int = 0
    kind: str = ""
    number: int = 0
    """Which one of the matching ops of each function, counting from 1."""

    @classmethod
    def parse(cls, text: object) -> Self:
        is_short = isinstance(text, str) and 0 < len(text.strip()) <= _MAX_LENGTH
        if not (parts := _PARTS.fullmatch(str(text).strip()) if is_short else None):
            raise CompressionError(f"a rule needs a module's name or a pattern, not {text!r}")
        module, file, line, kind, number = parts.groups("")
        return cls(module, file, int(line or 0), kind.lower(), int(number or 0))

    @classmethod
    def of(cls, op: ops.Op, *, in_any_layer: bool = False) -> Self:
        """A name that matches the op, and any others of its kind from the same place."""
        at = location_of(op)
        escaped = at._replace(module=glob.escape(at.module))
        module = (escaped.in_any_layer if in_any_layer else escaped).module
        file, kind = (
            re.sub(r"\s", "?", glob.escape(text)) for text in (PurePath(at.file).name, kind_of(op))
        )
        return cls(module, file, at.line if file else 0, kind)

    def matches(self, op: ops.Op) -> bool:
        """Whether the op matches every part but the number."""
        return _matches(self, location_of(op), kind_of(op))

    def __str__(self) -> str:
        parts = (
            self.module,
            self.file and f"{self.file}:{self.line}",
            self.kind and f"{self.kind}()",
            self.number and f"#{self.number}",
        )
        return " ".join(part for part in parts if isinstance(part, str) and part)


def kind_of(op: ops.Op) -> str:
    return op.plain_label.lower()


@lru_cache(maxsize=1 << 16)
def _matches(name: OpName, at: Location, kind: str) -> bool:
    return (
        (not name.kind or fnmatchcase(kind, name.kind))
        and (not name.file or (at.line == name.line and _is_in_file(name.file, at)))
        and (not name.module or matches(name.module, at.module))
    )


def _is_in_file(pattern: str, at: Location) -> bool:
    return fnmatchcase(f"/{at.file}", f"*/{pattern}")


class OpIndex:
    """The ops of a module's entry points, to find them by name and to name them."""

    def __init__(self, module: Module) -> None:
        self._functions = [
            [op for op in walk(graph.body) if not isinstance(op, ops.Constant | ops.Terminator)]
            for graph in module.entry_points.values()
        ]

    @property
    def all_ops(self) -> list[ops.Op]:
        return [op for body in self._functions for op in body]

    def select(self, name: OpName) -> list[ops.Op]:
        """The ops of that name. If there are none, `CompressionError` says which part is wrong."""
        each = [list(filter(name.matches, body)) for body in self._functions]
        chosen = slice(name.number - 1, name.number) if name.number else slice(None)
        if found := [op for matching in each for op in matching[chosen]]:
            return found
        if name.module:
            require_matches(
                [name.module], {location_of(op).module for op in self.all_ops}, "module"
            )
        raise CompressionError(f"{str(name)!r} matches no op; {self._hint(name, each)}")

    def _hint(self, name: OpName, each: list[list[ops.Op]]) -> str:
        if most := max(map(len, each)):
            return f"the last is #{most}"
        if of_line := list(filter(replace(name, kind="").matches, self.all_ops)):
            return f"the kinds there are {_listed(f'{kind_of(op)}()' for op in of_line)}"
        places = {location_of(op) for op in filter(OpName(name.module).matches, self.all_ops)}
        if lines := [at.line for at in places if _is_in_file(name.file, at)]:
            nearest = sorted(set(lines), key=lambda line: abs(line - name.line))
            return f"the nearest lines with ops are {_listed(map(str, nearest))}"
        files = _listed(sorted(PurePath(at.file).name for at in places if at.file))
        return f"the source files are {files}" if files else "the program has no source lines"

    def name_of(self, op: ops.Op) -> OpName:
        """A name that matches no other op of the same function."""
        name = OpName.of(op)
        body = next(body for body in self._functions if op in body)
        alike = list(filter(name.matches, body))
        return name if len(alike) == 1 else replace(name, number=alike.index(op) + 1)


def _listed(items: Iterable[str]) -> str:
    return ", ".join(list(dict.fromkeys(items))[:_MAX_LISTED])
