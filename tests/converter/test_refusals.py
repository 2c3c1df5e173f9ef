"""Unsupported ops are refused by name, and users can register lowerings for them."""

import inspect

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from corelane.errors import ConversionError, UnsupportedOpError
from corelane.ir import builder as b
from corelane_testing import validate_numerical_output
from corelane_torch import TorchConverter
from tests.support import convert, module

pytestmark = pytest.mark.unit_independent


@torch.library.custom_op("corelane_tests::shift", mutates_args=())
def shift(x: torch.Tensor, by: float = 1.0) -> torch.Tensor:
    return x + by


shift.register_fake(lambda x, by=1.0: torch.empty_like(x))


class Unsupported(nn.Module):
    def forward(self, x):
        y = shift(x)
        z = torch.linalg.eigvals(y + 1).real
        return torch.poisson(z) + torch.binomial(z, z)


def test_every_unsupported_op_is_in_one_error_with_its_line():
    with pytest.raises(UnsupportedOpError) as caught:
        convert(nn.Sequential(nn.ReLU(), Unsupported()), torch.ones(3, 3))
    first = inspect.getsourcelines(Unsupported.forward)[1]
    heading, *rows, remedy = (" ".join(line.split()) for line in str(caught.value).splitlines())
    assert heading == "4 ops cannot be converted"
    assert [row.split(": ")[0] for row in rows] == [
        f"corelane_tests.shift.default test_refusals.py:{first + 1} (1)",
        f"aten.linalg_eigvals.default test_refusals.py:{first + 2} (1)",
        f"aten.poisson.default test_refusals.py:{first + 3} (1)",
        f"aten.binomial.default test_refusals.py:{first + 3} (1)",
    ]
    assert all("pass the noise in as an input" in row for row in rows[2:])
    assert "register_torch_lowering" in remedy


async def test_a_registered_lowering_belongs_to_its_converter():
    converter = TorchConverter()

    @converter.register_torch_lowering("corelane_tests::shift.default")
    def lower_shift(x, by):
        return x + by

    model = module(lambda x: shift(x) * shift(x, 2.5))
    await validate_numerical_output(model=model, x=torch.randn(3), converter=converter)
    with pytest.raises(UnsupportedOpError, match="has no lowering"):
        convert(model, torch.randn(3))


def test_overriding_must_be_asked_for():
    converter = TorchConverter().add_exported_program(
        torch.export.export(nn.ReLU(), (torch.ones(2),))
    )
    with pytest.raises(ConversionError, match="allow_override=True"):
        converter.register_torch_lowering("aten::relu.default")(b.sin)
    with pytest.raises(ConversionError, match="torch has no op"):
        converter.register_torch_lowering("aten::rleu.default")
    converter.register_torch_lowering("aten::relu.default", allow_override=True)(b.sin)
    assert "coreai.sin" in str(converter.to_coreai())


@pytest.mark.parametrize(
    ("lowering", "message"),
    [
        (lambda x: x + 1, "does not handle by=2.5"),
        (lambda x, by: b.sum(x), "gave a tensor<f32> where torch gives a tensor<3xf32>"),
        (lambda x, by: x > by, "gave a tensor<3xi1> where"),
        (lambda x, by: None, "gave None where"),
    ],
)
def test_a_lowering_is_checked_against_the_schema_and_torchs_metadata(lowering, message):
    converter = TorchConverter()
    converter.register_torch_lowering("corelane_tests::shift")(lowering)
    converter.add_exported_program(
        torch.export.export(module(lambda x: shift(x, 2.5)), (torch.ones(3),))
    )
    with pytest.raises(UnsupportedOpError, match=message):
        converter.to_coreai()


def test_the_reason_for_a_part_of_a_decomposition_is_quoted_as_it_is():
    with pytest.raises(
        UnsupportedOpError, match=r"it needs aten\.\S+, and \d+ does not fit in int32"
    ):
        convert(lambda x: F.threshold(x, 0, 2**40), torch.arange(2))


@torch.library.custom_op("corelane_tests::rounded", mutates_args=())
def rounded(x: torch.Tensor, layout: str, dtype: torch.dtype, node: int) -> torch.Tensor:
    return x.to(dtype).to(x.dtype) * len(layout) + node


rounded.register_fake(lambda x, *_: torch.empty_like(x))


async def test_a_custom_op_may_give_its_arguments_any_names():
    converter = TorchConverter()

    @converter.register_torch_lowering("corelane_tests::rounded")
    def lower_rounded(x, layout, dtype, node):
        return x.astype(dtype).astype(x.dtype) * len(layout) + node

    model = module(lambda x: rounded(x, "nchw", torch.int32, 3))
    await validate_numerical_output(model=model, x=torch.tensor([1.5, -2.75]), converter=converter)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.to_coreai(entrypoints="main"), "entrypoints must be a list"),
        (lambda c: c.register_custom_kernels(shift), "kernels must be a list"),
        (lambda c: c.register_torch_lowering(torch.ops.aten.relu.default), "must be a name"),
        (
            lambda c: c.add_pytorch_module(nn.ReLU(), export_fn=None, externalize_modules=nn.ReLU),
            "externalize_modules must be a list",
        ),
    ],
)
def test_options_of_the_wrong_type(call, message):
    with pytest.raises(ConversionError, match=message):
        call(TorchConverter())


def test_rounding_a_python_number_to_digits():
    with pytest.raises(UnsupportedOpError, match=r"round .*use torch.round"):
        convert(lambda x: x * round(x.item(), 1), torch.ones(1))
