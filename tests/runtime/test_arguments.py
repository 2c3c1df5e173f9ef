"""A bad call is refused with what was expected and what came, and leaves the state as it was."""

import re
from functools import cache

import numpy as np
import pytest
import torch
from torch.export import Dim

from corelane.errors import InputError
from corelane.runtime import NDArray
from tests.support import convert, module


@cache
def program():
    def forward(self, x, ids, pairs):
        self.total.add_(x.sum() + ids.sum() + pairs.sum())
        return self.total * 2

    n = Dim("n", min=2, max=8)
    examples = torch.ones(3, 4), torch.ones(3, dtype=torch.long), torch.ones(7)
    shapes = {0: n}, {0: n}, {0: 2 * n + 1}
    model = module(forward, total=torch.tensor([5.0]))
    return convert(model, *examples, dynamic_shapes=shapes, state_names=["total"])


def inputs(n=3, **changed):
    good = {"x": np.ones((n, 4), "f"), "ids": np.ones(n, "i"), "pairs": np.ones(2 * n + 1, "f")}
    return {name: value for name, value in (good | changed).items() if value is not None}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (inputs(x=None), "missing input 'x'; expected 'x', 'ids', 'pairs', got 'ids', 'pairs'"),
        (inputs(y=np.ones(1)), "unknown input 'y'; expected 'x', 'ids', 'pairs'"),
        (inputs(x=np.ones((3, 5), "f")), "input 'x' must have shape [?, 4], got [3, 5]"),
        (inputs(x=np.ones(12, "f")), "input 'x' must have shape [?, 4], got [12]"),
        (inputs(x=np.ones((3, 4), "e")), "input 'x' must have dtype float32, got float16"),
        (inputs(ids=np.ones(3, "f")), "input 'ids' must have dtype int32, got float32"),
        (inputs(x="text"), "input 'x': expected an array of numbers, got str"),
        (inputs(9), "axis 0 of input 'x' must be from 2 to 8, got 9"),
        (inputs(1), "axis 0 of input 'x' must be from 2 to 8, got 1"),
        (
            inputs(ids=np.ones(4, "i")),
            "input 'ids' must be 3, since axis 0 of input 'x' is 3; got 4",
        ),
        (inputs(pairs=np.ones(9, "f")), "axis 0 of input 'pairs' must be 7"),
        (
            inputs(ids=np.array([1, 2**40, 3])),
            "'ids': 1099511627776 does not fit in int32; convert",
        ),
        (inputs(x=np.full((3, 4), 1e300)), "input 'x': 1e+300 does not fit in float32"),
        ([np.ones(3)], "inputs must map names to arrays, got list"),
    ],
)
async def test_bad_inputs(loaded, given, message):
    async with loaded(program()) as f:
        state = f.make_state()
        with pytest.raises(InputError, match=re.escape(message)):
            await f(given, state)
        assert state["total"].numpy().tolist() == [5]
        await f(inputs(), state)
        assert state["total"].numpy().tolist() == [5 + 12 + 3 + 7]


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (None, "missing state 'total'"),
        ({"sum": NDArray([1.0])}, "unknown state 'sum'; expected 'total'"),
        ({"total": NDArray(np.ones(2, "f"))}, "state 'total' must have shape [1], got [2]"),
        ({"total": NDArray(np.ones(1, "i"))}, "state 'total' must have dtype float32, got int32"),
        ({"total": np.ones(1, "f")}, "state 'total' must be an NDArray"),
    ],
)
async def test_bad_state(loaded, state, message):
    async with loaded(program()) as f:
        with pytest.raises(InputError, match=re.escape(message)):
            await f(inputs(), state)


async def test_64_bit_inputs_and_state_whose_values_fit(loaded):
    async with loaded(program()) as f:
        state = {"total": NDArray(np.array([0.5]))}
        await f(inputs(x=np.ones((3, 4)), ids=np.arange(3)), state)
    assert state["total"].dtype == np.float64
    assert state["total"].numpy().tolist() == [22.5]


async def test_any_memory_layout(loaded):
    x = np.arange(12, dtype="f").reshape(3, 4)
    layouts = [np.asfortranarray(x), x.astype(">f4"), np.repeat(x, 2, 1)[:, ::2], torch.tensor(x)]
    async with loaded(convert(lambda x: x.flatten() + 1, torch.ones(3, 4))) as f:
        for layout in layouts:
            assert (await f({"x": layout}))["add"].numpy().tolist() == list(range(1, 13))


async def test_descriptors(loaded):
    async with loaded(program()) as f:
        desc = f.desc
    assert (desc.input_names, desc.state_names) == (["x", "ids", "pairs"], ["total"])
    assert desc.input_descriptor(name="x").shape == (None, 4)
    assert np.dtype(desc.input_descriptor(name="ids").dtype) == np.int32
    assert desc.output_descriptor(name=desc.output_names[0]).shape == (1,)
    assert NDArray.from_descriptor(desc.state_descriptor(name="total")).numpy().tolist() == [0]
    with pytest.raises(InputError, match="no input 'z'; it has 'x'"):
        desc.input_descriptor(name="z")
    with pytest.raises(InputError, match="is dynamic"):
        NDArray.from_descriptor(desc.input_descriptor(name="x"))
