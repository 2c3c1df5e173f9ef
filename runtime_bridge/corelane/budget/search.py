"""The search: fp16 first, then the forms of the weights, and last the calls that were held out."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from corelane.budget.allocation import Allocation, Frontier
from corelane.budget.checkpoints import Checkpoints
from corelane.budget.half_precision import choose_float32_ops, choose_scales
from corelane.budget.judge import REFERENCE_UNIT, Judge, Score
from corelane.budget.limits import (
    DIVERGENCE,
    PSNR,
    Budget,
    Measure,
    accuracy_limits,
    size_limit,
    with_half_the_error,
)
from corelane.budget.observations import Observations
from corelane.budget.sensitivity import Sensitivities, choose_splits
from corelane.budget.split import Split, digest_of_calls
from corelane.budget.trials import Trials
from corelane.compression.compressor import Compressor, Progress, digest_of
from corelane.compression.recipe import Recipe
from corelane.compression.weights import find_weights
from corelane.ir.module import Module
from corelane.units.neural_engine.limits import is_mixed_precision
from corelane.units.neural_engine.unit import emulated_dataflow

ENGINE = "neural_engine"

_HALF_PSNR, _HALF_DIVERGENCE = 40.0, 0.005
"""What fp16 alone must reach if the budget is only a size. 40 dB is Apple's mark."""

_RESOLUTION = 1.01
"""The search ends once a size that passes is within this factor of one that fails."""

_MARGIN = 0.8
"""The share of the largest passing loss to settle for, since other calls lose a little more."""

_FEW_CALLS = 8
"""With fewer validation calls, fp16 is judged on the calibration calls too."""

_MAX_SIZINGS, _MAX_TIGHTENINGS = 6, 8


@dataclass(frozen=True)
class Candidate:
    """An asset that the search built and ran."""

    recipe: Recipe
    size: int
    score: Score
    allocation: Allocation = field(default_factory=lambda: Allocation({}))


@dataclass(frozen=True)
class Verdict:
    best: Candidate
    """The result, with its score on the held-out calls; or else the nearest miss."""

    obstacle: str = ""
    """Which limit no asset keeps: "precision", "size", "both" or "held-out". Empty on success."""

    needed: Candidate | None = None
    """For "both", the smallest asset that is accurate enough."""


