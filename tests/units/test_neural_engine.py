import inspect

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from corelane.ir import builder as b
from corelane.ir.types import Spec
from corelane.lint import lint_function
from corelane.units.neural_engine.rounding import to_half
from corelane_testing import MismatchError, validate_numerical_output
from tests.compression.common import call, load
from tests.programs import build
from tests.support import convert, module, run_python

once = pytest.mark.unit_independent


@once
def test_rounding_is_numpys_bit_for_bit():
    halves = np.arange(2**16, dtype="H").view("e").astype("f")
    finite = np.sort(halves[np.isfinite(halves)])
    ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520])])
    anything = np.random.default_rng(0).integers(0, 2**32, 200_000, "I").view("f")
    values = np.concatenate(
        [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), anything]
    )
    with np.errstate(all="ignore"):
        expected = values.astype("e").astype("f")
    np.testing.assert_array_equal(to_half(values), expected)
    assert (np.signbit(to_half(values)) == np.signbit(expected))[~np.isnan(expected)].all()


class Energy(nn.Module):
    def forward(self, x):
        centered = x - x.mean()
        energy = (centered * centered).sum()
        return centered / energy.sqrt()


LOUD = torch.linspace(-200, 200, 16)


@pytest.mark.xfail_on_unit("neural_engine", reason="its sum overflows fp16", raises=MismatchError)
async def test_a_model_that_is_right_in_float32():
    await validate_numerical_output(model=Energy(), x=LOUD)


def errors_in(program, x):
    _, findings = lint_function(program, "main", ({"x": x}, {}))
    return [finding for finding in findings if finding.severity == "error"]


@once
def test_lint_names_the_line_that_overflows(tmp_path):
    convert(Energy(), LOUD).save_asset(tmp_path / "m")
    line = inspect.getsourcelines(Energy.forward)[1] + 2
    for x, status, message in (
        (LOUD, 1, f"coreai.reduce_sum at test_neural_engine.py:{line}: "),
        (LOUD / 10, 0, "nothing overflows"),
    ):
        np.savez(tmp_path / "in.npz", x=x)
        done = run_python("-m", "corelane_cli", "lint", "m", "--inputs", "in.npz", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (status, "")
        assert message in done.stdout
        assert "emulation" in done.stdout


async def test_accumulation_is_wide_and_integers_are_exact():
    model = module(lambda x, n: (x.sum(), x @ x, n * 3 + 1))
    await validate_numerical_output(
        model=model, x=torch.ones(8192), n=torch.tensor([70_001]), rtol=0, atol=0
    )


@once
@pytest.mark.parametrize(
    ("function", "x", "kinds"),
    [
        (lambda x: x @ x, torch.full((2, 2), 125.0), ["matmul"]),
        (lambda x: x @ x, torch.full((2, 2), 100.0), []),
        (lambda x: x * x, torch.tensor([300.0]).half(), ["overflow"]),
        (lambda x: x * 1e5 * 1e5, torch.zeros(1), ["overflow"]),
        (lambda x: x / 2, torch.tensor([1e5]), ["overflow"]),
        (lambda x: x.masked_fill(x > 0, -np.inf).softmax(0), torch.tensor([0.0, 1]), ["mask"]),
        (
            lambda x: x.masked_fill(x > 0, -1e9).softmax(0),
            torch.tensor([0.0, 1]),
            ["overflow", "mask"],
        ),
        (lambda x: x.masked_fill(x > 0, -40000).softmax(0), torch.tensor([0.0, 1]), []),
        (lambda x: F.scaled_dot_product_attention(x, x, x, x.log()), torch.eye(2), ["mask"]),
    ],
)
def test_hazards(function, x, kinds):
    hazards = errors_in(convert(function, x), x.numpy())
    assert [hazard.kind for hazard in hazards] == kinds
    assert all(hazard.advice for hazard in hazards)


@once
def test_a_mask_is_found_ahead_of_sinks():
    def attention(x):
        return b.scaled_dot_product_attention(x, x, x, b.log(x), x[0, :, 0, 0])

    x = np.eye(2, dtype="f")[None, None]
    hazards = errors_in(build(attention, Spec.of(x)), x)
    assert [hazard.kind for hazard in hazards] == ["mask"]


@once
@pytest.mark.parametrize(
    ("function", "x", "reasons", "hand_overs"),
    [
        (lambda x: x.relu().sum(0), torch.ones(2, 2), [], 0),
        (lambda x: x.relu().asin().exp(), torch.ones(2), ["op"], 2),
        (lambda x: x.relu().int(), torch.ones(2), ["dtype"], 1),
        (lambda x: x.relu(), torch.ones([1] * 6), ["rank"], 0),
        (lambda x: x.relu(), torch.ones(70_000), ["size"], 0),
        (lambda x: x.relu(), torch.ones(3), ["dynamic shape"], 0),
    ],
)
def test_placement(function, x, reasons, hand_overs):
    shapes = [{0: Dim("n")}] if "dynamic shape" in reasons else None
    placement, findings = lint_function(convert(function, x, dynamic_shapes=shapes), "main", None)
    assert [finding.kind for finding in findings] == reasons
    assert [one.reason.split(":")[0] for one in placement.fallbacks] == reasons
    assert all(one.location.startswith("test_neural_engine.py:") for one in placement.fallbacks)
    assert (placement.hand_overs, placement.is_hardware) == (hand_overs, False)


@once
@pytest.mark.parametrize("width", [8, 2048], ids=["numpy", "native"])
def test_in_mixed_precision_float32_ops_keep_their_range_and_leave_the_engine(width):
    weight, x = torch.eye(width).half(), torch.full((1, width), 20.0)

    def mixed(x):
        return ((x.half() @ weight).float().exp() + 1e6).log().half() * 2

    def only_stored_in_half(x):
        return ((x @ weight.float()).exp() + 1e6).log() * 2

    function = load(program := convert(mixed, x), "neural_engine")
    assert function.placement.engine == ("numpy" if width == 8 else "native")
    np.testing.assert_array_equal(call(function, x), mixed(x))
    reasons = [fallback.reason for fallback in function.placement.fallbacks]
    assert reasons == ["precision: it computes in float32"] * 3
    assert (function.placement.hand_overs, errors_in(program, x.numpy())) == (2, [])
    assert np.isinf(call(load(convert(only_stored_in_half, x), "neural_engine"), x)).all()
