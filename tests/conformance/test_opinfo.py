"""Each OpInfo sample must give PyTorch's result, or a refusal that names the op and source line.

By default, each op runs on a few samples of one dtype, chosen with a fixed seed. `--every-sample`
runs every dtype, and all samples of the main dtypes. It also runs every float32 sample with every
size dynamic.
"""

import random
import re
from functools import lru_cache

import pytest
import torch

from tests.conformance import exceptions
from tests.conformance.harness import convert_samples, judge
from tests.conformance.samples import DTYPES, MAIN_DTYPES, OPS, samples_of, supports

SAMPLES_BY_DEFAULT, SAMPLES_IN_OTHER_DTYPES = 3, 4
DYNAMIC_OPS_BY_DEFAULT = 15


class Refused(Exception):
    pass


class NotExported(Exception):
    pass


class BeyondFp16(Exception):
    pass


def pytest_generate_tests(metafunc):
    if metafunc.function is test_op_with_dynamic_sizes:
        names = [name for name in OPS if supports(name, torch.float32)]
        if not metafunc.config.getoption("every_sample"):
            names = random.Random(0).sample(names, DYNAMIC_OPS_BY_DEFAULT)
        metafunc.parametrize("name", names)
        return
    cases = []
    for name in OPS:
        dtypes = [dtype for dtype in DTYPES if supports(name, getattr(torch, dtype))]
        if dtypes and not metafunc.config.getoption("every_sample"):
            weights = [4 if dtype == "float32" else 1 for dtype in dtypes]
            dtypes = random.Random(name).choices(dtypes, weights)
        cases += [(name, dtype) for dtype in dtypes]
    metafunc.parametrize(("name", "dtype"), cases)


def expected_failure(name, dtype, unit):
    for kind, table in (
        (NotExported, exceptions.NOT_EXPORTED),
        (BeyondFp16, exceptions.BEYOND_FP16_ON_EVERY_UNIT),
        (BeyondFp16, exceptions.BEYOND_FP16 if unit == "neural_engine" else []),
        (Refused, exceptions.REFUSED),
    ):
        for entry in table:
            if entry.covers(name, dtype):
                return kind, entry.reason
    return None, None


@lru_cache(maxsize=4)
def converted(name, dtype, exact_in_fp16, *limits):
    """Convert the op's samples, cached across units. Each limit in turn takes a random subset."""
    wrap = exceptions.WRAPPERS.get(name)
    samples = samples_of(name, getattr(torch, dtype), wrap, exact_in_fp16=exact_in_fp16)
    for limit in limits:
        samples = random.Random(0).sample(samples, limit) if len(samples) > limit else samples
    return convert_samples(samples, keep_64_bit=dtype == "int64")


async def test_op(name, dtype, compute_unit_kind, request, record_property):
    unit = compute_unit_kind
    expected, reason = expected_failure(name, dtype, unit)
    if expected:
        request.applymarker(pytest.mark.xfail(raises=expected, reason=reason, strict=True))
    is_rounded = unit == "neural_engine" and dtype in ("float32", "bfloat16")
    limits = [] if dtype in MAIN_DTYPES and not is_rounded else [SAMPLES_IN_OTHER_DTYPES]
    attempts = (
        [limits]
        if request.config.getoption("every_sample")
        else [[*limits, SAMPLES_BY_DEFAULT], limits]
    )
    if expected is Refused and limits:
        attempts.append([])

    # If the first subset does not show the expected outcome, retry with more samples.
    for number, attempt in enumerate(attempts):
        batches = converted(name, dtype, is_rounded, *attempt)
        verdict = await judge(batches, unit, until_refused=number > 0 and expected is Refused)
        if verdict.wrong or (
            verdict.refusals if expected is Refused else verdict.passed and not expected
        ):
            break
    status = "beyond fp16" if verdict.wrong and expected is BeyondFp16 else verdict.status
    record_property("conformance", (name, dtype, unit, status))

    if verdict.wrong:
        raise (BeyondFp16 if expected is BeyondFp16 else AssertionError)("\n".join(verdict.wrong))
    for refusal in verdict.refusals:
        assert re.search(r"\S+\s+(at )?\S+\.py:\d+", refusal), f"no op and line in: {refusal}"
    if verdict.refusals:
        raise Refused("\n".join(verdict.refusals))
    if not verdict.passed:
        raise NotExported


@pytest.mark.unit_independent
async def test_op_with_dynamic_sizes(name, request, record_property):
    """A few samples may miss a refusal, so an op that is listed as refused may also pass."""
    samples = samples_of(name, torch.float32, exceptions.WRAPPERS.get(name))
    if not request.config.getoption("every_sample"):
        samples = random.Random(0).sample(samples, min(len(samples), SAMPLES_BY_DEFAULT))
    batches = convert_samples(samples, keep_64_bit=False, is_dynamic=True)
    verdicts = {unit: await judge(batches, unit) for unit in ("interpreter", "cpu", "gpu")}
    record_property("dynamic", (name, [verdict.status for verdict in verdicts.values()]))
    may_refuse = (
        expected_failure(name, "float32", "cpu")[0] or name in exceptions.REFUSED_IF_DYNAMIC
    )
    for unit, verdict in verdicts.items():
        assert not verdict.wrong, f"on {unit}: {verdict.wrong[0]}"
        assert may_refuse or not verdict.refusals, f"on {unit}: {verdict.refusals[0]}"
