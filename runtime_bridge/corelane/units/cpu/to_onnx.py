"""The graph that the `cpu` unit runs, as one self-contained ONNX model."""

import onnx_ir as onnx

from corelane.compiler.interface import Settings
from corelane.compiler.partition import NoKernelError
from corelane.errors import UnitUnavailableError
from corelane.ir import ops
from corelane.ir.location import location_of
from corelane.ir.module import Module, ops_of
from corelane.passes.symbolic_sizes import SymbolicSizes
from corelane.units.cpu.onnx.fused import FUSED
from corelane.units.cpu.onnx.translate import TranslatedSubgraph
from corelane.units.cpu.pipeline import prepare


def to_onnx(module: Module, entry_point: str) -> bytes:
    """A serialized model that maps (states, inputs) to (new states, outputs).

    One more scalar output follows for each check. Attention is not trimmed, as that needs a caller
    that can repeat a call.
    """
    module, flow, _ = prepare(module, entry_point, FUSED.accepts, for_speed=False)
    *body, terminator = ops_of(flow.block)
    subgraph = TranslatedSubgraph(module, Settings(), SymbolicSizes(module))
    try:
        inputs = list(map(subgraph.value, flow.block.args))
        for op in body:
            if isinstance(op, ops.ControlFlow):
                subgraph.source = op
                raise NoKernelError("control flow runs between sessions")
            if not isinstance(op, ops.Constant):
                subgraph.add(op)
        outputs = [subgraph("Identity", subgraph.value(value)) for value in terminator.operands]
    except NoKernelError as error:
        where = subgraph.source and f"{subgraph.source.name} at {location_of(subgraph.source)}: "
        raise UnitUnavailableError(
            f"{entry_point!r} is not one ONNX graph: {where or ''}{error}"
        ) from None
    model, weights = subgraph.finish([*outputs, *subgraph.guards], inputs)
    for name, array in weights.items():
        model.graph.initializers[name].const_value = onnx.Tensor(array, name=name)
    return bytes(onnx.to_proto(model).SerializeToString())
