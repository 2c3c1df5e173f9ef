"""Small, randomly initialised `transformers` models, unmodified."""

import pytest
import torch
import transformers as hf

from corelane_testing import validate_numerical_output
from tests.support import converted_once

DEEPEST = "mobilenet_v2"

LAYERS = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
TEXT = {**LAYERS, "vocab_size": 99}
DECODER = {**TEXT, "num_key_value_heads": 2, "use_cache": False}
SEQ2SEQ = {
    "d_model": 32,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 48 for side in ("encoder", "decoder")},
}


def tokens(batch=2, length=7):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[0, -2:] = 0
    return {"input_ids": torch.randint(3, 99, (batch, length)), "attention_mask": mask}


def image(size=32):
    return {"pixel_values": torch.randn(2, 3, size, size)}


def whisper_decoder():
    ids = dict.fromkeys(
        ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1
    )
    model = hf.WhisperModel(hf.WhisperConfig(vocab_size=99, use_cache=False, **SEQ2SEQ, **ids))
    return model.decoder, {**tokens(), "encoder_hidden_states": torch.randn(2, 11, 32)}


def detr():
    backbone = hf.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], out_features=["stage2"]
    )
    return hf.DetrForObjectDetection(
        hf.DetrConfig(backbone_config=backbone, num_queries=5, **SEQ2SEQ)
    ), image()


def wav2vec2():
    convolutions = {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 3)}
    config = hf.Wav2Vec2Config(
        **LAYERS, **convolutions, num_conv_pos_embeddings=8, num_conv_pos_embedding_groups=2
    )
    return hf.Wav2Vec2Model(config), {"input_values": torch.randn(2, 200)}


def t5():
    config = hf.T5Config(
        vocab_size=99, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4, use_cache=False
    )
    return hf.T5ForConditionalGeneration(config), {
        **tokens(),
        "decoder_input_ids": torch.randint(99, (2, 5)),
    }


MODELS = {
    "bert": lambda: (hf.BertModel(hf.BertConfig(**TEXT)), tokens()),
    "gpt2": lambda: (hf.GPT2LMHeadModel(hf.GPT2Config(**TEXT, use_cache=False)), tokens()),
    "llama": lambda: (hf.LlamaForCausalLM(hf.LlamaConfig(**DECODER)), tokens()),
    "qwen3": lambda: (hf.Qwen3ForCausalLM(hf.Qwen3Config(**DECODER, head_dim=8)), tokens()),
    "mixtral": lambda: (
        hf.MixtralForCausalLM(hf.MixtralConfig(**DECODER, num_local_experts=4)),
        tokens(),
    ),
    "t5": t5,
    "vit": lambda: (hf.ViTModel(hf.ViTConfig(**LAYERS, image_size=32, patch_size=8)), image()),
    "swin": lambda: (
        hf.SwinModel(
            hf.SwinConfig(
                image_size=32,
                patch_size=2,
                embed_dim=8,
                depths=[2, 2],
                num_heads=[2, 2],
                window_size=4,
            )
        ),
        image(),
    ),
    "convnext": lambda: (
        hf.ConvNextModel(hf.ConvNextConfig(num_stages=2, hidden_sizes=[8, 16], depths=[1, 1])),
        image(),
    ),
    "mobilenet_v2": lambda: (
        hf.MobileNetV2Model(hf.MobileNetV2Config(depth_multiplier=0.25, initializer_range=0.3)),
        image(),
    ),
    "detr": detr,
    "whisper_decoder": whisper_decoder,
    "wav2vec2": wav2vec2,
    "mamba": lambda: (
        hf.MambaForCausalLM(
            hf.MambaConfig(vocab_size=99, hidden_size=32, num_hidden_layers=2, use_cache=False)
        ),
        tokens(),
    ),
}


async def validate(name):
    model, inputs = MODELS[name]()
    await validate_numerical_output(model=model.eval(), inputs=inputs)


@converted_once
@pytest.mark.parametrize("name", [name for name in MODELS if name != DEEPEST])
async def test_model(name):
    await validate(name)


@pytest.mark.xfail_on_unit("neural_engine", reason="fp16 rounding adds up over 52 layers")
async def test_the_deepest_model():
    await validate(DEEPEST)


@converted_once
@pytest.mark.parametrize("name", ["bert", "llama"])
async def test_model_with_dynamic_batch_and_length(name):
    batch, length = (
        torch.export.Dim("batch", min=1, max=8),
        torch.export.Dim("length", min=3, max=64),
    )
    await validate_numerical_output(
        model=MODELS[name]()[0].eval(),
        calls=[tokens(), tokens(1, 20), tokens(3, 3)],
        dynamic_shapes=dict.fromkeys(tokens(), (batch, length)),
    )
