"""A model's name on the hub, or its saved folder, as a source."""

import json
from pathlib import Path

import numpy as np
import pytest
import transformers

from corelane import AIModelAsset

pytestmark = pytest.mark.unit_independent

SMALL = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 8,
}
WHISPER = {"d_model": 12, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 8}
MODELS = {
    "LlamaForCausalLM": ({**SMALL, "vocab_size": 50}, ["input_ids", "attention_mask"]),
    "ViTForImageClassification": ({**SMALL, "image_size": 32}, ["pixel_values"]),
    "T5ForConditionalGeneration": (
        {"d_model": 16, "d_ff": 8, "num_layers": 1, "vocab_size": 50},
        ["input_ids", "attention_mask", "decoder_input_ids"],
    ),
    "WhisperForConditionalGeneration": (WHISPER, ["input_features", "decoder_input_ids"]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_saved_model_of_each_kind_converts_and_matches(corelane, name):
    kind, (settings, inputs) = getattr(transformers, name), MODELS[name]
    kind(kind.config_class(**settings)).save_pretrained("saved")
    status, out, err = corelane("check", "saved", "--unit", "interpreter")
    assert status == 0, out + err
    assert corelane("convert", "saved", "-o", "m.aimodel")[0] == 0
    desc = AIModelAsset.load("m.aimodel").program.functions["main"]
    assert (desc.input_names, list(desc.output_tree)) == (inputs, ["logits"])


def test_a_hub_name_works_in_a_search_and_in_a_matrix(corelane):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    for length in range(5, 10):
        ids = np.arange(1000, 1000 + length)[None]
        np.savez(f"{length}.npz", input_ids=ids, attention_mask=np.ones_like(ids))
    options = "--calls . --min-psnr 50 --schemes none --unit interpreter -o m --json"
    status, out, err = corelane("fit", name, *options.split())
    assert status == 0, err
    assert json.loads(out)["facts"]["bits_per_weight"] < 17

    Path("matrix.toml").write_text(f'units = ["interpreter"]\n[models.m]\nsource = "{name}"\n')
    assert corelane("matrix", "matrix.toml")[0] == 0


def test_a_mistyped_path_is_not_taken_for_a_hub_name(corelane):
    Path("models").mkdir()
    for source in ("models/net", "modles/net.pt2"):
        assert f"there is no file {source}" in corelane("check", source)[2]
