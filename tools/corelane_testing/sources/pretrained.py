"""A model of transformers as a source, with example inputs that suit its kind."""

import importlib.util
from inspect import Parameter, Signature
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim

from corelane.errors import ConversionError
from corelane_testing.sources.user_code import short_errors

_TOKENS, _DECODER_TOKENS, _AUDIO_SAMPLES = 16, 6, 16_000
_OF_ANY_LENGTH = ("input_ids", "attention_mask", "decoder_input_ids", "input_values")


def _with_first_output(model: torch.nn.Module, names: list[str]) -> torch.nn.Module:
    """A module that takes these inputs, and returns the model's first output by its name."""
    parameters = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("self", *names)]

    class Pretrained(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *args: Tensor, **kwargs: Tensor) -> dict[str, Tensor]:
            outputs = self.model(**dict(zip(names, args, strict=False)), **kwargs)
            return dict([next(iter(outputs.items()))])

        # Export matches dynamic shapes to the inputs by the signature.
        forward.__signature__ = Signature(parameters)  # type: ignore[attr-defined]

    return Pretrained()


def load_pretrained(name: str) -> tuple[torch.nn.Module, dict[str, Tensor], dict[str, Any]]:
    """The module in float32, its inputs and their dynamic shapes. No code of the hub's is run."""
    if importlib.util.find_spec("transformers") is None:
        raise ConversionError(f"{name} is not a file. To load it as a model, install transformers")
    import transformers

    with short_errors(f"{name} is neither a file nor a model that transformers can load"):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        kind = getattr(transformers, next(iter(config.architectures or ()), "AutoModel"), None)
        if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
            kind = transformers.AutoModel
        config.use_cache = False
        options = {"config": config, "dtype": torch.float32, "trust_remote_code": False}
        model = kind.from_pretrained(name, **options).eval()
    inputs = _example_inputs(name, model.main_input_name, config)
    shapes = {key: {1: Dim.AUTO} if key in _OF_ANY_LENGTH else None for key in inputs}
    return _with_first_output(model, list(inputs)), inputs, shapes


def _example_inputs(name: str, main_input: str, config: Any) -> dict[str, Tensor]:
    generator = torch.Generator().manual_seed(0)

    def tokens(count: int) -> Tensor:
        return torch.randint(config.get_text_config().vocab_size, (1, count), generator=generator)

    def noise(*shape: int) -> Tensor:
        return torch.randn(1, *shape, generator=generator)

    match main_input:
        case "input_ids":
            inputs = {main_input: tokens(_TOKENS), "attention_mask": torch.ones(1, _TOKENS).long()}
        case "pixel_values":
            vision = getattr(config, "encoder", config)
            size = getattr(vision, "image_size", 224)
            height, width = (size, size) if isinstance(size, int) else size
            inputs = {main_input: noise(getattr(vision, "num_channels", 3), height, width)}
        case "input_features" if hasattr(config, "num_mel_bins"):
            inputs = {main_input: noise(config.num_mel_bins, 2 * config.max_source_positions)}
        case "input_values":
            inputs = {main_input: noise(_AUDIO_SAMPLES)}
        case _:
            raise ConversionError(
                f"corelane cannot make up the {main_input} of {name}: give a file.py:function that "
                "returns the model and example inputs"
            )
    if config.is_encoder_decoder and hasattr(config.get_text_config(), "vocab_size"):
        inputs["decoder_input_ids"] = tokens(_DECODER_TOKENS)
    return inputs
