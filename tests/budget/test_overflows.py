"""Models that fp16 ruins, and how the search repairs each."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from corelane import AIModelAsset
from corelane.budget import Budget
from corelane.compression import Recipe
from corelane.lint import lint_function
from corelane_testing import fit
from tests.budget.support import optimized, worst_psnr
from tests.support import check_with_apple, module

pytestmark = pytest.mark.unit_independent

FUTURE = torch.ones(16, 16).triu(1).bool()
MIXER = torch.randn(16, 16, generator=torch.Generator().manual_seed(1)) / 4


def areas(x):
    boxes = (x @ MIXER).sigmoid() * 2000
    return (boxes[:, :2] + 100).prod(-1)


def overlaps(x):
    sizes = (x @ MIXER).sigmoid() * 2000 + 20
    area = sizes[:, 0] * sizes[:, 1]
    shared = torch.minimum(sizes[:, None, :2], sizes[:, :2])
    both = shared[..., 0] * shared[..., 1]
    return both / (area[:, None] + area - both)


def residual_stream(x):
    stream = x @ MIXER * 300
    for _ in range(3):
        stream = stream + (F.rms_norm(stream, [16]) @ (MIXER * 200)).relu() @ (MIXER * 200)
    return F.layer_norm(stream, [16])


def unraised_variance(x):
    y = x @ MIXER * 400
    return (y - y.mean(0)) / ((y - y.mean(0)) ** 2).mean(0).sqrt()


def softmax_by_hand(x):
    weights = (x @ MIXER * 8).exp()
    return weights / weights.sum(-1, keepdim=True)


def attention(x, mask):
    return F.scaled_dot_product_attention(*[(x @ MIXER)[None, None]] * 3, attn_mask=mask)


REWRITTEN = {
    "an exponential": lambda x: (x @ MIXER + 12).exp(),
    "areas": lambda x: (y := (x @ MIXER).sigmoid() * 2000)[:, 0] * y[:, 1],
    "overlaps of boxes": overlaps,
    "a residual stream": residual_stream,
    "a variance": unraised_variance,
    "a length": lambda x: (y := x @ MIXER * 500) / (y * y).sum(-1, keepdim=True).sqrt(),
    "distances": lambda x: ((y := x @ MIXER * 300)[:, None] - y).pow(2).sum(-1).sqrt(),
    "a log of power": lambda x: ((x @ MIXER * 1000) ** 2 + 5e4).log(),
    "a softmax": softmax_by_hand,
    "a log-sum-exp": lambda x: (x @ MIXER * 8).exp().sum(-1).log(),
    "a softplus": lambda x: (1 + (x @ MIXER * 8).exp()).log(),
    "a sigmoid": lambda x: (y := (x @ MIXER * 8).exp()) / (1 + y),
    "a log of a softmax": lambda x: (x @ MIXER * 8).softmax(-1).log(),
    "a product that underflows": lambda x: F.normalize((y := x @ MIXER / 5000) * y, p=1, eps=0),
}
IN_FLOAT32 = {
    "cancellation": lambda x: (y := x @ MIXER + 30).pow(2).mean(-1) - y.mean(-1).pow(2),
    "a sine of a large value": lambda x: (x * 3000 + 1e5).sin() @ MIXER,
    "a product of many": lambda x: ((x @ MIXER).abs() + 3).prod(-1).log(),
    "a gelu of large values": lambda x: F.gelu(x @ MIXER * 1e5) / 1e5,
    "areas by a product": areas,
}


def calls_of(count, seed, *others):
    generator = torch.Generator().manual_seed(seed)
    return [(torch.randn(16, 16, generator=generator), *others) for _ in range(count)]


def fitted(function, calls, unseen, path, unit="neural_engine"):
    """The recipe, once its asset has passed on other calls."""
    model = module(function)
    program = optimized(model, *calls[0])
    report = fit(program, path, Budget(min_psnr=45), calls=calls, unit=unit)
    assert report, report.summary
    assert worst_psnr(path, model, unseen, unit) > 40
    check_with_apple(str(AIModelAsset.load(path).program))
    return Recipe.load(report.facts["recipe"]), report


def errors_of_lint(path, call):
    program = AIModelAsset.load(path).program
    inputs = dict(zip(program.functions["main"].inputs, map(np.asarray, call), strict=True))
    return [
        str(x) for x in lint_function(program, "main", (inputs, {}))[1] if x.severity == "error"
    ]


@pytest.mark.parametrize("name", REWRITTEN)
def test_an_exact_rewrite_keeps_the_work_on_the_engine(name, tmp_path):
    calls, unseen, function = calls_of(10, 0), calls_of(3, 1), REWRITTEN[name]
    assert not worst_psnr(optimized(function, *calls[0]), function, unseen) > 40
    recipe, report = fitted(function, calls, unseen, path := tmp_path / "m")
    assert recipe.keep == []
    # Only a result that fp16 cannot hold needs a last op in float32.
    assert report.facts["crossings"] <= 2 * (function(*calls[0]).abs().max() > 65504)
    assert errors_of_lint(path, unseen[0]) == []


@pytest.mark.parametrize("unit", ["neural_engine", "cpu"])
@pytest.mark.parametrize("name", IN_FLOAT32)
def test_what_no_rewrite_repairs_stays_in_float32(name, unit, tmp_path):
    def function(x):
        return IN_FLOAT32[name](x) * (x @ MIXER).sigmoid().mean()

    calls, unseen = calls_of(10, 0), calls_of(3, 1)
    assert not worst_psnr(optimized(function, *calls[0]), function, unseen) > 40
    _, report = fitted(function, calls, unseen, path := tmp_path / "m", unit)
    assert "xf16>" in str(AIModelAsset.load(path).program)
    if unit == "neural_engine":
        (table,) = (table for table in report.tables if "leaves the engine" in table.title)
        assert report.facts["crossings"] > 0
        assert any("float32" in row[-1] and "test_overflows.py:" in row[1] for row in table.rows)


def test_an_input_beyond_the_range_is_scaled_before_it_is_narrowed(tmp_path):
    calls, unseen = ([(x * 1e6,) for (x,) in calls_of(n, n)] for n in (10, 3))
    recipe, _ = fitted(lambda x: F.layer_norm(x @ MIXER, [16]), calls, unseen, tmp_path / "m")
    assert (list(recipe.input_scale), recipe.keep) == (["x"], [])


@pytest.mark.parametrize("hidden", [-np.inf, torch.finfo(torch.float32).min])
def test_a_callers_mask_is_bounded_and_a_hidden_row_keeps_its_result(hidden, tmp_path):
    mask = torch.zeros(16, 16).masked_fill(FUTURE | (torch.arange(16) == 5)[:, None], hidden)
    calls, unseen = calls_of(10, 0, mask), calls_of(3, 1, mask)
    _, report = fitted(attention, calls, unseen, path := tmp_path / "m")
    assert report.facts["engine_share"] > 0.95
    assert errors_of_lint(path, unseen[0]) == []


def test_a_mask_of_minus_infinity_is_bounded(tmp_path):
    def function(x):
        return (x @ MIXER).masked_fill(FUTURE, -np.inf).softmax(-1)

    _, report = fitted(function, calls_of(10, 0), unseen := calls_of(3, 1), path := tmp_path / "m")
    assert (report.facts["crossings"], errors_of_lint(path, unseen[0])) == (0, [])


def test_an_overflow_in_one_call_of_many_is_found(tmp_path):
    for seed in range(3):
        calls = calls_of(20, 0)
        calls[seed] = (calls[seed][0] * 100,)
        quiet, loud = calls_of(1, 1)[0], (calls_of(1, 2)[0][0] * 100,)
        model = module(lambda x: F.layer_norm((y := x @ MIXER * 10) * y, [16]))
        program, path = optimized(model, *quiet), tmp_path / "m"
        assert fit(program, path, Budget(min_psnr=40), calls=calls, held_out=[quiet])
        assert worst_psnr(path, model, [loud]) > 40


def test_fp16_that_only_the_held_out_calls_reject_gets_more_float32(tmp_path):
    model = module(lambda x: (y := x @ MIXER).sigmoid().mean() * ((y + 16) - 16))
    calls, quiet = calls_of(10, 0), [(x / 8,) for (x,) in calls_of(2, 1)]
    program, path = optimized(model, *calls[0]), tmp_path / "m"
    assert (
        Recipe.load(fit(program, path, Budget(min_psnr=55), calls=calls).facts["recipe"]).keep == []
    )
    report = fit(program, path, Budget(min_psnr=55), calls=calls, held_out=quiet)
    assert Recipe.load(report.facts["recipe"]).keep
    assert worst_psnr(path, model, quiet) >= 55


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(16, 16))

    def forward(self, x):
        self.total += (x @ MIXER).abs() * 20_000
        return self.total / self.total.sum()


def test_a_running_sum_outgrows_fp16_and_the_calls_of_the_search(tmp_path):
    program = optimized(Counter(), *(calls := calls_of(10, 0))[0])
    assert fit(program, tmp_path / "m", Budget(min_psnr=45), calls=calls)
    assert worst_psnr(tmp_path / "m", Counter(), calls_of(300, 1)) > 40
