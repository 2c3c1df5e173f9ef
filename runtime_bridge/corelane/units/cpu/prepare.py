"""The rewrites that pay on this unit alone, made on a copy of one entry point."""

from corelane.ir.module import Module
from corelane.ir.resources import Resources
from corelane.passes.trim_attention import trim_attention
from corelane.units.cpu.fused import has_fused_kernel
from corelane.units.dataflow import Dataflow, dataflow_in_place


def prepare(original: Module, entry_point: str) -> tuple[Module, Dataflow]:
    graphs = {
        name: graph.clone()
        for name, graph in original.graphs.items()
        if graph.header.composite or name == entry_point
    }
    module = Module(graphs, Resources(original.resources))
    trim_attention(module)
    entry = module.graphs.pop(entry_point)
    return module, dataflow_in_place(module, entry, lambda call: has_fused_kernel(module, call))
