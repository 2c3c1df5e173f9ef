"""Follow a recipe: splits, stable forms, scales, half precision, and then the forms of weights."""

import hashlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias, TypeVar

from xdsl.ir import SSAValue

from corelane.compression.calibration import MomentMeter, Moments
from corelane.compression.float32_ops import is_float32
from corelane.compression.forms import Encoded, Encoder, Form, replace_weights
from corelane.compression.observing import observe
from corelane.compression.op_names import OpIndex, OpName
from corelane.compression.precision import KeptOps, half_dtype, narrow
from corelane.compression.recipe import Recipe, WeightRule
from corelane.compression.rules import CompressionError, matches, require_matches
from corelane.compression.samples import load_samples
from corelane.compression.scaling import apply_scales
from corelane.compression.splitting import split_weights
from corelane.compression.stable_forms import StableForms, use_stable_forms
from corelane.compression.weights import LayerWeight, find_weights, table_reason
from corelane.ir import dtypes
from corelane.ir.module import Module
from corelane.ir.text import print_module
from corelane.program import AIProgram, module_of

T = TypeVar("T")

Progress: TypeAlias = Callable[[str, int, int], None]
"""A function that is called with the current stage, the steps that are done, and their total."""


def tracked(items: Sequence[T], stage: str, progress: Progress | None) -> Iterable[T]:
    for done, item in enumerate(items):
        if progress:
            progress(stage, done, len(items))
        yield item


def apply_recipe(program: AIProgram, recipe: Recipe, *, progress: Progress | None = None) -> None:
    """Compress a program in place as the recipe says, with no search.

    The same program and recipe give the same bytes. A name that matches nothing, or a form that
    does not suit its weight, raises `CompressionError` and leaves the program unchanged.
    """
    module_of(program).require_data(CompressionError)

    def moments() -> Mapping[str, Moments]:
        if not recipe.calibration:
            raise CompressionError("a rule has calibrate, so the recipe needs a calibration file")
        samples = load_samples(Path(recipe.calibration))
        meter = MomentMeter(copy := compressor.stable.clone())
        observe(compressor.stable, copy, tracked(samples, "Calibrating", progress), meter)
        return meter.by_weight()

    compressor = Compressor(program.module, recipe, moments, progress)
    program.module = compressor.compress(compressor.in_precision(recipe), recipe.weights)


def digest_of(module: Module) -> str:
    """The SHA-256 of the IR without its source lines, the weights and the initial state."""
    digest = hashlib.sha256(print_module(module).encode())
    for name in sorted(module.resources):
        digest.update(module.resources.packed(name).data.data)
    for name in sorted(module.initial_state):
        digest.update(module.initial_state[name].tobytes())
    return digest.hexdigest()


@dataclass(frozen=True)
class Narrowed:
    """A program in its final precision, whose weights are not yet compressed."""

    module: Module
    original_names: Mapping[str, str]

    def weights_of(self, module: Module) -> dict[str, LayerWeight]:
        """Those of this module or of a clone, by their names in the original program."""
        return {self.original_names.get(x.name, x.name): x for x in find_weights(module)}


