"""An ONNX Runtime session that reads and writes NumPy arrays without copying them."""

import ctypes
import json
import re
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from corelane.compiler.interface import Settings
from corelane.ir import dtypes
from corelane.ir.dtypes import Array
from corelane.ir.types import Spec
from corelane.units.cpu.onnx.graph import element_type
from corelane.units.cpu.onnx.serialized_model import SerializedModel
from corelane.units.cpu.onnx.weight_memory import dropping_pages

_FATAL = 4
_PLAIN = {int(element_type(t)) for t in dtypes.REAL - {dtypes.bfloat16} | dtypes.BOOL}
_NO_COPIES = "session.use_external_initializer_file_buffers_directly"
DISABLED_OPTIMIZERS = [
    # Folds zero padding into MaxPool, whose own padding counts as -inf.
    "Pad_Fusion",
    # Drops `x + 0`, which makes a -0.0 positive.
    "NoopElimination",
    # Swaps the choices of Where, whose order the rule for it relies on.
    "NotWhereFusion",
    # Turns `(x @ w) / 7` into a product with 1 / 7, which rounds otherwise.
    "MatMulScaleFusion",
    # Turns `1 / y * z` into `z / y`, which rounds otherwise, and is wrong for integers.
    "DivMulFusion",
    # Corrupts the graph if a cast follows the transpose, and a later pass then crashes.
    "MatmulTransposeFusion",
    # Its kernel is slower than the sum and the norm apart.
    "SkipLayerNormFusion",
]


class SessionError(Exception):
    """ONNX Runtime refused a model or failed in a run, at the node or output `place` if known."""

    def __init__(self, cause: Exception, place: str = "") -> None:
        text = str(cause)
        node = re.search(r"Name:'(node\d+)", text)
        self.place = node[1] if node else place
        message = text.rpartition("Status Message: ")[2]
        # Drop the C++ file and signature that some messages start with.
        super().__init__(
            re.sub(r"^.*\.(cc|h):\d+ .*?(was false\. |[)\]] (?=[A-Z]))", "", message).strip()
        )


class _Output(NamedTuple):
    name: str
    spec: Spec
    overwrites: int | None = None


class _Binding(NamedTuple):
    """Kept from call to call, so that a state is bound only once."""

    io: onnxruntime.IOBinding
    inputs: list[Callable[[], Array | None]]
    """Weak references to the arrays that are bound."""


class Session:
    def __init__(
        self,
        model: SerializedModel,
        inputs: Sequence[Spec],
        results: Sequence[Spec],
        settings: Settings,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL
        # In the program's order, so that a check fails before what it guards does.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.intra_op_num_threads = settings.threads or 0
        if settings.tracer:
            self._profile_folder = tempfile.TemporaryDirectory(prefix="corelane-")
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self._profile_folder.name, "profile"))
        # Between calls, idle workers would spin on the cores that the caller needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.prepack.enable_parallel", "1")
        # The session does not copy the weights, so they must outlive it.
        self._weights = list(model.weights.values())
        if self._weights:
            options.add_session_config_entry(_NO_COPIES, "1")
            sizes = [data.size for data in self._weights]
            options.add_external_initializers_from_files_in_memory(
                list(model.weights), self._weights, sizes
            )
        try:
            with dropping_pages(self._weights):
                self._session = onnxruntime.InferenceSession(
                    model.protobuf,
                    options,
                    providers=["CPUExecutionProvider"],
                    disabled_optimizers=DISABLED_OPTIMIZERS,
                    enable_fallback=0,
                )
        except Exception as error:
            raise SessionError(error) from error
        self._options = onnxruntime.RunOptions()
        self._options.log_severity_level = _FATAL
        outputs = list(map(_Output, model.outputs, results, model.overwrites))
        outputs += [_Output(name, Spec((), dtypes.int32)) for name in model.guards]
        self._result_count = len(results)
        self._inputs = list(zip(model.inputs, map(_element, inputs), strict=True))
        self._outputs = [(output, _element(output.spec)) for output in outputs]
        self._output_names = [output.name for output in outputs]
        self._idle: list[_Binding] = []
        # Binding costs more than a small program does, and only a state or bfloat16 needs it.
        elements = [element for _, element in (*self._inputs, *self._outputs)]
        self._is_plain = _PLAIN.issuperset(elements) and all(o.overwrites is None for o in outputs)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        inputs = [np.asarray(array, order="C") for array in arrays]
        try:
            results = self._run_plain(inputs) if self._is_plain else self._run_bound(inputs)
        except MemoryError as error:
            largest, _ = max(self._outputs, key=lambda output: output[0].spec.size or 0)
            raise SessionError(error, largest.name) from None
        except Exception as error:
            raise SessionError(error) from error
        return results[: self._result_count]

    def _run_plain(self, inputs: list[Array]) -> list[Array]:
        feed = {name: x for (name, _), x in zip(self._inputs, inputs, strict=True)}
        return list(self._session.run(self._output_names, feed, self._options))

    def _run_bound(self, inputs: list[Array]) -> list[Array]:
        try:
            binding = self._idle.pop()
        except IndexError:  # Calls on different states overlap.
            binding = _Binding(self._session.io_binding(), [lambda: None] * len(inputs))
        results = self._bind(binding, inputs)
        self._session.run_with_iobinding(binding.io, self._options)
        if any(result is None for result in results):
            for index, value in enumerate(binding.io.get_outputs()):
                if results[index] is None:
                    results[index] = _copy_out(value, self._outputs[index][0].spec)
        self._idle.append(binding)
        return results

    def _bind(self, binding: _Binding, inputs: list[Array]) -> list[Any]:
        """The arrays that the outputs will be in, with `None` where the shape is not known yet."""
        io, bound = binding
        changed = {index for index, x in enumerate(inputs) if bound[index]() is not x}
        for index in changed:
            (name, element), x = self._inputs[index], inputs[index]
            io.bind_input(name, "cpu", 0, element, x.shape, x.ctypes.data)
            bound[index] = weakref.ref(x)

        results: list[Any] = []
        for output, element in self._outputs:
            shape: Any = output.spec.shape
            if output.overwrites is not None:
                results.append(x := inputs[output.overwrites])
            elif None not in shape:
                results.append(x := np.empty(shape, output.spec.dtype))
            else:
                results.append(None)
                io.bind_output(output.name, "cpu")
                continue
            if output.overwrites is None or output.overwrites in changed:
                io.bind_output(output.name, "cpu", 0, element, x.shape, x.ctypes.data)
        return results

    def finish_profile(self) -> Iterator[tuple[str, str, int, int]]:
        """For each node that ran: its name, its kernel, and its start and duration in ns."""
        begin = self._session.get_profiling_start_time_ns()
        with self._profile_folder:
            events = json.loads(Path(self._session.end_profiling()).read_bytes())
        for event in events:
            if event["cat"] == "Node":
                start, duration = begin + 1000 * event["ts"], 1000 * event["dur"]
                yield event["name"], event["args"]["op_name"], start, duration


def _element(spec: Spec) -> int:
    return int(element_type(spec.dtype))


def _copy_out(value: onnxruntime.OrtValue, spec: Spec) -> Array:
    """`OrtValue.numpy` refuses bfloat16."""
    array = np.empty(value.shape(), spec.dtype)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
