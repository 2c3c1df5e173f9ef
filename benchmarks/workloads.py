"""The pretrained models that the project's speed and parity are measured on.

Plain PyTorch: any converter or runtime can be pointed at the same modules and
inputs, and eager PyTorch gives the right answers. Needs `transformers`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from transformers import (
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForImageClassification,
    AutoModelForSeq2SeqLM,
)

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    inputs: dict[str, Tensor]
    strict: bool = False

    def export(self) -> torch.export.ExportedProgram:
        with torch.no_grad():
            return torch.export.export(self.model, (), self.inputs, strict=self.strict)


class _FirstOutput(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor) -> Tensor:
        return self.inner(x, return_dict=False)[0]


class _TextEncoder(_FirstOutput):
    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.inner(input_ids=ids, attention_mask=mask, return_dict=False)[0]


class _Translator(_FirstOutput):
    def forward(self, ids: Tensor, mask: Tensor, targets: Tensor) -> Tensor:
        inputs = {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": targets}
        return self.inner(**inputs, use_cache=False, return_dict=False)[0]


def _random(*shape: int) -> Tensor:
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0))


def minilm() -> Workload:
    """Sentence encoder, 128 tokens, the last 8 of them padding."""
    model = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    ids = torch.randint(1000, 20000, (1, 128), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(128) < 120).long()[None]
    return Workload(_TextEncoder(model).eval(), {"ids": ids, "mask": mask})


def resnet50() -> Workload:
    """Convolutional classifier, one 224 x 224 image."""
    model = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return Workload(_FirstOutput(model).eval(), {"x": _random(1, 3, 224, 224)})


def dinov2() -> Workload:
    """Vision transformer with bicubic resizing of its position table."""
    model = AutoModel.from_pretrained("facebook/dinov2-small")
    return Workload(_FirstOutput(model).eval(), {"x": _random(1, 3, 224, 224)})


def whisper_encoder() -> Workload:
    """Speech encoder: attention over 1,500 frames."""
    model = AutoModel.from_pretrained("openai/whisper-tiny").encoder
    return Workload(_FirstOutput(model).eval(), {"x": _random(1, 80, 3000)})


def t5_small() -> Workload:
    """Encoder and decoder, from 64 tokens to the logits of 32. Its activations are very large."""
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    ids = torch.arange(100, 164)[None]
    inputs = {"ids": ids, "mask": torch.ones_like(ids), "targets": ids[:, :32].clone()}
    return Workload(_Translator(model).eval(), inputs)


def smollm2_decode(capacity: int = 1024) -> Workload:
    """One decode step of a Llama-style model whose KV cache is mutable buffers.

    Non-strict export lifts the cache a second time, as constants, and the
    program then fails in `run_decompositions`.
    """
    return decode_step(smollm2(), capacity)


def smollm2_prefill(tokens: int = 256) -> Workload:
    """The decoder's first call on a prompt, which gives logits for the last token only."""
    model = smollm2()
    model.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])
    positions = torch.arange(tokens)
    inputs = {"input_ids": 1000 + 37 * positions[None], "cache_position": positions}
    return replace(decode_step(model), inputs=inputs)


def smollm2() -> nn.Module:
    return AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)


def decode_step(model: nn.Module, capacity: int = 1024) -> Workload:
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    model.generation_config.update(use_cache=True, cache_implementation="static")
    step = TorchExportableModuleWithStaticCache(model.eval(), batch_size=1, max_cache_len=capacity)
    inputs = {"input_ids": torch.tensor([[504]]), "cache_position": torch.tensor([0])}
    return Workload(step.eval(), inputs, strict=True)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    make.__name__: make for make in (minilm, resnet50, dinov2, whisper_encoder, smollm2_decode)
}
