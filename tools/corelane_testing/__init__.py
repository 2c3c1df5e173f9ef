"""Op tests for pytest: compare a converted model with PyTorch, and check its IR.

Names load on first use, so that the plugin costs an unrelated pytest run nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from corelane_testing.compare import MismatchError, compare_outputs
    from corelane_testing.dynamic_shapes import (
        _all_dims_dynamic,
        all_dims_dynamic,
        make_dynamic_shapes,
    )
    from corelane_testing.file_check import filecheck_pattern
    from corelane_testing.helpers import (
        TemporaryModelAsset,
        get_ir,
        mlx_to_numpy,
        print_graph,
        torch_to_numpy,
        walk_coreai_program,
    )
    from corelane_testing.scenario import Call
    from corelane_testing.validate import validate_numerical_output, validate_numerical_output_sync

__all__ = [
    "Call",
    "MismatchError",
    "TemporaryModelAsset",
    "_all_dims_dynamic",
    "all_dims_dynamic",
    "compare_outputs",
    "filecheck_pattern",
    "get_ir",
    "make_dynamic_shapes",
    "mlx_to_numpy",
    "print_graph",
    "torch_to_numpy",
    "validate_numerical_output",
    "validate_numerical_output_sync",
    "walk_coreai_program",
]

_MODULES = ("compare", "dynamic_shapes", "file_check", "helpers", "scenario", "validate")


def __getattr__(name: str) -> Any:
    for module in _MODULES if name in __all__ else ():
        if name in (namespace := vars(import_module(f"{__name__}.{module}"))):
            return namespace[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
