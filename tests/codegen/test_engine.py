"""Which engine runs a function, and how the native one treats state, text and the cache."""

import dataclasses

import anyio
import numpy as np
import pytest
import torch

from corelane import AIProgram
from corelane.codegen import build, worth
from corelane.compiler.interface import Settings
from corelane.compression import quantize, set_precision
from corelane.errors import ExecutionError, UnitUnavailableError
from corelane.ir import builder as b
from corelane.native import library
from corelane.profile import profile
from corelane.runtime import AIModel, SpecializationOptions
from corelane.units.cpu import native_engine
from tests.codegen.support import NATIVE, assert_close, load, normal, program_for
from tests.compression.common import IDS, Tied, call
from tests.programs import ENDLESS
from tests.support import convert, module

pytestmark = pytest.mark.unit_independent

X = normal(1, 2048)


def large(then=lambda y: y):
    return program_for(lambda x: then(x @ b.constant(normal(2048, 1024))), [[X]])


def test_only_a_function_with_large_products_waits_for_a_compiler():
    small = program_for(lambda x: x @ b.constant(normal(2048, 8)), [[X]])
    engines = [load(program, "cpu").placement.engine for program in (small, large())]
    assert engines == ["onnx", "native"]
    assert load(small).placement.engine == "native"
    assert load(large(), "cpu:onnx").placement.engine == "onnx"


def test_an_op_that_the_engine_lacks_leaves_the_function_to_onnx_runtime():
    program = large(lambda y: b.argwhere(y > 0))
    placement = load(program, "cpu").placement
    assert placement.engine == "onnx"
    assert "coreai.non_zero" in placement.notes[0]
    with pytest.raises(UnitUnavailableError, match=r"fallback is forbidden(.|\n)*coreai.non_zero"):
        load(program)


def test_without_a_compiler_onnx_runtime_runs_everything(monkeypatch):
    monkeypatch.setenv("CORELANE_CXX", "no-such-compiler")
    function = load(large(), "cpu")
    assert function.placement.engine == "onnx"
    assert "no-such-compiler" in function.placement.notes[0]
    assert_close(call(function, X), X @ normal(2048, 1024), 1e-5)
    with pytest.raises(UnitUnavailableError, match="no-such-compiler"):
        load(large())


async def test_the_library_is_cached_by_source_compiler_and_processor(monkeypatch, tmp_path):
    monkeypatch.setenv("CORELANE_CACHE_DIR", str(tmp_path / "cache"))
    builds = []
    monkeypatch.setattr(
        build, "build_library", lambda *x: builds.append(1) or library.build_library(*x)
    )

    async def builds_for(number):
        path = program_for(lambda x: x * number, [[X]]).save_asset(tmp_path / str(number)).path
        build._load.cache_clear()
        builds.clear()
        model = await AIModel.load(
            path, SpecializationOptions.from_preferred_compute_unit_kind(NATIVE)
        )
        np.testing.assert_array_equal(
            (await model.load_function()({"x": X}))["out"].numpy(), X * number
        )
        return len(builds)

    assert [await builds_for(number) for number in (2, 2)] == [1, 0]
    other = dataclasses.replace(build.find_compiler(), name="another version")
    monkeypatch.setattr(build, "find_compiler", lambda: other)
    assert await builds_for(2) == 1
    found = build.instruction_set()
    monkeypatch.setattr(
        build,
        "instruction_set",
        lambda: dataclasses.replace(found, flags=(*found.flags, "-DOTHER")),
    )
    assert await builds_for(2) == 1
    monkeypatch.setattr(build, "_header_texts", lambda: ["edited"])
    assert await builds_for(2) == 1


def test_no_text_of_a_program_reaches_the_source():
    text = 'MARK"); #include </etc/passwd> {0} \\'

    def checked(x):
        b.require(x > 0, text)
        return x * b.stored(normal(1, 2048), "MARK")

    program = program_for(checked, [[X]])
    assert (
        "MARK" not in native_engine.translate(program.module, "main", Settings()).generated.source
    )
    with pytest.raises(ExecutionError) as raised:
        call(load(program), X)
    assert str(raised.value).endswith(text)


def test_a_failure_undoes_the_writes_before_it():
    def forward(self, x, at, late):
        self.rows[at] = x
        self.rows[1:3] = x * 2
        self.count += 1
        return self.rows[late]

    x, at = torch.ones(2, 40), torch.tensor([3, 3])
    model = module(forward, rows=torch.randn(5, 40), count=torch.zeros(1))
    (program := convert(model, x, at, at.clone())).optimize()
    function = load(program)
    source = native_engine.translate(program.module, "main", Settings()).generated.source
    assert source.count("log.add") == 2, "the writes must be in place for this to test anything"
    state = function.make_state()
    before = {name: array.numpy().copy() for name, array in state.items()}
    with pytest.raises(ExecutionError, match="index 5 is out of bounds"):
        call(function, x, at, at + 2, state=state)
    np.testing.assert_equal({name: array.numpy() for name, array in state.items()}, before)
    assert call(function, x, at, at - 1, state=state).tolist() == (x * 2).tolist()
    assert state["b_count"].numpy() == 1


