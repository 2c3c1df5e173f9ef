"""Explains why ops cannot be converted, and builds the one error that lists them all."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch._ops import OpOverload
from torch.fx import Node

from corelane.errors import UnsupportedOpError
from corelane.ir.location import Location

METAL_NAMESPACE = "corelane_metal"
"""The namespace of the custom ops that `TorchMetalKernel` defines."""

_RANDOM = "its distribution is not supported: pass the noise in as an input"


@dataclass(frozen=True)
class Refusal:
    node: Node
    location: Location
    reason: str


def why_not_lowered(node: Node) -> str:
    """The reason to refuse an op that has neither a lowering nor a decomposition."""
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return _RANDOM
    if getattr(node.target, "namespace", None) == METAL_NAMESPACE:
        return "pass its kernel to TorchConverter.register_custom_kernels()"
    return "it has no lowering"


def why_not_decomposed(part: Node, reason: str) -> str:
    """The reason to refuse an op when `part` of its decomposition was refused for `reason`."""
    if reason == _RANDOM or reason.startswith("it needs"):
        return reason
    return f"it needs {_op_name(part)}, and {re.sub(r'^it ', 'that ', reason)}"


def raise_if_refused(refusals: Sequence[Refusal]) -> None:
    # A line that runs in every layer is reported once.
    rows: dict[object, Refusal] = {}
    for refusal in refusals:
        rows.setdefault((refusal.node.target, refusal.location[:2], refusal.reason), refusal)
    if not rows:
        return
    width = max(len(_op_name(row.node)) for row in rows.values())
    count = "1 op" if len(rows) == 1 else f"{len(rows)} ops"
    lines = [
        f"{count} cannot be converted",
        *(
            f"  {_op_name(row.node):<{width}}  {row.location}: {row.reason}"
            for row in rows.values()
        ),
        "Rewrite these lines, or add lowerings with TorchConverter.register_torch_lowering().",
    ]
    raise UnsupportedOpError("\n".join(lines))


def _op_name(node: Node) -> str:
    op = node.target
    return str(op) if isinstance(op, OpOverload) else getattr(op, "__name__", str(op))
