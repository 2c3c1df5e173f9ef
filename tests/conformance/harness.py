"""Convert each sample of an op once, and check it on any unit."""

import contextlib
import io
import logging
from dataclasses import dataclass, field

from torch.export import Dim
from torch.utils._pytree import tree_map

from corelane.errors import ConversionError, ExecutionError, InputError
from corelane_testing import OpTest, Replay, TemporaryModelAsset
from corelane_torch import TorchConverter
from tests.conformance.samples import Batch

BATCH_SIZE = 24


@dataclass
class Verdict:
    passed: int = 0
    not_exported: int = 0
    refusals: list = field(default_factory=list)
    wrong: list = field(default_factory=list)
    fell_back: bool = False

    @property
    def status(self):
        if self.wrong:
            return "wrong"
        if self.refusals:
            return "partly" if self.passed else "refused"
        if not self.passed:
            return "not exported"
        return "fell back" if self.fell_back else "passed"


class _Converted:
    """A batch's program and recording, or the refusal. A failing batch is split into parts."""

    def __init__(self, samples, keep_64_bit, is_dynamic):
        self.samples, self.keep_64_bit, self.is_dynamic = samples, keep_64_bit, is_dynamic
        self.refusal = self.program = self._parts = None
        self._was_tried = False

    def _convert(self):
        if self._was_tried:
            return
        self._was_tried, samples, was_exported = True, self.samples, False
        inputs = {"tensors": [sample.tensors for sample in samples]}
        converter = TorchConverter(keep_64_bit=self.keep_64_bit)
        has_sizes = self.is_dynamic and any(inputs["tensors"])
        sizes = tree_map(lambda x: [Dim.AUTO] * x.ndim, inputs) if has_sizes else None
        # At other sizes, a sample's indices and other arguments would no longer fit its tensors.
        options = {"converter": converter, "dynamic_shapes": sizes, "other_sizes": False}
        try:
            with quietly():
                case = OpTest(Batch(samples), inputs, **options).export()
                was_exported = True
                self.program, self.recording = case.program, case.recording
        except ConversionError as error:
            self.refusal = str(error)
        except Exception as error:
            if was_exported:
                error.add_note(f"while converting {samples[0]} and {len(samples) - 1} more")
                raise

    @property
    def parts(self):
        size = 1 if len(self.samples) <= 6 or self.refusal else 6
        self._parts = self._parts or [
            _Converted(self.samples[start : start + size], self.keep_64_bit, self.is_dynamic)
            for start in range(0, len(self.samples), size)
        ]
        return self._parts

    async def judge(self, unit, verdict, until_refused):
        if until_refused and verdict.refusals:
            return
        self._convert()
        refusal, wrong = self.refusal, []
        if self.program:
            with TemporaryModelAsset(self.program) as asset:
                replay = Replay(asset, self.recording, unit, with_metrics=False)
                try:
                    wrong = (await replay.run_async()).failures
                except (ExecutionError, InputError) as error:
                    refusal = str(error)
                if not (wrong or refusal):
                    verdict.passed += len(self.samples)
                    verdict.fell_back = verdict.fell_back or _falls_back(replay)
                    return
        if len(self.samples) > 1:
            for part in self.parts:
                await part.judge(unit, verdict, until_refused)
        elif wrong:
            verdict.wrong.append(f"{self.samples[0]}: {wrong[0]}")
        elif refusal:
            verdict.refusals.append(f"{self.samples[0]}: {refusal}")
        else:
            verdict.not_exported += 1


def convert_samples(samples, *, keep_64_bit, is_dynamic=False):
    return [
        _Converted(samples[start : start + BATCH_SIZE], keep_64_bit, is_dynamic)
        for start in range(0, len(samples), BATCH_SIZE)
    ]


async def judge(batches, unit, *, until_refused=False):
    verdict = Verdict()
    for batch in batches:
        await batch.judge(unit, verdict, until_refused)
    return verdict


def _falls_back(replay):
    # On neural_engine, every integer op would.
    return replay.unit in ("cpu", "gpu") and any(p.fallbacks for p in replay.placements)


@contextlib.contextmanager
def quietly():
    """torch prints and logs the whole graph when an export fails."""
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(logging.NOTSET)
