"""Moves a write out of the branches of a `cond`, since torch cannot remove one from inside.

Each branch writes to a copy and returns it, and the caller copies that into the original.
"""

import copy
import operator
from collections.abc import Callable

import torch
from torch.export import ExportedProgram
from torch.fx import GraphModule, Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from corelane.errors import ConversionError
from corelane.ir.location import Location
from corelane_torch.export.in_place import aten, is_in_place
from corelane_torch.fx_nodes import all_nodes, example_of, location_of, subgraphs

_COND, _WHILE = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop


def refuse_loop_writes(program: ExportedProgram) -> None:
    """Raise `ConversionError` for a `while_loop` that writes to one of its operands."""
    for loop in filter(_written_operands, _calls_of(_WHILE, program)):
        raise ConversionError(
            f"the while_loop at {location_of(loop, Location())} writes to a buffer or an "
            "input: carry the value through the loop, and write it afterwards"
        )


def without_branch_writes(program: ExportedProgram) -> ExportedProgram:
    """The program with no `cond` that writes to one of its operands."""
    if not any(map(_written_operands, _calls_of(_COND, program))):
        return program
    rewritten = copy.copy(program)
    rewritten._graph_module = _rewritten(program.graph_module)
    return rewritten


def editable_copy(module: GraphModule) -> GraphModule:
    """A module with its own graph. It shares the subgraphs and tensors of `module`."""
    graph = copy.deepcopy(module.graph)
    placeholders = (g.find_nodes(op="placeholder") for g in (module.graph, graph))
    for original, copied in zip(*placeholders, strict=True):
        copied.name = original.name  # Copying renames those that shadow builtins, such as `input`.
    result = GraphModule(module, graph)
    result.meta.update(module.meta)
    return result


def _calls_of(op: Callable[..., object], program: ExportedProgram) -> list[Node]:
    return [node for node in all_nodes(program.graph_module) if node.target is op]


def _memory(node: Node) -> object:
    example = example_of(node)
    return StorageWeakRef(example.untyped_storage()) if torch.is_tensor(example) else node


def _written_operands(cond: Node) -> list[int]:
    """The positions of the operands that either branch writes, directly or through a view."""
    positions = set()
    for branch in subgraphs(cond).values():
        targets = [node.all_input_nodes[0] for node in branch.graph.nodes if is_in_place(node)]
        written = set(map(_memory, targets))
        arguments = enumerate(branch.graph.find_nodes(op="placeholder"))
        positions |= {i for i, argument in arguments if _memory(argument) in written}
    return sorted(positions)


def _rewritten(original: GraphModule) -> GraphModule:
    module = editable_copy(original)
    for cond in module.graph.find_nodes(op="call_function", target=_COND):
        for name, branch in subgraphs(cond).items():
            setattr(module, str(name.target), _rewritten(branch))
        written = _written_operands(cond)
        for branch in subgraphs(cond).values():
            _return_copies(branch, written)
        for position in written:
            _copy_back(cond, cond.args[3][position])
    module.recompile()
    return module


def _return_copies(branch: GraphModule, positions: list[int]) -> None:
    graph = branch.graph
    arguments, output = graph.find_nodes(op="placeholder"), graph.output_node()
    for position in positions:
        argument = arguments[position]
        with graph.inserting_after(arguments[-1]):
            clone = graph.call_function(aten.clone.default, (argument,))
        clone.meta = dict(argument.meta)
        argument.replace_all_uses_with(clone)
        clone.args, output.args = (argument,), ((*tree_leaves(output.args), clone),)
    branch.recompile()


def _copy_back(cond: Node, operand: Node) -> None:
    graph, results = cond.graph, example_of(cond)
    with graph.inserting_before(cond.next):
        value = graph.call_function(operator.getitem, (cond, len(results)))
        write = graph.call_function(aten.copy_.default, (operand, value))
    cond.meta["val"] = (*results, example_of(operand))
    value.meta, write.meta = ({**cond.meta, "val": example_of(operand)} for _ in range(2))
