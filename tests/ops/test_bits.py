"""`view(dtype)`, and 8-bit floats."""

import pytest
import torch
import torch.nn.functional as F

from corelane.errors import ExecutionError, UnsupportedOpError
from corelane_testing import OpTest, validate_numerical_output
from corelane_torch import TorchConverter
from tests.support import convert, converted_once, module, results

pytestmark = converted_once

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
EXACT = {"atol": 0, "rtol": 0}
WITHOUT_ROUNDING = ["interpreter", "cpu", "gpu"]


def any_numbers(dtype):
    """Random bits, and the ends of every range. NaN is left out."""
    x = torch.randint(256, (512 * dtype.itemsize,), dtype=torch.uint8).view(dtype)
    if not dtype.is_floating_point:
        return x.nan_to_num(0) if dtype.is_complex else x
    info = torch.finfo(dtype)
    ends = torch.tensor([0, info.tiny, info.tiny * info.eps, info.max], dtype=torch.float64)
    x = torch.cat([ends, -ends, ends / 0, -ends / 0, x.double()])
    return x.where(x == x, 1).to(dtype)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        *((torch.float32, torch.int32), (torch.float16, torch.uint8)),
        *((torch.bfloat16, torch.int32), (torch.float64, torch.int64), (E5M2, torch.int8)),
        *((torch.int32, torch.float32), (torch.uint8, torch.float16), (torch.uint8, E4M3)),
        *(
            (torch.int64, torch.int16),
            (torch.int32, torch.float64),
            (torch.float32, torch.bfloat16),
        ),
        *((torch.complex64, torch.int32), (torch.uint8, torch.int64)),
    ],
    ids=str,
)
async def test_view_as_another_dtype(source, target):
    def forward(x):
        return x.view(target).float() if target == E4M3 else x.view(target)

    await validate_numerical_output(
        model=module(forward),
        x=any_numbers(source),
        converter=TorchConverter(keep_64_bit=True),
        unit=WITHOUT_ROUNDING,
        **EXACT,
    )


async def test_frexp_and_nextafter_at_the_ends_of_the_range():
    await validate_numerical_output(
        model=module(lambda x: (*x.frexp(), x.nextafter(x.flip(0)), x.nextafter(-x))),
        x=any_numbers(torch.float32),
        unit=WITHOUT_ROUNDING,
        **EXACT,
    )


async def test_a_view_on_apples_runtime():
    model = module(lambda x: x.view(torch.uint8).flip(0).view(torch.int16))
    test = OpTest(model, (torch.randn(16),), unit="apple")
    await test.save(format="apple").assert_matches_eager_async()


async def test_the_bits_of_a_nan_are_refused():
    program = convert(lambda x: x.view(torch.int32), torch.ones(2))
    with pytest.raises(ExecutionError, match="the bits of a NaN"):
        await results(program, {"x": torch.tensor([1, torch.nan])})


def test_the_bits_of_a_narrowed_type_are_refused():
    with pytest.raises(UnsupportedOpError, match="keep_64_bit=True"):
        convert(lambda x: x.view(torch.int64), torch.ones(2))


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=str)
async def test_float8_weights_stay_in_8_bits(dtype):
    def forward(self, x, ids):
        rounded = x.to(dtype)
        return (
            x @ self.codes.t().to(x.dtype),
            F.embedding(ids, self.codes).half() + self.scale.half(),
            rounded.float(),
            rounded[:, 1:],
        )

    model = module(forward, codes=torch.randn(64, 32).to(dtype), scale=torch.tensor(3).to(dtype))
    test = OpTest(model, (torch.randn(2, 32).half().float(), torch.tensor([5, 63])))
    assert test.program.module.resources.nbytes == 64 * 32
    await test.assert_matches_eager_async()


async def test_a_scaled_product_of_float8():
    def forward(x, weight, first, second):
        return torch._scaled_mm(x.to(E4M3), weight.t(), first, second, out_dtype=torch.float32)

    x, weight = torch.randn(16, 16).half().float(), torch.randn(32, 16).to(E4M3)
    scales = torch.tensor(0.3), torch.tensor(1.7)
    await OpTest(module(forward), (x, weight, *scales)).assert_matches_eager_async()


async def test_a_float8_that_would_be_infinite_fails_the_call():
    program = convert(lambda x: x.to(E5M2).float(), torch.ones(1))
    with pytest.raises(ExecutionError, match="too large for float8_e5m2"):
        await results(program, {"x": torch.tensor([61440.0])})
