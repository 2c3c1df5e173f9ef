import mlx.core as mx
import numpy as np
import pytest
import torch
from torch.export import Dim

from corelane import AIProgram
from corelane.errors import ConversionError, UnsupportedOpError
from corelane.runtime import AIModel
from corelane.units import load_unit
from corelane_testing import filecheck_pattern, validate_numerical_output
from corelane_torch import MetalParameter, TorchConverter, TorchMetalKernel
from tests.support import module

once = pytest.mark.unit_independent

SCALE = TorchMetalKernel(
    "scale",
    input_names=["x", "factor", "y"],
    result_names=["total", "gap"],
    src="total[id] = TYPE(x[id] * factor + y[id]); gap[id] = distance_of(x[id], y[id]);",
    torch_defn=lambda x, factor, y: (x * factor + y, distance(x, y)),
    metal_params=[MetalParameter("id", "uint", "thread_position_in_grid")],
    helper_src="TYPE distance_of(TYPE a, TYPE b) { return abs(a - b); }",
    template_dtypes={"x": "TYPE"},
)


def distance(x, y):
    return torch.nn.functional.l1_loss(x, y, reduction="none")


def scaled(x, y):
    launch = {"threads_per_grid": (x.shape[0], 1, 1), "threads_per_thread_group": (32, 1, 1)}
    total, gap = SCALE(x, 2.5, y.sin(), **launch, result_shapes=[x.shape] * 2)
    return total - gap


SHAPES = dict.fromkeys("xy", (Dim("n"),))


def convert(dtype=torch.float32, kernels=(SCALE,)):
    inputs = {"x": torch.ones(4, dtype=dtype), "y": torch.ones(4, dtype=dtype)}
    exported = torch.export.export(module(scaled), (), inputs, dynamic_shapes=SHAPES)
    program = (
        TorchConverter().register_custom_kernels(kernels).add_exported_program(exported).to_coreai()
    )
    program.optimize()
    return program


async def test_a_kernel_gives_its_definitions_answers():
    calls = [{"x": torch.randn(n), "y": torch.randn(n)} for n in (4, 9)]
    options = {"dynamic_shapes": SHAPES, "custom_kernels": [SCALE], "metal_inputs": True}
    await validate_numerical_output(model=module(scaled), calls=calls, **options)


@pytest.mark.ir
def test_the_ir_holds_the_source_and_the_reference():
    text = str(convert(torch.float16))
    checks = """
        // CHECK: private noinline @[[REFERENCE:metal_reference_[0-9a-f]+]]
        // CHECK: coreai.abs
        // CHECK: coreai.metal4_kernel kernel_args
        // CHECK-SAME: corelane.reference = @[[REFERENCE]], kernel_name = "scale"
        // CHECK-SAME: half distance_of(half a, half b)
        // CHECK-SAME: void scale(tensor<device half, metal::dextents<int, 1>, tensor_handle> x
        // CHECK-SAME: constant float& factor
    """
    filecheck_pattern(text, checks)
    assert str(AIProgram.parse(text)) == text


def test_the_placement_says_when_the_source_was_not_executed(compute_unit_kind):
    unit = load_unit(compute_unit_kind)
    fallbacks = AIModel(convert()._module, unit, None).load_function("main").placement.fallbacks
    reasons = [one.reason for one in fallbacks if one.op == "coreai.metal4_kernel"]
    on_metal = compute_unit_kind == "gpu" and mx.metal.is_available()
    assert reasons == (
        [] if on_metal else ["the Metal source of scale was not executed; its reference ran"]
    )


@once
async def test_what_mlx_is_handed_on_metal(monkeypatch):
    """With a mock in place of Metal: this shows the wiring, not that the source compiles."""
    seen = {}

    def launch(inputs, **options):
        seen.update(options, inputs=[x.tolist() for x in inputs])
        return [
            mx.full(shape, n, mx.float32)
            for n, shape in zip((5, 2), options["output_shapes"], strict=True)
        ]

    monkeypatch.setattr(
        mx.fast, "metal_kernel", lambda **definition: seen.update(definition) or launch
    )
    unit = load_unit("gpu")
    unit.has_metal, unit.compiles = True, False
    f = AIModel(convert()._module, unit, None).load_function("main")
    (result,) = (await f({"x": np.ones(3, "f"), "y": np.zeros(3, "f")})).values()
    assert (result.numpy().tolist(), f.placement.fallbacks) == ([3, 3, 3], ())
    assert seen["source"].startswith(
        "uint id = uint(thread_position_in_grid.x);\ntotal[id] = float("
    )
    assert (seen["input_names"], seen["output_names"]) == (["x", "factor", "y"], ["total", "gap"])
    assert (seen["grid"], seen["threadgroup"]) == ((3, 1, 1), (32, 1, 1))
    assert seen["inputs"] == [[1, 1, 1], 2.5, [0, 0, 0]]


@once
def test_misuse():
    with pytest.raises(UnsupportedOpError, match="register_custom_kernels"):
        convert(kernels=[])
    x, launch = (
        torch.ones(4),
        {"threads_per_grid": (4, 1, 1), "threads_per_thread_group": (1, 1, 1)},
    )
    with pytest.raises(ConversionError, match="takes 3 inputs, got 1"):
        SCALE(x, **launch, result_shapes=[[4], [4]])
    with pytest.raises(ConversionError, match=r"torch_defn gives \[\[4\], \[4\]\]"):
        SCALE(x, 1, x, **launch, result_shapes=[[4], [5]])
    with pytest.raises(ConversionError, match="cannot be a name in Metal"):
        TorchMetalKernel("k() {} void other", ["x"], ["y"], "", torch.abs)
