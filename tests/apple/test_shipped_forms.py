"""Language models in the forms that Apple's recipes export: right, and on the fused kernels."""

import coreai_torch
import pytest
import torch
from torch import nn

from benchmarks import macos_form
from benchmarks.macos_form import Config
from corelane import AIModelAsset
from corelane.metrics.signal_to_noise import psnr
from corelane.profile import profile
from corelane.runtime import SpecializationOptions
from corelane.units import Settings
from corelane.units.cpu.onnx_engine import split

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.unit_independent]

UNITS = ["interpreter", "cpu", "gpu", "neural_engine"]
MIN_PSNR = {torch.float32: 100, torch.float16: 50, torch.bfloat16: 32}
MACOS = {
    "a cache of any length": (Config(), torch.float16, True),
    "a window": (Config(layers=1, window=4), torch.bfloat16, False),
    "sinks": (Config(layers=1, has_sinks=True), torch.float16, False),
    "experts": (Config(layers=1, experts=4), torch.float32, False),
}


async def assert_matches(asset, unit, calls, dtype):
    """Each call is (function, inputs, state before, expected outputs and state after)."""
    options = SpecializationOptions.from_preferred_compute_unit_kind(unit)
    minimum = min(MIN_PSNR[dtype], MIN_PSNR[torch.float16] if unit == "neural_engine" else 999)
    async with asset.executable(options) as model:
        state = model.make_state(calls[0][2])
        for function, inputs, _, expected in calls:
            actual = await model.load_function(function)(inputs, state) | state
            for name, values in expected.items():
                decibels = psnr(actual[name].numpy().astype("float32"), values.float().numpy())
                assert decibels >= minimum, (unit, function, name)


def kernels(asset, inputs, state, unit, function="main"):
    costs = profile(asset.program, inputs, state=state, unit=unit, function=function).by_op()
    return " ".join(cost.name for cost in costs)


@pytest.mark.parametrize("case", MACOS)
async def test_the_macos_form(case, tmp_path):
    config, dtype, any_capacity = MACOS[case]
    model = macos_form.Decoder(config).to(dtype)
    path = macos_form.save(model, tmp_path / "m.aimodel", any_capacity=any_capacity)
    asset, caches, calls, past = AIModelAsset.load(path), model.new_caches(), [], 0
    for tokens in ([5, 9, 2, 7, 11, 3], [4], [8, 1], [6]):
        inputs, before = macos_form.inputs_of(tokens, past), model.new_caches()
        with torch.no_grad():
            logits = model(**inputs, **caches)
        after = {name: cache.clone() for name, cache in caches.items()}
        calls.append(("main", inputs, before, {"logits": logits} | after))
        past += len(tokens)
    for unit in UNITS:
        await assert_matches(asset, unit, calls, dtype)

    on_cpu, on_gpu = (kernels(asset, *calls[0][1:3], unit) for unit in ("cpu", "gpu"))
    for fused in ("scaled_dot_product_attention", "rms_norm"):
        assert fused in on_gpu
    assert ("gather_mm" in on_gpu) == bool(config.experts)
    assert "RMSNormalization" in on_cpu
    assert "RotaryEmbedding" in on_cpu
    assert ("Attention)" in on_cpu) != config.has_sinks  # ONNX's attention has no sinks.
    assert ("gather_along_axis" in on_cpu) == bool(config.experts)  # Only for the router's top-k.

    # One session finds the positions, and one does the rest, writing the caches in place.
    _, pieces, facts = split(asset.module, "main", Settings())
    assert facts.layers == [config.layers] * 2
    assert (len(pieces.undo_points), pieces.in_place) == (2 * config.layers, set())
    assert len(pieces.code) == 2 + len(pieces.fallbacks)


class IosLayer(nn.Module):
    """Attention on (batch, channels, 1, tokens), with 1x1 convolutions and one product per head."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.out = (nn.Conv2d(32, n, 1) for n in (32, 16, 16, 32))

    def forward(self, x, start, mask, keys, values):
        """`mask` is (1, capacity, 1, tokens), and each cache is (1, 16, 1, capacity)."""
        for cache, project in ((keys, self.k), (values, self.v)):
            cache.copy_(macos_form.written(cache, project(x), [0, 0, 0, start]))
        by_token = [[h.permute(0, 2, 3, 1) for h in y.split(8, 1)] for y in (self.q(x), values)]
        key_heads = [head.transpose(1, 2) for head in (keys * 8**-0.5).split(8, 1)]
        scores = [(q @ key_heads[i // 2]).permute(0, 3, 1, 2) for i, q in enumerate(by_token[0])]
        weights = (torch.cat(scores, 2) + mask).softmax(1).split(1, 2)
        heads = [w.permute(0, 2, 3, 1) @ by_token[1][i // 2] for i, w in enumerate(weights)]
        return self.out(torch.cat([head.permute(0, 3, 1, 2) for head in heads], 1))


def ios_inputs(start, tokens):
    is_hidden = torch.arange(24)[:, None] > torch.arange(start, start + tokens)
    return {
        "x": torch.randn(1, 32, 1, tokens).half(),
        "start": torch.tensor([start], dtype=torch.int32),
        "mask": (is_hidden * -40000.0).half()[None, :, None],
    }


async def test_the_ios_form_with_a_function_for_each_shape(tmp_path):
    def new_caches():
        return {name: torch.zeros(1, 16, 1, 24).half() for name in macos_form.STATES}

    model, converter = IosLayer().half().eval(), macos_form.new_converter()
    for tokens in (4, 8):
        with torch.no_grad():
            exported = torch.export.export(model, (), ios_inputs(0, tokens) | new_caches())
        converter.add_exported_program(
            exported.run_decompositions(coreai_torch.get_decomp_table()),
            entrypoint_name=f"extend_{tokens}",
            input_names=("x", "start", "mask"),
            output_names=("y",),
            state_names=macos_form.STATES,
        )
    converter.to_coreai().save_asset(tmp_path / "m.aimodel")
    asset, caches, calls = AIModelAsset.load(tmp_path / "m.aimodel"), new_caches(), []
    for start, tokens in ((0, 8), (8, 4), (12, 4)):
        inputs = ios_inputs(start, tokens)
        if start == 12:
            inputs["mask"][..., -1] = -40000  # A query that sees nothing has coarse scores.
        with torch.no_grad():
            y = model(**inputs, **caches)
        after = {name: cache.clone() for name, cache in caches.items()}
        calls.append((f"extend_{tokens}", inputs, new_caches(), {"y": y} | after))
    for unit in UNITS:
        await assert_matches(asset, unit, calls, torch.float16)

    # The program keeps the layout that the Neural Engine needs. Only `cpu`'s own copy changes.
    assert str(asset.program).count("batch_matmul") == 2 * 8
    _, pieces, _ = split(asset.module, "extend_4", Settings())
    assert sum(b"Attention" in code.protobuf for code in pieces.code.values()) == 1
