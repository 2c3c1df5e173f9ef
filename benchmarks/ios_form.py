"""A decoder in the form that Apple's iOS recipes give a language model.

Shapes are static, with one function for each number of tokens. Projections are 1x1 convolutions,
the caches have their positions last, the caller passes a mask, and attention is written head by
head. No composite is used. Norms are in float32, as SmolLM2's squares overflow fp16.
"""

from collections.abc import Sequence
from pathlib import Path

import coreai_torch
import torch
from torch import Tensor, nn

from benchmarks import macos_form
from benchmarks.macos_form import STATES, Config

HIDDEN = -40000.0
"""What the mask adds to the score of a key that is not visible."""


def _convolution(weight: Tensor) -> nn.Conv2d:
    layer = nn.Conv2d(weight.shape[1], weight.shape[0], 1, bias=False)
    layer.weight.data = weight.data[..., None, None].clone()
    return layer


def _normalized(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    wide = x.float()
    return (wide * ((wide * wide).mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight


class Layer(nn.Module):
    """On (1, tokens, 1, width). It takes its weights from a layer in the macOS form."""

    def __init__(self, source: macos_form.Layer) -> None:
        super().__init__()
        self.config, self.index, mlp = source.config, source.index, source.feed_forward
        key_width = self.config.key_heads * self.config.head_width
        parts = source.qkv.weight.split([self.config.width, key_width, key_width])
        self.q, self.k, self.v = map(_convolution, parts)
        linears = source.out, mlp.gate, mlp.up, mlp.down
        self.out, self.gate, self.up, self.down = (_convolution(x.weight) for x in linears)
        self.first_scale, self.second_scale = source.first_norm.weight, source.second_norm.weight

    def rotated(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        """From and to (1, channels, 1, tokens)."""
        tokens = x.shape[-1]
        heads = x.transpose(1, 3).reshape(1, tokens, -1, self.config.head_width).transpose(1, 2)
        first, second = heads.chunk(2, -1)
        heads = heads * cos + torch.cat([-second, first], -1) * sin
        return heads.transpose(1, 2).reshape(1, tokens, 1, -1).transpose(1, 3)

    def attended(self, q: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        width, group = self.config.head_width, self.config.heads // self.config.key_heads
        key_heads = [head.transpose(1, 2) for head in (keys * width**-0.5).split(width, 1)]
        value_heads = [head.permute(0, 2, 3, 1) for head in values.split(width, 1)]
        scores = [
            (head.permute(0, 2, 3, 1) @ key_heads[number // group]).permute(0, 3, 1, 2)
            for number, head in enumerate(q.split(width, 1))
        ]
        weights = (torch.cat(scores, 2) + torch.cat([mask] * len(scores), 2)).softmax(1)
        heads = [
            (head.permute(0, 2, 3, 1) @ value_heads[number // group]).permute(0, 3, 1, 2)
            for number, head in enumerate(weights.split(1, 2))
        ]
        return torch.cat(heads, 1)

    def forward(
        self, x: Tensor, angles: Sequence[Tensor], start: Tensor, mask: Tensor, caches: list[Tensor]
    ) -> Tensor:
        """Also replaces each item of `caches` with its new value."""
        y = _normalized(x, self.first_scale, self.config.eps).transpose(1, 3)
        for which, new in enumerate((self.rotated(self.k(y), *angles), self.v(y))):
            corner = [self.index, 0, 0, 0, start]
            caches[which] = macos_form.written(caches[which], new[None], corner)
        keys, values = (cache[self.index] for cache in caches)
        y = self.attended(self.rotated(self.q(y), *angles), keys, values, mask)
        x = x + self.out(y).transpose(1, 3)
        y = _normalized(x, self.second_scale, self.config.eps).reshape(x.shape[1], -1, 1, 1)
        return x + self.down(nn.functional.silu(self.gate(y)) * self.up(y)).reshape(x.shape)


class Decoder(nn.Module):
    def __init__(self, source: macos_form.Decoder) -> None:
        super().__init__()
        self.config = config = source.config
        self.table, self.scale = source.embed.weight, source.norm.weight
        self.layers = nn.ModuleList(map(Layer, source.layers))
        frequencies = config.base ** -(torch.arange(0, config.head_width, 2) / config.head_width)
        angles = torch.arange(config.capacity)[:, None] * frequencies.repeat(2)
        self.cos, self.sin = nn.Buffer(angles.cos()), nn.Buffer(angles.sin())

    def forward(
        self, tokens: Tensor, positions: Tensor, mask: Tensor, keys: Tensor, values: Tensor
    ) -> Tensor:
        x, caches = self.table[tokens][:, :, None], [keys, values]
        angles = [table[positions][:, None] for table in (self.cos, self.sin)]
        for layer in self.layers:
            x = layer(x, angles, positions[0, :1], mask, caches)
        keys.copy_(caches[0])
        values.copy_(caches[1])
        return (self.table @ _normalized(x, self.scale, self.config.eps)[:, :, 0].mT).mT

    def new_caches(self) -> dict[str, Tensor]:
        config = self.config
        shape = config.layers, 1, config.key_heads * config.head_width, 1, config.capacity
        return {name: torch.zeros(shape, dtype=self.table.dtype) for name in STATES}


def inputs_of(config: Config, tokens: list[int], past: int) -> dict[str, Tensor]:
    positions = torch.arange(past, past + len(tokens), dtype=torch.int32)
    is_hidden = torch.arange(config.capacity)[:, None] > positions
    return {
        "tokens": torch.tensor([tokens], dtype=torch.int32),
        "positions": positions[None],
        "mask": (is_hidden * HIDDEN).half()[None, :, None],
    }


def save(model: Decoder, path: Path, lengths: Sequence[int]) -> Path:
    """Convert an fp16 model with coreai-torch, into a function `extend_N` for each length."""
    converter = macos_form.new_converter()
    for length in lengths:
        examples = inputs_of(model.config, [1] * length, 0) | model.new_caches()
        with torch.no_grad():
            exported = torch.export.export(model.eval(), (), examples)
        converter.add_exported_program(
            exported.run_decompositions(coreai_torch.get_decomp_table()),
            entrypoint_name=f"extend_{length}",
            input_names=("tokens", "positions", "mask"),
            output_names=("logits",),
            state_names=STATES,
        )
    converter.to_coreai().save_asset(path)
    return path
