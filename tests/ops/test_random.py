"""Random ops: each unit draws the stream that eager PyTorch is given, with torch's distribution."""

import numpy as np
import pytest
import scipy
import torch
import torch.nn.functional as F
from torch import distributions, nn
from torch.export import Dim

from corelane.errors import ConversionError, ExecutionError, UnsupportedOpError
from corelane_testing import Call, OpTest, TemporaryModelAsset, validate_numerical_output
from corelane_torch import get_decomp_table
from corelane_torch.export.noise import SameNoise, threefry
from tests.support import convert, converted_once, module, results

pytestmark = converted_once

WEIGHTS = torch.tensor([1.0, 0.0, 5.0, 2.0, 0.0])

SAMPLERS = {
    "rand": torch.rand_like,
    "rand in bfloat16": lambda x: torch.rand_like(x, dtype=torch.bfloat16).float(),
    "uniform": lambda x: x.clone().uniform_(-3, 2),
    "randn": torch.randn_like,
    "complex randn": lambda x: torch.randn_like(x, dtype=torch.complex64).abs(),
    "two draws": lambda x: torch.randn_like(x) - torch.randn_like(x),
    "neighbours": lambda x: torch.rand_like(x).diff()[::2],
    "normal": lambda x: torch.normal(x, 3 * x),
    "log_normal": lambda x: x.clone().log_normal_(0.5, 0.25),
    "exponential": lambda x: x.clone().exponential_(3),
    "geometric": lambda x: x.clone().geometric_(0.3),
    "cauchy": lambda x: x.clone().cauchy_(1, 2),
    "randint": lambda x: torch.randint(-2, 5, x.shape),
    "wide randint": lambda x: torch.randint(-(2**30), 2**31, x.shape),
    "randperm": lambda x: torch.randperm(len(x)).diff(),
    "bernoulli": lambda x: torch.bernoulli(0.6 * x) + 2 * x.clone().bernoulli_(0.8),
    "dropout": lambda x: F.dropout(x, 0.3),
    "rrelu": lambda x: F.rrelu(-x, training=True),
    "multinomial": lambda x: torch.multinomial(WEIGHTS, len(x), replacement=True),
    "no replacement": lambda x: torch.multinomial(x[:, None] * WEIGHTS, 2)[:, 1],
    "gamma": lambda x: torch._standard_gamma(3 * x),
    "small gamma": lambda x: torch._standard_gamma(x / 2),
    "dirichlet": lambda x: torch._sample_dirichlet(x[:, None] * (WEIGHTS + 0.5))[:, 0],
}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([0, 0, 0, 0], [0x6B200159, 0x99BA4EFE]),
        ([2**32 - 1] * 4, [0x1CB996FC, 0xBB002BE7]),
        ([0x13198A2E, 0x03707344, 0x243F6A88, 0x85A308D3], [0xC4923A9C, 0x483DF7A0]),
    ],
)
def test_the_published_answers_of_threefry(words, expected):
    counters = np.array(words[2:], np.uint32)[:, None]
    assert np.concatenate(threefry(words[:2], *counters)).tolist() == expected


@pytest.mark.parametrize("name", SAMPLERS)
async def test_the_distribution_is_that_of_torchs_own_sampler(name):
    sampler, x = SAMPLERS[name], torch.full([20_000], 0.5)
    program = convert(lambda x: sampler(x), x, output_names=["drawn"])
    drawn = (await results(program, {"x": x}))["drawn"]
    assert scipy.stats.ks_2samp(drawn, sampler(x).numpy()).pvalue > 1e-3


