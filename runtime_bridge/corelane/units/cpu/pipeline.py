"""The passes that `cpu` runs on its own copy of an entry point, before translating it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from corelane.compiler.dataflow import Dataflow, graph_to_dataflow, own_copy, writes_in_place
from corelane.compiler.layered_states import sizes_of, split_layers
from corelane.compiler.plan import is_brief
from corelane.ir import ops
from corelane.ir.module import Module
from corelane.passes import run_passes
from corelane.passes.cse import eliminate_within
from corelane.passes.dead_code import sweep
from corelane.passes.inline import inline_composites
from corelane.passes.legalize import legalize_block
from corelane.passes.simplify_sizes import simplify_sizes_within
from corelane.passes.trim_attention import attention_over_cache
from corelane.units.cpu.attention_trimming import trim_over_states

# Attention that was inside an imported composite shows its repeated heads only once it is inlined.
_AFTER_INLINING = "branch-to-attention", "simplify-attention"


@dataclass(frozen=True)
class Facts:
    """What the executable must know about the function, apart from its ops."""

    caches: list[int]
    """The positions of the states over which attention is trimmed."""

    layers: list[int]
    """The number of parts that each state is split into."""

    is_brief: bool


def prepare(
    original: Module,
    entry_point: str,
    has_kernel: Callable[[ops.Op], bool],
    *,
    for_speed: bool = True,
    split_states: bool = False,
    keep_metal: bool = False,
) -> tuple[Module, Dataflow, Facts]:
    """The function's dataflow, and a module with the composites and weights that it uses.

    Without `for_speed`, the dataflow has exactly the function's arguments, and no added branch.
    `split_states` is for an engine that can write in place only once to each state.
    """
    module = own_copy(original, entry_point)
    entry = module.graphs[entry_point]
    layers = [1] * entry.state_count

    def stays(call: ops.Invoke) -> bool:
        may_be_trimmed = attention_over_cache(call) is not None
        return isinstance(call, ops.MetalKernel) or may_be_trimmed or has_kernel(call)

    inline_composites(module, entry.body, keep=stays)
    run_passes(module, _AFTER_INLINING if for_speed else _AFTER_INLINING[1:])
    caches = trim_over_states(module, entry) if for_speed else []
    del module.graphs[entry_point]
    flow = graph_to_dataflow(module, entry, has_kernel, keep_metal=keep_metal)
    if split_states:
        layers = split_layers(module, flow.block, len(layers))
    simplify_sizes_within(module, sizes_of(module, flow.block, layers), flow.block)
    eliminate_within(flow.block)  # Layers share their masks and rotary tables.
    sweep(flow.block)
    flow = replace(flow, in_place=writes_in_place(flow.block, sum(layers)))
    facts = Facts(caches, layers, is_brief(flow.block))
    legalize_block(module, flow.block)
    return module, flow, facts
