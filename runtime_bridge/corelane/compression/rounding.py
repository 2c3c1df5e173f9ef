"""Round a matrix to a grid: to the nearest level, or with error feedback.

A layer's squared error is `e @ moments @ e` for each row `e` of rounding errors, where `moments` is
the mean of `outer(x, x)` over its inputs. Error feedback (GPTQ) rounds one column at a time, and
moves the later columns to cancel as much of that column's error as the inputs' correlation allows.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from corelane.compression.schemes import Grid, row_chunks
from corelane.ir.dtypes import Array

_BLOCK = 32
"""The number of columns that get the feedback from all earlier ones in one product."""

_FEEDBACK_CHUNK = 1 << 22
_SCALE_FACTORS = 0.95, 1.05, 1.12


@dataclass(frozen=True)
class Feedback:
    """The moments as `gains.T @ diag(importance) @ gains`, with the columns in `order`."""

    order: Array
    gains: Array
    """Unit lower triangular: how much of each earlier column's error to add to a column."""

    importance: Array
    """For each column in its original place: the cost of the error that cannot be cancelled."""

    @classmethod
    def of(cls, moments: Array) -> Self:
        """The moments must be positive definite."""
        # The columns with the largest inputs go first, while most columns can still make up.
        order = np.argsort(-moments.diagonal().astype(np.float32), kind="stable")
        factor = np.linalg.cholesky(moments[np.ix_(order[::-1], order[::-1])])[::-1, ::-1]
        importance = np.empty(len(order))
        importance[order] = factor.diagonal() ** 2
        return cls(order, np.ascontiguousarray((factor / factor.diagonal()).T), importance)


@dataclass(frozen=True)
class Rounded:
    codes: Array
    errors: Array
    """Each row's squared error: that of its elements, or with feedback, of the layer's output."""


def round_matrix(matrix: Array, grid: Grid, feedback: Feedback | None) -> Rounded:
    codes, errors = np.empty(matrix.shape, np.uint8), np.empty(len(matrix))
    for rows in row_chunks(matrix, _FEEDBACK_CHUNK) if feedback else row_chunks(matrix):
        columns = matrix[rows].T.astype(float, "C")
        part = (
            _with_feedback(columns, grid, rows, feedback)
            if feedback
            else _to_nearest(columns, grid, rows)
        )
        codes[rows], errors[rows] = part.codes.T, part.errors
    return Rounded(codes if grid.tables is not None else codes.view(np.int8), errors)


def with_best_scales(matrix: Array, grid: Grid, feedback: Feedback) -> tuple[Grid, Rounded]:
    """Try each row at several scales. Feedback makes its error almost a random draw for each."""
    assert grid.scales is not None
    best, scales = round_matrix(matrix, grid, feedback), grid.scales.copy()
    for factor in _SCALE_FACTORS:
        other = grid.scaled(factor)
        rounded = round_matrix(matrix, other, feedback)
        is_better = rounded.errors.astype(np.float32) < best.errors.astype(np.float32)
        for kept, new in (
            (best.codes, rounded.codes),
            (best.errors, rounded.errors),
            (scales, other.scales),
        ):
            kept[is_better] = np.asarray(new)[is_better]
    return replace(grid, scales=scales), best


def _to_nearest(columns: Array, grid: Grid, rows: slice) -> Rounded:
    steps = grid.steps(rows, len(columns))
    codes, levels = grid.nearest(rows)(columns / steps)
    return Rounded(codes.astype(np.int16), np.square(columns - levels * steps).sum(0))


def _with_feedback(columns: Array, grid: Grid, rows: slice, feedback: Feedback) -> Rounded:
    steps, nearest = grid.steps(rows, len(columns)), grid.nearest(rows)
    gains, order = feedback.gains, feedback.order.tolist()
    codes = np.empty(columns.shape, np.int16)
    errors = columns[order]  # Each becomes its error once it is rounded.
    totals = np.zeros(columns.shape[1])
    for start in range(0, len(order), _BLOCK):
        block = slice(start, start + _BLOCK)
        targets = errors[block] + gains[block, :start] @ errors[:start]
        for at, (target, column) in enumerate(zip(targets, order[block], strict=True), start):
            target += gains[at, start:at] @ errors[start:at]  # noqa: PLW2901 (a view of `targets`)
            codes[column], levels = nearest(target / steps[column])
            errors[at] -= levels * steps[column]
        misses = targets - columns[order[block]] + errors[block]
        totals += feedback.importance[order[block]] @ np.square(misses)
    return Rounded(codes, totals)