LAYERS = {
    "draws": lambda x: (
        *(torch.rand_like(x), torch.randn(x.shape), torch.randint(x.shape[0], (5,))),
        *(torch.randperm(x.shape[0]), torch.rand(2, dtype=torch.float64)),
    ),
    "dropouts": lambda x: (
        *(F.dropout(x.mT), F.dropout(x.clone(), 0.2, inplace=True)),
        *(F.dropout1d(x), F.alpha_dropout(x, 0.3, training=True)),
    ),
    "an unused draw": lambda x: [torch.rand(3), x + torch.rand_like(x)][1],
    "an empty draw": lambda x: (F.dropout(x[:0]), x + torch.rand_like(x)),
    "distributions": lambda x: (
        distributions.Normal(x, 2, validate_args=False).sample(),
        distributions.Categorical(logits=x, validate_args=False).sample(),
        F.gumbel_softmax(x),
    ),
    "in a branch": lambda x: (
        torch.cond(x.sum() > 0, lambda x: x * torch.rand_like(x), lambda x: x * 2, (x,)),
        torch.rand(2),
    ),
    "in a loop": lambda x: torch.while_loop(
        lambda n, y: n < 3, lambda n, y: (n + 1, y + torch.rand_like(y)), (torch.tensor(0), x)
    )[1].add(torch.rand_like(x)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYERS)
async def test_eager_pytorch_gets_the_same_noise(name):
    x = torch.rand(3, 4)
    await validate_numerical_output(
        model=module(LAYERS[name]),
        calls=[{"x": x}, {"x": -x}, {"x": x}],
        dynamic_shapes={"x": {0: Dim.DYNAMIC}},
        other_sizes=name == "draws",
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dropouts", "distributions"])
async def test_a_decomposed_program_draws_the_same(name):
    await validate_numerical_output(
        model=module(LAYERS[name]),
        x=torch.rand(3, 4),
        prepare_program=lambda exported: exported.run_decompositions(get_decomp_table()),
    )


async def test_entry_points_share_a_generator_beside_their_own_state():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(4))

        def forward(self, x):
            return self.total.add_(torch.rand_like(x)) * 2

        def other(self, random_state):
            return random_state * torch.rand(4)

    x = torch.ones(4)
    test = OpTest(Model(), (x,), calls=[Call((x,), entry_point="other"), (x,)])
    assert list(test.program.functions["main"].state_names) == ["b_total", "random_state_1"]
    await test.assert_matches_eager_async()


async def test_the_seed_is_state():
    program = convert(lambda x: x + torch.rand_like(x), x := torch.zeros(8), output_names=["y"])
    seed = np.int32([-7, 2**31 - 1, -1])
    with TemporaryModelAsset(program) as asset:
        async with asset.executable() as model:
            state = model.make_state({"random_state": seed})
            drawn = [(await model.load_function("main")({"x": x}, state))["y"] for _ in range(2)]
    with SameNoise(seed):
        expected = [torch.rand(8), torch.rand(8)]
    np.testing.assert_array_equal([y.numpy() for y in drawn], expected)
    assert state["random_state"].numpy().tolist() == [-7, 2**31 - 1, 1]


def test_dropout_in_eval_mode_adds_no_state():
    layer = nn.TransformerEncoderLayer(4, 2, 8).eval()
    assert not convert(layer, torch.ones(3, 4)).functions["main"].state_names


async def test_apples_runtime_draws_the_same():
    model = module(lambda x: (F.dropout(x), torch.randn(3), torch.randint(-(2**30), 2**31, [9])))
    test = OpTest(model, (torch.ones(8),), num_calls=2, unit="apple")
    await test.save(format="apple").assert_matches_eager_async()


def test_a_model_that_seeds_the_generator_is_refused():
    def forward(x):
        torch.manual_seed(3)
        return x + torch.rand(2)

    with pytest.raises(ConversionError, match="seeds torch's generator"):
        OpTest(module(forward), (torch.ones(2),)).export()


async def test_invalid_probabilities_fail_the_call():
    program = convert(lambda x: torch.multinomial(x, 1), torch.ones(3))
    with pytest.raises(ExecutionError, match="a probability is negative, inf or NaN"):
        await results(program, {"x": torch.zeros(3)})


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda x: torch.poisson(x), "pass the noise in as an input"),
        (lambda x: torch.randint_like(x, 2**40), r"smaller in magnitude than 2 \*\* 31"),
    ],
)
def test_refusals(forward, message):
    with pytest.raises(UnsupportedOpError, match=message):
        convert(forward, torch.ones(3))
