"""What `corelane lint` finds, as data."""

from collections.abc import Mapping

from corelane.ir.dtypes import Array
from corelane.program import AIProgram
from corelane.runtime import AIModel, Placement
from corelane.runtime.scheduler import run_blocking
from corelane.units.neural_engine.hazards import Hazard, Linter
from corelane.units.neural_engine.unit import NeuralEngineUnit


def lint_function(
    program: AIProgram, name: str, arguments: tuple[Mapping[str, Array], Mapping[str, Array]] | None
) -> tuple[Placement, list[Hazard]]:
    """The placement and, given (inputs, states), the hazards of one call."""
    linter = Linter(program._module)
    function = AIModel(program._module, NeuralEngineUnit(linter), None).load_function(name)
    if arguments is not None:
        inputs, state = arguments[0], function.make_state(arguments[1])
        linter.check_arguments({**inputs, **{key: array.numpy() for key, array in state.items()}})
        run_blocking(lambda: function(inputs, state))
    return function.placement, linter.hazards
