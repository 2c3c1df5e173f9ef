"""The `cpu` unit's graph, without the two fused ops that the WebGPU provider lacks."""

import onnx_ir as onnx
from onnx import ModelProto

from corelane.ir import builder as b
from corelane.ir import ops
from corelane.ir.module import Module
from corelane.passes.inline import inline_composites
from corelane.units.cpu.to_onnx import to_onnx


def to_onnx_for_webgpu(module: Module, entry_point: str) -> bytes:
    """Return the ONNX model, with attention inlined and `FusedMatMul` split into two ops."""

    def is_kept(call: ops.Invoke) -> bool:
        return call.definition is not b.scaled_dot_product_attention

    module = module.clone()
    inline_composites(module, module.graphs[entry_point].body, is_kept)
    model = onnx.from_proto(ModelProto.FromString(to_onnx(module, entry_point)))
    for node in model.graph:
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        if node.op_type == "FusedMatMul" and attributes == {"transB": 1}:
            # Unlike Transpose, this needs no rank.
            transpose = onnx.node("Einsum", node.inputs[1:], {"equation": "...ij->...ji"})
            model.graph.insert_before(node, transpose)
            node.replace_input_with(1, transpose.outputs[0])
            node.domain, node.op_type = "", "MatMul"
            node.attributes.clear()
    return bytes(onnx.to_proto(model).SerializeToString())
