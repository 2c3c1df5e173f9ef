"""Fourier transforms as matrix products and butterflies, since the IR has no FFT op."""

import math
from collections.abc import Sequence

import numpy as np

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder import Size, Tensor
from corelane_torch.lowerings.common import by_parts
from corelane_torch.lowerings.matmul import matmul
from corelane_torch.lowerings.registry import aten, lowers, prims

_MAX_DIRECT_LENGTH = 512
"""Longer transforms are split by a factor of their length, to keep the matrices small."""

_MAX_DIRECT_PRIME = 4096
_MAX_CHIRP_LENGTH = 2**22

_Parts = tuple[Tensor, Tensor | None]
"""Real and imaginary parts; the latter is `None` for real data."""

_Complex = tuple[Tensor, Tensor]


def _roots(rows: int, columns: int, length: int, forward: bool) -> _Complex:
    turns = np.outer(np.arange(rows), np.arange(columns)) % length / length
    roots = np.exp((-2j if forward else 2j) * np.pi * turns)
    # The rounding error of pi leaves 1e-16 where the value should be 0.
    roots = roots.round(15)
    return b.constant(roots.real, np.float32), b.constant(roots.imag, np.float32)


def _roots_at_run_time(powers: Tensor, length: Size, forward: bool) -> _Complex:
    """Powers, from 0 to `length`, of the root of unity. Quarter turns are exact."""
    turns = powers.astype(dtypes.float32) / b.asarray(length, dtypes.float32)

    halves = b.rint(2 * turns)
    sign, rest = 1 - 2 * (halves == 1).astype(dtypes.float32), 2 * turns - halves
    cos, sin = b.sin((0.5 - abs(rest)) * math.pi), b.sin(rest * (-math.pi if forward else math.pi))
    return cos * sign, sin * sign


def _times(z: _Parts, w: _Complex) -> _Complex:
    (real, imag), (cos, sin) = z, w
    if imag is None:
        return real * cos, real * sin
    return real * cos - imag * sin, real * sin + imag * cos


def _times_matrix(z: _Parts, matrix: _Complex) -> _Complex:
    (real, imag), (cos, sin) = z, matrix
    if imag is None:
        return matmul(real, cos), matmul(real, sin)
    return matmul(real, cos) - matmul(imag, sin), matmul(real, sin) + matmul(imag, cos)


