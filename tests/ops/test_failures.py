"""Values that PyTorch refuses are refused here too, with the source line, by a live process."""

from functools import cache

import pytest
import torch
import torch.nn.functional as F

from corelane.errors import ExecutionError
from corelane_testing import TemporaryModelAsset
from tests.support import convert

TABLE = torch.arange(12.0).reshape(4, 3)


def at_offset(i):
    start = i.item()
    torch._check(start >= 0)
    torch._check(start <= 2)
    return TABLE[start : start + 2]


def vast(i):
    """A shape that takes four terabytes if `i` is a million."""
    size = i.item()
    torch._check(size >= 1)
    return size, size


def outer_sum(i):
    ramp = torch.arange(vast(i)[0])
    return (ramp[:, None] + ramp).sum()


@cache
def converted(function):
    program = convert(function, torch.tensor([1], dtype=torch.int32))
    program.optimize()
    return program


NO_ROOM = "(?i)allocat"


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        (lambda i: TABLE[i], 4, "gather_nd"),
        (lambda i: TABLE[:, i], -4, "gather_nd"),
        (lambda i: F.embedding(i, TABLE), -1, "an index is negative"),
        (lambda i: TABLE.gather(0, i.long().expand(1, 3)), 4, "gather_along_axis"),
        (lambda i: TABLE.index_put((i,), TABLE[0]), 4, "scatter_nd"),
        (lambda i: TABLE.index_put((i * 0, i), TABLE[0, 0], accumulate=True), 3, "gather_nd"),
        (lambda i: 7 // i, 0, "division by zero"),
        (lambda i: 7 % i, 0, "division by zero"),
        (lambda i: torch.full_like(i, -(2**31)) // i, -1, "division overflows"),
        (lambda i: torch.linalg.inv(torch.eye(2) * i), 0, "singular"),
        (at_offset, 3, "<= 2"),
        (outer_sum, 10**6, NO_ROOM),
        (lambda i: i.expand(vast(i)), 10**6, NO_ROOM),
        (lambda i: i.expand(vast(i)).cumsum(0), 2**31 - 1, "(?i)allocat|too big|overflow"),
        (lambda i: (i.float().expand(10**6, 1) + i.float().expand(10**6)).sin(), 1, NO_ROOM),
    ],
)
async def test_a_bad_value_raises(function, value, message, specialization_options):
    with TemporaryModelAsset(converted(function)) as asset:
        async with asset.executable(specialization_options) as model:
            with pytest.raises(ExecutionError, match=message) as caught:
                await model.load_function("main")({"i": torch.tensor([value])})
    assert "test_failures.py:" in str(caught.value)
