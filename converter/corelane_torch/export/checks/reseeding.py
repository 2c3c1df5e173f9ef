"""Refuses a model that seeds torch's generator, which `torch.export` does not record.

The model draws the same numbers on every call, but its program would draw new ones.
"""

from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram

from corelane.errors import ConversionError
from corelane_torch.export.checks.snapshot import Checkpoint
from corelane_torch.export.random_ops import has_random_ops
from corelane_torch.export.tensors import call_on_copies

_UNLIKELY_SEED = 0x5EED_0F_C0DE


def refuse_reseeding(
    model: nn.Module, inputs: tuple[Any, Any], exported: ExportedProgram, start: Checkpoint
) -> None:
    """`inputs` is `(args, kwargs)`. The model is not restored."""

    def seed_after_call(*args: Any, **kwargs: Any) -> int:
        torch.default_generator.manual_seed(_UNLIKELY_SEED)
        with suppress(Exception):  # There may be no eager result, as on the meta device.
            model(*args, **kwargs)
        return torch.initial_seed()

    if not has_random_ops(exported.graph_module):
        return
    if call_on_copies(seed_after_call, *inputs) != [_UNLIKELY_SEED]:
        raise ConversionError(
            "the model seeds torch's generator, which torch.export does not record: keep fixed "
            "noise in a buffer, or seed the program's random_state"
        )
