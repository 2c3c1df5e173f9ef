"""Run the native engine's code as other processors would: with 16 lanes, or on Arm under qemu."""

import io
import subprocess
import sys
from pathlib import Path

import numpy as np

from corelane.codegen import build
from corelane.compiler.buffer import Buffer
from corelane.ir.dtypes import raw_bytes
from corelane.native.compiler import find_compiler
from corelane.units.cpu import native_engine

ARM_PROCESSORS = {"NEON": "cortex-a53", "NEON with dot products": "neoverse-n1"}
TARGETS = ["this machine", "16 lanes", *ARM_PROCESSORS]


def select_target(name, monkeypatch, folder):
    if name == "16 lanes":  # The tiles and panels of AVX-512, in whatever registers there are.
        monkeypatch.setattr(build, "FLAGS", (*build.FLAGS, "-DCORELANE_LANES=16"))
    elif name in ARM_PROCESSORS:
        monkeypatch.setattr(build, "load", lambda source: None)
        monkeypatch.setattr(
            native_engine,
            "NativeExecutable",
            lambda generated, placement, _: OnArm(generated, placement, name, folder),
        )


class OnArm:
    """An executable for functions without state."""

    def __init__(self, generated, placement, name, folder):
        self.generated, self.placement, self.processor = generated, placement, ARM_PROCESSORS[name]
        self.program, compiler = folder / f"{len(list(folder.iterdir()))}.out", find_compiler()
        (flags,) = (choice.flags for choice in build.INSTRUCTION_SETS if choice.name == name)
        source = generated.source + Path(__file__).with_name("driver.cpp").read_text()
        options = [*build.FLAGS, *flags, "--target=aarch64-linux-gnu", "-I", build.HEADERS]
        built = self.program.with_suffix(".o")
        subprocess.run(
            [*compiler.driver, *options, "-c", "-o", built, "-"], input=source.encode(), check=True
        )
        subprocess.run(
            [sys.executable, "-m", "ziglang", "ld.lld", built, "-o", self.program], check=True
        )

    def run(self, call, states, inputs):
        generated, arrays = self.generated, [x.read() for x in inputs]
        header = [
            [len(generated.constants), len(arrays)],
            [len(spec.shape) for spec in generated.outputs],
            [spec.dtype.itemsize for spec in generated.outputs],
        ]
        sizes = np.int64([arrays[i].shape[axis] for i, axis in generated.dynamic_sizes])
        given = [*map(np.int64, header), *generated.constants, *arrays, sizes]
        request = b"".join(np.int64(x.nbytes).tobytes() + raw_bytes(x).tobytes() for x in given)
        command = ["qemu-aarch64", "-cpu", self.processor, self.program]
        reply = io.BytesIO(subprocess.check_output(command, input=request))

        def receive(dtype):
            return np.frombuffer(reply.read(int.from_bytes(reply.read(8), "little")), dtype)

        shaped = ((receive(np.int64), receive(spec.dtype)) for spec in generated.outputs)
        return [Buffer(values.reshape(shape).copy()) for shape, values in shaped]
