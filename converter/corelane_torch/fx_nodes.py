"""Reads what torch records on an FX node: its example value, source line and submodule."""

import re
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch
from torch.fx import GraphModule, Node

from corelane.errors import ConversionError
from corelane.ir.location import Location

SYMBOLIC = torch.SymInt | torch.SymFloat | torch.SymBool
_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TORCH = Path(torch.__file__).parent


def example_of(node: Node) -> Any:
    """The node's result as torch traced it: a fake tensor, a symbolic number, or a list."""
    return node.meta.get("val")


def subgraphs(node: Node) -> dict[Node, GraphModule]:
    """The graphs that a higher-order op is given, by the node that stands for each."""
    attributes = (source for source in node.all_input_nodes if source.op == "get_attr")
    found = {x: attrgetter(str(x.target))(node.graph.owning_module) for x in attributes}
    return {x: graph for x, graph in found.items() if isinstance(graph, GraphModule)}


def all_nodes(module: GraphModule) -> list[Node]:
    """The nodes of the module's graph, and of the branches and loop bodies in it."""
    graphs = (m.graph for m in module.modules() if isinstance(m, GraphModule))
    return [node for graph in graphs for node in graph.nodes]


def static_value(value: Any) -> Any:
    """The Python value of a number, or `None` if it is symbolic and can have several values."""
    if isinstance(value, torch.SymInt):
        return value.node.maybe_as_int()
    if isinstance(value, torch.SymFloat):
        return value.node.maybe_as_float()
    return value.node.maybe_as_bool() if isinstance(value, torch.SymBool) else value


def torch_dtype(example: Any) -> torch.dtype:
    if isinstance(example, torch.Tensor):
        return example.dtype
    if isinstance(example, bool | torch.SymBool):
        return torch.bool
    if isinstance(example, int | torch.SymInt):
        return torch.int64
    if isinstance(example, float | torch.SymFloat):
        return torch.float64
    raise ConversionError(f"expected a tensor or a number, got {type(example).__name__}")


def location_of(node: Node, default: Location) -> Location:
    # Strict export also lists functions that it reached through a module's globals.
    stack = (node.meta.get("nn_module_stack") or {}).values()
    paths = [path for path, _ in stack if not path.startswith("G[")]
    module = re.sub(r"^L\['self'\]\.?", "", paths[-1]) if paths else default.module
    file, line = _innermost_frame(node.meta.get("stack_trace") or "") or default[:2]
    return Location(file, line, module)


@lru_cache(maxsize=4096)
def _innermost_frame(trace: str) -> tuple[str, int] | None:
    """The last frame outside torch, or the last frame if all are inside torch."""
    frames = [(_relative_path(file), int(line)) for file, line in _FRAME.findall(trace)]
    frames = [frame for frame in frames if not frame[0].startswith("<eval_with_key>")]
    own = [frame for frame in frames if not frame[0].startswith(f"{_TORCH.name}/")]
    return (own or frames)[-1] if frames else None


@lru_cache(maxsize=1024)
def _relative_path(file: str) -> str:
    """The path relative to the root of its package, so that assets are the same on any machine."""
    path = Path(file)
    root = path.parent
    while root != root.parent and (root / "__init__.py").is_file():
        root = root.parent
    return path.relative_to(root).as_posix()
