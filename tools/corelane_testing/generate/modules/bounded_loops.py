"""Stop a `while_loop` that a generated input keeps from ending."""

from collections.abc import Sequence
from typing import Any

from torch.fx import GraphModule

from corelane_torch.export.eager_mode import EagerMode

_MAX_RUNS = 2000
"""The limit on the runs of conditions, bodies and branches, in all loops together."""


class BoundedLoops(EagerMode):
    """Raises `TimeoutError` in a loop that runs too long."""

    _runs = 0

    @property
    def was_stopped(self) -> bool:
        """Whether a loop has reached the limit."""
        return self._runs > _MAX_RUNS

    def run_subgraph(self, graph: GraphModule, args: Sequence[Any]) -> Any:
        """Count the run."""
        self._runs += 1
        if self.was_stopped:
            raise TimeoutError("the loop does not end")
        return super().run_subgraph(graph, args)
