"""The checks of `corelane lint`, which return their findings as data."""

from collections.abc import Mapping

from corelane.ir.dtypes import Array
from corelane.lint.findings import Finding
from corelane.lint.fp16_hazards import Linter
from corelane.lint.placement import placement_findings
from corelane.program import AIProgram
from corelane.runtime import AIModel, Placement
from corelane.runtime.scheduler import run_blocking
from corelane.units.neural_engine.limits import is_mixed_precision
from corelane.units.neural_engine.unit import NeuralEngineUnit, emulated_dataflow


def lint_function(
    program: AIProgram, name: str, arguments: tuple[Mapping[str, Array], Mapping[str, Array]] | None
) -> tuple[Placement, list[Finding]]:
    """The function's placement on the Neural Engine, and what it should change.

    Errors are found by running one call, so only if `arguments` gives (inputs, states).
    """
    linter = Linter(
        program.module, is_mixed_precision(emulated_dataflow(program.module, name).block)
    )
    function = AIModel(program.module, NeuralEngineUnit(linter), None).load_function(name)
    if arguments is not None:
        inputs, state = arguments[0], function.make_state(arguments[1])
        linter.check_arguments({**inputs, **{key: array.numpy() for key, array in state.items()}})
        run_blocking(lambda: function(inputs, state))
    return function.placement, [*placement_findings(program.module, name), *linter.hazards]
