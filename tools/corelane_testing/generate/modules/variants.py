"""The forms of a model that each need a conversion of their own: dtypes, layouts, broadcasting."""

import inspect
import io
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from corelane.errors import first_line
from corelane_testing.generate.modules.judge import Judge
from corelane_testing.generate.modules.tensors import Example, map_tensors, tensors_of
from corelane_testing.sources.source import as_arguments
from corelane_testing.validate.calls import Call
from corelane_testing.validate.exporting import copy_model, entry_module
from corelane_torch.export.resizing import Extent, Resizer

_FLOATS = torch.float32, torch.float16, torch.bfloat16
_INTEGERS = torch.int64, torch.int32, torch.int8, torch.uint8
_MAX_BROADCASTS = 4
_MAX_ELEMENTS = 2**18
"""Sizes stop where a tensor of the model would be larger than this, and than in the example."""


@dataclass(frozen=True)
class Refusal:
    """Why PyTorch or the converter does not take a form of the model."""

    reason: str


@dataclass(eq=False)
class Variant:
    """A model, with one example call for each entry point."""

    label: str
    model: Any
    examples: Mapping[str, Call]
    options: Mapping[str, Any]
    """The other options of `OpTest`."""

    dtype: torch.dtype | None = None
    """The dtype that the model's own floats were converted to, if they were."""

    _static: dict[object, Judge | Refusal] = field(init=False, default_factory=dict)

    @property
    def has_declared_sizes(self) -> bool:
        """Whether the user gave `dynamic_shapes`."""
        return any(call.dynamic_shapes for call in self.examples.values())

    @cached_property
    def dynamic_examples(self) -> list[Call]:
        """The calls to export: with the declared shapes, or else with any that export allows."""
        if self.has_declared_sizes:
            return list(self.examples.values())
        return [replace(c, dynamic_shapes=self._any_shapes(c)) for c in self.examples.values()]

    def judge(self, example: Example) -> Judge | Refusal:
        """The conversion that runs this example, which is made on first use."""
        if example.is_dynamic:
            return self._dynamic
        firsts = {**self.examples, **{c.entry_point: c for c in reversed(example.calls)}}
        key = tuple(x.shape for call in firsts.values() for x in tensors_of(call))
        if key not in self._static:
            # The example's own values are safer to export with than generated ones.
            calls = [_shaped_like(self.examples[name], call) for name, call in firsts.items()]
            self._static[key] = _attempt(lambda: self._make(calls).convert())
        return self._static[key]

    def convert_as_given(self) -> Judge:
        """Convert the examples as they are. Unlike `judge`, this raises what conversion raises."""
        judge = self._make(list(self.examples.values())).convert()
        if self.has_declared_sizes:
            self._dynamic = self._exported = judge
        else:
            self._static[tuple(x.shape for c in self.examples.values() for x in tensors_of(c))] = (
                judge
            )
        return judge

    def close(self) -> None:
        """Free every conversion that is loaded on a unit."""
        for judge in (vars(self).get("_dynamic"), *self._static.values()):
            if isinstance(judge, Judge):
                judge.close()

    def extents(self, call: Call) -> Mapping[str, Extent]:
        """The sizes of a call that can vary, by symbol."""
        return resizer.extents if (resizer := self.resizer(call)) else {}

    def resizer(self, call: Call) -> Resizer | None:
        """What relates the sizes of this call's inputs, or `None` if they are all fixed."""
        if isinstance(self._exported, Refusal):
            return None
        exported = self._exported.exported[call.entry_point]
        return Resizer(exported, tree_leaves(as_arguments(call.inputs)))

    def is_affordable(self, entry_point: str, sizes: Mapping[str, int]) -> bool:
        """Whether no tensor of the model becomes very large at these sizes."""
        resizer = self.resizer(self.examples[entry_point])
        assert resizer is not None
        example = {resizer.variable(k): x.example for k, x in resizer.extents.items()}
        chosen = example | {resizer.variable(k): size for k, size in sizes.items()}
        known = (n for n in self._counts[entry_point] if n.free_symbols <= example.keys())
        counts = ((n.xreplace(chosen), n.xreplace(example)) for n in known)
        try:
            return all(n <= max(_MAX_ELEMENTS, 2 * m) for n, m in counts)
        except ZeroDivisionError:  # A size that the model divides by.
            return False

    @cached_property
    def _counts(self) -> dict[str, set[Any]]:
        """For each entry point, the formulas of the number of elements in its tensors."""
        assert isinstance(self._exported, Judge)
        formulas = {}
        for name, program in self._exported.exported.items():
            values = tree_leaves([node.meta.get("val") for node in program.graph.nodes])
            counts: list[Any] = [x.numel() for x in values if isinstance(x, torch.Tensor)]
            formulas[name] = {n.node.expr for n in counts if isinstance(n, torch.SymInt)}
        return formulas

    @cached_property
    def _exported(self) -> Judge | Refusal:
        if not self.options.get("other_sizes", True) and not self.has_declared_sizes:
            return Refusal("other_sizes is False")
        return _attempt(lambda: self._make(self.dynamic_examples).export())

    @cached_property
    def _dynamic(self) -> Judge | Refusal:
        exported = self._exported
        return exported if isinstance(exported, Refusal) else _attempt(exported.convert)

    def _make(self, calls: Sequence[Call]) -> Judge:
        return Judge(self.model, calls=calls, **self.options)

    def _any_shapes(self, call: Call) -> Any:
        def axes(x: Any) -> Any:
            sizes = enumerate(x.shape) if isinstance(x, torch.Tensor) else ()
            return {axis: torch.export.Dim.AUTO for axis, size in sizes if size > 1} or None

        args, kwargs = as_arguments(call.inputs)
        forward = entry_module(self.model, call.entry_point).forward
        return tree_map(axes, dict(inspect.signature(forward).bind(*args).arguments) | kwargs)


