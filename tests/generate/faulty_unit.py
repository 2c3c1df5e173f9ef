"""A unit with one planted fault: the interpreter, with another kernel for one op."""

import numpy as np

from corelane import units
from corelane.ir import ops
from corelane.reference.kernels import KERNELS
from corelane.units.interpreter.unit import InterpreterUnit

FAULTS = {
    "maximum": (ops.Maximum, np.fmax),
    "round": (ops.Round, lambda x: np.floor(x + 0.5)),
    "argmax": (
        ops.Argmax,
        lambda x, axis: x.shape[axis] - 1 - KERNELS[ops.Argmax](np.flip(x, axis), axis),
    ),
    "modulo": (ops.Modulo, np.mod),
    "tanh": (ops.Tanh, lambda x: np.tanh(x) * 1.01),
}


def install(monkeypatch, kind, kernel):
    """Add the unit "faulty", which runs `kernel` for the op `kind`."""
    right = dict(KERNELS)

    class Faulty(InterpreterUnit):
        def compile(self, *arguments):
            KERNELS[kind] = kernel
            try:
                return super().compile(*arguments)
            finally:
                KERNELS.update(right)

    class Entry:
        name, load = "faulty", staticmethod(lambda: Faulty)

    monkeypatch.setattr(units, "_third_party", lambda: {"faulty": Entry})
