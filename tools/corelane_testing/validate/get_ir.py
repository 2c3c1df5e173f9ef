"""The IR of a module in one call, for FileCheck tests."""

from collections.abc import Collection
from typing import Any

from corelane_testing.validate.exporting import entry_module, export
from corelane_torch import TorchConverter


def get_ir(
    model: Any,
    dynamic_shapes: Any = None,
    remove_decomps: Collection[Any] | None = None,
    *,
    converter: TorchConverter | None = None,
    **inputs: Any,
) -> str:
    """Return the optimised IR of a module or a function on these keyword inputs, as text.

    `dynamic_shapes`, `remove_decomps` and `converter` are as for `OpTest`.
    """
    exported = export(entry_module(model, "main"), inputs, dynamic_shapes, remove_decomps)
    converter = (converter or TorchConverter()).empty_copy()
    program = converter.add_exported_program(exported).to_coreai()
    program.optimize()
    return str(program)
