"""The Core ATen set is covered, including the ops of it that OpInfo has no samples for."""

import pytest
import torch

from corelane_testing import validate_numerical_output
from corelane_torch.export.decomposition import _table
from corelane_torch.lowerings import LOWERINGS
from tests.support import fails_on_torch_2_9, module

aten = torch.ops.aten


@pytest.mark.unit_independent
@fails_on_torch_2_9("the gradient of max_pool2d is left over too", AssertionError)
def test_every_core_op_is_lowered_decomposed_or_functionalized():
    names = (
        name[6:].partition(".")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
    )
    overloads = (
        getattr(getattr(aten, packet), overload or "default") for packet, _, overload in names
    )
    core = [op for op in overloads if torch.Tag.core in op.tags]
    known = {*LOWERINGS, *_table(frozenset())}
    left = [op for op in core if op not in known and not op._can_decompose()]
    assert len(core) > 150
    assert {str(op) for op in left} == {"aten.resize_.default"}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(
    ("stride", "padding", "dilation", "groups"),
    [([1, 1], [0, 0], [1, 1], 1), ([3, 2], [1, 2], [1, 2], 2), ([2], [1], [1], 4)],
)
async def test_convolution_backward(transposed, stride, padding, dilation, groups):
    rank = len(stride)
    x, weight = torch.randn(2, 4, *[9, 8][:rank]), torch.randn(4, 4 // groups, *[3, 2][:rank])
    geometry = (
        stride,
        padding,
        dilation,
        transposed,
        [n - 1 for n in stride] if transposed else [0] * rank,
        groups,
    )
    gradient = torch.randn_like(aten.convolution(x, weight, None, *geometry))
    model = module(lambda g, x, w: aten.convolution_backward(g, x, w, [4], *geometry, [True] * 3))
    await validate_numerical_output(model=model, g=gradient, x=x, w=weight)


def of_average(x):
    settings = [3, 2], [2, 1], [1, 1], True, False, None
    return aten.avg_pool2d_backward(aten.avg_pool2d(x, *settings).sin(), x, *settings)


def of_maximum(x):
    settings = [3, 3], [2, 2], [1, 1], [1, 1], False
    y, indices = aten.max_pool2d_with_indices(x, *settings)
    return aten.max_pool2d_with_indices_backward(y, x, *settings, indices)


def of_layer_norm(x):
    y, mean, rstd = aten.native_layer_norm(x, [7], x[0, 0, 0], x[0, 0, 1], 1e-5)
    operands = mean, rstd, x[0, 0, 0], x[0, 0, 1]
    return aten.native_layer_norm_backward(y.sin(), x, [7], *operands, [True] * 3)


def of_group_norm(x):
    weight = x[0, :, 0, 0].contiguous()
    y, mean, rstd = aten.native_group_norm(x, weight, None, 2, 4, 42, 2, 1e-5)
    return aten.native_group_norm_backward(y.sin(), x, mean, rstd, weight, 2, 4, 42, 2, [True] * 3)


@pytest.mark.parametrize(
    "function",
    [
        of_average,
        of_maximum,
        of_layer_norm,
        of_group_norm,
        lambda x: aten._adaptive_avg_pool2d_backward(x[..., :4, :3], x),
        lambda x: aten.embedding_dense_backward(x, x.argmax(-1), 7, 2, True),
        lambda x: aten.col2im(x[:, :, 0, :6], [3, 4], [2, 2], [1, 1], [0, 0], [1, 1]),
        lambda x: x.clone().resize_(3, 5),
        lambda x: x * aten.sym_stride(x, 1) + aten.sym_numel(x) + aten.sym_storage_offset(x),
    ],
)
async def test_other_core_ops(function):
    await validate_numerical_output(model=module(function), x=torch.randn(2, 4, 6, 7))


async def test_a_gradient_that_is_not_finite_reaches_only_its_own_window():
    model = module(
        lambda g, x: aten.avg_pool2d_backward(g, x, [1, 2], [1, 1], [0, 0], False, True, None)
    )
    gradient = torch.tensor([[[torch.inf, -torch.inf, 1, 2, torch.nan, 3], [1, 2, 3, 4, 5, 6]]])
    await validate_numerical_output(model=model, g=gradient, x=torch.zeros(1, 2, 7))
