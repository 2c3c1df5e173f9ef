"""Run a function as ONNX Runtime sessions, with reference kernels for the ops between them."""

from dataclasses import dataclass
from functools import partial

import onnxruntime

from corelane.compiler.cache_entries import (
    StoredPartition,
    restore_partition,
    store_partition,
)
from corelane.compiler.interface import Call, Placement, Settings
from corelane.compiler.layered_states import sizes_of
from corelane.compiler.metal_steps import emulation_notes
from corelane.compiler.partition import Partition, partition
from corelane.compiler.plan import Plan, PlannedExecutable, Step, op_by_op, timed
from corelane.compiler.reference_steps import host_step, undoable_write_step
from corelane.errors import ExecutionError, UnitUnavailableError
from corelane.ir import ops
from corelane.ir.dtypes import Array
from corelane.ir.module import Module
from corelane.ir.types import spec_of
from corelane.reference.indexing import Write
from corelane.units.cpu.onnx.fused import FUSED
from corelane.units.cpu.onnx.profiling import spans_of
from corelane.units.cpu.onnx.serialized_model import SerializedModel
from corelane.units.cpu.onnx.session import Session, SessionError
from corelane.units.cpu.onnx.translate import TranslatedSubgraph
from corelane.units.cpu.pipeline import Facts, prepare

NAME = "onnx"
DEVICE = f"ONNX Runtime {onnxruntime.__version__} on the CPU"


@dataclass(frozen=True)
class Translation:
    partition: StoredPartition[SerializedModel]
    facts: Facts


def translate(module: Module, entry_point: str, settings: Settings) -> Translation:
    prepared, pieces, facts = split(module, entry_point, settings)
    return Translation(store_partition(prepared, pieces), facts)


def link(translation: Translation, settings: Settings) -> PlannedExecutable:
    return start(*restore_partition(translation.partition), translation.facts, settings)


def start(
    module: Module, pieces: Partition[SerializedModel], facts: Facts, settings: Settings
) -> PlannedExecutable:
    """Start the sessions of what `split` returned."""

    def step(op: ops.Op) -> Step:
        if op in pieces.code:
            return _session_step(op, pieces.code[op], settings)
        if op in pieces.undo_points:
            return undoable_write_step(op, Write.save)
        return timed(
            host_step(module, op, settings, in_place=op in pieces.in_place), settings.tracer
        )

    try:
        plan = Plan(pieces.block, op_by_op(step, module.constant_value), module.constant_value)
    except SessionError as error:
        raise UnitUnavailableError(f"ONNX Runtime refused the program: {error}") from error
    notes = tuple(dict.fromkeys(note for code in pieces.code.values() for note in code.notes))
    notes += emulation_notes(pieces.block, settings)
    placement = Placement(
        "cpu", DEVICE, tuple(pieces.fallbacks), notes=notes, is_brief=facts.is_brief, engine=NAME
    )
    return PlannedExecutable(plan, placement, facts.layers)


def split(
    module: Module, entry_point: str, settings: Settings
) -> tuple[Module, Partition[SerializedModel], Facts]:
    """The function as ONNX models and the ops between them, and the module that those ops use."""
    prepared, flow, facts = prepare(
        module, entry_point, FUSED.accepts, split_states=True, keep_metal=settings.may_run_metal
    )
    sizes = sizes_of(prepared, flow.block, facts.layers)
    return prepared, partition(flow, partial(TranslatedSubgraph, prepared, settings, sizes)), facts


def _session_step(op: ops.Op, model: SerializedModel, settings: Settings) -> Step:
    inputs, results = list(map(spec_of, op.operands)), list(map(spec_of, op.results))
    session = Session(model, inputs, results, settings)
    if settings.tracer:
        settings.tracer.deferred.append(partial(spans_of, session, model.sources))

    def run(call: Call, *arrays: Array) -> list[Array]:
        try:
            return session.run(arrays)
        except SessionError as error:
            origin = model.origins.get(error.place, "ONNX Runtime")
            raise ExecutionError(
                f"{origin} failed: {model.problems.get(error.place, error)}"
            ) from None

    return Step(run, op.operands, op.results)
