"""Cases that converters and runtimes often get wrong, each on every unit."""

import pytest

from corelane import AIProgram
from corelane.errors import ExecutionError
from corelane_testing import OpTest, validate_numerical_output
from corelane_torch import TorchConverter, get_decomp_table
from tests.cases import CASES
from tests.more_cases import CASES as MORE_CASES
from tests.support import converted_once

NEEDS_64_BITS = "int_product_above_2_31"
BEYOND_FP16 = "attention_lowest_float_mask"


async def validate(name, **options):
    case = (CASES | MORE_CASES)[name]()
    await validate_numerical_output(
        model=case.model,
        inputs=case.inputs,
        dynamic_shapes=case.dynamic_shapes,
        calls=case.other_inputs,
        num_calls=case.num_calls,
        **options,
    )


WAYS = {
    "optimized": {},
    "as_lowered": {"run_optimize_passes": False},
    "decomposed_in_64_bits": {
        "converter": TorchConverter(keep_64_bit=True),
        "prepare_program": lambda exported: exported.run_decompositions(get_decomp_table()),
    },
}


@converted_once
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    "name", [name for name in CASES if name not in (NEEDS_64_BITS, BEYOND_FP16)]
)
async def test_case(name, way):
    await validate(name, **WAYS[way])


@pytest.mark.xfail_on_unit("neural_engine", reason="its mask is -inf in fp16")
@pytest.mark.parametrize("way", WAYS)
async def test_the_lowest_float_as_a_mask(way):
    await validate(BEYOND_FP16, **WAYS[way])


async def test_a_large_product_in_64_bits():
    await validate(NEEDS_64_BITS, **WAYS["decomposed_in_64_bits"])


async def test_overflow_of_a_narrowed_product_is_refused():
    line_and_remedy = r"at tests/cases.py:\d+ .*does not fit in int32.*keep_64_bit=True"
    with pytest.raises(ExecutionError, match=line_and_remedy) as refusal:
        await validate(NEEDS_64_BITS)
    assert "broadcasting_mul" in str(refusal.value)


@pytest.mark.ir
@pytest.mark.parametrize("name", CASES)
def test_text_parses_back_to_itself(name):
    case = CASES[name]()
    options = {"dynamic_shapes": case.dynamic_shapes, "run_optimize_passes": False}
    text = OpTest(case.model, case.inputs, **options).program.to_text(locations=True)
    assert AIProgram.parse(text).to_text(locations=True) == text


INPUT_BEYOND_FP16 = pytest.mark.xfail_on_unit(
    "neural_engine", reason="its input 65,536 is inf in fp16"
)
MARKS = {"log2_power_of_two": INPUT_BEYOND_FP16}


@pytest.mark.parametrize("optimize", [False, True], ids=["as_lowered", "optimized"])
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=MARKS.get(name, ())) for name in MORE_CASES]
)
async def test_a_harder_case(name, optimize):
    await validate(name, run_optimize_passes=optimize)