@pytest.mark.parametrize(
    "read",
    [lambda x: x * 2, lambda x: x.float()[:, 1:], lambda x: x.repeat(1, 1), lambda x: x @ x.T],
    ids=["lazy", "widened", "tiled", "product"],
)
def test_what_was_read_of_a_state_is_not_changed_by_a_later_write(read):
    def forward(self, x, at):
        old = read(self.rows)
        self.rows[at] = x
        return old * self.rows[:, :1]

    x, at, rows = torch.ones(1, 4).half(), torch.tensor([1]), torch.arange(12).reshape(3, 4).half()
    function = load(convert(module(forward, rows=rows.clone()), x, at))
    expected = module(forward, rows=rows)(x, at).numpy()
    np.testing.assert_array_equal(call(function, x, at, state=function.make_state()), expected)


def test_indices_in_a_state_are_checked_again_after_a_write():
    def forward(self, table, at, new):
        first = table.gather(0, self.chosen)
        self.chosen[at] = new
        return first + table.gather(0, self.chosen)

    table, at = torch.arange(4.0), torch.tensor([1])
    (program := convert(module(forward, chosen=torch.tensor([0, 1])), table, at, at + 1)).optimize()
    function = load(program)
    assert call(function, table, at, at + 2, state=function.make_state()).tolist() == [0, 4]
    with pytest.raises(ExecutionError, match="index 9 is out of bounds"):
        call(function, table, at, at * 9, state=function.make_state())


async def test_an_endless_loop_is_cancelled_and_leaves_the_state_alone():
    function = load(AIProgram.parse(ENDLESS))
    state = function.make_state()
    with anyio.move_on_after(0.05) as scope:
        await function({"forever": np.array(True)}, state)
    assert scope.cancelled_caught
    await function({"forever": np.array(False)}, state)
    assert state["n"].numpy() == 1


async def test_calls_that_overlap_keep_their_own_memory():
    function, results = load(large(b.gelu)), {}

    async def run(number):
        results[number] = (await function({"x": X * number}))["out"].numpy()

    async with anyio.create_task_group() as group:
        for number in range(24):
            group.start_soon(run, number)
    for number, result in list(results.items()):
        await run(number)
        np.testing.assert_array_equal(result, results[number])


def test_a_profile_names_the_ops_of_the_native_engine():
    costs = profile(large(lambda y: b.softmax(y, 1)), {"x": X}, calls=2).by_op()
    assert {cost.name for cost in costs} == {
        "broadcasting_batch_matmul (native)",
        "softmax (native)",
    }


@pytest.mark.parametrize("is_half", [False, True])
@pytest.mark.parametrize("scheme", [None, "int8", "int4", "palette4"])
def test_the_emulation_rounds_the_same_on_both_of_its_engines(scheme, is_half, monkeypatch):
    (program := convert(Tied(), IDS)).optimize()
    if is_half:
        set_precision(program, "fp16")
    quantize(program, scheme)
    on_numpy = load(program, "neural_engine")
    monkeypatch.setattr(worth, "MIN_WEIGHTS", 0)
    generated = load(program, "neural_engine")
    assert (on_numpy.placement.engine, generated.placement.engine) == ("numpy", "native")
    assert on_numpy.placement.fallbacks == generated.placement.fallbacks
    # A sum in another order rounds to the other neighbour now and then. Any missing or added
    # rounding would change most of the results.
    assert (call(on_numpy, IDS) == call(generated, IDS)).mean() > 0.9
    assert (call(on_numpy, IDS) == call(load(program, "cpu"), IDS)).mean() < 0.5 or is_half


@pytest.mark.slow
@pytest.mark.parametrize("choice", build.INSTRUCTION_SETS[:2], ids=lambda choice: choice.name)
def test_the_kernels_compile_for_avx512(choice):
    """qemu cannot run it. The target "16 lanes" runs the same loops in narrower registers."""
    (program := convert(Tied(), IDS)).optimize()
    quantize(program, "int4")
    source = native_engine.translate(
        program.module, "main", Settings(may_round_activations=True)
    ).generated.source
    flags = [*build.FLAGS, "--target=x86_64-linux-gnu", *choice.flags, "-I", str(build.HEADERS)]
    assembly = build.find_compiler().run([*flags, "-S", "-o", "-"], source)
    assert "%zmm" in assembly
    assert ("vpdpbusd" in assembly) == ("VNNI" in choice.name)