def symbol_groups(extents: Mapping[str, Extent]) -> list[list[str]]:
    """The symbols that are equal in the example, which may have to stay so, then each alone."""
    ordered = sorted(extents, key=lambda symbol: extents[symbol].example)
    equal = (list(group) for _, group in groupby(ordered, lambda symbol: extents[symbol].example))
    return [*(group for group in equal if len(group) > 1), *([symbol] for symbol in extents)]


def _attempt(make: Callable[[], Judge]) -> Judge | Refusal:
    level = logging.root.manager.disable
    logging.disable()  # torch logs and prints the whole graph when an export fails.
    try:
        with redirect_stderr(io.StringIO()):
            return make()
    except Exception as error:  # A model or a lowering may refuse a form in any way.
        return Refusal(first_line(error))
    finally:
        logging.disable(level)


def _shaped_like(example: Call, other: Call) -> Call:
    shapes = (x.shape for x in tensors_of(other))

    def repeat(x: torch.Tensor) -> torch.Tensor:
        shape = next(shapes)
        if not x.numel():
            return x.new_zeros(shape)
        return x.flatten()[torch.arange(math.prod(shape)) % x.numel()].reshape(shape)

    return map_tensors(example, repeat)


def other_dtypes(given: Variant, dtypes: Sequence[torch.dtype] | None) -> Iterator[Variant]:
    """The model with its floats, or its integer inputs, converted to each of the other dtypes."""
    present = {x.dtype for call in given.examples.values() for x in tensors_of(call)}
    floats = {dtype for dtype in present if dtype.is_floating_point}
    integers = {x for x in present - floats if not x.is_complex and x != torch.bool}
    if dtypes is None:
        # Next to floats, integers are usually indices, which PyTorch takes in few dtypes.
        dtypes = _FLOATS if floats else _INTEGERS if integers else ()
    for dtype in dtypes:
        replaced = (floats or integers) if dtype.is_floating_point else (integers or floats)
        if replaced and replaced != {dtype}:
            yield _converted(given, replaced, dtype)


def _converted(given: Variant, replaced: set[torch.dtype], dtype: torch.dtype) -> Variant:
    model = copy_model(given.model)
    modules = [entry_module(model, name) for name in given.examples]
    stored = (x for module in modules for x in (*module.parameters(), *module.buffers()))
    has_floats = dtype.is_floating_point and any(x.is_floating_point() for x in stored)
    for module in modules if has_floats else ():
        module.to(dtype)
    variant = _changed(
        given,
        str(dtype).removeprefix("torch."),
        lambda x: x.to(dtype) if x.dtype in replaced else x,
    )
    return replace(variant, model=model, dtype=dtype if has_floats else None)


def other_layouts(given: Variant) -> Iterator[Variant]:
    """The model with inputs whose axes are in reverse order in memory."""
    if any(x.ndim > 1 for call in given.examples.values() for x in tensors_of(call)):
        yield _changed(given, "transposed inputs", _transposed_in_memory)


def _transposed_in_memory(x: torch.Tensor) -> torch.Tensor:
    axes = list(reversed(range(x.ndim)))
    return x.permute(axes).contiguous().permute(axes)


def broadcasts(given: Variant) -> Iterator[Variant]:
    """The model with one input cut down, so that it must broadcast against the others."""
    if given.has_declared_sizes or not given.options.get("other_sizes", True):
        return
    found = []
    for name, call in given.examples.items():
        tensors = tensors_of(call)
        for index in ((..., slice(1)), (0,)):
            for x in reversed(tensors):
                peers = [y for y in tensors if y is not x and y.shape[-x.ndim :] == x.shape]
                if x.numel() > 1 and peers and (cut := x[index].clone()).shape != x.shape:
                    smaller = map_tensors(call, lambda y: cut if y is x else y)  # noqa: B023
                    label = f"{list(cut.shape)} broadcast against {list(peers[0].shape)}"
                    found.append(
                        replace(given, label=label, examples={**given.examples, name: smaller})
                    )
    yield from found[:_MAX_BROADCASTS]


def _changed(given: Variant, label: str, change: Callable[[torch.Tensor], torch.Tensor]) -> Variant:
    examples = {
        name: replace(call, inputs=tree_map_only(torch.Tensor, change, call.inputs))
        for name, call in given.examples.items()
    }
    return replace(given, label=label, examples=examples)
