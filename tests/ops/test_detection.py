"""torchvision's `nms`, `roi_align` and `deform_conv2d`."""

import pytest
import torch
from torch.export import Dim

from corelane_testing import validate_numerical_output
from tests.ops.vision_ops import ops
from tests.support import convert, converted_once, module, results

pytestmark = converted_once


def boxes(count):
    """On a grid that fp16 holds exactly. Some have no area, and some are outside the image."""
    corners = torch.randint(-8, 40, (count, 2)) / 4
    return torch.cat([corners, corners + torch.randint(24, (count, 2)) / 4], 1)


async def test_nms_of_any_number_of_boxes():
    calls = [{"x": boxes(n), "scores": torch.randint(9, (n,)) / 8} for n in (30, 1, 0)]
    count = Dim("count")
    await validate_numerical_output(
        model=module(lambda x, scores: [ops.nms(x, scores, limit) for limit in (0.0, 0.25)]),
        calls=calls,
        dynamic_shapes={"x": {0: count}, "scores": {0: count}},
    )


@pytest.mark.parametrize(("samples", "aligned"), [(2, False), (-1, True), (0, False)])
async def test_roi_align_of_the_boxes_that_nms_keeps(samples, aligned):
    def forward(x, rois, scores):
        kept = ops.nms(rois[:, 1:], scores, 0.5)
        return ops.roi_align(x, rois[kept], 0.5, 2, 4, samples, aligned)

    rois = torch.cat([torch.randint(2, (7, 1)), boxes(7)], 1)
    inputs = {"x": torch.randn(2, 3, 4, 5), "rois": rois, "scores": torch.arange(7.0)}
    await validate_numerical_output(model=module(forward), inputs=inputs)


@pytest.mark.parametrize("masked", [True, False])
async def test_deformable_convolution(masked):
    def forward(x, weight, offsets, mask, bias):
        return ops.deform_conv2d(x, weight, offsets, mask, bias, 2, 1, 1, 0, 1, 2, 2, 3, masked)

    await validate_numerical_output(
        model=module(forward),
        x=torch.randn(2, 6, 5, 6),
        weight=torch.randn(4, 3, 3, 2),
        offsets=torch.randint(-20, 20, (2, 36, 3, 4)) / 8,
        mask=torch.rand(2, 18, 3, 4),
        bias=torch.randn(4),
    )


async def test_a_sample_outside_the_image_reads_no_pixel():
    def forward(x, offsets):
        one = torch.ones(1, 1, 1, 1)
        return ops.deform_conv2d(x, one, offsets, one, one[0, 0, 0], 1, 1, 0, 0, 1, 1, 1, 1, False)

    inputs = {"x": torch.full((1, 1, 1, 1), torch.inf), "offsets": torch.full((1, 2, 1, 1), 5.0)}
    (result,) = (await results(convert(forward, *inputs.values()), inputs)).values()
    assert result.item() == 1
