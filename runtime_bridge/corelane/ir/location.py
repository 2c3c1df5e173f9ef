"""Where in the user's model an op came from."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from xdsl.dialects import builtin
from xdsl.ir import Attribute, Operation


class Location(NamedTuple):
    """A source line, and the path of the submodule that was running it."""

    file: str = ""
    line: int = 0
    module: str = ""

    @property
    def in_any_layer(self) -> Location:
        """With `*` for each number in the submodule's path, so that repeated layers are equal."""
        parts = ("*" if part.isdigit() else part for part in self.module.split("."))
        return self._replace(module=".".join(parts))

    def __str__(self) -> str:
        line = f"{self.file}:{self.line}" if self.file else "an unknown line"
        return f"{line} ({self.module})" if self.module else line


UNKNOWN = builtin.UnknownLoc()


@lru_cache(maxsize=4096)
def to_attribute(location: Location) -> builtin.LocationAttr:
    """The location as an xDSL attribute."""
    if location == Location():
        return UNKNOWN
    line = builtin.FileLineColLoc(
        builtin.StringAttr(location.file), builtin.IntAttr(location.line), builtin.IntAttr(0)
    )
    if not location.module:
        return line
    module = builtin.NameLoc(builtin.StringAttr(location.module), builtin.NoneAttr())
    return builtin.FusedLoc(builtin.ArrayAttr([module, line]), builtin.NoneAttr())


def location_of(op: Operation) -> Location:
    """The op's source location. Unknown parts are empty."""
    return _read(op.location, Location())


def _read(attribute: Attribute, found: Location) -> Location:
    match attribute:
        case builtin.FileLineColLoc():
            return found._replace(file=attribute.filename.data, line=attribute.line.data)
        case builtin.NameLoc():
            return found._replace(module=attribute.desc.data)
        case builtin.FusedLoc(locations=builtin.ArrayAttr(data=parts)):
            for part in parts:
                found = _read(part, found)
    return found
