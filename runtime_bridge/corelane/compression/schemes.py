"""From a weight's floats to its codes. A scheme sees the weight, and no calibration data."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from corelane.ir import dtypes
from corelane.ir.builder import Tensor
from corelane.ir.builder.quantization import look_up, shift_scale, stored
from corelane.ir.dtypes import Array, DType
from corelane.units.interpreter.compression import split_blocks

_CHUNK = 1 << 16
"""Elements to work on at a time, so that they stay in the cache."""

_LLOYD_ROUNDS = 100


@dataclass(frozen=True)
class Encoded:
    codes: Array
    parameters: Array
    """The scales, or the table."""

    squared_error: float


@dataclass(frozen=True)
class Linear:
    """Symmetric integers, with a scale for each output channel or for each block of its inputs."""

    dtype: DType
    by_block: bool
    peaks: tuple[float, ...]
    """Where a block's largest weight may land. Each block takes the one that suits it best."""

    def why_not(self, shape: tuple[int, ...], inputs: tuple[int, ...], block: int) -> str | None:
        size = shape[inputs[0]]
        return (
            f"{block} does not divide its {size} inputs" if self.by_block and size % block else None
        )

    def encode(self, weight: Array, inputs: tuple[int, ...], block: int) -> Encoded:
        counts = [1 if axis in inputs else size for axis, size in enumerate(weight.shape)]
        if self.by_block:
            counts[inputs[0]] = weight.shape[inputs[0]] // block
        order = [*range(0, 2 * weight.ndim, 2), *range(1, 2 * weight.ndim, 2)]
        by_block = weight.reshape(split_blocks(weight.shape, counts)[0]).transpose(order)
        rows = by_block.reshape(np.prod(counts), -1)
        parts = np.array_split(rows, min(len(rows), 1 + rows.size // _CHUNK))
        codes, scales, errors = map(np.concatenate, zip(*map(self._fit, parts), strict=True))
        codes = codes.reshape(by_block.shape).transpose(np.argsort(order)).reshape(weight.shape)
        return Encoded(codes.astype(self.dtype), scales.reshape(counts), errors.sum(dtype=float))

    def _fit(self, rows: Array) -> tuple[Array, Array, Array]:
        x, limit = rows.astype(np.float32), 2 ** (dtypes.bits(self.dtype) - 1)
        smallest = float(ml_dtypes.finfo(rows.dtype).smallest_subnormal)

        def attempt(wanted: Array) -> tuple[Array, Array, Array]:
            # The codes must suit the scale as it will be stored.
            scale = np.copysign(np.maximum(np.abs(wanted), smallest), wanted).astype(rows.dtype)
            step = scale.astype(np.float32)[:, None]
            codes = np.clip(np.rint(x / step), -limit, limit - 1)
            noise = codes * step - x
            return codes, scale, np.einsum("ij,ij->i", noise, noise)

        peak = np.take_along_axis(x, np.abs(x).argmax(1)[:, None], 1)[:, 0]
        # There is one more negative code than positive, and a scale's sign can give it to the peak.
        candidates = np.stack([(peak if at < 0 else np.abs(peak)) / at for at in self.peaks], 1)
        best = np.argmin([attempt(scale)[2] for scale in candidates.T], 0)
        codes, scale, errors = attempt(candidates[np.arange(len(x)), best])
        return codes.astype(np.int8), scale, errors

    def build(self, encoded: Encoded, name: str) -> Tensor:
        return shift_scale(stored(encoded.codes, name), stored(encoded.parameters, f"{name}.scale"))


@dataclass(frozen=True)
class Palette:
    """Indices into one table for the whole weight, found by k-means."""

    dtype: DType

    def why_not(self, shape: tuple[int, ...], inputs: tuple[int, ...], block: int) -> None:
        return None

    def encode(self, weight: Array, inputs: tuple[int, ...], block: int) -> Encoded:
        x = weight.astype(np.float32, copy=False).reshape(-1)
        table = _k_means(np.sort(x), 2 ** dtypes.bits(self.dtype)).astype(weight.dtype)
        centers = table.astype(np.float32)
        codes, error = np.empty(x.size, np.uint8), 0.0
        for start in range(0, x.size, _CHUNK):
            part = x[start : start + _CHUNK]
            codes[start : start + _CHUNK] = nearest = np.searchsorted(_borders(centers), part)
            error += float(np.square(centers[nearest] - part).sum())
        lut = table.reshape(*[1] * weight.ndim, -1, 1)
        return Encoded(codes.view(self.dtype).reshape(weight.shape), lut, error)

    def build(self, encoded: Encoded, name: str) -> Tensor:
        return look_up(stored(encoded.codes, name), stored(encoded.parameters, f"{name}.lut"))


def _borders(centers: Array) -> Array:
    return np.asarray((centers[:-1].astype(np.float64) + centers[1:]) / 2)


def _k_means(ordered: Array, count: int) -> Array:
    """Lloyd's algorithm. In sorted numbers a cluster is a run, whose sum is a difference of two."""
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    if distinct.size <= count:
        return np.pad(distinct, (0, count - distinct.size), "edge")
    # The best centers are about as dense as the cube root of the numbers' density.
    density, edges = np.histogram(ordered, 4096)
    mass = np.append(0, np.cumsum(np.cbrt(density)))
    centers = np.interp((np.arange(count) + 0.5) / count * mass[-1], mass, edges)
    sums = np.append(0, np.cumsum(ordered, dtype=np.float64))
    for _ in range(_LLOYD_ROUNDS):
        cuts = np.r_[
            0, np.searchsorted(ordered, _borders(centers).astype(np.float32)), ordered.size
        ]
        sizes = np.diff(cuts)
        centers = np.where(sizes, np.diff(sums[cuts]) / np.maximum(sizes, 1), centers)
    return centers


Scheme = Linear | Palette
BY_NAME: dict[str, Scheme] = {
    "int8": Linear(dtypes.int8, by_block=False, peaks=(127,)),
    "int4": Linear(dtypes.int4, by_block=True, peaks=(-7, -7.5, -8, -8.5, -9, 7, 7.4)),
    **{f"palette{bits}": Palette(dtypes.UNSIGNED_BY_BITS[bits]) for bits in (2, 4, 6, 8)},
}
SCHEMES = tuple(BY_NAME)
