"""The choice of each weight's form, the calls that it is judged on, and failing."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from corelane import AIModelAsset, AIProgram
from corelane.budget import Budget
from corelane.budget.allocation import Frontier, Option
from corelane.budget.judge import _Tally
from corelane.budget.limits import PSNR
from corelane.budget.split import split_calls
from corelane.compression import SCHEMES, Recipe, Sample, quantize, set_precision
from corelane.compression.samples import run_samples
from corelane.errors import InputError
from corelane.metrics.logits import divergences, same_choices
from corelane.metrics.signal_to_noise import psnr
from corelane.runtime import AIModel
from corelane.units import load_unit
from corelane_testing import fit
from corelane_torch import TorchConverter
from tests.budget.support import Classifier, correlated_inputs, optimized, outputs_of, worst_psnr

pytestmark = pytest.mark.unit_independent

CALLS, UNSEEN = correlated_inputs(20), [(x,) for x in correlated_inputs(5, seed=1)]


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Classifier()


@pytest.fixture(scope="module")
def program(model):
    return optimized(model, CALLS[0])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "small.aimodel"


def size_of(asset):
    return sum(file.stat().st_size for file in asset.iterdir())


def bits_by_weight(report):
    (table,) = (table for table in report.tables if table.title == "Each weight")
    return {row[0]: row[3] for row in table.rows}


def test_it_is_smaller_than_every_uniform_setting_that_is_as_accurate(model, program, path):
    report = fit(program, path, Budget(min_psnr=40), calls=CALLS)
    assert worst_psnr(path, model, UNSEEN) > 39
    bits = bits_by_weight(report)
    assert bits["robust.weight"] < bits["fragile.weight"] - 1
    passing = []
    for scheme in SCHEMES:
        set_precision(uniform := AIProgram(program.module.clone()), "fp16")
        quantize(uniform, scheme)
        if worst_psnr(uniform, model, UNSEEN) > 39:
            passing.append(size_of(uniform.save_asset(path.with_name("uniform")).path))
    assert report.facts["bytes"] == size_of(path) < 0.8 * min(passing)


@pytest.mark.parametrize("format", ["portable", "apple"])
def test_a_size_is_kept_and_nearly_filled(model, program, path, format):
    assert fit(program, path, Budget(max_bytes=32_000), calls=CALLS, format=format, unit="cpu")
    assert 26_000 < size_of(path) <= 32_000
    assert AIModelAsset.load(path).format == format
    assert worst_psnr(path, model, UNSEEN, "apple") > 38


def test_the_top_choice_is_kept(model, program, path):
    assert fit(program, path, Budget(min_agreement=0.97), calls=CALLS)
    with torch.no_grad():
        expected = np.stack([model(*call) for call in UNSEEN])
    assert same_choices(np.stack(outputs_of(path, UNSEEN)), expected).mean() > 0.93


def test_the_users_metric_decides(program, path):
    def within(limit):
        def metric(outputs, original, inputs):
            assert list(inputs) == ["x"]
            return -max(np.abs(outputs[name] - original[name]).max() for name in outputs)

        report = fit(program, path, Budget(metric=metric, min_score=-limit), calls=CALLS)
        assert report.facts["score"] >= -limit
        return report.facts["bytes"]

    assert within(0.3) < within(0.03)


def test_schemes_and_rotation_can_be_ruled_out(program, path):
    report = fit(program, path, Budget(min_psnr=35), calls=CALLS, schemes=["int4"], extra_ops=False)
    rules = Recipe.load(report.facts["recipe"]).weights
    assert {(rule.scheme, rule.rotate) for rule in rules} == {("int4", False)}


@pytest.mark.parametrize(
    ("budget", "causes"),
    [
        (Budget(max_bytes=3000), ["the limit is 3.0 kB, but the smallest", "fragile.weight"]),
        (
            Budget(min_psnr=60, max_bits=6),
            ["the best asset within", "takes", "most of the loss comes from"],
        ),
        (Budget(min_psnr=120), ["with no weight compressed", "where the limit is 120.0 dB"]),
    ],
)
def test_a_budget_that_cannot_be_met_is_explained(program, path, budget, causes):
    report = fit(program, path, budget, calls=CALLS)
    assert not report
    assert [cause for cause in causes if cause not in report.summary] == []
    assert not list(path.parent.iterdir())
    assert "<svg" in report.to_html()


def test_held_out_calls_unlike_the_others_reject_what_the_search_chose(model, program, path):
    others = list(torch.randn(4, 32, 64, generator=torch.Generator().manual_seed(0)) * 3)
    report = fit(program, path, Budget(min_psnr=38), calls=CALLS, held_out=others)
    assert report.facts["assets_judged"] > 1
    assert worst_psnr(path, model, [(x,) for x in others]) >= 38 - 0.01

    report = fit(
        program,
        path.with_name("other"),
        Budget(min_psnr=38),
        calls=CALLS,
        held_out=[x * 1e5 for x in others],
    )
    assert "on the held-out calls" in report.summary
    assert not (report or path.with_name("other").exists())


def test_calls_whose_accuracy_varies_get_a_wider_margin():
    def score(*errors):
        tally, exact = _Tally(Budget(min_psnr=30)), np.ones(4, np.float32)
        for error in errors:
            tally.add({"y": exact + error}, {"y": exact}, {})
        return tally.score()

    steady, varied = score(0.02, 0.021, 0.022), score(0.002, 0.01, 0.022)
    assert steady.figures == varied.figures
    assert steady.is_safely_within({PSNR: 30})
    assert not varied.is_safely_within({PSNR: 30})
    assert score(1e-6, 0.021, 0.022).is_safely_within({PSNR: 30})


def test_the_held_out_calls_need_that_margin_too(program, path):
    """On the first asset, the noisy call is within the limit, but far below the others."""
    steady = correlated_inputs(4, seed=1)
    noise = torch.randn(32, 64, generator=torch.Generator().manual_seed(0))
    first, second = (
        fit(program, path, Budget(min_psnr=30), calls=CALLS, held_out=[*steady[:3], last]).facts
        for last in (steady[3], steady[3] + 0.6 * noise)
    )
    assert second["assets_judged"] > first["assets_judged"] == 1
    assert second["bytes"] > first["bytes"]


def test_an_interrupted_search_resumes_and_ends_the_same(program, path, monkeypatch):
    def search(cache, progress=None):
        monkeypatch.setenv("CORELANE_CACHE_DIR", str(path.with_name(cache)))
        report = fit(program, path, Budget(min_psnr=40), calls=CALLS, progress=progress)
        return report.facts["resumed_measurements"], Path(report.facts["recipe"]).read_text()

    def interrupt(stage, done, total):
        if (stage, done) == ("Measuring each weight", 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search("first", interrupt)
    assert not path.exists()
    stages = set()
    resumed, recipe = search("first", lambda stage, *_: stages.add(stage))
    assert resumed >= 4
    assert "Calibrating" not in stages
    assert search("second") == (0, recipe)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.usual, self.rare = nn.Linear(64, 128), nn.Linear(64, 128)

    def forward(self, x):
        return torch.cond(x.max() < 1000, lambda y: self.usual(y), lambda y: self.rare(y), (x,))


def test_a_weight_that_no_call_reaches_is_not_compressed(path):
    report = fit(optimized(Branching(), CALLS[0]), path, Budget(min_psnr=30), calls=CALLS)
    bits = bits_by_weight(report)
    assert bits["usual.weight"] < 6 < 16 == bits["rare.weight"]


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.mix = nn.Embedding(256, 64), nn.Linear(64, 192)
        self.register_buffer("cache", torch.zeros(24, 128))

    def forward(self, ids, positions):
        query, rest = self.mix(self.embed(ids)).split([64, 128], -1)
        keys, values = self.cache.index_copy_(0, positions, rest).chunk(2, -1)
        scores = (query @ keys.T / 8).masked_fill(torch.arange(24) > positions[:, None], -1e9)
        return scores.softmax(-1) @ values @ self.embed.weight.T


def conversation(seed):
    ids = np.random.default_rng(seed).integers(0, 256, 24)
    spans = [np.arange(8), *np.arange(8, 24)[:, None]]
    return [
        Sample(
            {"ids": ids[at], "positions": at},
            "decode" if at[0] else "prefill",
            resets_state=not at[0],
        )
        for at in spans
    ]


@pytest.fixture(scope="module")
def decoder():
    torch.manual_seed(0)
    model, converter = Decoder(), TorchConverter()
    for name, count in (("prefill", 8), ("decode", 1)):
        exported = torch.export.export(model, (torch.zeros(count).long(), torch.arange(count)))
        converter.add_exported_program(exported, entrypoint_name=name, output_names=["logits"])
    (program := converter.to_coreai()).optimize()
    return program


@pytest.mark.parametrize("count", [1, 10])
def test_every_function_is_judged_with_a_warm_cache(decoder, path, count):
    calls = [sample for seed in range(count) for sample in conversation(seed)]
    report = fit(decoder, path, Budget(min_psnr=35), calls=calls)
    assert report.facts["held_out_calls"] == (4 if count == 1 else 34)
    small, original = (
        run_samples(AIModel(program.module, load_unit(unit), None), conversation(100))
        for program, unit in ((AIModelAsset.load(path), "neural_engine"), (decoder, "cpu"))
    )
    assert min(psnr(x["logits"], y["logits"]) for x, y in zip(small, original, strict=True)) > 30
    assert report.facts["bits_per_weight"] < 14


def test_no_call_that_is_held_out_is_searched_with(program):
    samples = [Sample({"x": np.float32([n % 10])}) for n in range(30)]
    split = split_calls(program.functions, samples)
    parts = [{float(x.inputs["x"][0]) for x in part.samples} for part in vars(split).values()]
    assert parts == [{0, 1, 2, 3, 4, 5}, {6, 7}, {8, 9}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"calls": CALLS[:1] * 5}, "at least 2 calls with different inputs"),
        ({"calls": []}, "there is no call of 'main'"),
        ({}, "give the calls"),
        ({"calls": CALLS, "held_out": CALLS[:1]}, "same inputs as a call to search with"),
        ({"calls": [{"y": CALLS[0]}]}, r"expected the inputs of main\(x: float32\[32, 64\]\)"),
        ({"calls": [Sample({"x": CALLS[0]}, "encode")]}, "has no function 'encode'"),
        ({"calls": [x * np.nan for x in CALLS[:1]] + [CALLS[0] * np.inf]}, "no finite output"),
    ],
)
def test_calls_that_cannot_judge_are_refused(program, path, options, message):
    with pytest.raises(InputError, match=message):
        fit(program, path, Budget(min_psnr=30), **options)
    assert not list(path.parent.iterdir())


def test_a_function_with_no_call_is_refused(decoder, path):
    with pytest.raises(InputError, match="there is no call of 'decode'"):
        fit(decoder, path, Budget(min_psnr=30), calls=[conversation(n)[0] for n in range(5)])


@pytest.mark.parametrize(
    "limits",
    [
        {},
        {"min_agreement": 99},
        {"min_psnr": np.nan},
        {"max_bytes": 0},
        {"min_score": 1},
        {"max_bits": "4"},
    ],
)
def test_a_budget_that_means_nothing_is_refused(limits):
    with pytest.raises(InputError, match=next(iter(limits), "needs a limit")):
        Budget(**limits)


@pytest.mark.parametrize("seed", range(5))
def test_the_frontier_is_that_of_trying_every_allocation(seed):
    generator = np.random.default_rng(seed)
    options = {
        name: [
            Option(None, size, loss := generator.random(), loss)
            for size in generator.integers(1, 99, 4)
        ]
        for name in "abcd"
    }
    best = []
    for size, loss in sorted(
        (sum(x.size for x in chosen), sum(x.loss for x in chosen))
        for chosen in itertools.product(*options.values())
    ):
        if not best or loss < best[-1][1]:
            best.append((size, loss))
    assert [(x.size, x.loss) for x in Frontier(options)] == best


def test_divergence_and_agreement_are_pytorchs():
    x, y = torch.randn(2, 3, 5, 7, generator=torch.Generator().manual_seed(0))
    x[..., 0] = y[..., 0] = -np.inf
    terms = y.softmax(-1) * (y.log_softmax(-1) - x.log_softmax(-1))
    np.testing.assert_allclose(
        divergences(x.numpy(), y.numpy()), terms.nansum(-1).ravel(), rtol=1e-5
    )
    assert (
        same_choices(x.numpy(), y.numpy()).tolist()
        == (x.argmax(-1) == y.argmax(-1)).ravel().tolist()
    )
    # With one logit, the choice is its sign; the only index would always agree.
    assert same_choices(np.float32([[1], [-1]]), np.float32([[2], [2]])).tolist() == [True, False]
