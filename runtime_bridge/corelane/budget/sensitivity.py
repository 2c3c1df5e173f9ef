"""For each weight, the size of each form and the loss that it would cause.

A form's error in the weight's own layer is cheap to estimate. The loss at the outputs is about
proportional to that error, so one measurement for each weight gives the loss of all its forms.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from corelane.budget.allocation import Option
from corelane.budget.checkpoints import Checkpoints
from corelane.budget.limits import Budget
from corelane.budget.probe import Probe
from corelane.compression.compressor import Compressor, Narrowed, Progress, tracked
from corelane.compression.forms import BLOCK_SIZE, Encoder, Form, stored_bytes
from corelane.compression.quantization import MIN_SIZE
from corelane.compression.rotation import rotation_block
from corelane.compression.samples import Sample
from corelane.compression.splitting import can_split
from corelane.compression.weights import LayerWeight, find_weights, table_reason
from corelane.ir import ops
from corelane.ir.module import Module

_LARGE_BLOCK = 128
_SAMPLED_ROWS = 48
_PROBED_BITS = 4

_ROTATION_PENALTY = 1.05
"""A rotation adds ops, so it must lower the loss by this factor."""

_MIN_OUTPUTS_PER_BLOCK = 3
"""With fewer, rotating the inputs would add over a third to the layer's arithmetic."""

_MIN_SPLIT_SHARE, _MIN_SPLIT_ROWS, _SPLIT_DIVISORS = 0.1, 4096, (16, 4)

_GRAPH_BYTES = 400
"""About what the ops of a compressed weight add to the asset, and again those of a rotation."""

_PROBING_WORK, _MAX_PROBED_CALLS, _ROWS_PER_READ = 4e12, 32, 4
"""Multiply-adds for all probes together, and the rows that take as long as reading a weight."""


def choose_splits(module: Module) -> dict[str, list[int]]:
    """For each embedding that is a large share of the weights."""
    weights = find_weights(module)
    large = _MIN_SPLIT_SHARE * sum(weight.size for weight in weights)
    return {
        weight.name: [weight.shape[0] // divisor for divisor in _SPLIT_DIVISORS]
        for weight in weights
        if weight.size >= large
        and weight.shape[0] >= _MIN_SPLIT_ROWS
        and any(isinstance(layer.op, ops.GatherNd) for layer in weight.layers)
        and can_split(weight)
        and not table_reason(module, weight)
    }


@dataclass
class Sensitivities:
    compressor: Compressor
    narrowed: Narrowed
    samples: Sequence[Sample]
    calibration_calls: int
    budget: Budget
    schemes: Collection[str]
    may_rotate: bool
    checkpoints: Checkpoints

    @cached_property
    def weights(self) -> dict[str, LayerWeight]:
        """Those that may be compressed."""
        module = self.narrowed.module
        return {
            name: weight
            for name, weight in self.narrowed.weights_of(module).items()
            if weight.size >= MIN_SIZE
            and name in self.compressor.stable.resources
            and not table_reason(module, weight)
        }

    def options(self, progress: Progress | None) -> dict[str, list[Option]]:
        shapes = Counter(weight.shape for weight in self.weights.values())
        options = {}
        for name in tracked(list(self.weights), "Measuring each weight", progress):
            weight = self.weights[name]
            forms = list(self._forms(weight, calibrate=name in self.compressor.moments))
            sizes = [stored_bytes(weight, form, sharers=shapes[weight.shape]) for form in forms]
            key = name, weight.dtype.name, forms, self.budget.has_logits, list(self.budget.outputs)
            losses = self.checkpoints.remember(key, partial(self._losses, name, forms, sizes))
            options[name] = [Option(None, weight.size * weight.dtype.itemsize, 0, 0)] + [
                Option(form, size + _GRAPH_BYTES * (1 + form.rotate), loss, _cost(form, loss))
                for form, size, loss in zip(forms, sizes, losses, strict=True)
                if math.isfinite(loss)
            ]
        return options

    def _forms(self, weight: LayerWeight, *, calibrate: bool) -> Iterator[Form]:
        outputs = weight.size // weight.shape[weight.inputs[0]]
        is_cheap = outputs >= _MIN_OUTPUTS_PER_BLOCK * (rotation_block(weight) or 1)
        for rotate in (False, True)[: 1 + (self.may_rotate and is_cheap)]:
            for scheme in self.schemes:
                form = partial(Form, scheme, rotate=rotate, calibrate=calibrate)
                if form().has_blocks:
                    width = weight.shape[weight.inputs[0]]
                    large = width if rotate or width % _LARGE_BLOCK else _LARGE_BLOCK
                    candidates = [form(size) for size in sorted({BLOCK_SIZE, large})]
                else:
                    candidates = [form(channel_scales=scheme.startswith("palette"))]
                yield from (x for x in candidates if not x.why_unsuited(weight))

    def _losses(self, name: str, forms: list[Form], sizes: list[float]) -> list[float]:
        module, weight = self.narrowed.module, self.weights[name]
        encoder = self.compressor.encoder(module, name, weight, calibrate=True)
        errors = _errors(encoder, weight, forms)
        if not (lossy := [index for index, error in enumerate(errors) if error]):
            return errors
        # The form that is likeliest to be chosen, as each further bit leaves a quarter of an error.
        bits = [8 * size / weight.size for size in sizes]
        probed = min(
            lossy, key=lambda i: (abs(int(bits[i]) - _PROBED_BITS), errors[i] * 4 ** bits[i])
        )
        form, error = forms[probed], errors[probed]
        encoded = self.compressor.encode(module, name, weight, form, encoder)
        # No change at all means that these calls do not use the weight, though others may.
        loss = self._probe.loss_with(name, encoded.decode(weight)) or math.inf
        return [loss * x / error for x in errors]

    @cached_property
    def _probe(self) -> Probe:
        rows = {
            name: x.count / self.calibration_calls for name, x in self.compressor.moments.items()
        }
        count = _probed_count(self.weights, rows)
        firsts = {sample.function: at for at, sample in reversed(list(enumerate(self.samples)))}
        samples = self.samples[: max(count, *(at + 1 for at in firsts.values()))]
        return Probe(self.compressor.stable, self.weights, samples, self.budget)


def _errors(encoder: Encoder, weight: LayerWeight, forms: list[Form]) -> list[float]:
    errors = {form: encoder.estimate_error(form, _SAMPLED_ROWS) for form in forms}
    # A sample misses the rare outliers that hurt one table most, unless they are rotated away.
    if plain := [
        form for form in forms if form.channel_scales and not form.rotate and errors[form]
    ]:
        typical = plain[len(plain) * 2 // 3]
        correction = encoder.estimate_error(typical, weight.size) / errors[typical]
        errors |= {form: errors[form] * correction for form in plain}
    return list(errors.values())


def _cost(form: Form, loss: float) -> float:
    return loss * _ROTATION_PENALTY if form.rotate else loss


def _probed_count(weights: Mapping[str, LayerWeight], rows: Mapping[str, float]) -> int:
    work = sum(x.size * (rows.get(name, 0) + _ROWS_PER_READ) for name, x in weights.items())
    return min(int(_PROBING_WORK / work / len(weights)), _MAX_PROBED_CALLS)
