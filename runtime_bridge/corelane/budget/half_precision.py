"""Choose how a program goes to fp16: exact rewrites first, and float32 only where those fail."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from corelane.budget.judge import Score
from corelane.budget.limits import Measure
from corelane.budget.peaks import scales_for
from corelane.compression.float32_ops import is_float32
from corelane.compression.op_names import OpIndex, OpName
from corelane.compression.recipe import Recipe
from corelane.compression.scaling import passes_on_its_range
from corelane.ir import ops
from corelane.ir.module import Module

Trial: TypeAlias = Callable[[Recipe], Score]

_MAX_TRIALS = 60
"""After this many, the ops that are still suspects all stay in float32."""

_MAX_SINGLE_OPS = 24
"""If more ops are kept than this, they stay named by their lines, for all layers alike."""


def choose_scales(
    module: Module,
    start: Recipe,
    peaks: Sequence[float],
    input_peaks: Mapping[str, float],
    trial: Trial,
) -> Recipe:
    """Scale down all that is large. Scale up what is small only if that helps, since a value that
    was small in these calls may not be in others.
    """
    index = OpIndex(module)
    by_op = dict(zip(index.all_ops, peaks, strict=True))

    def scaled(*, small_too: bool) -> Recipe:
        scales: dict[str, float] = {}
        for op, scale in scales_for(by_op, small_too=small_too).items():
            name = str(index.name_of(op))
            scales[name] = max(scale, scales.get(name, 0))
        return replace(
            start, scale=scales, input_scale=scales_for(input_peaks, small_too=small_too)
        )

    safe, both = scaled(small_too=False), scaled(small_too=True)
    return both if both != safe and trial(both).loss < trial(safe).loss / 2 else safe


def choose_float32_ops(
    module: Module, start: Recipe, limits: Mapping[Measure, float], trial: Trial
) -> Recipe:
    """Keep a set of ops of which none can be spared. If no set is enough, keep them all."""
    index, count = OpIndex(module), 0

    def is_enough(names: list[str]) -> bool:
        nonlocal count
        count += 1
        return count <= _MAX_TRIALS and not trial(replace(start, keep=names)).shortfalls(limits)

    suspects = [
        op
        for op in index.all_ops
        if any(map(is_float32, (*op.operands, *op.results)))
        and (isinstance(op, ops.GatherNd) or not (op.operands and passes_on_its_range(op)))
    ]
    # Earlier suspects are preferred, and a layer in float32 costs the most.
    suspects.sort(
        key=lambda op: isinstance(op, ops.Matmul | ops.Conv | ops.ConvTranspose | ops.GatherNd)
    )
    lines = list(dict.fromkeys(str(OpName.of(op, in_any_layer=True)) for op in suspects))
    if not (lines and is_enough(lines)):
        return replace(start, keep=lines)
    lines = _needed([], lines, is_enough)
    kept = {op for name in lines for op in index.select(OpName.parse(name))}
    if len(lines) < len(kept) <= _MAX_SINGLE_OPS:
        singles = list(dict.fromkeys(str(index.name_of(op)) for op in index.all_ops if op in kept))
        lines = fewer if (fewer := _needed([], singles, is_enough)) != singles else lines
    return replace(start, keep=lines)


def _needed(
    certain: list[str], suspects: list[str], is_enough: Callable[[list[str]], bool]
) -> list[str]:
    """Junker's QuickXplain. `certain` is not enough alone, and is with all the `suspects`."""
    if len(suspects) == 1:
        return suspects
    first, second = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
    if is_enough(certain + first):
        return _needed(certain, first, is_enough)
    second = _needed(certain + first, second, is_enough)
    if is_enough(certain + second):
        return second
    return _needed(certain + second, first, is_enough) + second
