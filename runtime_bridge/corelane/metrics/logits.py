"""How far the choices that one tensor of logits makes are from another's, along the last axis."""

from collections.abc import Iterator

import numpy as np

from corelane.ir import dtypes
from corelane.ir.dtypes import Array

_CHUNK = 1 << 16


def same_choices(actual: Array, expected: Array) -> Array:
    """For each row, whether its largest element is the same one. Integers are choices already."""
    if expected.dtype not in dtypes.FLOAT:
        return np.ravel(actual == expected)
    return np.concatenate(
        [
            (x.argmax(1) == y.argmax(1)) & (np.isnan(x).any(1) == np.isnan(y).any(1))
            for x, y in _rows(actual, expected)
        ]
    )


def divergences(actual: Array, expected: Array) -> Array:
    """For each row, the KL divergence of its softmax from the expected one, in nats."""
    parts = []
    with np.errstate(all="ignore"):
        for x, y in _rows(actual, expected):
            logs, wanted = _log_softmax(x), _log_softmax(y)
            # Each term is at least 0, so that small divergences are not lost in the sum.
            gap, share = logs - wanted, np.exp(wanted)
            terms = np.where(share > 0, share * (np.expm1(np.minimum(gap, 80)) - gap), np.exp(logs))
            sums = np.nan_to_num(terms.sum(1, dtype=float), nan=np.inf, posinf=np.inf)
            parts.append(sums[~np.isnan(wanted[:, 0])])
    return np.concatenate(parts)


def _rows(*tensors: Array) -> Iterator[list[Array]]:
    """Runs of rows. A lone logit stands for two classes, with 0 for the other."""
    width = max((1, *tensors[0].shape[-1:]))
    matrices = [x.reshape(-1, width) for x in tensors]
    step = max(1, _CHUNK // width)
    for start in range(0, max(len(matrices[0]), 1), step):
        runs = [x[start : start + step].astype(np.float32, copy=False) for x in matrices]
        yield runs if width > 1 else [np.pad(x, ((0, 0), (1, 0))) for x in runs]


def _log_softmax(x: Array) -> Array:
    shifted = x - x.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))
