"""Random numbers from a counter-based generator, which gives the same stream on every unit.

Its state is three int32s: two words of a seed, and the number of draws so far. Element `i` of a
draw comes from the 64 bits of Threefry-2x32-20, with the seed as key and `(i, draws)` as counter.
"""

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from corelane.errors import IRError
from corelane.ir import dtypes, ops
from corelane.ir.builder.bits import wrap
from corelane.ir.builder.composites import built_in
from corelane.ir.builder.core import Size, Tensor, as_index, asarray, constant, current, emit
from corelane.ir.builder.elementwise import cos, divide, log, sqrt
from corelane.ir.builder.shapes import arange, product, reshape
from corelane.ir.dtypes import DType

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _top_bits(word: Tensor, count: int) -> Tensor:
    return divide(word, 2 ** (32 - count))


def _threefry(state: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
    """Salmon et al., "Parallel random numbers: as easy as 1, 2, 3". The dialect has no shifts."""
    first, second, draws = (wrap(state, dtypes.uint32)[i] for i in range(3))
    keys = first, second, first ^ second ^ _PARITY
    x, y = index.astype(dtypes.uint32) + first, draws + second
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = (y * 2**bits + _top_bits(y, bits)) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y


def _fraction(words: Sequence[Tensor], bits: int) -> Tensor:
    """The first `bits` bits of the words, as a float from 0 up to but excluding 1."""
    dtype = dtypes.float32 if bits <= 24 else dtypes.float64
    if bits <= 32:
        return _top_bits(words[0], bits).astype(dtype) * 2.0**-bits
    rest = _top_bits(words[1], bits - 32).astype(dtype) * 2.0**-bits
    return words[0].astype(dtype) * 2.0**-32 + rest


@built_in
def threefry_floats(state: Tensor, index: Tensor, *, distribution: str, dtype: str) -> Tensor:
    """The elements at `index` of the draw of floats that `state` stands for."""
    words, target = _threefry(state, index), dtypes.BY_NAME[dtype]
    if distribution == "uniform":
        return _fraction(words, ml_dtypes.finfo(target).nmant + 1).astype(target)
    # Half a step keeps the logarithm finite and not 0.
    bits = 31 if target == dtypes.float64 else 23
    exponential = -log(_fraction(words, bits) + 2.0 ** -(bits + 1))
    if distribution == "exponential":
        return exponential.astype(target)
    angle = _fraction(words[1:], bits) * (2 * math.pi)
    return (sqrt(2 * exponential) * cos(angle)).astype(target)  # Box and Muller's transform.


def _high_word(x: Tensor, y: Tensor) -> Tensor:
    """The upper 32 bits of `x * y`."""
    (x_high, x_low), (y_high, y_low) = ((_top_bits(z, 16), z & 0xFFFF) for z in (x, y))
    middle = x_high * y_low + _top_bits(x_low * y_low, 16)
    other = x_low * y_high + (middle & 0xFFFF)
    return x_high * y_high + _top_bits(middle, 16) + _top_bits(other, 16)


@built_in
def threefry_integers(state: Tensor, index: Tensor, low: Tensor, last: Tensor) -> Tensor:
    """Likewise for integers. All 64 bits are scaled to the range, so no value is favoured."""
    start = wrap(low, dtypes.uint32)
    (first, second), count = _threefry(state, index), wrap(last, dtypes.uint32) - start + 1
    below = first * count
    carry = (below + _high_word(second, count) < below).astype(dtypes.uint32)
    return wrap(_high_word(first, count) + carry + start, dtypes.int32)


def _next_draw(shape: Sequence[Size]) -> tuple[Tensor, Tensor]:
    """The state for one draw and its elements' indices. A draw of no elements is not counted."""
    builder, count = current(), product(shape)
    if (state := builder.random_state) is None:
        raise IRError("it draws random numbers, but torch does not mark it as a random op")
    step = constant(np.array([0, 0, 1]), dtypes.int32) * asarray(count > 0, dtypes.int32)
    builder.random_state = emit(ops.Add, state, step, narrowed=False)
    return state, arange(count)


def random_floats(shape: Sequence[Size], distribution: str, dtype: DType) -> Tensor:
    """Draw from the standard "uniform", "normal" or "exponential" distribution."""
    values = threefry_floats(*_next_draw(shape), distribution=distribution, dtype=dtype.name)
    return reshape(values, shape)


def random_integers(shape: Sequence[Size], low: Size, last: Size) -> Tensor:
    """Draw int32s from `low` to `last`, both included. There must be fewer than `2 ** 32`."""
    return reshape(threefry_integers(*_next_draw(shape), as_index(low), as_index(last)), shape)
