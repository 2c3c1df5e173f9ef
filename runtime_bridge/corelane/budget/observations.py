"""What the search learns from watching the program run: moments of inputs, and peaks of values."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from corelane.budget.checkpoints import Checkpoints
from corelane.budget.peaks import PeakMeter, input_peaks
from corelane.budget.split import Split
from corelane.compression.calibration import MomentMeter, Moments
from corelane.compression.compressor import Progress, tracked
from corelane.compression.observing import observe
from corelane.compression.samples import Sample
from corelane.ir.module import Module


@dataclass
class Observations:
    """Moments are of the calibration calls. Peaks are of the validation calls too."""

    module: Module
    split: Split
    checkpoints: Checkpoints
    progress: Progress | None

    def moments(self) -> dict[str, Moments]:
        stored = self.checkpoints.fetch_moments()
        return self._of_calibration[0] if stored is None else stored

    def peaks(self) -> list[float]:
        """As `PeakMeter.peaks`."""

        def of_validation() -> list[float]:
            return self._watch(self.module.clone(), self.split.validation.samples, "Finding peaks")

        first = self.checkpoints.remember("calibration peaks", lambda: self._of_calibration[1])
        return list(map(max, first, self.checkpoints.remember("validation peaks", of_validation)))

    def input_peaks(self) -> dict[str, float]:
        return input_peaks(self.module, (self.split.calibration + self.split.validation).samples)

    @cached_property
    def _of_calibration(self) -> tuple[dict[str, Moments], list[float]]:
        meter = MomentMeter(copy := self.module.clone())
        peaks = self._watch(copy, self.split.calibration.samples, "Calibrating", meter)
        self.checkpoints.store_moments(moments := meter.by_weight())
        return moments, peaks

    def _watch(
        self, copy: Module, samples: Sequence[Sample], stage: str, *others: MomentMeter
    ) -> list[float]:
        meter = PeakMeter(copy)
        observe(self.module, copy, tracked(samples, stage, self.progress), meter, *others)
        return meter.peaks
