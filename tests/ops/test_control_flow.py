import pytest
import torch
from torch._dynamo.exc import UncapturedHigherOrderOpError
from torch._higher_order_ops import map as map_
from torch._higher_order_ops.scan import scan

from corelane.errors import ConversionError
from corelane_testing import make_dynamic_shapes, validate_numerical_output
from tests.support import converted_once, fails_on_torch_2_9, module

pytestmark = [pytest.mark.control_flow, converted_once]

CALLS = [{"x": x} for x in (torch.rand(4, 3) + 0.1, -torch.rand(6, 3) - 0.1, torch.rand(2, 3) + 9)]


def branch(x):
    return torch.cond(x.sum() > 0, lambda: (x.sin(), x.sum(0)), lambda: (x.exp(), x.amax(0)))


def branch_on_a_size(x):
    return torch.cond(x.shape[0] > 4, lambda x: x * 2, lambda x: x - 1, (x,))


def branches_of_different_sizes(x):
    return torch.cond(x.sum() > 0, lambda: x[:, :1] * 1, lambda: x[:, :2] * 2)


def loop(x):
    return torch.while_loop(
        lambda i, y: y.abs().sum() < 50,
        lambda i, y: (i + 1, y * 2 + x),
        (torch.tensor(0), x.clone()),
    )


def branch_in_a_loop_in_a_branch(x):
    def step(i, y):
        return i + 1, torch.cond(i % 2 == 0, lambda: y + x, lambda: y.cos())

    def looping():
        return torch.while_loop(lambda i, y: i < 5, step, (torch.tensor(0), x.clone()))[1]

    return torch.cond(x.mean() < 5, looping, lambda: x * 0)


def scanning(x):
    def step(carry, row):
        carry = torch.cond(row.sum() > 0, lambda: carry * 0.5 + row, lambda: carry - row)
        return carry, carry.sum()

    return scan(step, torch.ones(3), x)


def mapping(x):
    return map_(lambda row, other: row.softmax(0) + other, x, x.sum())


@pytest.mark.parametrize(
    "function",
    [
        branch,
        branch_on_a_size,
        branches_of_different_sizes,
        loop,
        branch_in_a_loop_in_a_branch,
        scanning,
        mapping,
    ],
)
async def test_control_flow(function):
    shapes = {"x": {0: torch.export.Dim("rows", min=2, max=64)}}
    await validate_numerical_output(model=module(function), calls=CALLS, dynamic_shapes=shapes)


async def test_state_through_a_branch_and_a_loop():
    def forward(self, x):
        grown = torch.while_loop(
            lambda y: y.sum() < 20, lambda y: (y * 2 + 1,), (self.level.clone(),)
        )
        self.level.copy_(torch.cond(x.sum() > 0, lambda: grown[0] / 8, lambda: self.level + 1))
        self.log[0] = self.level.sum()
        return grown

    model = module(forward, level=torch.ones(3), log=torch.zeros(2))
    await validate_numerical_output(
        model=model, calls=CALLS * 2, dynamic_shapes=make_dynamic_shapes(x=["n"])
    )


async def test_a_branch_that_is_not_taken_cannot_fail():
    def forward(x, at):
        return torch.cond(at.sum() < 3, lambda: x[at], lambda: x[:1] * 0)

    calls = [{"x": torch.randn(3), "at": torch.tensor([at])} for at in (1, 7)]
    await validate_numerical_output(model=module(forward), calls=calls)


def write_in_one_branch(self, x):
    def count(x):
        self.total[1:].add_(x[1:])
        return x * self.total

    return torch.cond(x.sum() > 0, count, lambda x: x - self.total, (x,)) + self.total


def write_in_nested_branches(self, x):
    def scale(x):
        self.total.mul_(2)
        return x.clone()

    def reset(x):
        self.total.copy_(x)
        return -x

    def inner(x):
        return torch.cond(x[0] > 1, scale, reset, (x,)) + self.total

    before = self.total + 1
    return before, torch.cond(x.sum() > 0, inner, lambda x: x + 1, (x,))


@fails_on_torch_2_9("export refuses a write in a branch", UncapturedHigherOrderOpError)
@pytest.mark.parametrize("forward", [write_in_one_branch, write_in_nested_branches])
async def test_a_branch_writes_a_buffer(forward):
    calls = [{"x": torch.tensor([n, 0.5, 0.25])} for n in (0.5, -3, 2, 2, -3, 0.5)]
    await validate_numerical_output(model=module(forward, total=torch.ones(3)), calls=calls)


@fails_on_torch_2_9("export refuses a write in a loop", UncapturedHigherOrderOpError)
@pytest.mark.unit_independent
async def test_a_loop_that_writes_a_buffer_is_refused_with_its_line():
    def forward(self, x):
        def step(i, y):
            self.total.add_(y)
            return i + 1, y * 2

        return torch.while_loop(lambda i, y: i < 3, step, (torch.tensor(0), x))[1]

    with pytest.raises(ConversionError, match=r"while_loop at .*test_control_flow.py:\d+ writes"):
        await validate_numerical_output(model=module(forward, total=torch.ones(3)), x=torch.ones(3))
