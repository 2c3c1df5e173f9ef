"""The tables of rules, and what a rule is given."""

from collections.abc import Callable
from typing import Any

from corelane.codegen.expressions import Tensor
from corelane.codegen.program import Program
from corelane.compiler.fused_kernels import FusedKernels
from corelane.ir import dtypes, ops
from corelane.reference.table import registrar

RULES: dict[type[ops.Op], Callable[..., Tensor]] = {}
"""A rule takes the `Context`, then the operands in the form that their roles say.

Data arrives in its compute dtype, and sizes as tuples. The result is converted afterwards.
"""

rule = registrar(RULES)

FUSED = FusedKernels(lambda given: dtypes.float64 not in given)
"""Kernels for composites. Any other composite runs as its body, whose loops fuse."""


class Context(Program):
    """The program being written, and what a rule must know of its op and of the user's choices."""

    current: Any
    """The op being lowered. Within a composite, `op` is the call."""

    def __init__(self, *, may_round_activations: bool) -> None:
        super().__init__()
        self.may_round_activations = may_round_activations
        self.has_rounded_activations = False
        self.rounds_to_half = False
        """Whether the op's result is rounded to fp16, as on the Neural Engine."""

        self.writes_in_place = False
        """Whether the op writes into its first operand, a state, which no other operand reads."""

        self.operands: list[Tensor] = []
        """The op's operands as they are, whatever their roles."""
