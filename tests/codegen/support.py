"""Compare the native engine with the interpreter."""

import numpy as np

from corelane.ir.types import Spec
from corelane.runtime import AIModel, SpecializationOptions
from corelane.units import load_unit
from tests.compression.common import call
from tests.programs import build

NATIVE = "cpu:native"


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def load(program, unit=NATIVE, **choices):
    """No op may fall back, except on `neural_engine`, where that means something else."""
    kind = SpecializationOptions.from_preferred_compute_unit_kind(unit).preferred_compute_unit_kind
    options = SpecializationOptions(
        preferred_compute_unit_kind=kind, allow_fallback=unit == "neural_engine", **choices
    )
    return AIModel(program.module, load_unit(unit), options).load_function("main")


def program_for(function, calls):
    """A size is dynamic if it differs between the calls."""
    specs = [
        Spec(
            tuple(
                n[0] if len(set(n)) == 1 else None for n in zip(*(x.shape for x in xs), strict=True)
            ),
            xs[0].dtype,
        )
        for xs in zip(*calls, strict=True)
    ]
    return build(function, *specs)


def assert_close(actual, expected, share):
    """To within this share of the largest finite value, with NaN and inf in the same places."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    peak = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=share * peak)


def assert_agrees(function, *calls, share=2e-6, **choices):
    """Returns the native function."""
    program = program_for(function, calls)
    native, reference = load(program, **choices), load(program, "interpreter")
    for inputs in calls:
        assert_close(call(native, *inputs), call(reference, *inputs), share)
    return native
