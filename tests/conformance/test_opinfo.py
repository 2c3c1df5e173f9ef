"""PyTorch's own samples of each op: the right answer, or a refusal that names op and line.

By default a seeded slice runs: a few samples of every op, in one dtype each. `--every-sample`
runs all samples in all dtypes.
"""

import random
import re
from functools import lru_cache

import pytest
import torch

from tests.conformance.exceptions import NOT_EXPORTED, WRAPPERS, expected_refusal
from tests.conformance.harness import convert_samples, judge
from tests.conformance.samples import DTYPES, OPS, samples_of, supports

SAMPLES_IN_A_SLICE = 3


class Refused(Exception):
    pass


class NotExported(Exception):
    pass


def pytest_generate_tests(metafunc):
    cases = []
    for name in OPS:
        dtypes = [dtype for dtype in DTYPES if supports(name, getattr(torch, dtype))]
        if dtypes and not metafunc.config.getoption("every_sample"):
            weights = [4 if dtype == "float32" else 1 for dtype in dtypes]
            dtypes = random.Random(name).choices(dtypes, weights)
        cases += [pytest.param(name, dtype, marks=marks(name, dtype)) for dtype in dtypes]
    metafunc.parametrize(("name", "dtype"), cases)


def marks(name, dtype):
    if reason := expected_refusal(name, dtype):
        return [pytest.mark.xfail(raises=Refused, reason=reason)]
    if dtype in NOT_EXPORTED.get(name, ()):
        return [pytest.mark.xfail(raises=NotExported, reason="torch.export takes no sample of it")]
    return []


@lru_cache(maxsize=2)
def converted(name, dtype, most):
    """Kept for the op's test on the next unit."""
    samples = samples_of(name, getattr(torch, dtype), WRAPPERS.get(name))
    if most and len(samples) > most:
        samples = random.Random(0).sample(samples, most)
    return convert_samples(samples, keep_64_bit=dtype in ("int64", "float64"))


async def test_op(name, dtype, compute_unit_kind, request, record_property):
    is_slice = not request.config.getoption("every_sample")
    verdict = await judge(converted(name, dtype, is_slice * SAMPLES_IN_A_SLICE), compute_unit_kind)
    if is_slice and not verdict.refusals and (marks(name, dtype) or not verdict.passed):
        # What is expected of the op may only show in its other samples.
        verdict = await judge(converted(name, dtype, None), compute_unit_kind, until_refused=True)
    record_property("conformance", (name, dtype, compute_unit_kind, verdict.status, verdict.passed))

    assert not verdict.wrong, "\n".join(verdict.wrong)
    for refusal in verdict.refusals:
        assert re.search(r"\S+\s+(at )?\S+\.py:\d+", refusal), f"no op and line in: {refusal}"
    if verdict.refusals:
        raise Refused("\n".join(verdict.refusals))
    if not verdict.passed:
        raise NotExported
