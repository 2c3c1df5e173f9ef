"""Build the inputs of a call from a recipe, and keep them in their domains."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from corelane.errors import InputError
from corelane.ir import dtypes
from corelane.ir.dtypes import Array, DType
from corelane.runtime.ndarray import to_numpy
from corelane_testing.compare.rules import FP16_UNIT
from corelane_testing.generate.modules.judge import Judge
from corelane_testing.generate.modules.tensors import Example, tensors_of, to_torch, with_tensors
from corelane_testing.generate.modules.variants import Variant
from corelane_testing.generate.values import Domain, Fill
from corelane_testing.sources.source import as_arguments
from corelane_testing.validate.calls import Call
from corelane_testing.validate.exporting import entry_module

_MAX_COUNT = 100
"""The largest value of an input that may decide a size, or the length of a loop."""

_FP16_SMALLEST, _FP16_LARGEST = 2**-6, 100
"""Between these, a square is a normal fp16 number."""


@dataclass(frozen=True)
class Recipe:
    """How to build one call."""

    entry_point: str
    fills: Sequence[Fill]
    """One for each tensor."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    """The sizes that differ from the example's, by symbol."""

    seed: int = 0


def resolve_domains(given: Variant, domains: Mapping[Any, Domain]) -> dict[str, list[Domain]]:
    """The domain of each tensor of each entry point. Keys are parameters' names, or positions."""
    if not isinstance(domains, Mapping) or not all(isinstance(x, Domain) for x in domains.values()):
        raise TypeError('domains must be a dict such as {"x": Domain(min=0)}')
    model, known, resolved = given.model, list[str | int](), {}
    for entry_point, call in given.examples.items():
        args, kwargs = as_arguments(call.inputs)
        parameters = inspect.signature(entry_module(model, entry_point).forward).parameters.values()
        names = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        keyed: list[tuple[list[Any], Any]] = [
            ([*names[i : i + 1], i], x) for i, x in enumerate(args)
        ]
        keyed += [([name], x) for name, x in kwargs.items()]
        keys = [k for k, tree in keyed for x in tree_leaves(tree) if isinstance(x, torch.Tensor)]
        resolved[entry_point] = [
            next((domains[k] for k in ks if k in domains), Domain()) for ks in keys
        ]
        known += [key for alternatives in keys for key in alternatives]
    if unknown := [key for key in domains if key not in known]:
        raise InputError(
            f"domains names {unknown}, but the tensor inputs are {list(dict.fromkeys(known))}"
        )
    return resolved


@dataclass
class InputBuilder:
    """Makes the calls of one exploration on one unit."""

    domains: Mapping[str, Sequence[Domain]]
    given: Judge
    """The conversion of the user's own example."""

    unit: str

    def dtypes(self, call: Call) -> list[DType]:
        """The dtype in which each tensor's values are generated: the one that the program takes."""
        return [self._narrow(to_numpy(x.new_empty(0)).dtype) for x in tensors_of(call)]

    def build(self, variant: Variant, recipe: Recipe) -> Call:
        """The call of a recipe, before the domains' `then`."""
        call = variant.examples[recipe.entry_point]
        likes, random = tensors_of(call), np.random.default_rng(recipe.seed)
        if recipe.sizes and (resizer := variant.resizer(call)):
            likes = [x for x in resizer.resized(recipe.sizes) if isinstance(x, torch.Tensor)]
        tensors = []
        by_tensor = likes, recipe.fills, self.dtypes(call), self.domains[call.entry_point]
        for like, fill, dtype, domain in zip(*by_tensor, strict=True):
            array = to_numpy(like).astype(dtype)
            if not domain.fixed and dtype in dtypes.ANY | {dtypes.complex128}:
                array = domain.clip(self._limited(fill(array, random), array))
            tensors.append(to_torch(array, like.dtype))
        return with_tensors(call, tensors)

    def is_allowed(self, call: Call, position: int, x: torch.Tensor) -> bool:
        """Whether these values may be those of a call's tensor."""
        domain, array = self.domains[call.entry_point][position], to_numpy(x)
        return not domain.fixed and domain.clip(array).tobytes() == array.tobytes()

    def finish(self, example: Example) -> Example:
        """The example as the model gets it."""
        return replace(example, calls=list(map(self._finish, example.calls)))

    def _finish(self, call: Call) -> Call:
        pairs = zip(tensors_of(call), self.domains[call.entry_point], strict=True)
        tensors = [domain.then(x.clone()) if domain.then else x for x, domain in pairs]
        # PyTorch's truncating division of the lowest integer by -1 kills the process.
        wide = [x for x in tensors if x.dtype in (torch.int32, torch.int64)]
        if len(wide) > 1 and any((x == -1).any() for x in wide):
            lowest = {id(x): torch.iinfo(x.dtype).min + 1 for x in wide}
            tensors = [x.clamp(min=lowest[id(x)]) if id(x) in lowest else x for x in tensors]
        return with_tensors(call, tensors)

    def _narrow(self, dtype: DType) -> DType:
        if dtype in dtypes.FLOAT8:
            return dtypes.float16  # Its values are rounded when they become a tensor.
        return (
            dtypes.NARROWED[dtype]
            if dtype in dtypes.NARROWED and dtype not in self._taken
            else dtype
        )

    @cached_property
    def _taken(self) -> set[DType]:
        functions = self.given.program.functions.values()
        return {x.dtype for f in functions for x in (*f.inputs.values(), *f.states.values())}

    def _limited(self, x: Array, example: Array) -> Array:
        """Leave out the values on which a call would not end, or which the unit cannot hold."""
        if x.dtype in self._counting_dtypes:
            limit = max(_MAX_COUNT, np.abs(example.astype(np.float64)).max(initial=0))
            x = Domain(min=-float(limit), max=float(limit)).clip(x)
        if self.unit == FP16_UNIT and x.dtype in dtypes.FLOAT:
            wide = x.astype(np.float64)
            inside = np.where(
                np.abs(wide) < _FP16_SMALLEST, 0, wide.clip(-_FP16_LARGEST, _FP16_LARGEST)
            )
            x = np.where(np.isfinite(wide), inside, wide).astype(np.float16).astype(x.dtype)
        return x

    @cached_property
    def _counting_dtypes(self) -> frozenset[DType]:
        programs = self.given.exported.values()
        if any("while_loop" in str(node.target) for x in programs for node in x.graph.nodes):
            return dtypes.REAL
        # torch's names for the sizes that depend on values start with "u".
        symbols = (str(symbol) for program in programs for symbol in program.range_constraints)
        return dtypes.INTEGER if any(name.startswith("u") for name in symbols) else frozenset()
