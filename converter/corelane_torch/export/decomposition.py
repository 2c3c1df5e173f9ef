"""Uses torch's decomposition tables to rewrite one op that has no lowering into simpler ops."""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch._subclasses.functional_tensor import dispatch_functionalize
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.proxy_tensor import make_fx

from corelane.errors import ConversionError, first_line
from corelane_torch.export.flex_attention import flex_attention
from corelane_torch.export.random_ops import DEFINITIONS, is_seeded
from corelane_torch.fx_nodes import example_of, subgraphs


@cache
def _table(lowered: frozenset[Any]) -> dict[Any, Callable[..., Any]]:
    table = {**decomposition_table, **torch._decomp._core_aten_decompositions_post_autograd()}
    # torch's decompositions of random ops need not draw as its eager kernels do.
    table = {op: function for op, function in table.items() if not is_seeded(op)} | DEFINITIONS
    return {op: function for op, function in table.items() if op not in lowered}


def decompose(node: Node, lowered: Collection[Any]) -> GraphModule | None:
    """The node's op as a graph of simpler ops, or `None` if torch has no decomposition for it."""
    op = node.target
    if str(op) == "flex_attention":
        return trace(node, flex_attention, lowered)
    if isinstance(op, OpOverload) and (op in _table(frozenset(lowered)) or op._can_decompose()):
        return trace(node, op, lowered)
    return None


def trace(node: Node, function: Callable[..., Any], lowered: Collection[Any]) -> GraphModule:
    """Trace `function` on the node's arguments. The graph takes the node's `all_input_nodes`."""

    def call(*values: Any) -> Any:
        by_node = dict(zip(node.all_input_nodes, values, strict=True))
        by_node |= subgraphs(node)
        args, kwargs = map_arg((node.args, node.kwargs), by_node.__getitem__)
        return function(*args, **kwargs)

    examples = [None if x in subgraphs(node) else example_of(x) for x in node.all_input_nodes]
    fake_mode = detect_fake_mode([examples, example_of(node)]) or torch._subclasses.FakeTensorMode()
    try:
        with _portable_tracing(), fake_mode:
            # Several nodes may share one example, but the tracer tells inputs apart by identity.
            distinct = [x.detach() if isinstance(x, torch.Tensor) else x for x in examples]
            tracer = make_fx(dispatch_functionalize(call), _table(frozenset(lowered)))
            graph: GraphModule = tracer(*distinct)
    except Exception as error:
        raise ConversionError(f"torch could not decompose it ({first_line(error)})") from error
    return graph


@contextmanager
def _portable_tracing() -> Iterator[None]:
    """Turn oneDNN off, or recurrent layers would decompose into its private ops."""
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        with warnings.catch_warnings(), enable_python_dispatcher(), torch.no_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)
