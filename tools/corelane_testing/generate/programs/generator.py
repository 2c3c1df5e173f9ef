"""Generate a valid program, and inputs on which it is defined, from a seed.

Each op is run as soon as it is added. So the next op is chosen for real shapes and values, even
where the types have dynamic sizes, and an op that is not defined on its operands is dropped.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from xdsl.ir import Block, SSAValue

from corelane.compiler.interface import Call
from corelane.compiler.plan import control_flow_step
from corelane.compiler.reference_steps import reference_planner, reference_step
from corelane.errors import ExecutionError, IRError
from corelane.ir import builder as b
from corelane.ir import dtypes, ops
from corelane.ir.builder.core import Builder, emit
from corelane.ir.dtypes import Array
from corelane.ir.header import Header
from corelane.ir.module import Module
from corelane.ir.ops.base import FLOATS, Operand, Role, Values
from corelane.ir.types import TOKEN, HandleType, Spec, tensor_type
from corelane.passes.dead_code import eliminate_dead_code
from corelane.passes.inline import inline_composites
from corelane_testing.generate.programs.case import Case
from corelane_testing.generate.programs.layers import LAYERS
from corelane_testing.generate.programs.operands import Chooser, first_data_position
from corelane_testing.generate.programs.validity import is_valid
from corelane_testing.recording.recording import RecordedCall

KINDS: dict[str, type[ops.Op]] = {
    name.rpartition(".")[2].removeprefix("broadcasting_"): kind
    for name, kind in sorted(ops.OPS.items())
    if kind.signature and not issubclass(kind, ops.Sparse | ops.ToMetalBuffer | ops.FromMetalBuffer)
}
"""The ops that are generated from their declarations, by their short names."""

NAMES = *KINDS, *LAYERS
_LENGTHS = 1, 1, 2, 3, 5, 8
_ATTEMPTS = 30


def generate(seed: int, names: Sequence[str] = NAMES) -> Case:
    """A program of a few of the named ops. Consecutive seeds start with each name in turn."""
    choose = Chooser(np.random.default_rng(seed))
    writer = _Writer(choose)
    with writer.builder.active(), np.errstate(all="ignore"):
        later = (choose.one_of(names) for _ in range(choose.one_of(_LENGTHS) - 1))
        for name in (names[seed % len(names)], *later):
            any(writer.add(name) for _ in range(_ATTEMPTS))
        return writer.finish()


class _Writer:
    def __init__(self, choose: Chooser) -> None:
        self._choose, self._module, self._block = choose, Module(), Block()
        self.builder = Builder(self._module, self._block)
        self._is_mild, self._is_dynamic = choose.chance(0.4), choose.chance(0.3)
        self._arrays: dict[SSAValue, Array] = {}
        self._results: list[b.Tensor] = []
        self._reads: list[ops.Op] = []

    def add(self, name: str) -> bool:
        """Try to add an op or a layer. After a failure, only dead code is left of it."""
        with suppress(IRError, ExecutionError):
            self.builder.narrowed = dtypes.int32 if self._choose.chance(0.2) else None
            if (
                result := self._op(KINDS[name]) if name in KINDS else self._layer(name)
            ) is not None:
                self._evaluate(result)
                self._results.append(result)
                return True
        return False

    def _op(self, kind: type[ops.Op]) -> b.Tensor | None:
        position = first_data_position(kind)
        first = self._first(list(kind.signature.values())[position])
        if (chosen := self._choose.operands(kind, self._spec(first))) is None:
            return None
        mode = self._choose.one_of(kind.modes.choices) if kind.modes else None
        declared = kind.operand_kinds(len(chosen))
        named = {name: x for (name, _), x in zip(declared, chosen, strict=True)}
        operands = [
            first
            if i == position
            else self._operand(x, operand, self._spec(first), named.get("axis"), mode)
            for i, (x, (_, operand)) in enumerate(zip(chosen, declared, strict=True))
        ]
        dtype = self._choose.dtype(dtypes.ANY) if kind is ops.Cast else None

        def apply(x: b.Tensor) -> b.Tensor:
            return emit(
                kind, *operands[:position], x, *operands[position + 1 :], mode=mode, dtype=dtype
            )

        result = apply(first)
        if not isinstance(op := result.value.owner, kind):  # An empty result becomes a constant.
            return None
        op.check()
        if not is_valid(op, chosen, self._evaluate(first)):
            return None
        return self._in_control_flow(apply, first, result) if self._choose.chance(0.08) else result

    def _layer(self, name: str) -> b.Tensor:
        def new(*shape: int) -> b.Tensor:
            return self._tensor(Spec(shape, x.dtype), FLOATS)

        rank, build = LAYERS[name]
        x = self._first(Operand(dtypes.FLOAT, rank=rank))
        if not (array := self._evaluate(x)).size:
            raise IRError("a layer needs elements")
        return build(x, array.shape, new, self._choose)

    def _in_control_flow(
        self, apply: Callable[[b.Tensor], b.Tensor], x: b.Tensor, once: b.Tensor
    ) -> b.Tensor:
        """The op in the body of a loop if it keeps its operand's type, or else in a branch."""
        if x.dtype not in dtypes.ANY or once.dtype not in dtypes.ANY:
            return once
        if once.spec == x.spec and self._spec(once) == self._spec(x) and self._choose.chance(0.5):
            count = self._input(np.array(self._choose.one_of((0, 1, 3)), np.int32))
            start = b.constant(0, np.int32), x
            return b.while_loop(lambda i, _: i < count, lambda i, y: (i + 1, apply(y)), start)[1]
        other = self._tensor(self._spec(once), Operand(dtypes.ANY))
        flag = self._input(np.array(self._choose.chance(0.7)))
        return b.cond(flag, lambda: [apply(x)], lambda: [other])[0]

    def _first(self, operand: Operand) -> b.Tensor:
        """Usually an earlier result, so that ops form chains that a unit may fuse."""
        earlier = [
            x for x in self._results if x.dtype in operand.dtypes and operand.rank in (None, x.ndim)
        ]
        if earlier and _takes_results(operand) and self._choose.chance(0.85):
            return earlier[-1] if self._choose.chance(0.6) else self._choose.one_of(earlier)
        return self._tensor(self._choose.spec(operand), operand)

    def _operand(
        self, chosen: Any, operand: Operand, first: Spec, axis: Any, mode: str | None
    ) -> Any:
        if operand.role is Role.SIZES and self._is_dynamic and chosen and self._choose.chance(0.4):
            return self._input(np.array(chosen, *operand.dtypes))
        if not isinstance(chosen, Spec):
            return chosen
        if operand.values not in (Values.INDEX, Values.DISTINCT_INDEX):
            return self._tensor(chosen, operand)
        distinct = operand.values is Values.DISTINCT_INDEX and mode in (None, "update")
        if (indices := self._choose.indices(chosen, first, axis, distinct=distinct)) is None:
            raise IRError("there are no such indices")
        return self._source(indices)

    def _tensor(self, spec: Spec, operand: Operand) -> b.Tensor:
        earlier = [x for x in self._results if self._spec(x) == spec]
        if earlier and _takes_results(operand) and self._choose.chance(0.6):
            return self._choose.one_of(earlier)
        array = self._choose.values(spec, operand.values, is_mild=self._is_mild)
        is_zero = operand.values in (Values.ZERO_POINT, Values.OFFSET) and not array.any()
        return b.stored(array) if operand.stored or is_zero else self._source(array)

    def _source(self, array: Array) -> b.Tensor:
        """A new constant, state or input with these values."""
        if array.dtype in dtypes.COMPACT or self._choose.chance(0.2):
            return b.stored(array)
        if self._choose.chance(0.1):
            return self._state(array)
        return self._input(array, is_dynamic=self._is_dynamic)

    def _input(self, array: Array, *, is_dynamic: bool = False) -> b.Tensor:
        shape = tuple(None if is_dynamic and self._choose.chance(0.5) else n for n in array.shape)
        value = self._block.insert_arg(tensor_type(Spec(shape, array.dtype)), len(self._block.args))
        self._arrays[value] = array
        return b.Tensor(value)

    def _state(self, array: Array) -> b.Tensor:
        handle = self._block.insert_arg(HandleType(Spec.of(array)), len(self._reads))
        (token,) = self.builder.insert(ops.CreateToken.assemble([], [TOKEN]))
        read = ops.ReadHandle.assemble([handle, token.value], [tensor_type(Spec.of(array)), TOKEN])
        self._reads.append(read)
        self._arrays[handle] = self._arrays[read.result] = array
        return self.builder.insert(read)[0]

    def _spec(self, x: b.Tensor) -> Spec:
        return Spec.of(self._evaluate(x))

    def _evaluate(self, x: b.Tensor) -> Array:
        """The value of a tensor on the program's inputs."""
        module, op = self._module, x.value.owner
        if (constant := module.constant_value(x.value)) is not None:
            return constant
        if x.value not in self._arrays:
            assert isinstance(op, ops.Op)
            if isinstance(op, ops.ControlFlow):
                step = control_flow_step(op, reference_planner(module), module.constant_value)
            else:
                step = reference_step(module, op)
            results = step.run(Call(), *(self._evaluate(b.Tensor(value)) for value in step.inputs))
            self._arrays.update(zip(step.outputs, results, strict=True))
        return self._arrays[x.value]

    def finish(self) -> Case:
        """Write the states, return the results, and remove what failed attempts left."""
        results = [x for x in self._results if x.dtype in dtypes.ANY]
        tokens = [self._write(read, results) for read in self._reads]
        # Most intermediate results stay inside, where a unit may fuse them away.
        used = {v for x in results if isinstance(op := x.value.owner, ops.Op) for v in op.operands}
        outputs = [x.value for x in results if x.value not in used or self._choose.chance(0.25)]
        self.builder.insert(ops.Output.assemble([*tokens, *outputs]))

        count, module = len(tokens), self._module
        module.add(ops.Graph.of(Header("main", (), ()), self._block))
        if self._choose.chance(0.3):  # As formulas, for the passes that recognise them.
            inline_composites(module, self._block, keep=lambda call: False)
        eliminate_dead_code(module)
        for argument in self._block.args[count:]:
            if not argument.first_use:
                self._block.erase_arg(argument)
        states = {f"state{i}": self._arrays[x] for i, x in enumerate(self._block.args[:count])}
        inputs = {f"x{i}": self._arrays[x] for i, x in enumerate(self._block.args[count:])}
        names = *states, *(f"y{i}" for i in range(len(outputs)))
        body = module.graphs.pop("main").regions[0].detach_block(0)
        module.add(ops.Graph.of(Header("main", (*states, *inputs), names), body))
        return Case(module, RecordedCall("main", inputs, {}, {}, states))

    def _write(self, read: ops.Op, results: Sequence[b.Tensor]) -> SSAValue:
        """Write a result of the state's type to it, if there is one. Returns the last token."""
        handle, token = read.operands[0], read.results[1]
        if not (fitting := [x for x in results if x.value.type == read.result.type]):
            return token
        write = ops.WriteHandle.assemble(
            [handle, self._choose.one_of(fitting).value, token], [TOKEN]
        )
        return self.builder.insert(write)[0].value


def _takes_results(operand: Operand) -> bool:
    return operand.values in (Values.ANY, Values.DIVISOR) and not operand.stored
