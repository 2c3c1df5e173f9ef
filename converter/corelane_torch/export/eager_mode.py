"""A dispatch mode that sees every op of an eager call, inside control flow too."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class EagerMode(TorchDispatchMode):
    """Subclasses override `run_op`, `run_subgraph` or both."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let `torch.cond` and its kin trace their functions, which they do even when eager.

        Otherwise dynamo would mark them as skipped, and no later export of them would work.
        """
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(op, HigherOrderOperator):
            return self.run_op(op, args, kwargs or {})
        args = tree_map_only(
            GraphModule, lambda graph: lambda *x: self.run_subgraph(graph, x), args
        )
        return op(*args, **kwargs or {})

    def run_op(self, op: OpOverload, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run an op that has no subgraphs. The mode is off meanwhile."""
        return op(*args, **kwargs)

    def run_subgraph(self, graph: GraphModule, args: Sequence[Any]) -> Any:
        """Run a branch, or a loop's condition or body, with the mode on again."""
        with self:
            return graph(*args)
