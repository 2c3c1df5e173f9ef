"""The schemes that store a float weight as integer codes, and the grids that they round to.

A weight is a matrix here, with a row for each output channel. All arithmetic is in float64, whose
last bits, which vary with the processor, are far too small to change a code.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import ml_dtypes
import numpy as np

from corelane.ir import dtypes
from corelane.ir.dtypes import Array, DType

Nearest: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""The codes and the levels nearest to values that are divided by their scales already.

The last axis of the values runs over the rows of the matrix.
"""

_CHUNK = 1 << 15
"""The number of elements to process at a time, so that they stay in the CPU cache."""

_WEIGHTS_PER_ENTRY = 256
"""The minimum, so that tables add at most an eighth of a bit to each weight."""

_LLOYD_ROUNDS = 16


@dataclass(frozen=True)
class Layout:
    """The number of parameters that a scheme stores beside a matrix's codes."""

    scales_per_row: int
    tables: int


@dataclass(frozen=True)
class Grid:
    """The values that a matrix's elements may take: a level, times the scale of their block."""

    dtype: DType
    """That of the codes."""

    rows: int
    scales: Array | None
    """(rows, blocks), if there are any."""

    tables: Array | None = None
    """The levels of each group of rows, as (groups, entries). Without tables, a code is a level."""

    def scaled(self, factor: float) -> "Grid":
        assert self.scales is not None
        wanted = self.scales.astype(float) * factor
        return replace(self, scales=_storable(wanted, self.scales.dtype, 1))

    def steps(self, rows: slice, columns: int) -> Array:
        """The scale of each element of these rows, as (columns, rows)."""
        scales = np.ones((1, 1)) if self.scales is None else self.scales[rows].T.astype(float, "C")
        if len(scales) == 1:
            return np.broadcast_to(scales, (columns, scales.shape[1]))
        return np.repeat(scales, columns // len(scales), 0)

    def nearest(self, rows: slice) -> Nearest:
        if self.tables is None:
            limit = 2 ** (dtypes.bits(self.dtype) - 1)
            return lambda x: (codes := np.rint(x).clip(-limit, limit - 1), codes)
        groups = np.arange(self.rows)[rows] // (self.rows // len(self.tables))
        tables = self.tables[groups[0] : groups[-1] + 1].astype(float)
        levels, entries = tables.reshape(-1), tables.shape[1]
        if len(tables) == 1:
            borders = _borders(levels)
            return lambda x: (codes := borders.searchsorted(x), levels[codes])
        # Move the tables apart, so that one search serves them all.
        reach = np.abs(levels).max() or 1
        shifts = 8 * reach * np.arange(len(tables))
        apart, own = _borders((tables + shifts[:, None]).reshape(-1)), shifts[groups - groups[0]]

        def search(x: Array) -> tuple[Array, Array]:
            found = apart.searchsorted(x.clip(-reach, reach) + own)
            return found % entries, levels[found]

        return search


@dataclass(frozen=True)
class Linear:
    """Symmetric integers, with a scale for each output channel or for each block of its inputs."""

    dtype: DType
    by_block: bool
    peaks: tuple[float, ...]
    """The candidate codes for a block's largest weight. Each block uses the one with least error.

    Clipping the largest weight further lowers the squared error, but makes models less accurate.
    """

    def fit(self, matrix: Array, layout: Layout, stored: DType, importance: Array) -> Grid:
        """`importance` weighs the squared error of each column."""
        weights = importance.reshape(layout.scales_per_row, -1)
        scales = [
            self._scales(matrix[rows].astype(float).reshape(-1, *weights.shape), stored, weights)
            for rows in row_chunks(matrix)
        ]
        return Grid(self.dtype, len(matrix), np.concatenate(scales))

    def _scales(self, blocks: Array, stored: DType, weights: Array) -> Array:
        limit = 2 ** (dtypes.bits(self.dtype) - 1)

        def error(scales: Array) -> Array:
            noise = blocks / (steps := scales.astype(float))
            noise -= np.rint(noise).clip(-limit, limit - 1)
            return np.asarray(
                np.einsum("rbi,rbi,bi->rb", noise, noise, weights) * steps[..., 0] ** 2
            )

        peak = np.take_along_axis(blocks, np.abs(blocks).argmax(-1, keepdims=True), -1)
        # There is one more negative code than positive; a negative scale gives it to the peak.
        wanted = np.stack([(peak if at < 0 else np.abs(peak)) / at for at in self.peaks])
        candidates = _storable(wanted, stored, limit)
        if len(candidates) == 1:
            return np.asarray(candidates[0, ..., 0])
        # Equal errors, as of 7 and -7, must not be told apart by their last bits.
        best = np.argmin([error(scales).astype(np.float32) for scales in candidates], 0)
        return np.asarray(np.take_along_axis(candidates[..., 0], best[None], 0)[0])


@dataclass(frozen=True)
class Palette:
    """Indices into k-means tables: one for each group of output channels, or one with scales."""

    dtype: DType

    def table_count(self, size: int, channels: int) -> int:
        """As many as are cheap, for a weight of this size and with no scales."""
        most = size // (2 ** dtypes.bits(self.dtype) * _WEIGHTS_PER_ENTRY)
        return max(n for n in range(1, min(channels, most or 1) + 1) if channels % n == 0)

    def fit(self, matrix: Array, layout: Layout, stored: DType, importance: Array) -> Grid:
        scales, entries = None, 2 ** dtypes.bits(self.dtype)
        if layout.scales_per_row:
            squares = np.einsum("ij,ij->i", matrix, matrix, dtype=float, casting="unsafe")
            scales = _storable(np.sqrt(squares / matrix.shape[1])[:, None], stored, 1)
            matrix = matrix / scales.astype(float)
        groups = np.sort(matrix.astype(np.float32).reshape(layout.tables, -1))
        tables = np.array([_k_means(group, entries) for group in groups]).astype(stored)
        return Grid(self.dtype, len(matrix), scales, tables)


def row_chunks(matrix: Array, size: int = _CHUNK) -> Iterator[slice]:
    """Runs of rows that have about `size` elements."""
    step = max(1, size // matrix.shape[1])
    return (slice(start, start + step) for start in range(0, len(matrix), step))


def _storable(scales: Array, dtype: DType, largest_level: float) -> Array:
    """Scales that are not zero, and that no level overflows with."""
    floats = ml_dtypes.finfo(dtype)
    bounds = float(floats.smallest_subnormal), float(floats.max) / largest_level
    return np.asarray(np.copysign(np.clip(np.abs(scales), *bounds), scales).astype(dtype))


def _borders(centers: Array) -> Array:
    return np.asarray(centers[:-1] / 2 + centers[1:] / 2)


def _k_means(ordered: Array, count: int) -> Array:
    """Lloyd's algorithm on sorted numbers, where clusters are runs and prefix sums give means."""
    x = ordered.astype(np.float64)
    gaps = np.diff(x, prepend=x[0])
    if np.count_nonzero(gaps) < count:
        return np.pad(distinct := np.unique(x), (0, count - distinct.size), "edge")
    # The optimal density of centers is about the cube root of the data's density.
    mass = np.cumsum(np.cbrt(gaps * gaps))
    centers = np.interp((np.arange(count) + 0.5) / count * mass[-1], mass, x)
    sums, cuts = np.append(0, np.cumsum(x)), np.append(np.zeros(count, int), x.size)
    for _ in range(_LLOYD_ROUNDS):
        cuts[1:-1] = x.searchsorted(_borders(centers))
        sizes = cuts[1:] - cuts[:-1]
        np.divide(sums[cuts[1:]] - sums[cuts[:-1]], sizes, out=centers, where=sizes > 0)
    return np.asarray(centers)


BY_NAME: dict[str, Linear | Palette] = {
    "int8": Linear(dtypes.int8, by_block=False, peaks=(127,)),
    "int4": Linear(dtypes.int4, by_block=True, peaks=(-7, -7.25, -7.5, -7.75, -8, -8.25, 7, 7.2)),
    **{f"palette{bits}": Palette(dtype) for bits, dtype in dtypes.UNSIGNED_BY_BITS.items()},
}
SCHEMES = tuple(BY_NAME)
