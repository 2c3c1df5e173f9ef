"""Compressing the weights of a program."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from corelane import AIModelAsset
from corelane.compression import (
    SCHEMES,
    CompressionError,
    measure_accuracy,
    quantize,
    set_precision,
)
from corelane.compression.forms import Encoder, Form
from corelane.compression.weights import find_weights
from corelane.errors import InputError
from corelane.metrics.signal_to_noise import psnr
from corelane.profile import profile
from tests.compression.common import IDS, UNITS, Tied, allowed, copy_of, error, run
from tests.support import convert

pytestmark = pytest.mark.unit_independent

BITS = {"int8": 8, "int4": 4, **{f"palette{bits}": bits for bits in (1, 2, 3, 4, 6, 8)}}
# On normal numbers. Those for palettes are Lloyd and Max's least possible, and 2%.
NOISE = {
    "int8": 0.007,
    "int4": 0.085,
    "palette1": 0.615,
    "palette2": 0.35,
    "palette3": 0.19,
    "palette4": 0.0994,
    "palette6": 0.026,
    "palette8": 0.0066,
}


@pytest.fixture(scope="module")
def original():
    torch.manual_seed(0)
    return convert(Tied(), IDS)


@pytest.fixture
def program(original):
    return copy_of(original)


def encode(weight, scheme):
    (found,) = find_weights(convert(nn.Linear(64, 2), torch.ones(64)).module)
    return Encoder(replace(found, shape=weight.shape, dtype=weight.dtype), weight).encode(
        Form(scheme)
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_loses_no_more_than_it_should(scheme):
    weight = np.random.default_rng(0).standard_normal((1024, 256), np.float32)
    assert np.sqrt(encode(weight, scheme).error / weight.size) < NOISE[scheme]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_saved_asset_is_small_and_runs_alike_on_every_unit(original, program, scheme, tmp_path):
    reports = quantize(program, scheme)
    assert schemes_of(reports) == [scheme] * 3
    program.optimize()
    saved = AIModelAsset.load(program.save_asset(tmp_path / "a").path).program
    elements = 96 * 64 + 2 * 64 * 128  # The tied weight counts once.
    size = (tmp_path / "a/weights.safetensors").stat().st_size
    # The rest is biases, scales or tables, offsets and the header.
    assert 0 < size - elements * BITS[scheme] / 8 < 9000
    reference = run(saved, IDS)
    assert 0 < error(reference, run(original, IDS)) < 3 * NOISE[scheme]
    for unit in UNITS[1:]:
        assert error(run(saved, IDS, unit=unit), reference) < allowed(unit)


@pytest.mark.parametrize(
    ("layer", "shape", "scales"),
    [
        (lambda: nn.Conv1d(64, 8, 3), (1, 64, 5), "8x2x1"),
        (lambda: nn.Conv2d(64, 8, 3), (1, 64, 5, 5), "8x2x1x1"),
        (lambda: nn.ConvTranspose2d(64, 8, 3), (1, 64, 2, 2), "2x8x1x1"),
        (lambda: nn.Linear(64, 8).bfloat16(), (64,), "8x2"),
    ],
)
def test_blocks_run_along_a_layers_inputs(layer, shape, scales):
    model = layer()
    x = torch.randn(shape, dtype=model.weight.dtype)
    quantize(program := convert(model, x), "int4", min_size=0)
    assert re.search(rf"shift_scale .* : \(\S+ tensor<{scales}xb?f\d+>", str(program))
    for unit in ("cpu", "gpu"):
        assert error(run(program, x, unit=unit), model(x)) < 0.1


@pytest.mark.parametrize("scheme", ["int8", "int4", "palette2"])
@pytest.mark.parametrize("value", [0, -0.5])
def test_a_constant_weight_is_kept_exactly(scheme, value):
    model, x = nn.Linear(64, 64, bias=False), torch.ones(1, 64)
    nn.init.constant_(model.weight, value)
    (report,) = quantize(program := convert(model, x), scheme)
    assert report.error < 1e-6
    np.testing.assert_allclose(run(program, x), 64 * value, rtol=1e-6)


def schemes_of(reports):
    return [report.scheme or report.reason for report in reports]


def test_the_last_matching_rule_decides(program):
    reports = quantize(
        program, "int4", rules={"mlp": "int8", "mlp.[2-9]": None, "head": "palette4"}
    )
    assert schemes_of(reports) == ["palette4", "int8", "no scheme is chosen"]


def test_weights_that_are_small_or_undivided_are_left_and_reported(program):
    assert schemes_of(quantize(program, "int4", min_size=7000, block_size=128)) == [
        "it has under 7000 elements",
        "128 does not divide its 64 inputs",
        "int4",
    ]
    assert schemes_of(quantize(program, "int8")) == ["int8", "int8"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block_size": 48}, "a block size of 48 divides no weight's inputs: 64, 128"),
        ({"block_size": 0}, "the block size must be an integer of at least 1"),
        (
            {"rules": {"haed": None}},
            "'haed' matches no module with a float weight; did you mean 'head'",
        ),
        ({"rules": {"ml": None}}, "'ml' matches no module"),
        ({"rules": {"head": "int3"}}, "there is no scheme 'int3'; choose from int8, int4"),
        ({"rules": ["head"]}, "rules must map patterns to schemes"),
    ],
)
def test_bad_options_are_refused_and_change_nothing(original, program, options, message):
    with pytest.raises(CompressionError, match=re.escape(message)):
        quantize(program, "int4", **options)
    assert str(program) == str(original)


@pytest.mark.parametrize(
    "use",
    [
        lambda path: quantize(path, "int8"),
        lambda path: set_precision(path, "fp16"),
        lambda path: measure_accuracy(path, path, {}),
        lambda path: profile(path, {}),
    ],
)
def test_a_path_is_not_a_program(use):
    with pytest.raises(InputError, match=r"got str; .* AIModelAsset.load\(path\).program"):
        use("model.aimodel")


def test_a_nan_is_refused_by_its_place_unless_a_rule_leaves_it_out():
    model = Tied()
    model.mlp[2].weight.data[5, 7] = torch.nan
    before = str(program := convert(model, IDS))
    with pytest.raises(CompressionError, match=re.escape("mlp.2.weight holds nan at [5, 7]")):
        quantize(program, "int8")
    assert str(program) == before
    assert schemes_of(quantize(program, "int8", rules={"mlp.2": None}))[:2] == ["int8", "int8"]


def test_the_layer_that_is_to_blame_is_named_and_not_those_after_it(original, program):
    quantize(program, None, rules={"mlp.0": "palette2", "mlp.2": "int8"})
    accuracy = measure_accuracy(original, program, {"ids": IDS})
    hurt = {layer: share for layer, share in accuracy.layers.items() if share}
    assert list(hurt) == ["mlp.0", "mlp.2"]
    assert hurt["mlp.2"] < 0.01 < 0.1 < hurt["mlp.0"]
    expected = run(original, IDS)
    noise = np.sqrt(np.mean((run(program, IDS) - expected) ** 2))
    assert [*accuracy.psnr.values()] == [pytest.approx(20 * np.log10(abs(expected).max() / noise))]


@pytest.mark.parametrize(
    ("actual", "decibels"),
    [([9, -4e4], 20), ([10, np.nan], -np.inf), ([np.inf, -1e9], -np.inf), ([10], -np.inf)],
)
def test_psnr_leaves_out_masks_but_no_failure(actual, decibels):
    assert psnr(np.float32(actual), np.float32([10, -1e9])) == pytest.approx(decibels)


async def test_accuracy_can_be_measured_inside_an_event_loop(original):
    assert measure_accuracy(original, original, {"ids": IDS}).psnr == {"linear_2": np.inf}


def test_only_programs_with_the_same_outputs_are_compared(original):
    with pytest.raises(CompressionError, match=r"outputs differ: \['linear_2'\] and \['neg'\]"):
        measure_accuracy(original, convert(lambda ids: -ids, IDS), {"ids": IDS})


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_the_largest_half_precision_weights_stay_finite(scheme):
    weight = np.resize(np.float16([65504, -65504, 1]), (2, 32))
    encoded = encode(weight, scheme)
    expanded = encoded.codes.astype(np.float16) * encoded.scales
    # Of the two signs, one has a code fewer: in int4, 7 against 8.
    assert np.isfinite(expanded).all()
    assert (np.abs(expanded[0, :2]) >= np.float16(65504 * 7 / 8)).all()
