"""The largest magnitude of each value on real calls, and the scales that would make it fit fp16."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.compression.float32_ops import ELEMENTWISE, is_float32
from corelane.compression.masks import is_attention_mask
from corelane.compression.observing import Watcher
from corelane.compression.op_names import OpIndex
from corelane.compression.samples import Sample
from corelane.compression.scaling import passes_on_its_range
from corelane.ir import dtypes, ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.metrics.signal_to_noise import HIGHEST_SENTINEL

K = TypeVar("K")

_FP16_MAX = float(np.finfo(np.float16).max)
_LARGE = 2.0**14
"""A larger peak is scaled below half of this. Other calls may reach four times as much before the
Neural Engine's products overflow, at 32,768."""

_SMALL = 2.0**-12
"""Under such a peak most elements are subnormal, and so have lost digits."""


class PeakMeter:
    """Watches the ops of a module's entry points, for `observe`."""

    def __init__(self, module: Module) -> None:
        self._positions = {op: at for at, op in enumerate(OpIndex(module).all_ops)}
        self._scores = _scores(module)
        self.peaks = [0.0] * len(self._positions)
        """For each of `OpIndex.all_ops`. It is 0 for an op that needs no scale of its own."""

    def __call__(self, calls: tuple[ops.Op, ...], op: ops.Op) -> Watcher | None:
        if op not in self._positions or not any(map(is_float32, op.results)):
            return None
        is_passive = passes_on_its_range(op) or isinstance(op, ops.Decompress)
        return None if is_passive else partial(self._add, op)

    def _add(self, op: ops.Op, _: Sequence[Array], results: Sequence[Array]) -> None:
        found = (_peak(x, are_scores=op.result in self._scores) for x in results)
        self.peaks[self._positions[op]] = max(self.peaks[self._positions[op]], *found)


def input_peaks(module: Module, samples: Iterable[Sample]) -> dict[str, float]:
    scores, peaks = _scores(module), dict[str, float]()
    for sample in samples:
        graph = module.graphs[sample.function]
        for name, value in zip(graph.header.argument_names, graph.body.args, strict=True):
            if name in sample.inputs and is_float32(value):
                peak = _peak(sample.inputs[name], are_scores=value in scores)
                peaks[name] = max(peaks.get(name, 0), peak)
    return peaks


def _scores(module: Module) -> set[SSAValue]:
    """What a softmax or an attention mask is made from elementwise, and so may hold a mask."""
    found: set[SSAValue] = set()
    for op in reversed(OpIndex(module).all_ops):
        is_elementwise = isinstance(op, ELEMENTWISE) or passes_on_its_range(op)
        if isinstance(op, ops.Softmax) or (is_elementwise and op.result in found):
            found.update(op.operands)
        found.update(x for index, x in enumerate(op.operands) if is_attention_mask(op, index))
    return {x for x in found if isinstance(x.owner, Block | ELEMENTWISE)}


def _peak(values: Array, *, are_scores: bool) -> float:
    """A mask's fill value is left out: it is clamped, or it is a constant that fits already."""
    if values.dtype not in (dtypes.float32, dtypes.float64):
        return 0.0
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    if not (low > HIGHEST_SENTINEL and high < math.inf):
        counts = (values > HIGHEST_SENTINEL) & np.isfinite(values)
        return _peak(values[counts], are_scores=are_scores)
    return max(min(-low, _LARGE) if are_scores and low >= -_FP16_MAX else -low, high)


def scales_for(peaks: Mapping[K, float], *, small_too: bool) -> dict[K, float]:
    """Powers of four, so that a square root of one is exact."""
    scales = {}
    for key, peak in peaks.items():
        if peak > _LARGE:
            scales[key] = 4 ** math.ceil(math.log(2 * peak / _LARGE, 4))
        elif small_too and 0 < peak < _SMALL:
            scales[key] = 4.0 ** max(math.ceil(math.log(peak, 4)), -40)
    return {key: min(scale, 2**62) for key, scale in scales.items()}
