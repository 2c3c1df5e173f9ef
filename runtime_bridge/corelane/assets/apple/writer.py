"""A module as Apple's bytecode: the IR goes over as text, and the weights as their bytes."""

from collections.abc import Mapping
from pathlib import Path

from xdsl.dialects import builtin

from corelane.assets.apple.bridge import borrowed_child
from corelane.assets.apple.workarounds import avoid_known_faults
from corelane.errors import AssetError
from corelane.ir import ops
from corelane.ir.location import Location, location_of, to_attribute
from corelane.ir.module import Module
from corelane.ir.text import print_module

REFERENCE_COMMENT = "\n// corelane.reference = "
"""Ends a Metal kernel's source, since a save drops the attribute that names its reference."""


def write(module: Module, path: Path, marks: Mapping[str, Mapping[str, str]] | None = None) -> None:
    """Make a folder if `path` ends in `.aimodel`, and else one file of bytecode.

    `marks` are attributes for the arguments of these names.
    """
    module = module.clone()
    avoid_known_faults(module)
    placeholders: dict[str, str] = {}
    for op in module.walk():
        op.location = _saveable(location_of(op))
        if isinstance(op, ops.MetalKernel):
            op.with_source(op.kernel_name, op.kernel_source + REFERENCE_COMMENT + op.callee)
        elif isinstance(op, ops.Constant) and op.resource:
            if op.resource not in module.resources:
                raise AssetError(f"the program has no data for the weight {op.resource}")
            # Parsing reserves a name, which the weight itself could then not have.
            placeholder = placeholders.setdefault(op.resource, f"pending{len(placeholders)}")
            op.properties["resource"] = builtin.StringAttr(placeholder)
    stored = module.resources.packed
    weights = {key: (name, stored(name).data) for name, key in placeholders.items()}
    with borrowed_child() as child:
        child("write", print_module(module, locations=True), weights, dict(marks or {}), path)


def _saveable(location: Location) -> builtin.LocationAttr:
    """Apple's save refuses a name location, so a module path is spelled as a file with line 0."""
    line = to_attribute(location._replace(module=""))
    if not location.module:
        return line
    parts = [line, to_attribute(Location(location.module))]
    return builtin.FusedLoc(builtin.ArrayAttr(parts), builtin.NoneAttr())