class Search:
    def __init__(
        self,
        module: Module,
        split: Split,
        budget: Budget,
        *,
        unit: str,
        format: str,
        schemes: Collection[str],
        extra_ops: bool,
        progress: Progress | None,
    ) -> None:
        self.original, self.split, self.budget, self.unit = module, split, budget, unit
        self._schemes, self._extra_ops, self._progress = schemes, extra_ops, progress
        self.weight_count = sum(weight.size for weight in find_weights(module))
        self.max_size = size_limit(budget, self.weight_count)
        self.limits = accuracy_limits(budget)
        self._start = Recipe(
            precision="fp16",
            statistics="half" if unit == ENGINE else "float32",
            split=choose_splits(module) if schemes and extra_ops else {},
        )
        parts = split.calibration, split.validation, split.held_out
        self.checkpoints = Checkpoints(
            digest_of(module), repr(self._start.split), *(digest_of_calls(x.samples) for x in parts)
        )
        self.compressor = Compressor(
            module, self._start, lambda: self._observations.moments(), progress
        )
        self._observations: Observations = Observations(
            self.compressor.stable, split, self.checkpoints, progress
        )
        self.trials = Trials(self.compressor, self.checkpoints, budget, format)
        self._validation = Judge("validation", module, split.validation, budget, progress)
        self._held_out = Judge("held-out", module, split.held_out, budget, progress)
        self.validated: list[Candidate] = []
        self.judged: list[Candidate] = []
        """On the held-out calls."""
        self.frontier = Frontier({})

    def run(self) -> Verdict:
        default = {DIVERGENCE: _HALF_DIVERGENCE} if self.budget.has_logits else {PSNR: _HALF_PSNR}
        verdict = self._from(first := self._half_precision(limits := self.limits or default))
        if verdict.obstacle != "held-out" or verdict.best.recipe.weights:
            return verdict
        # fp16 itself was rejected, so ask more of it until more stays in float32.
        for _ in range(_MAX_TIGHTENINGS):
            safer = self._half_precision(limits := with_half_the_error(limits))
            if safer.recipe != first.recipe:
                return verdict if safer.score.shortfalls(self.limits) else self._from(safer)
        return verdict

    def _from(self, base: Candidate) -> Verdict:
        """Compress the weights of this asset in fp16."""
        self.base = base
        self.validated.append(self.base)
        if self.base.score.shortfalls(self.limits):
            return Verdict(self.base, "precision")
        self.frontier = Frontier(self._sensitivities().options(self._progress))
        top = len(self.frontier) - 1
        if self.max_size is not None:
            if (largest := self._largest_within(self.max_size)) is None:
                return Verdict(self._validate(0), "size")
            if (capped := self._validate(largest)).score.shortfalls(self.limits):
                return Verdict(capped, "both", self._validate(self._smallest_passing(largest, top)))
            top = largest
        if not self.limits:
            return self._judge(top, top)
        return self._judge(self._with_less_loss(self._smallest_passing(-1, top), _MARGIN, top), top)

    def _half_precision(self, limits: Mapping[Measure, float]) -> Candidate:
        stable, split, seen = self.compressor.stable, self.split, self._observations
        judge = self._validation
        if len(split.validation.samples) < _FEW_CALLS:
            calls = split.calibration + split.validation
            judge = Judge("search", self.original, calls, self.budget, self._progress)

        def trial(recipe: Recipe, unit: str = self.unit) -> Score:
            return self.trials.score(recipe, judge, unit, "Trying fp16")

        def trial_as_typed(recipe: Recipe) -> Score:
            """The emulation would round a function that has no fp16 arithmetic left."""
            module = self.trials.narrowed(recipe).module
            flows = (emulated_dataflow(module, name) for name in module.entry_points)
            is_as_typed = self.unit != ENGINE or all(is_mixed_precision(x.block) for x in flows)
            return trial(recipe, self.unit if is_as_typed else REFERENCE_UNIT)

        recipe = choose_scales(stable, self._start, seen.peaks(), seen.input_peaks(), trial)
        if trial(recipe).shortfalls(limits):
            # The other half is for the weights, and for calls that lose more than these.
            recipe = choose_float32_ops(stable, recipe, with_half_the_error(limits), trial_as_typed)
        score = trial(recipe)
        return Candidate(recipe, self.trials.size(recipe), score)

    def _sensitivities(self) -> Sensitivities:
        return Sensitivities(
            self.compressor,
            self.trials.narrowed(self.base.recipe),
            self.split.validation.samples,
            len(self.split.calibration.samples),
            self.budget,
            self._schemes,
            self._extra_ops,
            self.checkpoints,
        )

    def _recipe(self, index: int) -> Recipe:
        return replace(self.base.recipe, weights=self.frontier[index].rules())

    def predicted_size(self, allocation: Allocation) -> float:
        return self.base.size - self.frontier.uncompressed_size + allocation.size

    def _candidate(self, index: int, score: Score) -> Candidate:
        recipe = self._recipe(index)
        return Candidate(recipe, self.trials.size(recipe), score, self.frontier[index])

    def _validate(self, index: int) -> Candidate:
        stage = f"Trying asset {len(self.validated)}"
        score = self.trials.score(self._recipe(index), self._validation, self.unit, stage)
        candidate = self._candidate(index, score)
        if all(candidate.recipe != earlier.recipe for earlier in self.validated):
            self.validated.append(candidate)
        return candidate

    def _largest_within(self, limit: float) -> int | None:
        """The predicted sizes are a little off, so correct them by what was saved."""
        best, too_large, error = None, len(self.frontier), 0.0
        for attempt in range(_MAX_SIZINGS):
            end = bisect_right(self.frontier, limit - error, hi=too_large, key=self.predicted_size)
            index = end - 1
            if best is not None and index <= best:
                break
            if index < 0 or (best is None and attempt == _MAX_SIZINGS - 1):
                return 0 if self.trials.size(self._recipe(0)) <= limit else None
            size = self.trials.size(self._recipe(index))
            best, too_large = (index, too_large) if size <= limit else (best, index)
            error = size - self.predicted_size(self.frontier[index])
        return best

    def _smallest_passing(self, failing: int, passing: int) -> int:
        def size(index: int) -> float:
            return self.predicted_size(self.frontier[max(index, 0)])

        while passing - failing > 1 and (
            failing < 0 or size(passing) > _RESOLUTION * size(failing)
        ):
            middle = math.sqrt(size(failing) * size(passing))
            index = bisect_left(
                self.frontier, middle, failing + 1, passing - 1, key=self.predicted_size
            )
            if failing < 0 and size(passing) <= _RESOLUTION * size(0):
                index = 0
            if self._validate(index).score.is_safely_within(self.limits):
                passing = index
            else:
                failing = index
        return passing

    def _with_less_loss(self, index: int, share: float, top: int) -> int:
        wanted = share * self.frontier[index].loss
        return bisect_left(self.frontier, -wanted, index, top, key=lambda x: -x.loss)

    def _judge(self, index: int, top: int) -> Verdict:
        """If an asset has no margin on the held-out calls, a more accurate one is tried."""
        limits = self.limits or ({} if self.budget.has_logits else {PSNR: 0})
        passing = None
        while True:
            # The verdict is never taken from an earlier search: the unit may have changed since.
            score = self.trials.run(self._recipe(index), self._held_out, self.unit, "Judging")
            self.judged.append(last := self._candidate(index, score))
            fits = self.max_size is None or last.size <= self.max_size
            if fits and not score.shortfalls(limits):
                passing = last
                if score.is_safely_within(self.limits):
                    return Verdict(last)
            if index == top:
                return Verdict(passing) if passing else Verdict(last, "held-out")
            index = max(index + 1, self._with_less_loss(index, 0.6 ** len(self.judged), top))
