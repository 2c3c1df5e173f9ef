"""Assets that coreai-torch makes of its own layers: a composite's body is the truth."""

import coreai_torch
import pytest
import torch
from coreai_torch.composite_ops import SDPA, RMSNorm, RMSNormImpl, RoPE

from corelane import AIModelAsset
from corelane.profile import profile
from corelane.runtime import AIModel, SpecializationOptions
from corelane_testing import validate_numerical_output
from tests.support import module

pytestmark = [pytest.mark.unit_independent, pytest.mark.filterwarnings("ignore::FutureWarning")]

ATTENTION = SDPA, "scaled_dot_product_attention"
OF_ATTENTION = ["scale", "is_causal", "window_size"]
Q, K, V = (torch.randn(1, 2, 6, 8) for _ in range(3))
SEEN = torch.ones(6, 6).tril()


class Uses(torch.nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, *inputs):
        if len(inputs) == 4:
            return self.layer(*inputs[:3], attn_mask=inputs[3])
        return self.layer(*inputs)


CASES = {
    **{
        f"a mask of {dtype}": (SDPA(), (Q, K, V, SEEN.to(dtype)), *ATTENTION, OF_ATTENTION)
        for dtype in (torch.float32, torch.int32, torch.bool)
    },
    "causal, declared": (SDPA(is_causal=True), (Q[:, :, :2], K, V), *ATTENTION, OF_ATTENTION),
    "causal, left out": (SDPA(is_causal=True), (Q, K, V), *ATTENTION, []),
    "a scale, left out": (SDPA(scale=2.0), (Q, K, V), *ATTENTION, ["is_causal"]),
    "a window, left out": (
        SDPA(is_causal=True, window_size=2),
        (Q, K, V),
        *ATTENTION,
        ["is_causal"],
    ),
    "a base, left out": (RoPE(base=10.0, interleaved=True), (Q,), RoPE, "rope", ["dims"]),
    "an epsilon, left out": (RMSNorm(8, eps=0.5), (Q,), RMSNormImpl, "rms_norm", ["axes"]),
}


def their_program(model, inputs, specs, path, optimize=True, dynamic_shapes=None):
    def export(model):
        exported = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
        return exported.run_decompositions(coreai_torch.get_decomp_table())

    converter = coreai_torch.TorchConverter()
    converter.add_pytorch_module(model, export_fn=export, externalize_modules=specs)
    converter.to_coreai().save_asset(path / "m.aimodel")
    return AIModelAsset.load(path / "m.aimodel", optimize=optimize).program


def kernels_on(unit, program, inputs):
    return " ".join(name for name, *_ in profile(program, inputs, unit=unit).by_op())


async def test_their_attention_reaches_cpus_kernel_without_copies_of_heads(tmp_path):
    def forward(q, k, seen):
        k = k[:, :, None].expand(1, 2, 3, 6, 8).reshape(1, 6, 6, 8)
        return torch.nn.functional.scaled_dot_product_attention(q, k, k, seen)

    inputs = {"q": torch.randn(1, 6, 6, 8), "k": K, "seen": SEEN.bool()}
    program = their_program(module(forward), tuple(inputs.values()), None, tmp_path)
    await validate_numerical_output(
        coreai_program=program, inputs=inputs, torch_out=forward(**inputs)
    )
    kernels = kernels_on("cpu", program, inputs)
    assert ("Attention" in kernels, "broadcast_to" in kernels) == (True, False)


@pytest.mark.parametrize(
    ("mask", "sizes"),
    [
        ({}, None),
        ({"attn_mask": SEEN.bool()}, None),
        ({"is_causal": True}, None),
        ({"is_causal": True}, [{2: torch.export.Dim.AUTO}] * 3),
    ],
    ids=["no mask", "bool", "causal", "causal and dynamic"],
)
async def test_their_half_precision_attention_rounds_only_its_result(mask, sizes, tmp_path):
    def forward(q, k, v):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, **mask)

    inputs = {"q": 5 * Q.half(), "k": 5 * K.half(), "v": V.half()}
    program = their_program(
        module(forward), tuple(inputs.values()), None, tmp_path, dynamic_shapes=sizes
    )
    exact = forward(*(x.float() for x in inputs.values())).half()
    await validate_numerical_output(
        coreai_program=program, inputs=inputs, torch_out=exact, atol=2e-3, rtol=0
    )
    assert "scaled_dot_product_attention" in kernels_on("gpu", program, inputs)


@pytest.mark.parametrize("hides_a_row", [False, True])
def test_attention_is_fused_only_if_every_calls_mask_shows_each_query_a_key(hides_a_row, tmp_path):
    second = SEEN.tril(-1) if hides_a_row else SEEN.T
    masks = [((1 - seen) * -1e4).half().contiguous() for seen in (SEEN, second)]

    def forward(q, k):
        for mask in masks:
            q = torch.nn.functional.scaled_dot_product_attention(q, k, k, mask)
        return q

    program = their_program(module(forward), (Q.half(), K.half()), None, tmp_path)
    assert ("softmax" in kernels_on("gpu", program, {"q": Q.half(), "k": K.half()})) == hides_a_row


async def test_their_layer_norm_is_fused_with_dynamic_sizes(tmp_path):
    model, sizes = torch.nn.LayerNorm(8), [{1: torch.export.Dim.AUTO, 2: torch.export.Dim.AUTO}]
    torch.nn.init.normal_(model.bias)
    program = their_program(model, (Q,), None, tmp_path, dynamic_shapes=sizes)
    inputs = {"input": torch.randn(1, 3, 1, 8)}
    await validate_numerical_output(
        coreai_program=program, inputs=inputs, torch_out=model(**inputs).detach()
    )
    assert "layer_norm" in kernels_on("gpu", program, inputs)


@pytest.mark.parametrize("unit", ["interpreter", "cpu", "gpu"])
async def test_dynamic_indices_may_cover_only_a_corner(unit, tmp_path):
    def forward(x, at, new):
        return x.gather(0, at), x.scatter(0, at, new)

    at = torch.tensor([[3, 0], [1, 2]], dtype=torch.int32)
    inputs = {"x": torch.randn(4, 5), "at": at, "new": torch.randn(3, 3)}
    sizes = [[torch.export.Dim.AUTO] * 2] * 3
    their_program(module(forward), tuple(inputs.values()), None, tmp_path, dynamic_shapes=sizes)
    options = SpecializationOptions.from_preferred_compute_unit_kind(unit)
    model = await AIModel.load(tmp_path / "m.aimodel", options)
    outputs = await model.load_function("main")(inputs)
    for actual, expected in zip(outputs.values(), forward(**inputs), strict=True):
        assert actual.numpy().tolist() == expected.tolist()


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("case", CASES)
async def test_their_asset_gives_their_layers_answer(case, optimize, tmp_path):
    layer, inputs, *spec = CASES[case]
    model, inputs = Uses(layer), tuple(x.contiguous() for x in inputs)
    specs = [coreai_torch.ExternalizeSpec(*spec)]
    program = their_program(model, inputs, specs, tmp_path, optimize)
    await validate_numerical_output(
        coreai_program=program,
        inputs=dict(zip(program.functions["main"].input_names, inputs, strict=True)),
        torch_out=model(*inputs),
        run_optimize_passes=optimize,
    )
