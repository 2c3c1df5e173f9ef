"""`load_source`: the one way in which commands and diagnoses get a model."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from corelane import AIProgram
from corelane.errors import ConversionError, InputError
from corelane_testing.sources.methods import as_module
from corelane_testing.sources.pretrained import load_pretrained
from corelane_testing.sources.references import is_pretrained
from corelane_testing.sources.user_code import Scripts, existing_file, short_errors
from corelane_torch import TorchConverter
from corelane_torch.export.checked import checked_exports

_EXPECTED = (
    "a module and its example inputs, optionally followed by dynamic shapes; or an "
    "ExportedProgram. A TorchConverter may follow either"
)

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
"""The `args` and `kwargs` of one call."""


@dataclass(frozen=True)
class Source:
    """An exported model, and the converter to convert it with."""

    name: str
    exported: ExportedProgram
    converter: TorchConverter
    """Only its settings, lowerings and kernels are used."""

    scripts: Scripts
    """Loads other functions of the user's, without running the source's file again."""

    module: torch.nn.Module | None = None
    """The eager module, if the source provided one."""

    def convert(self) -> tuple[TorchConverter, AIProgram]:
        """Return a converter that holds the model as "main", and the unoptimised program."""
        converter = self.converter.empty_copy().add_exported_program(self.exported)
        return converter, converter.to_coreai()

    def eager(self) -> tuple[torch.nn.Module, Arguments]:
        """Return the module to use as the reference, and a copy of its example inputs."""
        if (example := self.exported.example_inputs) is None:
            raise ConversionError("the program was saved without example inputs to compare on")
        module = self.exported.module() if self.module is None else self.module
        return module, clone_tensors(example)


def load_source(source: Any, converter: TorchConverter | None = None) -> Source:
    """Load and export a model. Files are code, and are executed.

    `source` is the path of a `.pt2` file, `file.py:function`, or what such a function returns:
    an `ExportedProgram`, `(module, inputs)`, `(module, inputs, dynamic_shapes)`, or an object with
    a `model` and an `export()` method. A `TorchConverter` may be added as the last item of a tuple.
    It may also be a model's name on the Hugging Face hub, or a folder that transformers saved.
    A bound method of a module may take the place of the module.
    A module in memory is copied. `converter` is for a source that does not supply its own.
    """
    scripts, is_file = Scripts(), isinstance(source, str | os.PathLike)
    built = _read(os.fspath(source), scripts) if is_file else source
    name = str(source) if is_file else type(_first(built)).__name__
    if isinstance(built, tuple | list) and built and isinstance(built[-1], TorchConverter):
        if converter:
            raise InputError(
                f"{name} supplies its own TorchConverter: change the settings of that one instead"
            )
        built, converter = built[0] if len(built) == 2 else built[:-1], built[-1]
    converter = converter or TorchConverter()
    if isinstance(method := _first(built), MethodType) and method is not built:
        built = as_module(method), *built[1:]

    with short_errors(f"torch.export failed on {name}"), torch.no_grad(), checked_exports():
        match built:
            case ExportedProgram():
                module = None if is_file else copy.deepcopy(built.module())
                return Source(name, built, converter, scripts, module)
            case (torch.nn.Module() as module, inputs, *rest) if len(rest) <= 1:
                module, shapes = (
                    module if is_file else copy.deepcopy(module),
                    next(iter(rest), None),
                )
                exported = torch.export.export(module, *as_arguments(inputs), dynamic_shapes=shapes)
                return Source(name, exported, converter, scripts, module)
            case object(export=_, model=torch.nn.Module()):
                built = built if is_file else copy.deepcopy(built)
                return Source(name, built.export(), converter, scripts, built.model)
    wanted = f"{name} must return" if is_file else "a source is a .pt2 file; file.py:function;"
    raise InputError(f"{wanted} {_EXPECTED}; got {type(built).__name__}")


def _read(reference: str, scripts: Scripts) -> Any:
    if reference.rpartition(":")[0].endswith(".py"):
        function = scripts.function(reference)
        with short_errors(f"{reference} failed"), checked_exports():
            return function()
    if is_pretrained(reference):
        return load_pretrained(reference)
    if reference.endswith(".py"):
        raise ConversionError(f"name the function that builds the model, as in {reference}:build")
    with short_errors(f"{reference} is not a program saved by torch.export.save"):
        return torch.export.load(existing_file(reference))


def _first(built: Any) -> Any:
    return built[0] if isinstance(built, tuple | list) and built else built


def as_arguments(inputs: Any) -> Arguments:
    """Split inputs that are given as a dict of keywords, a tuple or list, or a single value."""
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return (tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)), {}


def clone_tensors(tree: Any) -> Any:
    """Copy nested containers, with a detached clone of each tensor."""
    return tree_map_only(torch.Tensor, lambda x: x.detach().clone(), tree)