class Compressor:
    """Applies recipes with the precision and the splits of `start`, and keeps their shared work."""

    def __init__(
        self,
        original: Module,
        start: Recipe,
        moments: Callable[[], Mapping[str, Moments]],
        progress: Progress | None = None,
    ) -> None:
        self._half = half_dtype(start.precision) if start.precision else None
        self._split = start.split
        self._original, self._measure_moments, self._progress = original, moments, progress
        self._encoded: dict[object, Encoded] = {}
        self.stable, forms = self._with_stable_forms()
        """The program whose ops a recipe names, and on which it is calibrated."""
        self.rewrites = forms.rewrites

    def _with_stable_forms(self) -> tuple[Module, StableForms]:
        split_weights(module := self._original.clone(), self._split)
        return module, use_stable_forms(module) if self._half == dtypes.float16 else StableForms()

    @cached_property
    def moments(self) -> Mapping[str, Moments]:
        return self._measure_moments()

    def in_precision(self, recipe: Recipe) -> Narrowed:
        module, forms = self._with_stable_forms()
        if self._half is None:
            return Narrowed(module, {})
        kept = KeptOps(module, recipe.keep)
        kept.found |= forms.wide
        kept.found |= apply_scales(module, _exponents(module, recipe), kept)
        wide_statistics = recipe.statistics == "float32"
        return Narrowed(module, narrow(module, self._half, kept, wide_statistics=wide_statistics))

    def compress(self, narrowed: Narrowed, rules: Sequence[WeightRule]) -> Module:
        module = narrowed.module.clone()
        weights = narrowed.weights_of(module)
        forms = {name: form for name, form in _forms(module, weights, rules).items() if form}
        for name, form in forms.items():
            if problem := form.why_unsuited(weights[name]):
                raise CompressionError(f"{name} cannot be stored as {form}: {problem}")
        encoded = [
            (weights[name], self.encode(module, name, weights[name], forms[name]))
            for name in tracked([x for x in weights if x in forms], "Rounding", self._progress)
        ]
        replace_weights(module, encoded)
        return module

    def encoder(self, module: Module, name: str, weight: LayerWeight, calibrate: bool) -> Encoder:
        moments = self.moments.get(name) if calibrate else None
        values = module.resources[weight.name]
        return Encoder(weight, values, moments.for_rounding(weight) if moments else None)

    def encode(
        self,
        module: Module,
        name: str,
        weight: LayerWeight,
        form: Form,
        encoder: Encoder | None = None,
    ) -> Encoded:
        if (key := (name, weight.dtype, form)) not in self._encoded:
            encoder = encoder or self.encoder(module, name, weight, form.calibrate)
            self._encoded[key] = encoder.encode(form)
        return self._encoded[key]


def _exponents(module: Module, recipe: Recipe) -> dict[SSAValue, float]:
    index, factors = OpIndex(module), dict[SSAValue, float]()
    for name, factor in recipe.scale.items():
        results = (x for op in index.select(OpName.parse(name)) for x in op.results)
        factors |= dict.fromkeys(filter(is_float32, results), factor)
    for name, factor in recipe.input_scale.items():
        inputs = [
            argument
            for graph in module.entry_points.values()
            for given, argument in zip(graph.header.argument_names, graph.body.args, strict=True)
            if given == name and is_float32(argument)
        ]
        if not inputs:
            raise CompressionError(f"input_scale names {name!r}, which is not a float32 input")
        factors |= dict.fromkeys(inputs, factor)
    return {value: math.log2(factor) for value, factor in factors.items() if factor != 1}


def _forms(
    module: Module, weights: Mapping[str, LayerWeight], rules: Sequence[WeightRule]
) -> dict[str, Form | None]:
    return {
        name: rule.form
        for rule in rules
        for text in rule.names
        for name in ([text] if text in weights else _weights_named(module, weights, text))
    }


def _weights_named(module: Module, weights: Mapping[str, LayerWeight], text: str) -> list[str]:
    """Those that a pattern or a name of ops stands for. A table needs its exact name."""
    name = OpName.parse(text)
    if name == OpName(name.module):
        paths = {key: [key, *weight.paths] for key, weight in weights.items()}
        known = [path for group in paths.values() for path in group]
        require_matches([name.module], known, "module with a float weight")
        found = [key for key in weights if any(matches(name.module, x) for x in paths[key])]
    else:
        layers = set(OpIndex(module).select(name))
        found = [k for k, w in weights.items() if any(x.outermost in layers for x in w.layers)]
        if not found:
            raise CompressionError(f"{text!r} matches no op with a float weight")
    return [key for key in found if not table_reason(module, weights[key])]
