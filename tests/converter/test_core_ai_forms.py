"""Signatures, state annotations, default names and single ops, as Core AI's users match them."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from corelane_testing import filecheck_pattern, validate_numerical_output
from corelane_torch import TorchConverter, get_decomp_table
from tests.support import module

X = torch.randn(1, 4, 6, 6)


def converted(model):
    exported = torch.export.export(model, (X,)).run_decompositions(get_decomp_table())
    program = TorchConverter().add_exported_program(exported).to_coreai()
    program.optimize()
    return program


SINGLE_OPS = [
    ("add", "decomposable.broadcasting_add %arg0, %arg0 :", lambda x: x + x),
    ("relu", "relu %arg0 : (tensor<1x4x6x6xf32>) -> tensor<1x4x6x6xf32>", F.relu),
    ("exp", "exp %arg0 : tensor<1x4x6x6xf32> -> tensor<1x4x6x6xf32>", torch.exp),
    ("_to_copy", "cast %arg0 : tensor<1x4x6x6xf32> to tensor<1x4x6x6xf16>", torch.Tensor.half),
    ("_softmax", "softmax %arg0, %", lambda x: x.softmax(-1)),
    ("permute", "transpose %arg0, %", lambda x: x.transpose(1, 2)),
    ("constant_pad_nd", "pad ", lambda x: F.pad(x, (1, 1))),
    ("convolution", "conv2d %arg0, %arg0,", lambda x: F.conv2d(x, x)),
    ("getitem", "max_pool_2d %arg0,", lambda x: F.max_pool2d(x, 2)),
    ("getitem_2", "invoke @layer_norm_", lambda x: F.layer_norm(x, [6])),
    ("_log_softmax", "invoke @log_softmax_", lambda x: x.log_softmax(1)),
    ("hardsigmoid", "invoke @hard_sigmoid_", F.hardsigmoid),
    ("instance_norm", "invoke @instance_norm_", F.instance_norm),
    ("pixel_shuffle", "invoke @pixel_shuffle_", lambda x: F.pixel_shuffle(x, 2)),
]


@pytest.mark.ir
def test_single_ops_and_their_default_names():
    names, lines, functions = zip(*SINGLE_OPS, strict=True)
    program = converted(module(lambda x: [function(x) for function in functions]))
    assert program.functions["main"].output_names == list(names)
    checks = """
        // CHECK: "hard_sigmoid" = {input_names = ["input"], op_attrs = {version = 1 : si64}
        // CHECK: %arg1: tensor<4x1x1xf32> {{.*}}"instance_norm" = {input_names = ["input", "gamma",
        // CHECK: "pixel_shuffle" = {input_names = ["input"], op_attrs = {upscale_factor = 2 : si64,
        // CHECK-LABEL: coreai.graph @main(%arg0: tensor<1x4x6x6xf32> {coreai.name = "x"}) -> (
    """
    filecheck_pattern(str(program), checks + "".join(f"// CHECK: = coreai.{x}\n" for x in lines))


@pytest.mark.ir
def test_the_annotations_of_state():
    model = module(lambda self, x: self.sum.add_(x).relu(), sum=torch.zeros(1, 4, 6, 6))
    checks = """
        // CHECK: coreai.graph @main(%arg0: !coreai.handle<tensor<1x4x6x6xf32>>
        // CHECK-SAME: {MutableBuffers.buffer_mutation = "b_sum", coreai.name = "b_sum"},
        // CHECK-SAME: %arg1: tensor<1x4x6x6xf32> {coreai.name = "x"})
        // CHECK-SAME: -> (!coreai.token {coreai.name = "b_sum"},
        // CHECK-SAME: tensor<1x4x6x6xf32> {coreai.name = "relu"})
        // CHECK: %[[START:.+]] = coreai.create_token : !coreai.token
        // CHECK: coreai.read_handle %arg0, %[[START]] : (<tensor<1x4x6x6xf32>>, !coreai.token)
        // CHECK: coreai.write_handle %arg0,
        // CHECK: coreai.output %{{.+}}, %{{.+}} : !coreai.token, tensor<1x4x6x6xf32>
    """
    filecheck_pattern(str(converted(model)), checks)


async def test_layers_that_are_composites():
    tracking = {"affine": True, "track_running_stats": True}
    norms = nn.InstanceNorm2d(4, affine=True), nn.InstanceNorm2d(4, **tracking)
    frozen = nn.InstanceNorm2d(4, **tracking).eval()
    model = nn.Sequential(*norms, frozen, nn.Hardswish(), nn.PixelShuffle(2), nn.Hardsigmoid())
    for parameter in model.parameters():
        nn.init.uniform_(parameter, 1, 2)
    await validate_numerical_output(model=model, input=torch.randn(2, 4, 3, 5), num_calls=2)
