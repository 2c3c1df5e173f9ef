"""Choose an engine for each function: generated code for large ones, or else ONNX Runtime."""

from dataclasses import dataclass, replace

from corelane.codegen import build
from corelane.codegen.generate import UnsupportedOpError
from corelane.codegen.worth import is_worth_compiling
from corelane.compiler.cache_entries import from_entry, to_entry
from corelane.compiler.interface import CacheEntry, Executable, Fallback, Settings
from corelane.compiler.plan import PlannedExecutable
from corelane.errors import UnitUnavailableError
from corelane.ir.module import Module
from corelane.units.cpu import native_engine, onnx_engine
from corelane.units.cpu.attention_trimming import TrimmingExecutable
from corelane.units.cpu.pipeline import Facts


@dataclass(frozen=True)
class _Choice:
    """The native engine's translation, or else what to report about not using that engine."""

    native: native_engine.Translation | None = None
    notes: tuple[str, ...] = ()
    fallbacks: tuple[Fallback, ...] = ()

    def report_in(self, executable: PlannedExecutable) -> PlannedExecutable:
        own = executable.placement
        both = replace(own, notes=self.notes + own.notes, fallbacks=self.fallbacks + own.fallbacks)
        return replace(executable, placement=both)


@dataclass(frozen=True)
class _Translation:
    choice: _Choice
    onnx: onnx_engine.Translation | None


class CpuUnit:
    @property
    def device(self) -> str:
        try:
            return f"{onnx_engine.DEVICE}, and native kernels for {build.describe()}"
        except UnitUnavailableError:
            return onnx_engine.DEVICE

    def compile(self, module: Module, entry_point: str, settings: Settings) -> Executable:
        if not settings.tracer:
            # Through a cache entry, so that op tests run what a second load would.
            return self.link(self.translate(module, entry_point, settings), settings)
        # A cache entry does not say which op each kernel came from.
        if (choice := self._choose(module, entry_point, settings)).native:
            return _trimming(native_engine.link(choice.native, settings), choice.native.facts)
        prepared, pieces, facts = onnx_engine.split(module, entry_point, settings)
        return _trimming(
            choice.report_in(onnx_engine.start(prepared, pieces, facts, settings)), facts
        )

    def translate(self, module: Module, entry_point: str, settings: Settings) -> CacheEntry:
        choice = self._choose(module, entry_point, settings)
        onnx = None if choice.native else onnx_engine.translate(module, entry_point, settings)
        return to_entry(_Translation(choice, onnx))

    def link(self, entry: CacheEntry, settings: Settings) -> Executable:
        translation = from_entry(entry, _Translation)
        choice, onnx = translation.choice, translation.onnx
        if onnx:
            return _trimming(choice.report_in(onnx_engine.link(onnx, settings)), onnx.facts)
        assert choice.native
        return _trimming(native_engine.link(choice.native, settings), choice.native.facts)

    def _choose(self, module: Module, entry_point: str, settings: Settings) -> _Choice:
        if not is_worth_compiling(module, entry_point):
            return _Choice()
        try:
            build.describe()
            return _Choice(native_engine.translate(module, entry_point, settings))
        except UnsupportedOpError as error:
            reason = str(Fallback.of(error.op, str(error)))
        except UnitUnavailableError as error:
            reason = str(error)
        return _Choice(notes=(f"the native engine, which is faster, is not used: {reason}",))


class OnnxCpuUnit(CpuUnit):
    """`cpu:onnx`."""

    @property
    def device(self) -> str:
        return onnx_engine.DEVICE

    def _choose(self, module: Module, entry_point: str, settings: Settings) -> _Choice:
        return _Choice()


class NativeCpuUnit(CpuUnit):
    """`cpu:native`. A function with an op that the engine lacks falls back to ONNX Runtime."""

    @property
    def device(self) -> str:
        return native_engine.device()

    def _choose(self, module: Module, entry_point: str, settings: Settings) -> _Choice:
        try:
            return _Choice(native_engine.translate(module, entry_point, settings))
        except UnsupportedOpError as error:
            reason = f"{error}, so the whole function runs on ONNX Runtime"
            return _Choice(fallbacks=(Fallback.of(error.op, reason),))


def _trimming(executable: Executable, facts: Facts) -> Executable:
    return TrimmingExecutable(executable, facts.caches) if facts.caches else executable
