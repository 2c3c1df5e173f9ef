"""`TorchConverter`, which turns exported programs into one `AIProgram`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram

from corelane import AIProgram
from corelane.errors import ConversionError
from corelane.ir.dtypes import Array, raw_bytes
from corelane.ir.location import UNKNOWN
from corelane.ir.module import Module
from corelane.ir.verify import verify
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.fold_constants import fold_float64_constants
from corelane_torch.export.entry_point import EntryPoint
from corelane_torch.export.random_ops import DEFINITIONS
from corelane_torch.export.shared_state import SharedState, resolve_state
from corelane_torch.externalize.submodules import ExternalizeSpec, export_externalized
from corelane_torch.fx_to_ir.entry_graph import build_graph
from corelane_torch.fx_to_ir.graph_lowering import GraphLowering, Observer
from corelane_torch.fx_to_ir.unsupported_ops import raise_if_refused
from corelane_torch.inspection import EntryPointInfo, LoweringTrace, describe, trace_lowering
from corelane_torch.lowerings import LOWERINGS
from corelane_torch.lowerings.precision import Precision
from corelane_torch.lowerings.registry import Lowering, aten
from corelane_torch.metal.kernel import TorchMetalKernel
from corelane_torch.metal.lowering import metal_lowering
from corelane_torch.option_checks import listed, require_name

F = TypeVar("F", bound=Callable[..., Any])

_TORCH_NAMESPACES = ("aten", "prims")


# An output is named after its op. coreai-torch decomposes these ops, so `get_decomp_table` does
# too, to give the same default names.
_DECOMPOSED_FOR_NAMES = {
    *(aten.linear.default, aten.softmax.int, aten.log_softmax.int, aten.pad.default),
    *(aten.conv1d.default, aten.conv2d.default, aten.conv3d.default, aten.conv_transpose2d.input),
    *(aten.layer_norm.default, aten.group_norm.default, aten.max_pool2d.default),
    *(aten.t.default, aten.transpose.int, aten.masked_fill.Scalar),
    *(aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input),
}


def get_decomp_table() -> dict[OpOverload, Callable[..., Any]]:
    """The table to pass to `run_decompositions`, for code that decomposes before it converts.

    It is torch's default table without most of the ops that corelane lowers directly. The step is
    optional: `TorchConverter` decomposes the ops that need it, and is faster.
    """
    table = torch.export.default_decompositions()
    direct = {*LOWERINGS, *DEFINITIONS} - _DECOMPOSED_FOR_NAMES
    return {op: function for op, function in table.items() if op not in direct}


class TorchConverter:
    """Collects exported programs, and converts them to entry points that share weights and state.

    Core AI's devices have no 64-bit types. By default int64 becomes int32, and an overflow is an
    error; `keep_64_bit=True` keeps int64. By default float64 is kept; `narrow_float64=True` makes
    it float32. Setting both raises `ConversionError`.

    Entry points share a buffer as one state if it is the same tensor. `share_state_by_name` decides
    for separate buffers that have the same path and equal values: `True` shares them, `False` keeps
    them apart, and `None` raises `ConversionError`.

    With `mode=TorchConverter.Mode.DEBUG`, the default, every op records its source line and module.
    `Mode.RELEASE` leaves those out, so run-time errors, `locate` and `profile` cannot name them.
    """

    class Mode(Enum):
        """Whether a program records where its ops came from."""

        DEBUG = "debug"
        RELEASE = "release"

    def __init__(
        self,
        *,
        mode: Mode = Mode.DEBUG,
        keep_64_bit: bool = False,
        narrow_float64: bool = False,
        share_state_by_name: bool | None = None,
    ) -> None:
        if keep_64_bit and narrow_float64:
            raise ConversionError("keep_64_bit and narrow_float64 contradict each other")
        if not isinstance(mode, self.Mode):
            raise ConversionError(f"mode must be a TorchConverter.Mode, got {mode!r}")
        self._mode = mode
        self._precision = Precision(keep_64_bit, narrow_float64)
        self.share_state_by_name = share_state_by_name
        self._lowerings = dict(LOWERINGS)
        self._kernels: list[TorchMetalKernel] = []
        self._entry_points: dict[str, EntryPoint] = {}

    def add_exported_program(
        self,
        exported_program: ExportedProgram,
        *,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        entrypoint_name: str = "main",
    ) -> Self:
        """Add a result of `torch.export.export`, decomposed or not, as an entry point.

        Nested inputs and outputs are flattened in order. `state_names` names the mutated buffers
        and then the mutated inputs, and `input_names` names the other inputs. Names default to
        those of the FX nodes. Weights and buffers are copied now, and the buffers' values become
        the initial state. Returns the converter.

        Raises `ConversionError` if a name is repeated, a list of names has the wrong length, or the
        program shows that export recorded the model wrongly.
        """
        if not isinstance(exported_program, ExportedProgram):
            raise ConversionError(
                f"expected the result of torch.export.export, got {type(exported_program).__name__}"
            )
        require_name(entrypoint_name, "entrypoint_name")
        if entrypoint_name in self._entry_points:
            raise ConversionError(
                f"there is already an entry point {entrypoint_name!r}: pass another entrypoint_name"
            )
        self._entry_points[entrypoint_name] = EntryPoint(
            exported_program,
            entrypoint_name,
            *(input_names, output_names, state_names),
            earlier=self._entry_points.values(),
            lowered=LOWERINGS,
        )
        return self

    def add_pytorch_module(
        self,
        model: torch.nn.Module,
        *,
        export_fn: Callable[[torch.nn.Module], ExportedProgram],
        externalize_modules: Sequence[type | ExternalizeSpec] | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        state_names: Sequence[str] | None = None,
        entrypoint_name: str = "main",
    ) -> Self:
        """Call `export_fn(model)`, and add the result as `add_exported_program` does.

        Submodules that match a class or an `ExternalizeSpec` in `externalize_modules` become
        composites. The model is also run eagerly on its example inputs, and then restored. Raises
        `ConversionError` if that shows state or a branch that export did not record.
        """
        specs = listed(externalize_modules or (), "externalize_modules")
        return self.add_exported_program(
            export_externalized(model, export_fn, specs),
            input_names=input_names,
            output_names=output_names,
            state_names=state_names,
            entrypoint_name=entrypoint_name,
        )

    def register_torch_lowering(
        self, qualified_name: str, allow_override: bool = False
    ) -> Callable[[F], F]:
        """A decorator that registers a function as this converter's lowering of an op.

        `qualified_name` has the form `"my_lib::op.default"`. The function takes the op's arguments
        in the order of its schema, and builds the results with `corelane.ir.builder`. Raises
        `ConversionError` if torch has no such op, or if it already has a lowering and
        `allow_override` is false.
        """
        op = _find_op(qualified_name)

        def register(function: F) -> F:
            if op in self._lowerings and not allow_override:
                raise ConversionError(
                    f"{op} has a lowering: pass allow_override=True to replace it"
                )
            self._lowerings[op] = Lowering(
                function, is_for_custom_op=op.namespace not in _TORCH_NAMESPACES
            )
            return function

        return register

    def register_custom_kernels(self, kernels: Sequence[TorchMetalKernel]) -> Self:
        """Register the Metal kernels that the programs call. Returns the converter."""
        kernels = listed(kernels, "kernels")
        if not all(isinstance(kernel, TorchMetalKernel) for kernel in kernels):
            raise ConversionError(f"expected a list of TorchMetalKernel, got {kernels!r}")
        self._kernels += kernels
        return self

    def clear(self, *, entrypoints: Sequence[str] | None = None) -> None:
        """Remove the named entry points, or all of them. Lowerings and kernels stay registered."""
        for entry in self._select(entrypoints):
            del self._entry_points[entry.name]

    def to_coreai(self, *, entrypoints: Sequence[str] | None = None) -> AIProgram:
        """Convert the named entry points, or all of them, to one program.

        Later changes to the model's weights do not affect the program. Raises `UnsupportedOpError`
        with a list of every op that cannot be converted, and `ConversionError` if the entry points'
        states conflict.
        """
        entries = self._select(entrypoints)
        if not entries:
            raise ConversionError("there is nothing to convert: call add_exported_program first")
        state = self._resolve_state(entries)
        module = self._lower(entries, state)
        for name, tensor in state.initial.items():
            values = self._precision.array(tensor, f"the state {name}")
            if raw_bytes(values).any():
                module.initial_state[name] = values
        eliminate_dead_code(module)
        fold_float64_constants(module)
        verify(module)
        for op in module.walk() if self._mode is self.Mode.RELEASE else ():
            op.location = UNKNOWN
        return AIProgram(module)

    def empty_copy(self) -> Self:
        """A new converter with the same settings, lowerings and kernels, and no entry points."""
        other = copy.copy(self)
        other._lowerings, other._kernels = dict(self._lowerings), list(self._kernels)
        other._entry_points = {}
        return other

    def describe_entry_points(self) -> dict[str, EntryPointInfo]:
        """For each entry point, by name, where its inputs and states are in the PyTorch model."""
        state = self._resolve_state(self._select(None))
        return {name: describe(entry, state) for name, entry in self._entry_points.items()}

    def trace_lowering(
        self, entrypoint_name: str, inputs: Mapping[str, Array], state: Mapping[str, Array]
    ) -> LoweringTrace:
        """Lower one entry point, run its exported graph in PyTorch, and pair up their values.

        `inputs` and `state` hold a NumPy array for each of the entry point's inputs and states.
        """
        (entry,) = self._select([entrypoint_name])
        shared = self._resolve_state(self._select(None))
        return trace_lowering(entry, shared, partial(self._lower, [entry], shared), inputs, state)

    def _resolve_state(self, entries: Sequence[EntryPoint]) -> SharedState:
        return resolve_state(entries, self.share_state_by_name)

    def _lower(
        self, entries: Sequence[EntryPoint], state: SharedState, observer: Observer | None = None
    ) -> Module:
        """The IR before any pass, so every value that `observer` receives is still in it."""
        module, lowering = Module(), GraphLowering(dict(self._lowerings), self._precision, observer)
        lowering.lowerings |= {k._op: metal_lowering(k, lowering) for k in self._kernels}
        for entry in entries:
            module.add(build_graph(module, entry, state, lowering))
        raise_if_refused(lowering.refusals)
        return module

    def _select(self, names: Sequence[str] | None) -> list[EntryPoint]:
        names = listed(self._entry_points if names is None else names, "entrypoints")
        for name in names:
            if name not in self._entry_points:
                raise ConversionError(f"no entry point {name!r} among {list(self._entry_points)}")
        return [self._entry_points[name] for name in dict.fromkeys(names)]


def _find_op(qualified_name: str) -> Any:
    require_name(qualified_name, "the op")
    namespace, _, name = qualified_name.partition("::")
    packet, _, overload = name.partition(".")
    try:
        return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
    except (AttributeError, RuntimeError):
        raise ConversionError(
            f"torch has no op {qualified_name!r}: define it, and name it as 'lib::op.overload'"
        ) from None
