"""The second moments of each layer's inputs on real calls, which calibrated rounding uses."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from corelane.compression.observing import Watcher
from corelane.compression.weights import LayerWeight, Reader, find_weights
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.passes.rewrite import setting
from corelane.reference.windows import taps

MAX_COLUMNS = 8192
"""A wider layer is not calibrated, since its moments would take too much memory."""

_BATCH = 256
"""Rows are collected until there are this many, since a product of a few would be slow."""

_MIN_DAMPING, _DAMPING_PER_COLUMN = 0.003, 0.1
_LOOK_UP_SHARE = 0.1
"""How much the error of a tied embedding's rows counts, beside that of its product."""


@dataclass(frozen=True)
class Moments:
    """The mean of `outer(x, x)` over the input vectors of the layers that use one weight."""

    mean: Array
    count: int

    def for_rounding(self, weight: LayerWeight) -> Array:
        """Damped toward the diagonal, more so if few inputs were seen, to suit other inputs too."""
        moments = self.mean.astype(float)
        powers = moments.diagonal()
        damping = _MIN_DAMPING + _DAMPING_PER_COLUMN * len(powers) / self.count
        extra = damping * (powers + np.median(powers[powers > 0]))
        if not all(map(_has_moments, weight.layers)):
            extra += _LOOK_UP_SHARE * powers.mean()
        return np.asarray(moments + np.diag(extra))


class MomentMeter:
    """Watches the layers of a module, for `observe`."""

    def __init__(self, module: Module) -> None:
        # Layers with the same input, such as the three of an attention, share its moments.
        sharing: dict[object, list[tuple[str, Reader]]] = defaultdict(list)
        for weight in find_weights(module):
            for layer in weight.layers if weight.columns <= MAX_COLUMNS else ():
                if _has_moments(layer) and layer.inputs == weight.inputs:
                    sharing[_source(layer)].append((weight.name, layer))
        self._sums: dict[frozenset[str], _Sum] = defaultdict(_Sum)
        self._watchers: dict[object, Watcher] = {}
        for group in sharing.values():
            names, (layer, *_) = zip(*group, strict=True)
            self._watchers[layer.calls, layer.op] = partial(self._sums[frozenset(names)].add, layer)

    def __call__(self, calls: tuple[ops.Op, ...], op: ops.Op) -> Watcher | None:
        # A weight may be a constant of a composite's body, so that outer calls do not matter.
        keys = ((calls[start:], op) for start in range(len(calls) + 1))
        return next((self._watchers[key] for key in keys if key in self._watchers), None)

    def by_weight(self) -> dict[str, Moments]:
        """An embedding has none, and nor has a weight that no call reached with finite inputs."""
        parts: dict[str, tuple[_Sum, ...]] = defaultdict(tuple)
        for names, part in self._sums.items():
            part.flush()
            for name in names if part.count else ():
                parts[name] += (part,)
        moments = {}
        for group in set(parts.values()):
            count = sum(part.count for part in group)
            with np.errstate(over="ignore"):
                mean = np.asarray(sum(part.total for part in group) / count, np.float32)
            if np.isfinite(mean).all() and mean.any():
                moments[group] = Moments(mean, count)
        return {name: moments[group] for name, group in sorted(parts.items()) if group in moments}


def _has_moments(layer: Reader) -> bool:
    op = layer.op
    if isinstance(op, ops.Conv):
        return layer.is_whole and setting(op, "groups") == 1
    return layer.is_whole and isinstance(op, ops.Matmul)


def _source(layer: Reader) -> tuple[object, SSAValue, object]:
    """Layers with an equal source have equal input vectors."""
    op = layer.op
    return (
        layer.calls,
        op.operands[1 - layer.operand],
        op if isinstance(op, ops.Conv) else layer.operand,
    )


def _input_vectors(layer: Reader, operands: Sequence[Array]) -> Array:
    x = operands[1 - layer.operand]
    if isinstance(op := layer.op, ops.Conv):
        window = operands[1].shape[2:]
        patches = np.stack(
            list(taps(x, window, setting(op, "stride"), setting(op, "dilation"))), -1
        )
        return np.moveaxis(patches, 1, -2).reshape(-1, math.prod(operands[1].shape[1:]))
    x = x if layer.operand else x.swapaxes(-1, -2)
    return x.reshape(-1, x.shape[-1])


class _Sum:
    def __init__(self) -> None:
        self.total: Array = np.zeros(())
        self.count = 0
        self._waiting: list[Array] = []

    def add(self, layer: Reader, operands: Sequence[Array], _: Sequence[Array]) -> None:
        self._waiting.append(_input_vectors(layer, operands).astype(float))
        if sum(map(len, self._waiting)) >= _BATCH:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            rows = rows[np.isfinite(rows).all(1)]
            product = rows.T @ rows
            product += self.total
            self.total, self.count = product, self.count + len(rows)