def _butterflies(z: _Complex, forward: bool) -> _Complex:
    """Stockham's transform of each row of a matrix, whose width is a power of two."""
    rows, length = b.sizes(z[0])

    def merge_pairs(real: Tensor, imag: Tensor, done: Tensor) -> list[Tensor]:
        parts = [b.reshape(x, [rows, done, 2, length // (2 * done)]) for x in (real, imag)]
        twiddles = _roots_at_run_time(b.arange(done)[:, None], 2 * done, forward)
        odds = _times((parts[0][:, :, 1], parts[1][:, :, 1]), twiddles)
        merged = (
            b.concatenate([part[:, :, 0] + odd, part[:, :, 0] - odd], 1)
            for part, odd in zip(parts, odds, strict=True)
        )
        return [*(b.reshape(x, [rows, length]) for x in merged), 2 * done]

    real, imag, _ = b.while_loop(lambda *v: v[2] < length, merge_pairs, [*z, b.as_index(1)])
    return real, imag


def _squares_modulo(k: Tensor, modulus: Size) -> Tensor:
    """`k * k % modulus`, one byte of `k` at a time so that int32 does not overflow."""
    total = k * (k // 2**16) % modulus
    for byte in (k // 2**8 % 2**8, k % 2**8):
        total = (total * 2**8 % modulus + k * byte) % modulus
    return total


def _chirp_transform(z: _Parts, forward: bool) -> _Complex:
    """Bluestein's algorithm: a transform of any length is a convolution with a chirp."""
    *batch, length = b.sizes(z[0])
    b.require(length <= _MAX_CHIRP_LENGTH, f"the transform is longer than {_MAX_CHIRP_LENGTH}")
    powers = b.constant(2 ** np.arange(24), dtypes.int32)
    width = b.amin(b.where(powers < 2 * length, 2**23, powers))
    cos, sin = _roots_at_run_time(
        _squares_modulo(b.arange(length), 2 * length), 2 * length, forward
    )

    def with_kernel_row(signal: Tensor, kernel: Tensor) -> Tensor:
        rows = b.pad(b.reshape(signal, [b.product(batch), length]), [(0, width - length)])
        wrapped = [b.pad(kernel, [(0, width - 2 * length + 1)]), b.flip(kernel[1:], 0)]
        return b.concatenate([rows, b.concatenate(wrapped)[None]])

    real, imag = map(with_kernel_row, _times(z, (cos, sin)), (cos, -sin))
    real, imag = _butterflies((real, imag), True)
    scale = width.astype(dtypes.float32)
    product = _times((real[:-1], imag[:-1]), (real[-1] / scale, imag[-1] / scale))
    real, imag = (b.reshape(x[:, :length], [*batch, length]) for x in _butterflies(product, False))
    return _times((real, imag), (cos, sin))


def _transform_dynamic(z: _Parts, length: Tensor, forward: bool) -> _Complex:
    def direct() -> _Complex:
        k = b.arange(length)
        roots, powers = _roots_at_run_time(k, length, forward), k[:, None] * k % length
        return _times_matrix(z, (b.take(roots[0], powers, 0), b.take(roots[1], powers, 0)))

    real, imag = b.cond(length > _MAX_DIRECT_LENGTH, lambda: _chirp_transform(z, forward), direct)
    return real, imag


def _transform(z: _Parts, forward: bool) -> _Complex:
    """The unscaled transform along the last axis."""
    real, imag = z
    length = b.size(real, -1)
    if isinstance(length, Tensor):
        return _transform_dynamic(z, length, forward)
    short = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
    if short == 1 and length > _MAX_DIRECT_PRIME:
        return _chirp_transform(z, forward)
    if length <= _MAX_DIRECT_LENGTH or short == 1:
        return _times_matrix(z, _roots(length, length, length, forward))

    def folded(part: Tensor) -> Tensor:
        return b.swapaxes(b.reshape(part, [*b.sizes(part)[:-1], short, length // short]), -1, -2)

    # Cooley-Tukey: transform the columns, multiply by the twiddle factors, transform the rows.
    columns = _transform((folded(real), None if imag is None else folded(imag)), forward)
    real, imag = _times(columns, _roots(length // short, short, length, forward))
    twiddled = b.swapaxes(real, -1, -2), b.swapaxes(imag, -1, -2)
    real, imag = (b.flatten(b.swapaxes(part, -1, -2), -2) for part in _transform(twiddled, forward))
    return real, imag


def _transform_axes(x: Tensor, dims: Sequence[int], forward: bool, normalization: int) -> Tensor:
    if x.dtype not in (dtypes.float32, dtypes.complex64):
        raise ConversionError(f"the dialect has no complex type for {x.dtype}")
    real, imag = (b.real(x), b.imag(x)) if x.dtype in dtypes.COMPLEX else (x, None)
    for dim in dims:
        last = b.moveaxis(real, dim, -1), None if imag is None else b.moveaxis(imag, dim, -1)
        real, imag = (b.moveaxis(part, -1, dim) for part in _transform(last, forward))
    imag = b.full_like(real, 0) if imag is None else imag
    if normalization:
        count = b.product(b.size(x, dim) for dim in dims)
        count = count.astype(dtypes.float32) if isinstance(count, Tensor) else count or 1
        scale = count ** (-normalization / 2)
        real, imag = real * scale, imag * scale
    return b.make_complex(real, imag)


@lowers(aten._fft_c2c.default)
def fft_c2c(x: Tensor, dims: Sequence[int], normalization: int, forward: bool) -> Tensor:
    return _transform_axes(x, dims, forward, normalization)


@lowers(aten._fft_r2c.default)
def fft_r2c(x: Tensor, dims: Sequence[int], normalization: int, onesided: bool) -> Tensor:
    spectrum = _transform_axes(x, dims, True, normalization)
    half = {dims[-1]: slice(b.size(x, dims[-1]) // 2 + 1)}
    return b.read_window(spectrum, half) if onesided else spectrum


@lowers(aten._fft_c2r.default)
def fft_c2r(x: Tensor, dims: Sequence[int], normalization: int, length: Size) -> Tensor:
    *others, last = dims
    half = b.read_window(
        _transform_axes(x, others, False, normalization), {last: slice(length // 2 + 1)}
    )
    # The missing half of the spectrum is the conjugate of this one, so it doubles the real part.
    counts = b.where(2 * b.arange(length // 2 + 1) % length == 0, 1.0, 2.0)
    weighted = by_parts(lambda part: b.moveaxis(part, last, -1) * counts, half)
    padded = b.moveaxis(b.pad(weighted, [(0, (length - 1) // 2)]), -1, last)
    return b.real(_transform_axes(padded, [last], False, normalization))


lowers(prims.fft_c2c.default)(lambda x, *, dim, forward: fft_c2c(x, dim, 0, forward))
lowers(prims.fft_r2c.default)(lambda x, *, dim, onesided: fft_r2c(x, dim, 0, onesided))
lowers(prims.fft_c2r.default)(lambda x, *, dim, last_dim_size: fft_c2r(x, dim, 0, last_dim_size))
