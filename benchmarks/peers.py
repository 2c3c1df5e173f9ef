"""The other ways to convert and run a workload. `make bench` installs them, apart from ours."""

import asyncio
import contextlib
import importlib.util
import io
import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
import torch

from benchmarks.contenders import Contender
from benchmarks.workloads import Workload


class MissingPeerError(Exception):
    pass


def require(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise MissingPeerError(f"{package} is not installed")


class _BuffersAsArguments(torch.nn.Module):
    """ONNX has no state, so a model's cache goes in as inputs and comes back as outputs."""

    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, inputs: dict[str, torch.Tensor], buffers: list[torch.Tensor]) -> Any:
        cache = {name: x.clone() for name, x in zip(self.names, buffers, strict=True)}
        return torch.func.functional_call(self.model, cache, (), inputs), *cache.values()


def export_onnx(workload: Workload, path: Path) -> list[str]:
    """Write the model with `torch.onnx.export`. Returns the buffers that follow its inputs."""
    exported = workload.export()
    mutated = list(exported.run_decompositions({}).graph_signature.buffers_to_mutate.values())
    if mutated:
        unlifted = exported.module()
        buffers = [unlifted.get_buffer(name).clone() for name in mutated]
        stateless = _BuffersAsArguments(unlifted, mutated)
        exported = torch.export.export(stateless, (workload.inputs, buffers))
    torch.onnx.export(exported, f=path, verbose=False)
    return mutated


def onnx_session(path: Path, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def onnx_runtime(path: Path, arguments: list[np.ndarray], threads: int) -> Contender:
    session = onnx_session(path, threads)
    feed = {given.name: x for given, x in zip(session.get_inputs(), arguments, strict=True)}
    return lambda: session.run(None, feed)[0]


def openvino(path: Path, arguments: list[np.ndarray], threads: int) -> Contender:
    """In float32, as the others are. Installed without its dependencies, it has no telemetry."""
    require("openvino")
    import openvino as ov

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda: request.infer(arguments, share_inputs=True, share_outputs=True)[0]


def convert_with_coreai_torch(exported: torch.export.ExportedProgram, path: Path) -> Any:
    require("coreai_torch")
    from coreai_torch import TorchConverter, get_decomp_table

    decomposed = exported.run_decompositions(get_decomp_table())
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return TorchConverter().add_exported_program(decomposed).to_coreai().save_asset(path)


def apple_function(
    path: Path, loop: asyncio.AbstractEventLoop, stack: contextlib.ExitStack
) -> tuple[Any, Any]:
    """An asset's `main` on Apple's interpreter, in this process; and Apple's array class."""
    require("coreai")
    from coreai.authoring import AIModelAsset
    from coreai.runtime import NDArray

    executable = AIModelAsset.load(path).executable()
    function = loop.run_until_complete(executable.__aenter__()).load_function("main")
    stack.callback(lambda: loop.run_until_complete(executable.__aexit__(None, None, None)))
    return function, NDArray


def apple_interpreter(path: Path, inputs: dict[str, Any], stack: contextlib.ExitStack) -> Contender:
    """Its state starts at zero."""
    loop = asyncio.new_event_loop()
    function, to_array = apple_function(path, loop, stack)
    desc = function.desc
    given = {
        name: to_array(np.asarray(x).astype(desc.input_descriptor(name=name).dtype))
        for name, x in inputs.items()
    }
    states = {name: desc.state_descriptor(name=name) for name in desc.state_names}
    state = {name: to_array(np.zeros(spec.shape, spec.dtype)) for name, spec in states.items()}
    return lambda: loop.run_until_complete(function(given, state))[desc.output_names[0]].numpy()
