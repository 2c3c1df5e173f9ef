"""A program's signatures, op counts and weights, as JSON data."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Any

from corelane.ir import ops
from corelane.ir.module import Module, walk
from corelane.ir.types import spec_of

ANNOTATIONS = ("constraints", "static_shapes")
"""The keys that a tensor of a summary has only if the asset gives them a value."""

_STATIC_SHAPES = "coreai.enumerated_shapes"
_BOOKKEEPING = ops.Constant | ops.Terminator | ops.CreateToken | ops.HandleAccess


def summarize(module: Module) -> dict[str, Any]:
    weights = module.resources
    return {
        "functions": {
            name: _function(module, graph) for name, graph in module.entry_points.items()
        },
        "weights": {"count": len(weights), "bytes": weights.nbytes},
        "metadata": module.annotations.metadata,
    }


def bytes_on_disk(path: Path) -> int:
    """The size of a file, or of the files in a folder."""
    return sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))


def format_size(count: float) -> str:
    """A number of bytes in B, kB, MB or GB."""
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def format_shape(tensor: dict[str, Any]) -> str:
    """The shape of a tensor in a summary, with the range of each dynamic size that has one."""
    sizes = ["?" if size is None else str(size) for size in tensor["shape"]]
    for dim in tensor.get("dims", ()):
        sizes[dim["axis"]] = f"{dim['min']}..{'' if dim['max'] is None else dim['max']}"
    return f"[{', '.join(sizes)}]"


def _function(module: Module, graph: ops.Graph) -> dict[str, Any]:
    def describe(names: Any, values: Any) -> list[dict[str, Any]]:
        specs = zip(names, map(spec_of, values), strict=True)
        return [
            {"name": name, "dtype": s.dtype.name, "shape": list(s.shape)}
            | _annotations(module, graph.header.name, name)
            for name, s in specs
        ]

    header, count = graph.header, graph.state_count
    arguments = describe(header.argument_names, graph.body.args)
    for dim in map(asdict, header.dims):
        arguments[dim.pop("argument")].setdefault("dims", []).append(dim)
    names = (op.short_label for op in walk(graph.body) if not isinstance(op, _BOOKKEEPING))
    return {
        "inputs": arguments[count:],
        "states": arguments[:count],
        "outputs": describe(header.result_names[count:], graph.returned[count:]),
        "ops": dict(Counter(names).most_common()),
    }


def _annotations(module: Module, function: str, port: str) -> dict[str, Any]:
    """The hardware constraints and the static shapes that an Apple asset gives a tensor."""
    constraints = module.annotations.constraints.get(function, {}).get(port)
    shapes = module.annotations.attributes.get(function, {}).get(port, {}).get(_STATIC_SHAPES)
    return {key: text for key, text in zip(ANNOTATIONS, (constraints, shapes), strict=True) if text}
