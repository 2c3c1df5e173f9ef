"""Each OpInfo sample that coreai-torch converts, and that Apple's interpreter gets right, must be
read and right on `interpreter` and `cpu`: with static sizes, and with every size dynamic.

By default, a seeded choice of ops runs on a few samples each. `--every-sample` runs all samples of
every op in the main dtypes.
"""

import random

import pytest
import torch

from corelane.assets.apple import op_mapping
from corelane.ir import ops
from tests.conformance.samples import MAIN_DTYPES, OPS, supports
from tests.conformance.their_assets import BATCH_SIZE, BOTH_WRONG, RIGHT, WRONG, Sweep
from tests.conformance.their_converter import Job, TheirConverter, shuffled_samples

pytestmark = pytest.mark.unit_independent

OPS_BY_DEFAULT, SAMPLES_BY_DEFAULT = 40, 4

ROUNDED_BY_THE_ASSET = {
    ("nn.functional.multi_head_attention_forward", "float16", False): {18, 31, 45, 49, 131, 186},
}
"""The samples that fail because the asset rounds its scale, and a product before its bias. PyTorch
gives our answer when it does the same. Apple's interpreter has other errors, which cancel here."""


@pytest.fixture(scope="module")
def converter():
    converter = TheirConverter()
    yield converter
    converter.close()


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        cases = [(x, y) for x in OPS for y in MAIN_DTYPES if supports(x, getattr(torch, y))]
        if not metafunc.config.getoption("every_sample"):
            cases = random.Random(0).sample(cases, OPS_BY_DEFAULT)
        metafunc.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
        metafunc.parametrize(("name", "dtype"), cases)


def test_op(name, dtype, is_dynamic, converter, tmp_path, request, record_property):
    indices = range(len(shuffled_samples(name, dtype)))
    if not request.config.getoption("every_sample"):
        indices = indices[:SAMPLES_BY_DEFAULT]
    sweep = Sweep(converter, tmp_path)
    for job in Job(name, dtype, is_dynamic, indices).split(BATCH_SIZE):
        sweep.check(job)
    counts = {outcome: len(samples) for outcome, samples in sweep.outcomes.items()}
    record_property("their_assets", counts)
    wrong = {int(line.split()[0]) for line in sweep.outcomes[WRONG]}
    known = ROUNDED_BY_THE_ASSET.get((name, dtype, is_dynamic), set()) & set(indices)
    assert wrong == known, "\n".join(sweep.outcomes[WRONG])
    if known:
        pytest.xfail("the asset's own roundings move the result past the tolerance")
    if RIGHT not in counts:
        pytest.skip(f"no sample applies: {counts}")


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_the_sweep_finds_a_planted_fault(is_dynamic, converter, tmp_path, monkeypatch):
    job, sweep = Job("atan", "float32", is_dynamic, range(1)), Sweep(converter, tmp_path)
    sweep.check(job)
    monkeypatch.setitem(op_mapping.MAPPINGS, ops.Atan.name, lambda x, **_: x)
    sweep.check(job)
    assert [len(sweep.outcomes[key]) for key in (RIGHT, WRONG, BOTH_WRONG)] == [1, 1, 0]
