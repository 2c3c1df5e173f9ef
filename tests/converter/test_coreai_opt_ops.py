"""The ops that coreai-opt and coreai-models leave in a graph, against their eager definitions."""

import numpy as np
import pytest
import torch
from coreai import authoring
from coreai_torch._compression import custom_layers as layers
from coreai_torch._compression._floatx import Float4Tensor
from torch import Tensor, nn

from corelane import AIModelAsset
from corelane.errors import UnsupportedOpError
from corelane_testing import OpTest
from corelane_torch import get_decomp_table
from corelane_torch.composite_ops import SDPA, RoPE
from tests.support import convert, converted_once, module

pytestmark = converted_once

FLOAT8, POWER_OF_TWO = torch.float8_e4m3fn, torch.float8_e8m0fnu


def codes(low, high, *shape, dtype=torch.int8):
    values = torch.randint(low, high, shape)
    values.view(-1)[:2] = torch.tensor([low, high - 1])
    return values.to(dtype)


def indices(bits, *shape):
    return codes(0, 2**bits, *shape, dtype=torch.uint8)


class Product(nn.Module):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, x):
        return x @ self.weight().T


Blocks, Palette = layers.WeightDequantizeModule, layers.PalettizeModule
SCALE, MASK = torch.rand(8, 2) + 0.1, torch.rand(8, 32) > 0.5
POWERS = (2.0 ** torch.randint(-3, 3, (8, 1))).to(POWER_OF_TWO)
WEIGHTS = {
    "si8": Blocks(codes(-128, 128, 8, 32), SCALE, codes(-9, 9, 8, 2)),
    "si4": Blocks(codes(-2, 2, 8, 32), SCALE, codes(-2, 2, 8, 2), input_dtype=torch.int4),
    "si2": Blocks(codes(-2, 2, 8, 32), SCALE),
    "ui4": Blocks(indices(4, 8, 32), SCALE, minval=-SCALE, input_dtype=torch.uint4),
    "si4 minval": Blocks(codes(-8, 8, 8, 32), SCALE, minval=-SCALE, input_dtype=torch.int4),
    "si8 wide zero": Blocks(codes(-2, 2, 8, 32), SCALE, codes(-99, 99, 8, 2)),
    "f8E4M3FN": Blocks(torch.randn(8, 32).to(FLOAT8), POWERS, output_dtype=torch.float32),
    "f4E2M1FN": Blocks(Float4Tensor(indices(8, 8, 16)), POWERS, output_dtype=torch.float32),
    **{
        f"ui{bits} palette": Palette(indices(bits, 8, 32), torch.randn(2, 1, 2**bits, 1))
        for bits in (1, 2, 3, 4, 6, 8)
    },
    "ui2 vectors": Palette(indices(2, 8, 16), torch.randn(1, 1, 4, 2), -1),
    "ui4 scaled": layers.ScaledPalettizeModule(
        indices(4, 8, 32), codes(-128, 128, 1, 1, 16, 1), SCALE
    ),
    "ui1 sparse": layers.SparseModule(torch.randn(int(MASK.sum())), MASK),
}


@pytest.mark.parametrize("name", WEIGHTS)
def test_a_compressed_weight_keeps_its_type(name):
    test = OpTest(Product(WEIGHTS[name]), (torch.randn(3, 32),))
    test.check_ir(f"CHECK: coreai.constant {{{{.*}}}}x{name.split()[0]}>")
    test.save(format="apple").assert_matches_eager()


@pytest.mark.parametrize("dtype", [FLOAT8, torch.float8_e5m2, "float4"])
def test_small_floats_with_many_blocks_save_in_apples_format(dtype, tmp_path):
    """Their offsets are too large to be literals, and Apple's verifier must still see zeros."""
    data = Float4Tensor(indices(8, 96, 16)) if dtype == "float4" else torch.randn(96, 32).to(dtype)
    weight = Blocks(data, POWERS.float().repeat(12, 1).to(POWER_OF_TWO), output_dtype=torch.float32)
    test = OpTest(Product(weight), (torch.randn(3, 32),))
    test.save(format="apple").assert_matches_eager()
    AIModelAsset.load(test.asset.path).program.save_asset(tmp_path / "again.aimodel", "apple")


def test_4_bit_floats_in_a_decomposed_program():
    model, x = Product(WEIGHTS["f4E2M1FN"]), torch.randn(3, 32)
    decompose = lambda program: program.run_decompositions(get_decomp_table())  # noqa: E731
    OpTest(model, (x,), prepare_program=decompose).assert_matches_eager()


