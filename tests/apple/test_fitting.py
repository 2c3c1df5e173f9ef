"""`fit` on assets that coreai-torch wrote, in the forms of Apple's recipes."""

import numpy as np
import pytest

from benchmarks import ios_form, macos_form
from corelane import AIModelAsset
from corelane.budget import Budget
from corelane.compression import Recipe, Sample
from corelane.compression.samples import run_samples
from corelane.metrics.signal_to_noise import psnr
from corelane.runtime import AIModel
from corelane.units import load_unit
from corelane_testing import fit

pytestmark = pytest.mark.unit_independent

SIZES = {"vocabulary": 4096, "hidden": 256, "layers": 1}


def macos(path, **options):
    model = macos_form.Decoder(macos_form.Config(**SIZES, **options))
    macos_form.save(model, path, any_capacity=True)
    return lambda ids, past: Sample(
        macos_form.inputs_of(ids, past),
        state={} if past else model.new_caches(),
        resets_state=not past,
    )


def ios(path):
    model = ios_form.Decoder(macos_form.Decoder(macos_form.Config(**SIZES))).half()
    ios_form.save(model, path, (1, 8))
    return lambda ids, past: Sample(
        ios_form.inputs_of(model.config, ids, past), f"extend_{len(ids)}", resets_state=not past
    )


FORMS = {"macos": macos, "experts": lambda path: macos(path, experts=4), "ios": ios}


@pytest.mark.parametrize("form", FORMS)
def test_the_result_is_small_and_accurate_on_apples_runtime(form, tmp_path):
    source, small = tmp_path / "theirs.aimodel", tmp_path / "small.aimodel"
    sample = FORMS[form](source)

    def sequence(seed):
        ids = np.random.default_rng(seed).integers(0, 4096, 10).tolist()
        return [sample(ids[:8], 0), sample(ids[8:9], 8), sample(ids[9:], 9)]

    calls = [call for seed in range(10) for call in sequence(seed)]
    report = fit(source, small, Budget(min_psnr=30), calls=calls)
    assert report, report.summary
    assert report.facts["bits_per_weight"] < 9
    assert any(rule.calibrate for rule in Recipe.load(report.facts["recipe"]).weights)
    assert AIModelAsset.load(small).format == "apple"

    unseen = [call.with_arrays() for call in sequence(99)]
    actual, expected = (
        run_samples(AIModel(AIModelAsset.load(path).module, load_unit("apple"), None), unseen)
        for path in (small, source)
    )
    assert min(psnr(x["logits"], y["logits"]) for x, y in zip(actual, expected, strict=True)) > 26
