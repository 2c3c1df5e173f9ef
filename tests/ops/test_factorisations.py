"""Factorisations of matrices that are harder than OpInfo's, at any size."""

import pytest
import torch
from torch.export import Dim

from corelane.errors import ExecutionError
from corelane_testing import validate_numerical_output
from tests.conformance.exceptions import by_what_it_factorises
from tests.support import convert, converted_once, module, results

pytestmark = [converted_once, pytest.mark.slow]

WITHOUT_ROUNDING = ["interpreter", "cpu", "gpu"]


def hard_matrices(height, width):
    """Random, of rank 1, with equal singular values, huge, tiny, and zero."""
    x = torch.randn(height, width)
    u, _, vh = torch.linalg.svd(x, full_matrices=False)
    return [x, x[:, :1] * x[:1], u @ vh, x * 1e30, x * 1e-30, x * 0]


async def check(forward, *shapes):
    calls = [{"x": x} for shape in shapes for x in hard_matrices(*shape)]
    await validate_numerical_output(
        model=module(forward),
        calls=calls,
        dynamic_shapes={"x": [Dim.AUTO, Dim.AUTO]},
        other_sizes=False,
        unit=WITHOUT_ROUNDING,
    )


async def test_svd_of_tall_and_wide_matrices():
    await check(lambda x: by_what_it_factorises(torch.linalg.svd)(x)[1:], (6, 4), (3, 5))


async def test_eigh_reads_one_triangle():
    await check(lambda x: by_what_it_factorises(torch.linalg.eigh)(x, "U")[::2], (5, 5), (2, 2))


async def test_pseudoinverse_and_rank():
    await check(
        lambda x: (x @ x.pinverse(1e-4) + 1, torch.linalg.matrix_rank(x, rtol=1e-4)), (5, 3)
    )


async def test_qr_and_lu_at_other_sizes():
    await validate_numerical_output(
        model=module(lambda x: (*torch.linalg.qr(x), *torch.linalg.lu(x))),
        calls=[{"x": torch.randn(shape)} for shape in ((2, 5, 3), (3, 4, 7))],
        dynamic_shapes={"x": [Dim.AUTO] * 3},
        other_sizes=False,
        unit=WITHOUT_ROUNDING,
    )


@pytest.mark.parametrize(
    ("forward", "value", "message"),
    [
        (lambda x: torch.linalg.svdvals(x), torch.nan, "contains inf or NaN"),
        (lambda x: torch.linalg.lu_factor(x), 1.0, "the matrix is singular"),
    ],
)
async def test_what_torch_refuses_fails_the_call(forward, value, message):
    with pytest.raises(ExecutionError, match=message):
        await results(convert(forward, torch.eye(2)), {"x": torch.full((2, 2), value)})
