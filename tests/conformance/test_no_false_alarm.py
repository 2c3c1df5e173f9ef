"""`explore` must raise no alarm on the built-in lowerings, starting from one OpInfo sample each.

By default, a seeded choice of ops is explored to the end. `--every-sample` explores every op, for
as long as a user's test would.
"""

import random
from contextlib import suppress

import pytest
import torch

from corelane_testing import explore
from tests.conformance import exceptions
from tests.conformance.beyond_opinfo import BEYOND_OPINFO, OPTIONS
from tests.conformance.harness import quietly
from tests.conformance.samples import OPS, Batch, samples_of, supports

pytestmark = pytest.mark.unit_independent

OPS_BY_DEFAULT = 5
TYPICAL_SIZE = 24
"""Enough elements for ties and rows, and few enough to run quickly."""


def pytest_generate_tests(metafunc):
    every = metafunc.config.getoption("every_sample")
    if metafunc.function is test_other_op:
        names = list(BEYOND_OPINFO)
        metafunc.parametrize("name", names if every else random.Random(0).sample(names, 2))
        return
    cases, exempt = [], exceptions.NOT_EXPORTED + exceptions.REFUSED
    for name in OPS:
        dtypes = [x for x in ("float32", "int32", "complex64") if supports(name, getattr(torch, x))]
        if dtypes and not any(entry.covers(name, dtypes[0]) for entry in exempt):
            cases.append((name, dtypes[0]))
    if not every:
        cases = random.Random(0).sample(cases, OPS_BY_DEFAULT)
    metafunc.parametrize(("name", "dtype"), cases)


def typical_sample(name, dtype):
    """The sample nearest to the typical size that exports. Later ones have more options."""

    def distance(sample):
        sizes = [x.numel() for x in sample.tensors]
        return 0 in sizes, abs(max(sizes, default=0) - TYPICAL_SIZE)

    samples = samples_of(name, getattr(torch, dtype), exceptions.WRAPPERS.get(name))
    samples.reverse()
    for sample in sorted(samples, key=distance):
        with suppress(Exception), quietly():
            torch.export.export(Batch([sample]), ([sample.tensors],))
            return sample
    raise AssertionError("no sample exports")


@pytest.fixture
def options(request):
    return {"unit": "cpu"} | ({} if request.config.getoption("every_sample") else {"seconds": None})


def test_op(name, dtype, options):
    sample = typical_sample(name, dtype)
    assert explore(Batch([sample]), ([sample.tensors],), **options).compared.total()


def test_other_op(name, options):
    model, *inputs = BEYOND_OPINFO[name]
    assert explore(model, tuple(inputs), **options, **OPTIONS.get(name, {})).compared.total()
