"""An ONNX Runtime session that reads and writes NumPy arrays where they lie."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as onnx
import onnxruntime

from corelane.ir.dtypes import Array
from corelane.ir.types import Spec
from corelane.units.cpu.onnx_graph import element_type

_FATAL = 4
_DISABLED_OPTIMIZERS = [
    # Folds zero padding into MaxPool, whose own padding counts as -inf.
    "Pad_Fusion",
    # Drops `x + 0`, which makes a -0.0 positive.
    "NoopElimination",
    # Swaps the choices of Where, whose order the rule for it relies on.
    "NotWhereFusion",
]


class SessionError(Exception):
    """ONNX Runtime refused a model or failed in a run, in `node` if it said where."""

    def __init__(self, cause: Exception) -> None:
        text = str(cause)
        node = re.search(r"Name:'(node\d+)", text)
        self.node = node[1] if node else None
        message = text.rpartition("Status Message: ")[2]
        # Drop the C++ file and signature that some messages start with.
        super().__init__(
            re.sub(r"^.*\.(cc|h):\d+ .*?(was false\. |[)\]] (?=[A-Z]))", "", message).strip()
        )


@dataclass(frozen=True)
class Output:
    name: str
    spec: Spec
    overwrites: int | None = None
    """The index of the input whose memory this output takes."""


class Session:
    def __init__(
        self,
        model: onnx.Model,
        weights: Mapping[str, Array],
        outputs: Sequence[Output],
        threads: int | None,
    ) -> None:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = _FATAL
        # In the program's order, so that a check fails before what it guards does.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
        options.intra_op_num_threads = threads or 0
        # Between calls, idle workers would spin on the cores that the caller needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        values = [_ort_value(array) for array in weights.values()]
        if values:
            options.add_external_initializers(list(weights), values)
        try:
            self._session = onnxruntime.InferenceSession(
                onnx.to_proto(model).SerializeToString(),
                options,
                providers=["CPUExecutionProvider"],
                disabled_optimizers=_DISABLED_OPTIMIZERS,
                enable_fallback=0,
            )
        except Exception as error:
            raise SessionError(error) from error
        self._options = onnxruntime.RunOptions()
        self._options.log_severity_level = _FATAL
        self._inputs = [(value.name, int(value.dtype or 0)) for value in model.graph.inputs]
        self._outputs = [(output, int(element_type(output.spec.dtype))) for output in outputs]

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        binding = self._session.io_binding()
        inputs = [np.asarray(array, order="C") for array in arrays]
        for (name, element), x in zip(self._inputs, inputs, strict=True):
            binding.bind_input(name, "cpu", 0, element, x.shape, x.ctypes.data)

        results: list[Any] = []
        for output, element in self._outputs:
            shape: Any = output.spec.shape
            if output.overwrites is not None:
                x = inputs[output.overwrites]
            elif None not in shape:
                x = np.empty(shape, output.spec.dtype)
            else:
                binding.bind_output(output.name, "cpu")
                results.append(None)
                continue
            binding.bind_output(output.name, "cpu", 0, element, x.shape, x.ctypes.data)
            results.append(x)

        try:
            self._session.run_with_iobinding(binding, self._options)
        except Exception as error:
            raise SessionError(error) from error
        if any(result is None for result in results):
            for index, value in enumerate(binding.get_outputs()):
                if results[index] is None:
                    results[index] = _copy_out(value, self._outputs[index][0].spec)
        return results


def _ort_value(array: Array) -> onnxruntime.OrtValue:
    bits = np.ascontiguousarray(array).view(f"u{array.itemsize}")
    return onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, element_type(array.dtype))


def _copy_out(value: onnxruntime.OrtValue, spec: Spec) -> Array:
    """`OrtValue.numpy` refuses bfloat16."""
    array = np.empty(value.shape(), spec.dtype)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