CHANNELS = torch.tensor([0.25, 0.125, 0.5])
ACTIVATIONS = {
    "per tensor": (torch.tensor(0.125), torch.int8, {"zero_point": torch.tensor(3).char()}),
    "per channel": (CHANNELS, torch.uint8, {"zero_point": indices(8, 3), "axis": -1}),
    "ranked": (CHANNELS[None], torch.int8, {"axis": 1}),
    "minval": (CHANNELS, torch.int8, {"minval": -8 * CHANNELS, "axis": 1}),
    "float8": (torch.tensor([0.5]), FLOAT8, {}),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_quantised_activations(name):
    scale, dtype, options = ACTIVATIONS[name]
    model = nn.Sequential(
        layers.ActivationQuantizeModule(scale, dtype, **options),
        layers.ActivationDequantizeModule(scale, input_dtype=dtype, **options),
    )
    x = (4 * torch.randn(5, 3)).half().float()
    test = OpTest(model, (x,), dynamic_shapes={"input": {0: torch.export.Dim("n", min=1)}})
    test.check_ir("CHECK: coreai.quantize\nCHECK: coreai.dequantize").assert_matches_eager()


@pytest.mark.parametrize("dtype", [FLOAT8, torch.float8_e5m2])
def test_8_bit_floats_as_an_output_and_an_input(dtype):
    scale, x = torch.tensor(0.5), 4 * torch.randn(5, 3)
    OpTest(layers.ActivationQuantizeModule(scale, dtype), (x,)).assert_matches_eager()
    OpTest(layers.ActivationDequantizeModule(scale), (x.to(dtype),)).assert_matches_eager()


@pytest.mark.parametrize(
    ("weight", "problem"),
    [
        (Palette(indices(4, 8, 32), torch.randn(1, 1, 4, 1)), "indices: .* does not fit in ui2"),
        (Palette(indices(4, 8, 32), torch.randn(1, 1, 32, 1)), "not 32"),
        (layers.SparseModule(torch.randn(3), MASK), "but it has 3"),
    ],
)
def test_a_weight_that_is_not_consistent_is_refused(weight, problem):
    with pytest.raises(UnsupportedOpError, match=problem):
        convert(Product(weight), torch.randn(3, 32))


# coreai-models is not on a package index, so these define ops with its names and schemas.


def defined(function):
    op = torch.library.custom_op(f"coreai::{function.__name__}", function, mutates_args=())
    op.register_fake(function)
    return op


@defined
def immutable_slice_update(x: Tensor, update: Tensor, begin: Tensor, end: Tensor) -> Tensor:
    result = x.clone()
    if type(x) is Tensor:
        result[tuple(map(slice, begin, end))] = update
    return result


@defined
def dequantize_per_tensor(x: Tensor, scale: Tensor, zero: Tensor | None, to: torch.dtype) -> Tensor:
    return ((x.float() - (0 if zero is None else zero)) * scale).to(to)


@defined
def fused_dequant_gather_reshape(
    table: Tensor, ids: Tensor, scale: Tensor, final_shape: list[int]
) -> Tensor:
    return (table[ids] * scale).reshape(final_shape)


@defined
def rope_gather_cached_cos_sin(positions: Tensor, cos: Tensor, sin: Tensor) -> list[Tensor]:
    return [cos[positions.int()], sin[positions.int()]]


def test_the_ops_of_coreai_models(tmp_path):
    def forward(self, ids, start):
        rows = fused_dequant_gather_reshape(self.table, ids, self.scale, [*ids.shape, 1, 8])
        whole = dequantize_per_tensor(self.table, self.scale, self.zero, torch.float32)
        cos, sin = rope_gather_cached_cos_sin(ids.to(torch.uint16), whole[:, 0], -whole[:, 0])
        end = start + torch.tensor([1, 3, 8], dtype=torch.int32)
        return rows, sin, immutable_slice_update(torch.zeros(2, 6, 8), cos, start, end)

    buffers = {"scale": torch.tensor(0.25).half(), "zero": torch.tensor(2).char()}
    model = module(forward, table=codes(-128, 128, 16, 1, 8), **buffers)
    inputs = torch.tensor([[3, 0, 15]]).int(), torch.tensor([1, 2, 0]).int()
    OpTest(model, inputs).save(tmp_path / "m.aimodel", "apple").assert_matches_eager()
    lines = str(authoring.AIModelAsset.load(tmp_path / "m.aimodel").program).splitlines()
    layouts = {
        line.split('declaration<"')[1].split('"')[0]: line.count("IOSurface")
        for line in lines
        if "IOSurface" in line and "composite_decl" in line
    }
    assert layouts == {
        "fused_interleaved_embedding_gather_dequant_reshape": 1,
        "rope_cached_cos_sin_gather": 2,
    }


def test_the_layers_can_follow_hugging_face():
    from coreai_torch import composite_ops as theirs

    q, mask = torch.randn(1, 2, 5, 8), torch.randn(5, 5).masked_fill(torch.eye(5) > 0, -np.inf)
    expected = theirs.SDPA(_use_hf_impl=True)(q, q, q, mask)
    torch.testing.assert_close(SDPA(_use_hf_impl=True)(q, q, q, mask), expected)
    OpTest(SDPA(_use_hf_impl=True), (q, q + 1, q - 1, mask)).assert_matches_eager()

    inputs = {"input": q.half(), "offset": torch.tensor([3000], dtype=torch.int32)}
    expected = theirs.RoPE(0.7, _use_hf_impl=True)(**inputs)
    torch.testing.assert_close(RoPE(0.7, _use_hf_impl=True)(**inputs), expected, atol=5e-3, rtol=0)
    assert (RoPE(0.7)(**inputs) - expected).abs().max() > 0.05
