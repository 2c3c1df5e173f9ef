"""Write a module as Apple's bytecode. The child gets the IR as text and the weights as bytes."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from xdsl.dialects import builtin

from corelane.assets.apple.bridge import borrowed_child
from corelane.errors import AssetError
from corelane.ir import ops
from corelane.ir.builder.core import Tensor, current
from corelane.ir.composites import IMPORTED, USER_DEFINED, Composite
from corelane.ir.literals import format_string
from corelane.ir.location import Location, location_of, to_attribute
from corelane.ir.module import Module
from corelane.ir.text import print_module
from corelane.passes.apple_workarounds import add_apple_workarounds
from corelane.passes.rewrite import rewrite
from corelane.passes.wrappers import is_in_wrapper, wrapped

REFERENCE_COMMENT = "\n// corelane.reference = "
"""Appended to a Metal kernel's source, as a save drops the attribute that names its reference."""

STATE_MARK = "corelane.initial_state"
"""The attribute of a non-zero state that holds the hash of its initial value."""

TABLES_MARK = "corelane.tables"
"""On the first result of every entry point that corelane writes: `Resources.tables`, as JSON."""

TREES_MARK = "corelane.trees"
"""On an entry point's first result, or else first argument: its `Annotations.trees`, as JSON."""

USERS_PREFIX = "user."
"""Stops Apple's compiler from using its own kernel for a user's composite of the same name."""


def write(module: Module, path: Path, state_hashes: Mapping[str, str] | None = None) -> None:
    """Write a folder if `path` ends in `.aimodel`, and otherwise one file of bytecode."""
    module.require_data(AssetError)
    module = module.clone()
    add_apple_workarounds(module)
    rewrite(module, ops.Op, lambda op: wrapped(op) if _is_unwrapped_check(op) else None)
    inline_zero_offsets(module)
    for graph in module.graphs.values():
        if graph.header.composite:
            graph.declare(_as_apple_declares(graph.header.composite))
    placeholders: dict[str, str] = {}
    for op in module.walk():
        op.location = _saveable(location_of(op))
        if isinstance(op, ops.MetalKernel):
            op.with_source(op.kernel_name, op.kernel_source + REFERENCE_COMMENT + op.callee)
        elif isinstance(op, ops.Constant) and op.resource:
            # Parsing reserves the resource's name, so the real weight could not reuse it.
            placeholder = placeholders.setdefault(op.resource, f"pending{len(placeholders)}")
            op.properties["resource"] = builtin.StringAttr(placeholder)
    stored = module.resources.packed
    weights = {key: (name, stored(name).data) for name, key in placeholders.items()}
    text = print_module(Module(module.graphs), locations=True)
    attributes = _attributes(module, state_hashes or {})
    with borrowed_child() as child:
        child("write", text, weights, attributes, module.annotations.constraints, path)


def inline_zero_offsets(module: Module) -> None:
    """Make literals of block offsets that are all zero, whatever their size.

    Apple's verifier requires zero offsets for 4-bit and 8-bit floats, and sees only the text.
    """

    def as_literal(op: ops.Constant) -> Tensor | None:
        uses = (use for use in op.result.uses if isinstance(use.operation, ops.BlockwiseShiftScale))
        is_offset = op.resource in module.resources and any(use.index > 1 for use in uses)
        if not (op.resource and is_offset) or module.resources.packed(op.resource).data.any():
            return None
        return current().insert(ops.Constant.of_literal(module.resources[op.resource]))[0]

    rewrite(module, ops.Constant, as_literal)


def _is_unwrapped_check(op: ops.Op) -> bool:
    return op.narrowed and not is_in_wrapper(op)


def _as_apple_declares(composite: Composite) -> Composite:
    if USER_DEFINED in composite.attrs:
        return replace(composite, name=USERS_PREFIX + composite.name)
    return composite.with_attrs({k: v for k, v in composite.items if k != IMPORTED})


def _attributes(
    module: Module, state_hashes: Mapping[str, str]
) -> dict[str, dict[str, dict[str, str]]]:
    """`Annotations.attributes` plus corelane's marks. This modifies the module, which is a copy."""
    attributes = module.annotations.attributes
    for name, graph in module.entry_points.items():
        own, header = attributes.setdefault(name, {}), graph.header
        for state in state_hashes.keys() & graph.states.keys():
            own.setdefault(state, {})[STATE_MARK] = format_string(state_hashes[state])
        for first in header.result_names[:1]:
            tables = json.dumps(sorted(module.resources.tables))
            own.setdefault(first, {})[TABLES_MARK] = format_string(tables)
        if trees := module.annotations.trees.get(name):
            for first in (header.result_names or header.argument_names)[:1]:
                own.setdefault(first, {})[TREES_MARK] = format_string(json.dumps(trees))
    return attributes


def _saveable(location: Location) -> builtin.LocationAttr:
    """Apple's save rejects name locations, so a module path is encoded as a file with line 0."""
    line = to_attribute(location._replace(module=""))
    if not location.module:
        return line
    parts = [line, to_attribute(Location(location.module))]
    return builtin.FusedLoc(builtin.ArrayAttr(parts), builtin.NoneAttr())
