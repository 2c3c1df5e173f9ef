"""Saving and loading changes nothing, in any format and on any unit."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from corelane import AIProgram
from corelane.compression import set_precision
from corelane.errors import ExecutionError
from corelane.ir import builder as b
from corelane.ir.types import Spec
from corelane.runtime import AIModel
from corelane.units import load_unit
from corelane_testing import diff
from corelane_testing.generate.programs import checks
from tests.apple.test_workarounds import AVOIDED
from tests.differential.running import differences, runner
from tests.differential.test_kernels import CASES, attention
from tests.programs import build
from tests.support import convert, module

pytestmark = pytest.mark.unit_independent

UNITS = ("interpreter", "cpu", "gpu", "neural_engine")


def saved_and_loaded(program, format, folder):
    return AIProgram(checks.saved_and_loaded(program.module, format, folder))


def mixed(self, x, n):
    self.total.add_(x.sum(0))
    rounded = ((x + 2**23) - 2**23).clamp(-9, 9).nan_to_num().int().float()
    return (
        *(x.argmax(1), rounded, (n * 30).to(torch.int8), n * n, torch.gcd(n, n + 6)),
        *(F.layer_norm(x, [4]), x.log_softmax(1), x.floor(), x.double().cumsum(1)),
    )


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("format", ["portable", "apple", "text"])
def test_a_saved_program_gives_the_same_bits(format, optimize, tmp_path):
    total, x, n = torch.ones(4), torch.randn(3, 4), torch.tensor([3, 12])
    program = convert(module(mixed, total=total.clone()), x, n)
    program.optimize(None if optimize else [])
    loaded = saved_and_loaded(program, format, tmp_path)
    assert loaded.module.initial_state["b_total"].tolist() == [1] * 4
    for unit in UNITS:
        runners = [runner(p, unit) for p in (program, loaded)]
        found = differences(*runners, [total, x, n], exact=True, rounds=1)
        found += differences(*runners, [total, x, n * 100_000], exact=True, rounds=0)
        assert not found, "\n".join([unit, *found])


@pytest.mark.parametrize("unit", [*UNITS, "apple"])
async def test_checks_survive_apples_format(unit, tmp_path):
    def forward(n):
        torch._assert_async((n != 7).all(), "seven")
        return n * n

    program = saved_and_loaded(convert(forward, torch.tensor([2])), "apple", tmp_path)
    function = AIModel(program.module, load_unit(unit), None).load_function("main")
    assert (await function({"n": np.array([3])}))["mul"].numpy().tolist() == [9]
    for value, message in ((100_000, "does not fit in int32"), (7, "seven")):
        with pytest.raises(ExecutionError, match=message):
            await function({"n": np.array([value])})


@pytest.mark.parametrize("fault", AVOIDED)
def test_workarounds_do_not_pile_up(fault, tmp_path):
    function, x = AVOIDED[fault]
    original, program = (build(function, Spec.of(x)) for _ in range(2))
    program.optimize(["apple-workarounds"])
    once = str(program)
    assert once != str(original)
    program.optimize(["apple-workarounds"])
    assert str(program) == once
    runners = (runner(p, "interpreter") for p in (original, program))
    assert not differences(*runners, [x], exact=True, rounds=0)

    trips = [original]
    for _ in range(3):
        trips.append(saved_and_loaded(trips[-1], "apple", tmp_path))
        trips[-1].optimize()
    assert diff(trips[2], trips[3])


def test_an_op_that_needs_a_workaround_comes_back_as_itself(tmp_path):
    program = build(lambda x: b.argmax(x, 0).astype(np.int8), Spec.of(np.ones(3, np.float32)))
    assert diff(program, saved_and_loaded(program, "apple", tmp_path))


@pytest.mark.parametrize("precision", [None, "fp16"])
@pytest.mark.parametrize("format", ["apple", "text"])
def test_a_built_in_composite_stays_one(format, precision, tmp_path):
    lost = []
    for name, (function, *examples) in CASES.items():
        (program := build(function, *map(Spec.of, examples))).optimize()
        if precision:
            set_precision(program, precision)
        if "imported" in str(saved_and_loaded(program, format, tmp_path)):
            lost.append(name)
    assert lost == []


@pytest.mark.parametrize("key_heads", [1, 4])
@pytest.mark.parametrize("format", ["apple", "text"])
def test_attention_of_any_length_stays_built_in(format, key_heads, tmp_path):
    query, key = (Spec((1, heads, None, 8), np.dtype(np.float32)) for heads in (4, key_heads))
    for attrs in ({}, {"is_causal": True}, {"window_size": 2}):
        (program := build(attention(**attrs), query, key, key)).optimize()
        assert "imported" not in str(saved_and_loaded(program, format, tmp_path))
