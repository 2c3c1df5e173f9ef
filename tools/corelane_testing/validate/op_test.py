"""The staged op test: export, convert, check the IR, save, run, compare and dump."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from torch.export import ExportedProgram

from corelane import AIModelAsset, AIProgram
from corelane.runtime import StorageKind
from corelane.units import select_kinds
from corelane_testing.compare.comparison import MismatchError
from corelane_testing.compare.rules import Tolerance
from corelane_testing.filecheck import filecheck_pattern
from corelane_testing.recording.eager import EagerCall, Recorder
from corelane_testing.recording.fixtures import save_fixture
from corelane_testing.recording.other_sizes import with_other_sizes
from corelane_testing.recording.recording import Recording
from corelane_testing.recording.replay import Replay
from corelane_testing.sources.source import as_arguments
from corelane_testing.validate import apples_converter
from corelane_testing.validate.apples_converter import is_apples
from corelane_testing.validate.calls import Call, Inputs, given_results, list_calls
from corelane_testing.validate.defaults import published_defaults
from corelane_testing.validate.exporting import copy_model, entry_module, export
from corelane_testing.validate.helpers import TemporaryModelAsset, print_graph
from corelane_testing.validate.tracebacks import ShortKernelErrors
from corelane_torch import TorchConverter, TorchMetalKernel
from corelane_torch.metal.lowering import require_own_kernels

Names = Sequence[str] | Mapping[str, Sequence[str]] | None


@dataclass(eq=False, repr=False)
class OpTest:
    """A model and its calls, taken through export, conversion, saving, running and comparison.

    Each stage runs the earlier ones that it needs, and its product is an attribute.
    The model and the inputs are copied, so yours are left unchanged. Under pytest, the units and
    the other defaults come from the command line. Options that conflict raise `TypeError`.
    """

    model: Any = None
    """A `torch.nn.Module`, a function such as an op, or a dict of those by entry point."""

    inputs: Inputs = field(default_factory=dict)
    """The first call's inputs: a dict of keyword arguments, or a tuple of positional ones."""

    _: KW_ONLY
    num_calls: int = 1
    """How many calls to make with `inputs`."""

    calls: Sequence[Call | Inputs] = ()
    """Further calls, on the same state."""

    dynamic_shapes: Any = None
    """As for `torch.export`. Inputs that are left out of a dict are static."""

    other_sizes: bool = True
    """Whether to add calls at other sizes of the dynamic axes."""

    remove_decomps: Collection[Any] | None = None
    """If given, the exported program is decomposed, except for these ops."""

    prepare_program: Callable[[ExportedProgram], ExportedProgram] | None = None
    """A function from the exported program to the one to convert."""

    print_exported_graph: bool = False
    converter: TorchConverter | None = None
    """A converter whose settings, lowerings and kernels to use. It is not changed.

    It may be Apple's own. The test then runs the asset that Apple's converter and writer make.
    """

    custom_kernels: Sequence[TorchMetalKernel] | None = None
    input_names: Names = None
    """Names for the inputs, as for the converter, or a dict of such lists by entry point."""

    output_names: Names = None
    state_names: Names = None
    run_optimize_passes: bool = True
    coreai_program: AIProgram | None = None
    """A program, corelane's or Apple's, to test instead of `model`. It needs `torch_out`."""

    torch_out: Any = None
    """The expected outputs, in order or by name. With state, a dict that also has the states."""

    unit: str | Sequence[str] | None = None
    """A unit, a list or "all". By default pytest's selection, or else the interpreter."""

    no_fallback: bool = False
    """Fail if a unit does not run every op itself."""

    require_hardware: bool = False
    """Fail if a unit is a stand-in or an emulation."""

    metal_inputs: bool = False
    """Pass the inputs as `StorageKind.METAL` arrays."""

    allow_metal_source: bool = False
    """Run the Metal source of a `coreai_program` that this process did not convert."""

    sanitize_metal: bool = True
    """Check emulated Metal source for races, and for bad or missing accesses to memory."""

    round_activations: bool = False
    """Allow the lossy kernels for compressed weights."""

    atol: float | None = None
    """With `rtol`, replaces the default tolerance for floats."""

    rtol: float | None = None
    allow_all_nan: bool = False
    """Accept an expected output that is all NaN."""

    asset: AIModelAsset | None = field(init=False, default=None)
    """The asset that `save` wrote and loaded back."""

    def __post_init__(self) -> None:
        __tracebackhide__ = True
        if (self.model is None) == (self.coreai_program is None):
            raise TypeError("give either model=, or coreai_program= and torch_out=")
        self._is_apples = is_apples(self.converter, TorchConverter)
        self._is_apples |= is_apples(self.coreai_program, AIProgram)
        self._defaults = published_defaults()
        self._log = self._defaults.log
        self._tolerance = Tolerance(self.atol, self.rtol)
        first = Call(self.inputs, torch_out=self.torch_out)
        self._calls = list_calls(first, self.num_calls, self.calls, self.dynamic_shapes)
        if self.model is not None and any(call.torch_out is not None for call in self._calls):
            raise TypeError("torch_out goes with coreai_program; a model is its own reference")
        model_options: list[object] = [self.converter, self.custom_kernels, self.remove_decomps]
        model_options += [self.prepare_program, self.print_exported_graph]
        model_options += [*self._names.values(), *(call.dynamic_shapes for call in self._calls)]
        if self.model is None and any(model_options):
            raise TypeError("options of export and conversion have no effect on coreai_program")
        model = copy_model(self.model)
        entry_points = () if model is None else dict.fromkeys(c.entry_point for c in self._calls)
        self._modules = {name: entry_module(model, name) for name in entry_points}

    def export(self) -> Self:
        """Export each entry point. The product is `exported`."""
        _ = self.exported
        return self

    @cached_property
    def exported(self) -> dict[str, ExportedProgram]:
        """The exported programs by entry point, such as "main". Empty with `coreai_program`."""
        programs = {}
        table = (
            apples_converter.decomposition_table() if self._is_apples and self._modules else None
        )
        for name, module in self._modules.items():
            call = next(call for call in self._calls if call.entry_point == name)
            program = export(module, call.inputs, call.dynamic_shapes, self.remove_decomps, table)
            programs[name] = self.prepare_program(program) if self.prepare_program else program
            if self.print_exported_graph:
                print_graph(programs[name])
        return programs

    def convert(self) -> Self:
        """Convert, and optimise unless `run_optimize_passes` is false. The product is `program`."""
        _ = self.program
        return self

    @cached_property
    def program(self) -> AIProgram:
        """The converted program. Later stages see changes that you make to it in place.

        For Apple's converter or program, it is what corelane reads from `asset`, which Apple's
        writer made. Later stages run that asset, unless you call `optimize` or `save`.
        """
        if self._is_apples:
            self.asset = apples_converter.save(
                self.coreai_program or self._convert_with_apples(),
                self._temporary_path(),
                optimize=self.run_optimize_passes,
            )
            return self.asset.program
        program = self.coreai_program or self._converter.to_coreai()
        program = type(program)(program.module.clone()) if self.coreai_program else program
        if self.run_optimize_passes:
            program.optimize()
        return AIProgram(program.module)

    def optimize(self, passes: Iterable[str] | None = None) -> Self:
        """Run the named passes on `program`, or else the default ones, and forget `asset`."""
        self.program.optimize(passes)
        self.asset = None
        return self

    def check_ir(
        self, checks: str | os.PathLike[str], *, prefixes: Sequence[str] = ("CHECK",)
    ) -> Self:
        """Run FileCheck on the text of `program`, as `filecheck_pattern` does."""
        __tracebackhide__ = True
        filecheck_pattern(self.program, checks, prefixes=prefixes)
        return self

    def save(self, path: str | os.PathLike[str] | None = None, format: str = "portable") -> Self:
        """Save `program`, by default to a temporary folder, and load it back as `asset`.

        Later stages run that asset. Without this stage, they save `program` anew each time.
        """
        path = self._temporary_path() if path is None else path
        self.asset = AIModelAsset.load(self.program.save_asset(path, format).path)
        return self

    @cached_property
    def recording(self) -> Recording:
        """The `calls`, each with its `inputs` and its expected `outputs` and `final_state`."""
        made = [call for call in self._calls if not call.export_only]
        if self.coreai_program:
            recording = Recording(given_results(self.program, made), {})
        else:
            recorder = Recorder(self._converter, self.program, self._modules)
            calls = [EagerCall(c.entry_point, *as_arguments(c.inputs)) for c in made]
            recording = Recording(list(recorder.run(calls)), recorder.initial_state)
            if self.other_sizes:
                recording = with_other_sizes(recording, calls, recorder)
            if self._is_apples:
                recording = apples_converter.with_state_given(recording)
        return self._with_options(recording)

    def _with_options(self, recording: Recording) -> Recording:
        return replace(
            recording,
            tolerance=self._tolerance,
            round_activations=self.round_activations,
            allow_metal_source=True,  # `_replay` refuses source that is not the user's own.
            sanitize_metal=self.sanitize_metal,
        )

    def run(self, unit: str | None = None) -> Replay:
        """Make the calls on `unit`, by default the test's first, without raising on a mismatch.

        The result has the unit's outputs and states in `results`, and the errors in `findings`.
        """
        with self._saved() as asset:
            replay = self._replay(asset, unit or self._units[0], keep_results=True)
            return self._log.add(replay.run())

    def assert_matches_eager(self) -> Self:
        """Run on each of the test's units, and compare every output and state after every call.

        Raises `MismatchError` if one differs from PyTorch's, or if nothing could be compared.
        """
        __tracebackhide__ = True
        with ShortKernelErrors(), self._replays() as replays:
            for replay in replays:
                with self._log.watching(replay):
                    self._require_match(replay.run())
        return self

    def assert_matches_eager_async(self) -> Coroutine[Any, Any, None]:
        """`assert_matches_eager` for asyncio or trio. Under pytest, not awaiting it fails."""

        async def compare() -> None:
            __tracebackhide__ = True
            with ShortKernelErrors(), self._replays() as replays:
                for replay in replays:
                    with self._log.watching(replay):
                        self._require_match(await replay.run_async())

        self._log.coroutines.append(coroutine := compare())
        return coroutine

    def dump(self, path: str | os.PathLike[str], format: str = "portable") -> Self:
        """Write `program` and your calls as a fixture folder, which replays without torch."""
        recording = self._checked_recording().without_added_calls()
        program = self.asset if self._is_apples and self.asset else self.program
        save_fixture(program, recording, Path(path), format)
        return self

    def _temporary_path(self) -> Path:
        path = Path(tempfile.mkdtemp(prefix="corelane-"), "model.aimodel")
        weakref.finalize(self, shutil.rmtree, path.parent, ignore_errors=True)
        return path

    @property
    def _names(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("input_names", "output_names", "state_names")}

    @cached_property
    def _converter(self) -> TorchConverter:
        """With Apple's converter, this one only describes the entry points."""
        converter = ((not self._is_apples and self.converter) or TorchConverter()).empty_copy()
        # In PyTorch, the reference, separate buffers are separate states even if their names match.
        converter.share_state_by_name = bool(converter.share_state_by_name)
        converter.register_custom_kernels(() if self._is_apples else self.custom_kernels or ())
        for entry, program in self.exported.items():
            converter.add_exported_program(program, entrypoint_name=entry, **self._names_of(entry))
        return converter

    def _names_of(self, entry: str) -> dict[str, Any]:
        return {k: v.get(entry) if isinstance(v, Mapping) else v for k, v in self._names.items()}

    def _convert_with_apples(self) -> Any:
        programs = {entry: (x, self._names_of(entry)) for entry, x in self.exported.items()}
        return apples_converter.convert(self.converter, programs, self.custom_kernels or ())

    @property
    def _units(self) -> Sequence[str]:
        if self.unit is None and self._defaults.expired:
            raise TypeError(
                "this OpTest has the units of a pytest test that has ended: create it in the test "
                "that runs it, or give it unit="
            )
        if self.unit is None:
            return self._defaults.units
        if not (units := select_kinds([self.unit] if isinstance(self.unit, str) else self.unit)):
            raise TypeError("unit must name at least one unit")
        return units

    def _checked_recording(self) -> Recording:
        if not self.allow_all_nan:
            self.recording.require_numbers()
        return self.recording

    def _saved(self) -> Any:
        program = self.program  # Converting with Apple's converter also saves.
        return nullcontext(self.asset) if self.asset else TemporaryModelAsset(program)

    def _replay(self, asset: AIModelAsset, unit: str, *, keep_results: bool = False) -> Replay:
        apple_converted_it_here = self._is_apples and self.model is not None
        is_allowed = self.allow_metal_source or self._defaults.allow_metal_source
        if not (is_allowed or apple_converted_it_here):
            require_own_kernels(asset.module)
        return Replay(
            asset,
            self.recording,
            unit,
            no_fallback=self.no_fallback or self._defaults.no_fallback,
            require_hardware=self.require_hardware or self._defaults.require_hardware,
            backing=StorageKind.METAL if self.metal_inputs else StorageKind.BYTES,
            with_metrics=keep_results or self._log.keeps_findings,
            keep_results=keep_results,
        )

    @contextmanager
    def _replays(self) -> Iterator[list[Replay]]:
        """Provide a replay for each unit. Leaving the block without an error is a pass."""
        units, _ = self._units, self._checked_recording()
        with self._saved() as asset:
            yield (replays := [self._replay(asset, unit) for unit in units])
        if self._log.keeps_passes:
            self._log.passes.append(replays[-1])
            self._log.kept.append(self)

    def _require_match(self, replay: Replay) -> None:
        __tracebackhide__ = True
        try:
            self._log.add(replay).require_match()
        except MismatchError as error:
            is_lowered_here = not (self.coreai_program or self._is_apples)
            self._log.failures[error] = replay, self._converter if is_lowered_here else None
            raise
