"""The two ops that `export.random_ops` reduces all of torch's random ops to."""

from collections.abc import Sequence

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir.builder import Size, Tensor
from corelane.ir.builder.random import random_floats, random_integers
from corelane.ir.dtypes import DType
from corelane_torch.lowerings.registry import lowers


@lowers("corelane.draw_floats.default")
def draw_floats(size: Sequence[Size], distribution: str, _: object, *, dtype: DType) -> Tensor:
    return random_floats(size, distribution, dtype)


@lowers("corelane.draw_integers.default")
def draw_integers(size: Sequence[Size], low: Size, last: Size) -> Tensor:
    if any(isinstance(bound, int) and abs(bound) >= 2**31 for bound in (low, last)):
        raise ConversionError("random integers must be smaller in magnitude than 2 ** 31")
    b.require(low <= last, "the range of a random integer is empty")
    return random_integers(size, low, last)
