"""Build the asset of a recipe, and measure it."""

import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

import msgspec

from corelane.budget.checkpoints import Checkpoints
from corelane.budget.judge import Judge, Score
from corelane.budget.limits import Budget
from corelane.compression.compressor import Compressor, Narrowed
from corelane.compression.recipe import Recipe
from corelane.ir.module import Module
from corelane.program import AIModelAsset, AIProgram
from corelane.summary import bytes_on_disk


class Trials:
    def __init__(
        self, compressor: Compressor, checkpoints: Checkpoints, budget: Budget, format: str
    ) -> None:
        self._compressor, self._checkpoints, self._budget = compressor, checkpoints, budget
        self._format = format
        self._narrowed: tuple[Recipe, Narrowed] | None = None
        self._built: tuple[Recipe, Module] | None = None
        self._sizes: dict[bytes, int] = {}
        # The user's metric is code, which may have changed since an earlier search.
        self._scores: dict[object, Score] = {}

    def narrowed(self, recipe: Recipe) -> Narrowed:
        base = msgspec.structs.replace(recipe, weights=[])
        if not self._narrowed or self._narrowed[0] != base:
            self._narrowed = base, self._compressor.in_precision(base)
        return self._narrowed[1]

    def build(self, recipe: Recipe) -> Module:
        if not self._built or self._built[0] != recipe:
            self._built = recipe, self._compressor.compress(self.narrowed(recipe), recipe.weights)
        return self._built[1]

    @contextmanager
    def _saved(self, recipe: Recipe) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="corelane-") as folder:
            with warnings.catch_warnings(action="ignore"):
                program = AIProgram(self.build(recipe))
                path = program.save_asset(Path(folder, "trial.aimodel"), self._format).path
            self._sizes[msgspec.json.encode(recipe)] = bytes_on_disk(path)
            yield path

    def size(self, recipe: Recipe) -> int:
        """Of the asset's files."""

        def measure() -> int:
            if key not in self._sizes:
                with self._saved(recipe):
                    pass
            return self._sizes[key]

        key = msgspec.json.encode(recipe)
        return self._checkpoints.remember((key, self._format), measure)

    def run(self, recipe: Recipe, judge: Judge, unit: str, stage: str) -> Score:
        """Score the asset as it is read back from its files."""
        with self._saved(recipe) as path:
            return judge.score(AIModelAsset.load(path).module, unit, stage)

    def score(self, recipe: Recipe, judge: Judge, unit: str, stage: str) -> Score:
        """As `run`, unless the score is known."""
        measure = partial(self.run, recipe, judge, unit, stage)
        budget = self._budget
        figures = budget.has_logits, budget.min_psnr is None, tuple(budget.outputs)
        key = msgspec.json.encode(recipe), self._format, unit, judge.name, figures
        if budget.metric is None:
            return Score(**self._checkpoints.remember(key, lambda: asdict(measure())))
        if key not in self._scores:
            self._scores[key] = measure()
        return self._scores[key]
