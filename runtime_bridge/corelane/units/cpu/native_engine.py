"""Run a whole function as one call of generated code."""

from dataclasses import dataclass

from corelane.codegen import build
from corelane.codegen.executable import NativeExecutable
from corelane.codegen.generate import Generated, generate
from corelane.compiler.dataflow import Dataflow
from corelane.compiler.interface import Fallback, Placement, Settings
from corelane.ir.module import Module
from corelane.units.cpu.pipeline import Facts, prepare

NAME = "native"
ROUNDING_NOTE = "products round their activations to int8, as the options allow"


@dataclass(frozen=True)
class Translation:
    generated: Generated
    fallbacks: tuple[Fallback, ...]
    facts: Facts


def device() -> str:
    """Raises `UnitUnavailableError` if this machine cannot build the kernels."""
    return f"corelane's native kernels for {build.describe()}"


def prepare_for(
    module: Module, entry_point: str, settings: Settings
) -> tuple[Module, Dataflow, Facts]:
    """Built-in composites stay calls, as following a body is quicker than inlining it."""
    return prepare(
        module,
        entry_point,
        lambda call: call.definition is not None,
        keep_metal=settings.may_run_metal,
    )


def translate(module: Module, entry_point: str, settings: Settings) -> Translation:
    """Raises `UnsupportedOpError`, or `UnitUnavailableError` if the source cannot be built."""
    prepared, flow, facts = prepare_for(module, entry_point, settings)
    generated = generate(prepared, flow, len(facts.layers), settings)
    build.load(generated.source)  # Now, while another engine can still be chosen.
    return Translation(generated, flow.fallbacks, facts)


def link(translation: Translation, settings: Settings) -> NativeExecutable:
    placement = Placement(
        "cpu",
        device(),
        translation.fallbacks,
        notes=(ROUNDING_NOTE,) * translation.generated.rounds_activations,
        is_brief=translation.facts.is_brief,
        engine=NAME,
    )
    return NativeExecutable(translation.generated, placement, settings)
