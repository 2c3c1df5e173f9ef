"""Fake and per-token quantisation, and integer products. Each must choose PyTorch's codes."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed  # Registers torch.ops.quantized_decomposed.
from torch.ao import quantization

from corelane_testing import validate_numerical_output
from corelane_torch import get_decomp_table
from tests.support import converted_once, module

pytestmark = converted_once

PT2E = torch.ops.quantized_decomposed
SCALES, ZEROS = torch.tensor([0.1, 0.03, 0.25]), torch.tensor([0, 3, -2], dtype=torch.int32)
WITHOUT_ROUNDING = ["interpreter", "cpu", "gpu"]


def per_token(x, choose):
    settings = (*choose(x, torch.int8), -128, 127, torch.int8)
    codes = PT2E.quantize_per_token(x, *settings)
    return codes, PT2E.dequantize_per_token(codes, *settings, x.dtype)


FORMS = {
    "fake": lambda x: (
        torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
        torch.fake_quantize_per_tensor_affine(x, SCALES[1], ZEROS[1], -128, 127),
        torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS, 1, -8, 7),
        torch.fake_quantize_per_channel_affine(x, SCALES, ZEROS + 0.3, 1, -8, 7),
        PT2E.fake_quant_per_channel(x, SCALES, ZEROS, 1, -8, 7),
    ),
    "learned": lambda x: (
        torch._fake_quantize_learnable_per_tensor_affine(x, SCALES[:1], SCALES[2:] + 2.4, 0, 15),
        torch._fake_quantize_learnable_per_channel_affine(x, SCALES, ZEROS * 3.3, 1, -8, 7),
    ),
    "per token": lambda x: (
        per_token(x, PT2E.choose_qparams_per_token_asymmetric),
        per_token(x.half(), PT2E.choose_qparams_per_token_asymmetric),
    ),
    "symmetric per token": lambda x: per_token(x, PT2E.choose_qparams_per_token)[0],
    "integer products": lambda x: (
        torch._int_mm((x[0] * 40).to(torch.int8), (x[1].T * 40).to(torch.int8)),
        torch._weight_int8pack_mm(x[0], (x[1] * 40).to(torch.int8), SCALES),
    ),
}


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("name", FORMS)
async def test_codes(name, decomposed):
    await validate_numerical_output(
        model=module(FORMS[name]),
        x=torch.randint(-50, 50, (4, 3, 64)) * 0.025 + 0.05,
        prepare_program=lambda x: x.run_decompositions(get_decomp_table()) if decomposed else x,
        unit=WITHOUT_ROUNDING,
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
async def test_half_of_a_tokens_peak_is_a_tie_that_rounds_as_in_torch(dtype):
    x = (torch.rand(200, 1) * torch.tensor([1, -0.5])).to(dtype)
    model = module(FORMS["symmetric per token"])
    await validate_numerical_output(model=model, x=x, unit=WITHOUT_ROUNDING)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
async def test_the_scale_of_a_tensor_is_rounded_to_its_dtype(dtype):
    model = module(lambda x: PT2E.choose_qparams.tensor(x, -128, 127, 1e-7, torch.int8))
    x = torch.tensor([-0.3, 1.7]).to(dtype)
    await validate_numerical_output(model=model, x=x, atol=0, rtol=1e-6, unit=WITHOUT_ROUNDING)


@pytest.mark.parametrize("kind", ["activation", "weight"])
@pytest.mark.parametrize("observes", [False, True])
async def test_the_module_of_quantisation_aware_training(kind, observes):
    model = getattr(quantization.get_default_qat_qconfig("x86"), kind)()
    model(torch.randn(3, 32))
    model.enable_observer(observes)
    calls = [{"X": torch.randn(3, 32) * spread} for spread in (1, 20, 1)]
    await validate_numerical_output(model=model, calls=calls, unit=WITHOUT_ROUNDING)
