import copy

import pytest
import torch
from torch import nn

from corelane_testing import (
    Call,
    MismatchError,
    make_dynamic_shapes,
    validate_numerical_output,
    validate_numerical_output_sync,
)
from tests.support import convert, module

pytestmark = pytest.mark.unit_independent

X = torch.tensor([1.0, 2.0])


def mutating():
    def forward(self, x, memory):
        self.total.add_(x)
        return memory.add_(self.total) * 2

    return module(forward, total=torch.ones(2))


async def test_the_callers_model_and_inputs_are_unchanged():
    model, memory = mutating(), torch.zeros(2)
    await validate_numerical_output(model=model, x=X, memory=memory, num_calls=3)
    assert (model.total.tolist(), memory.tolist()) == ([1, 1], [0, 0])


async def test_a_mutated_input_carries_on_or_starts_afresh():
    first, second = {"x": X, "memory": torch.zeros(2)}, {"x": X, "memory": torch.ones(2)}
    await validate_numerical_output(model=mutating(), calls=[first, first, second, first])


async def test_entry_points_as_a_dict_of_modules():
    shared = mutating()
    reader = module(lambda self, y: self.inner.total * y, unused=X)
    reader.inner = shared
    calls = [
        Call({"x": X, "memory": X * 0}, entry_point="write"),
        Call({"y": X}, entry_point="read"),
    ]
    model = {"write": shared, "read": reader}
    await validate_numerical_output(model=model, calls=calls * 2, output_names={"read": ["out"]})


def test_the_synchronous_twin_with_further_shapes():
    shapes = make_dynamic_shapes(x=["n", None], y={0: "n"})
    calls = [{"x": torch.randn(n, 3), "y": torch.randn(n, 1), "z": X[0]} for n in (4, 1, 9)]
    model = module(lambda x, y, z: x * y + z)
    validate_numerical_output_sync(
        model=model, calls=calls, dynamic_shapes=shapes, metal_inputs=True
    )


@pytest.mark.parametrize("torch_out", [(X + 1, X * 2), {"mul": X * 2, "add": X + 1}])
async def test_a_program_against_given_outputs(torch_out):
    program = convert(lambda x: (x.reshape(2, 1).reshape(2) + 1, x * 2), X)
    text = str(program)
    await validate_numerical_output(coreai_program=program, torch_out=torch_out, x=X)
    assert str(program) == text


@pytest.mark.parametrize(
    ("torch_out", "message"),
    [
        ((X * 2, X + 1), "output 'add' differs"),
        (X + 1, "output 'mul' was not expected"),
        ((X + 1, X * 2, X), "output '#3' is missing"),
        ({"sum": X + 1, "mul": X * 2}, "output 'sum' is missing"),
    ],
)
async def test_given_outputs_that_do_not_match(torch_out, message):
    program = convert(lambda x: (x + 1, x * 2), X)
    with pytest.raises(MismatchError, match=message):
        await validate_numerical_output(coreai_program=program, torch_out=torch_out, x=X)


async def test_a_stateful_program_needs_its_states_given_too():
    model, memory = mutating(), torch.zeros(2)
    program = convert(copy.deepcopy(model), X, memory)
    options = {"coreai_program": program, "x": X, "memory": memory.clone()}
    expected = {"mul": model(X, memory), "b_total": model.total, "memory": memory}
    await validate_numerical_output(torch_out=expected, **options)
    with pytest.raises(TypeError, match=r"final states \['b_total', 'memory'\]"):
        await validate_numerical_output(torch_out=expected["mul"], **options)
    with pytest.raises(MismatchError, match="state 'memory' differs"):
        await validate_numerical_output(torch_out=expected | {"memory": X}, **options)


async def test_an_input_named_like_an_option():
    model = module(lambda x, atol: x + atol)
    await validate_numerical_output(model=model, x=X, inputs={"atol": X}, atol=1e-3)
    with pytest.raises(TypeError, match=r"'atol' is both an input .* inputs=\{'atol'"):
        await validate_numerical_output(model=model, x=X, atol=X)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"num_calls": 0}, ValueError, "at least 1"),
        ({"atol": float("inf")}, ValueError, "finite"),
        ({"torch_out": X}, TypeError, "goes with coreai_program"),
        ({"model": None}, TypeError, "either model="),
        ({"inputs": {"x": X}}, TypeError, "both as a keyword"),
        ({"inputs": X}, TypeError, "must be a dict of names"),
        ({"dynamic_shapes": {"y": None}}, TypeError, r"names \['y'\]"),
        ({"model": module(lambda x: None)}, MismatchError, "nothing was compared"),
    ],
)
async def test_misuse_is_an_error(options, error, message):
    with pytest.raises(error, match=message):
        await validate_numerical_output(**{"model": module(lambda x: x + 1), "x": X, **options})


async def test_options_that_shape_the_exported_program(capsys):
    seen = []

    def prepare(exported):
        seen.extend(str(node.target) for node in exported.graph.nodes)
        return exported

    await validate_numerical_output(
        model=nn.Sequential(nn.GLU(), nn.Softshrink()),
        input=X,
        remove_decomps=[torch.ops.aten.glu.default],
        prepare_program=prepare,
        print_exported_graph=True,
    )
    assert "aten.glu.default" in seen
    assert "aten.softshrink.default" not in seen
    assert "aten.glu" in capsys.readouterr().out
