"""Export the entry points of a test's model."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map

from corelane_testing.sources.methods import as_module
from corelane_testing.sources.source import as_arguments, clone_tensors
from corelane_torch import get_decomp_table
from corelane_torch.export.checked import checked_exports


def export(
    module: torch.nn.Module,
    inputs: Any,
    dynamic_shapes: Any = None,
    remove_decomps: Collection[Any] | None = None,
    table: Mapping[Any, Any] | None = None,
) -> ExportedProgram:
    """Export on copies of the inputs. Inputs that `dynamic_shapes` leaves out are static.

    With `remove_decomps` or a decomposition `table`, the program is decomposed, except for the ops
    in `remove_decomps`.
    """
    args, kwargs = as_arguments(inputs)
    if isinstance(dynamic_shapes, Mapping):
        named = inspect.signature(module.forward).bind(*args).arguments if args else kwargs
        if unknown := set(dynamic_shapes) - set(named):
            raise TypeError(
                f"dynamic_shapes names {sorted(unknown)}, but the inputs are {list(named)}"
            )
        # torch requires an entry for every input.
        static = {name: tree_map(lambda _: None, x) for name, x in named.items()}
        dynamic_shapes = static | dict(dynamic_shapes)
    args, kwargs = clone_tensors((args, kwargs))
    with torch.no_grad(), checked_exports():
        exported = torch.export.export(module, args, kwargs, dynamic_shapes=dynamic_shapes)
    if not remove_decomps and table is None:
        return exported
    rules = (get_decomp_table() if table is None else table).items()
    table = {op: rule for op, rule in rules if op not in (remove_decomps or ())}
    decomposed: ExportedProgram = exported.run_decompositions(table)
    return decomposed


def copy_model(model: Any) -> Any:
    """A deep copy of a model or a dict of models. Functions are shared: an op cannot be copied."""
    parts = model.values() if isinstance(model, Mapping) else [model]
    functions = (x for x in parts if not isinstance(x, torch.nn.Module) and not inspect.ismethod(x))
    return copy.deepcopy(model, {id(function): function for function in functions})


def _function_module(function: Callable[..., Any]) -> torch.nn.Module:
    if inspect.ismethod(function) and isinstance(function.__self__, torch.nn.Module):
        return entry_module(function.__self__, function.__name__)

    class Function(torch.nn.Module):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

    with suppress(ValueError):  # A built-in function has no signature.
        first = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        signature = inspect.Signature([first, *inspect.signature(function).parameters.values()])
        Function.forward.__signature__ = signature  # type: ignore[attr-defined]
    return Function()


def entry_module(model: Any, entry_point: str) -> torch.nn.Module:
    """Return a module whose `forward` is this entry point of a model or a dict of models."""
    if isinstance(model, Mapping):
        if entry_point not in model:
            raise TypeError(f"model has no entry point {entry_point!r}; it has {list(model)}")
        return entry_module(model[entry_point], "main")
    if callable(model) and not isinstance(model, torch.nn.Module | type):
        model = _function_module(model)
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"model must be a torch.nn.Module or a function, got {type(model).__name__}"
        )
    if entry_point in ("main", "forward"):
        return model
    if not inspect.ismethod(method := getattr(model, entry_point, None)):
        raise TypeError(
            f"{type(model).__name__} has no method {entry_point!r} to be an entry point"
        )
    return as_module(method)
