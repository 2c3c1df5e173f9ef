"""Removes in-place ops from an exported program."""

import copy
import warnings
from collections.abc import Container
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from corelane.errors import ConversionError, first_line
from corelane_torch.export.branch_writes import (
    editable_copy,
    refuse_loop_writes,
    without_branch_writes,
)
from corelane_torch.export.in_place import aten, is_in_place, without_in_place_ops
from corelane_torch.export.shape_rules import general_shape_rules
from corelane_torch.fx_nodes import all_nodes, example_of

_UPDATE_STATISTICS = {
    aten.batch_norm.default,
    aten.instance_norm.default,
    aten.native_batch_norm.default,
    aten._batch_norm_impl_index.default,
}


def functionalize(program: ExportedProgram, lowered: Container[Any]) -> ExportedProgram:
    """The program with in-place ops replaced, and its mutations listed in its signature.

    The graph is edited directly where possible, and is otherwise retraced, which is much slower.
    """
    refuse_loop_writes(program)
    program = without_branch_writes(program)
    found = [node for node in all_nodes(program.graph_module) if _needs_rewriting(node, lowered)]
    if not found:
        return program
    are_editable = all(node.graph is program.graph and is_in_place(node) for node in found)
    if are_editable and (edited := without_in_place_ops(program)):
        return edited
    # An update of running statistics is visible only after its op is decomposed.
    updating = {node.target for node in found} & _UPDATE_STATISTICS
    defaults = torch.export.default_decompositions() if updating else {}
    table = {op: defaults[op] for op in updating if op in defaults}
    try:
        with warnings.catch_warnings(), general_shape_rules():
            warnings.simplefilter("ignore")
            functional: ExportedProgram = _with_cloned_sources(program).run_decompositions(table)
            return functional
    except Exception as error:
        raise ConversionError(
            f"torch could not remove the program's in-place ops ({first_line(error)}). Buffers "
            "that are written should not share memory; and if the model reaches one through a "
            "second, plain attribute, export it with strict=True"
        ) from error


def _with_cloned_sources(program: ExportedProgram) -> ExportedProgram:
    """Clone what `copy_` reads: `run_decompositions` fails if one value goes into two buffers."""
    module = editable_copy(program.graph_module)
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=aten.copy_.default):
        if isinstance(source := node.args[1], Node):
            with graph.inserting_before(node):
                clone = graph.call_function(aten.clone.default, (source,))
            clone.meta = {**node.meta, "val": example_of(source)}
            node.update_arg(1, clone)
    module.recompile()
    rewritten = copy.copy(program)
    rewritten._graph_module = module
    return rewritten


def _needs_rewriting(node: Node, lowered: Container[Any]) -> bool:
    if node.target is torch.ops.higher_order.wrap_with_autocast:
        return bool(node.args[2])
    if node.target is torch.ops.export.access_subclass_inner_tensor.default:
        return True  # Retracing unwraps a weight that is a tensor subclass, as torchao's are.
    if getattr(node.target, "__name__", None) == "_add_batch_dim":
        return True  # Retracing turns a `vmap` into batched ops.
    if node.op == "placeholder":
        return is_traceable_wrapper_subclass(example_of(node))  # As above.
    if node.target in _UPDATE_STATISTICS:
        return bool(node.args[5]) and node.args[3] is not None
    # The only in-place ops with a lowering, such as `detach_`, change no values.
    return is_in_place(node) and node.target not in lowered
