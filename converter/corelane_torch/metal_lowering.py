"""A call of a `TorchMetalKernel` as `coreai.metal4_kernel`, with its reference beside it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from itertools import islice
from typing import Any

from torch.fx import Node

from corelane.errors import ConversionError
from corelane.ir import builder as b
from corelane.ir import dtypes
from corelane.ir.builder.composites import define_composite
from corelane.ir.builder.core import current, size_vector
from corelane.ir.builder.metal import launch_kernel
from corelane_torch.decompose import trace
from corelane_torch.graph_lowering import GraphLowering
from corelane_torch.lowerings.common import as_tensors
from corelane_torch.metal_kernel import TorchMetalKernel, interleave
from corelane_torch.registry import Lowering, example_of

_METAL_TYPES = {
    dtypes.bool_: "bool",
    dtypes.float16: "half",
    dtypes.bfloat16: "bfloat",
    dtypes.float32: "float",
    **{dtype: f"{dtype}_t" for dtype in dtypes.INTEGER},
}
_PRELUDE = """#include <metal_stdlib>
#include <MetalPerformancePrimitives/MetalPerformancePrimitives.h>
using namespace metal;
using namespace mpp::tensor_ops;
"""


def metal_lowering(kernel: TorchMetalKernel, graphs: GraphLowering) -> Lowering:
    def lower(
        tensors: Sequence[b.Tensor],
        numbers: Sequence[Any],
        is_number: Sequence[bool],
        grid: Sequence[b.Size],
        group: Sequence[b.Size],
        sizes: Sequence[b.Size],
        *,
        node: Node,
    ) -> list[b.Tensor]:
        given = interleave(tensors, as_tensors(numbers), is_number)
        inputs = dict(zip(kernel.input_names, given, strict=True))
        remaining = iter(sizes)
        shapes = [list(islice(remaining, result.ndim)) for result in example_of(node)]
        launch = {
            f"launch.{i}": size_vector(v, dtypes.uint32)
            for i, v in enumerate((grid, group, *shapes))
        }

        def reference(arguments: Mapping[str, b.Tensor]) -> Any:
            # The definition is traced on the node's inputs, of which only its own matter.
            own = interleave(node.args[0], node.args[1], is_number)  # type: ignore[arg-type]
            by_node = dict(zip(own, arguments.values(), strict=False))
            values = [by_node.get(source) for source in node.all_input_nodes]
            return graphs.lower(trace(node, kernel._define, graphs.lowerings), values, depth=1)

        body, helpers = (
            _specialize(text, kernel, inputs) for text in (kernel.src, kernel.helper_src)
        )
        attrs = {
            "body": body,
            "helpers": helpers,
            "parameters": [astuple(p) for p in kernel.metal_params],
        }
        operands = {**inputs, **launch}
        key = kernel.name, len(current().module.graphs)
        graph = define_composite(
            "metal_reference", operands, kernel.result_names, attrs, reference, key
        )

        results = dict(zip(kernel.result_names, map(b.Tensor, graph.returned), strict=True))
        source = _source(kernel, {**inputs, **results}, body, helpers)
        return launch_kernel(kernel.name, source, graph, list(operands.values()))

    return Lowering(lower)


def _metal_type(x: b.Tensor) -> str:
    if x.dtype not in _METAL_TYPES:
        raise ConversionError(f"Metal has no {x.dtype}")
    return _METAL_TYPES[x.dtype]


def _specialize(text: str, kernel: TorchMetalKernel, inputs: Mapping[str, b.Tensor]) -> str:
    for name, word in kernel.template_dtypes.items():
        text = re.sub(rf"\b{re.escape(word)}\b", _metal_type(inputs[name]), text)
    return text


def _source(
    kernel: TorchMetalKernel, buffers: Mapping[str, b.Tensor], body: str, helpers: str
) -> str:
    """The kernel as Core AI compiles it: buffers are Metal 4 tensors, and 0-d inputs values."""
    parameters = []
    for index, (name, x) in enumerate(buffers.items()):
        type_ = f"tensor<device {_metal_type(x)}, metal::dextents<int, {x.ndim}>, tensor_handle>"
        if x.ndim == 0 and name in kernel.input_names:
            type_ = f"constant {_metal_type(x)}&"
        parameters.append(f"{type_} {name} [[buffer({index})]]")
    parameters += [f"{p.dtype} {p.name} [[{p.attr}]]" for p in kernel.metal_params]
    signature = f"[[kernel]] void {kernel.name}({', '.join(parameters)})"
    return f"{_PRELUDE}{helpers}\n{signature} {{\n{body}\n}}\n"
