"""Branches and loops. A value that leaves a region is handed over in variables of the program."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from xdsl.ir import Block, SSAValue

from corelane.codegen import views
from corelane.codegen.expressions import Buffer, Tensor
from corelane.codegen.program import Program, block
from corelane.codegen.sizes import Dynamic
from corelane.codegen.storing import copy, read
from corelane.ir import ops
from corelane.ir.types import spec_of

LowerBlock: TypeAlias = Callable[[Block, Sequence[Tensor]], list[Tensor]]


def branch(program: Program, op: ops.If, condition: Tensor, lower: LowerBlock) -> list[Tensor]:
    (holds,), results, bodies = read(program, condition), _variables(program, op.results), []
    for region in op.blocks:
        with program.scope() as text:
            _hand_over(program, lower(region, []), results)
        bodies.append(text())
    return _finish(program, f"if ({holds}) {bodies[0]} else {bodies[1]}", results)


def loop(
    program: Program, op: ops.While, initial: Sequence[Tensor], lower: LowerBlock
) -> list[Tensor]:
    test, body = op.blocks
    tested, results = _variables(program, test.args), _variables(program, op.results)
    _hand_over(program, initial, tested)
    with program.scope() as testing:
        condition, *passed = lower(test, tested)
        (holds,) = read(program, condition)
        _hand_over(program, passed, results, tested)
        program.statement(f"go_on = {holds};")
    with program.scope() as repeating:
        _hand_over(program, lower(body, results), tested, results)
    checks = "if (*run.is_cancelled) return run.fail(CANCELLED);"
    turn = block(checks, testing(), "if (!go_on) break;", repeating())
    return _finish(program, f"for (bool go_on;;) {turn}", results)


def _variables(program: Program, values: Sequence[SSAValue]) -> list[Tensor]:
    """Row-major tensors whose addresses and dynamic sizes are assigned later."""
    return [
        Tensor.of(
            program.declare_buffer(dtype),
            tuple(program.new_size("0") if n is None else n for n in shape),
        )
        for shape, dtype in map(spec_of, values)
    ]


def _buffer(x: Tensor) -> Buffer:
    assert x.memory
    return x.memory[0]


def _hand_over(
    program: Program,
    values: Sequence[Tensor],
    variables: Sequence[Tensor],
    old: Sequence[Tensor] = (),
) -> None:
    """Give each variable memory of its own. That of the `old` ones is passed on, or released."""
    unused = list(old)
    for value, variable in zip(values, variables, strict=True):
        static = [None if isinstance(size, Dynamic) else size for size in variable.shape]
        owner = views.with_shape(program, value, static)
        if value in unused:
            unused.remove(value)
        else:
            program.keep(_buffer(owner := copy(program, owner)))
        program.statement(f"{_buffer(variable).address} = {_buffer(owner).address};")
        for size, given in zip(variable.shape, owner.shape, strict=True):
            if isinstance(size, Dynamic):
                program.statement(f"{size} = {given};")
    for variable in unused:
        program.statement(f"run.release({_buffer(variable).address});")


def _finish(program: Program, statement: str, results: list[Tensor]) -> list[Tensor]:
    for result in results:
        program.adopt(_buffer(result))
    program.statement(statement)
    return results
