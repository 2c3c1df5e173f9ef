"""A source may supply its own converter, and every command that takes a source uses it."""

import gc
import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.unit_independent

MODELS = """
import gc, torch
from corelane.ir import builder as b
from corelane_torch import TorchConverter, TorchMetalKernel

@torch.library.custom_op("sources::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x / 2
halve.register_fake(torch.empty_like)
halve.register_autograd(lambda _, gradient: gradient / 2)

class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
    def forward(self, x):
        return self.function(x)

def lowering(name, body):
    converter = TorchConverter()
    converter.register_torch_lowering(name, allow_override=True)(body)
    return converter

X = torch.tensor([1.0, 3.0])

def bare(): return Model(lambda x: halve(x)), X
def lowered(): return *bare(), lowering("sources::halve", lambda x: x * 0.5)
def wrong(): return *bare(), lowering("sources::halve", lambda x: x * 0.6)
def exported(): return torch.export.export(bare()[0], (X,)), lowered()[-1]
def dynamic(): return *bare(), {"x": {0: torch.export.Dim("n", max=4)}}, lowered()[-1]
def frames(): return [X, X + 1]

def collects_garbage():
    built = lowered()
    gc.collect()
    return built

def metal():
    kernel = TorchMetalKernel("twice", ["x"], ["y"], "y[0] = 2 * x[0];", lambda x: 2 * x)
    grid = {"threads_per_grid": (1, 1, 1), "threads_per_thread_group": (1, 1, 1)}
    model = Model(lambda x: kernel(x, **grid, result_shapes=[[1]]))
    return model, torch.ones(1), TorchConverter().register_custom_kernels([kernel])

def masked():
    converter = lowering("aten::neg", lambda x: x * -1 + 0.5)
    return Model(torch.neg), torch.tensor([-1, 1e9]), converter
"""


@pytest.fixture(autouse=True)
def _models(corelane):
    Path("m.py").write_text(MODELS)


@pytest.mark.parametrize("function", ["lowered", "exported", "dynamic", "metal"])
def test_check_and_convert(corelane, function):
    status, out, err = corelane("check", f"m.py:{function}", "-u", "interpreter")
    assert (status, err, " ok" in out) == (0, "", True)
    assert corelane("convert", f"m.py:{function}", "-o", "asset")[::2] == (0, "")


def test_a_file_with_a_custom_op_can_be_loaded_again(corelane, request):
    assert corelane("convert", "m.py:lowered", "-o", "asset")[0] == 0
    gc.disable()
    request.addfinalizer(gc.enable)
    assert corelane("convert", "m.py:collects_garbage", "-o", "asset")[::2] == (0, "")


def test_without_the_converter_the_model_is_refused(corelane):
    status, _, err = corelane("check", "m.py:bare")
    assert (status, "sources.halve" in err) == (1, True)


def test_flags_do_not_silently_replace_the_converter(corelane):
    status, _, err = corelane("convert", "m.py:lowered", "-o", "asset", "--keep-64-bit")
    assert (status, "supplies its own TorchConverter" in err) == (1, True)


def test_locate(corelane):
    facts = json.loads(corelane("locate", "m.py:wrong", "--json")[1])["facts"]
    assert (facts["culprit"], facts["op"]) == ("lowering", "sources.halve.default")


def test_record_with_calls_from_the_same_file(corelane):
    assert "2 calls" in corelane("record", "m.py:lowered", "--calls", "m.py:frames", "-o", "f")[1]
    assert corelane("replay", "f")[0] == 0


def test_precision_gate(corelane):
    assert corelane("precision-gate", "m.py:lowered", "-u", "cpu")[0] == 0
    status, out, _ = corelane("precision-gate", "m.py:wrong", "-u", "cpu")
    assert (status, "output 1 on cpu has" in out) == (1, True)


@pytest.mark.slow
def test_matrix(corelane):
    Path("matrix.toml").write_text('models.m.source = "m.py:lowered"')
    status, out, _ = corelane("matrix", "matrix.toml")
    assert (status, out.splitlines()[-1]) == (0, "1 passed")


def test_check_and_replay_show_the_same_relative_error(corelane):
    """PyTorch gives [1, -1e9], and the unit gives [1.5, -1e9]."""
    checked = corelane("check", "m.py:masked", "-u", "interpreter")[1].splitlines()
    assert checked[1].split()[-2:] == ["5.0e-01", "FAIL"]
    corelane("record", "m.py:masked", "-o", "f")
    assert "has a relative error of 5.0e-01" in corelane("replay", "f")[1]
