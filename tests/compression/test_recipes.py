"""What a recipe can say: names of ops, scales, stable forms and the forms of weights."""

import inspect
import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from corelane import AIProgram
from corelane.compression import (
    CompressionError,
    Recipe,
    Sample,
    WeightRule,
    apply_recipe,
    set_precision,
)
from corelane.compression.float32_ops import is_float32
from corelane.compression.observing import observe
from corelane.compression.op_names import OpIndex, OpName
from corelane.compression.samples import save_samples
from corelane.compression.scaling import apply_scales
from corelane.compression.stable_forms import use_stable_forms
from corelane.errors import ExecutionError
from corelane.ir import ops
from corelane_torch import TorchConverter
from tests.budget.support import correlated_inputs, optimized
from tests.compression.common import IDS, Tied, allowed, copy_of, each_unit, error, run
from tests.support import convert, module

pytestmark = pytest.mark.unit_independent


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        y = self.linear(x).tanh()
        return x + y + y


SUM_LINE = inspect.getsourcelines(Block.forward)[1] + 2


@pytest.fixture(scope="module")
def blocks():
    return optimized(nn.Sequential(Block(), Block()), torch.ones(2, 8))


@pytest.mark.parametrize(
    ("name", "count"),
    [
        (f"test_recipes.py:{SUM_LINE}", 4),
        (f"1 *.py:{SUM_LINE}", 2),
        ("0 add()", 3),
        (f"  0  test_recipes.py:{SUM_LINE} ADD() #2 ", 1),
        ("tanh()", 2),
    ],
)
def test_keep_names_any_op(blocks, name, count):
    set_precision(program := copy_of(blocks), "fp16", keep=[name])
    arithmetic = [op for op in program.module.walk() if isinstance(op, ops.Add | ops.Tanh)]
    assert sum(is_float32(op.result) for op in arithmetic) == count


def test_each_op_has_a_name_that_finds_it_alone():
    model = nn.Sequential()
    model.add_module("odd [name] #1", Block())
    index = OpIndex(optimized(model, torch.ones(2, 8)).module)
    for op in index.all_ops:
        assert index.select(OpName.parse(str(index.name_of(op)))) == [op]


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        (f"test_recipes.py:{SUM_LINE + 1}", f"the nearest lines with ops are {SUM_LINE}, "),
        ("model.py:3", "the source files are test_recipes.py"),
        (f"test_recipes.py:{SUM_LINE} mul()", "the kinds there are add()"),
        ("tanh() #3", "the last is #2"),
        ("lineal add()", "did you mean 'linear'"),
        (" ", "needs a module's name"),
    ],
)
def test_a_name_that_matches_nothing_gets_a_hint(blocks, name, hint):
    with pytest.raises(CompressionError, match=re.escape(hint)):
        set_precision(copy_of(blocks), "fp16", keep=[name])


def many_ops(x):
    y = torch.cat([x @ x.T, x.abs().sqrt()], 1)
    z = F.layer_norm(y * y[:, :1], [12], eps=0.5) + F.rms_norm(y - 2, [12], eps=0.5)
    z = torch.where(z > y, z.exp() / 3, (y * y + 1).rsqrt()).cumsum(1) / (y.abs().amax() + 1)
    z = F.pad(z.relu().pow(1.5), (1, 0), value=2.0).mean(0)
    z = torch.cond(z.sum() > 0, lambda t: (t + 1).log() * t, lambda t: t.sin(), (z,))
    return z + F.max_pool1d(F.conv1d(y[None], x[None, :, :2]), 2).sum() + y.argmax()


@pytest.mark.parametrize("seed", range(20))
def test_any_scales_leave_the_results_as_they_were(seed):
    generator = np.random.default_rng(seed)
    x = torch.tensor(generator.standard_normal((4, 8), np.float32))
    module = (program := optimized(many_ops, x)).module
    index = OpIndex(module)
    values = [*module.graphs["main"].body.args, *(y for op in index.all_ops for y in op.results)]
    exponents = {
        value: int(generator.choice([-18, -4, -1, 2, 3, 16]))
        for value in filter(is_float32, values)
        if generator.random() < 0.4
    }
    kept = {op for op in index.all_ops if generator.random() < 0.1}
    before = str(program)
    apply_scales(module, exponents, kept.__contains__)
    assert str(program) != before
    np.testing.assert_allclose(run(program, x), many_ops(x), rtol=1e-4)


UNSTABLE = {
    "softmax": lambda x: x.exp() / x.exp().sum(0),
    "softmax of all": lambda x: x.exp() / x.exp().sum(),
    "log-sum-exp": lambda x: x.exp().sum(1).log(),
    "log-mean-exp": lambda x: x.exp().mean(0, keepdim=True).log(),
    "softplus": lambda x: (x.exp() + 1).log(),
    "log1p": lambda x: x.exp().log1p(),
    "sigmoid": lambda x: x.exp() / (1 + x.exp()),
    "silu": lambda x: x / (1 + (-x).exp()),
    "log-sigmoid": lambda x: x.sigmoid().log(),
    "log-softmax": lambda x: x.softmax(0).log(),
    "a row of -inf": lambda x: x.masked_fill(x.sum(1, True) + x > 0, -np.inf).softmax(1),
}
ONLY_ALIKE = {
    "a sum along the other axis": lambda x: x.exp() / x.exp().sum(1),
    "a sum of another exponential": lambda x: x.exp() / (2 * x).exp().sum(0),
    "two plus": lambda x: (x.exp() + 2).log(),
    "a softplus that is stable": F.softplus,
}


@pytest.mark.parametrize("name", [*UNSTABLE, *ONLY_ALIKE])
def test_a_stable_form_is_equal(name):
    function, x = (UNSTABLE | ONLY_ALIKE)[name], torch.linspace(-9, 9, 16).reshape(4, 4)
    program = optimized(lambda x: function(x), x)
    assert len(use_stable_forms(program.module).rewrites) == (name in UNSTABLE)
    np.testing.assert_allclose(run(program, x), function(x), rtol=1e-5, atol=1e-6)


def applied(program, *rules, calls=(), folder=None):
    recipe = Recipe(weights=list(rules))
    if calls:
        (name,) = program.functions["main"].inputs
        save_samples([Sample({name: x}).with_arrays() for x in calls], folder / "calls.npz")
        recipe.calibration = str(folder / "calls.npz")
    apply_recipe(program := copy_of(program), recipe)
    return program


LAYERS = {
    "tied": lambda: (Tied(), IDS),
    "conv1d": lambda: (nn.Conv1d(48, 24, 3, padding=1), torch.randn(2, 48, 5)),
    "conv2d": lambda: (nn.Conv2d(128, 8, (1, 2), stride=2), torch.randn(1, 128, 4, 4)),
}


@each_unit
@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("scheme", ["int8", "palette6"])
def test_a_rotated_weight_gives_the_same_results_on_every_unit(scheme, layer, unit, tmp_path):
    torch.manual_seed(0)
    model, x = LAYERS[layer]()
    rule = WeightRule(
        scheme=scheme, channel_scales=scheme != "int8", rotate=True, calibrate=True, names=["*"]
    )
    program = applied(optimized(model, x), rule, calls=[x], folder=tmp_path)
    assert error(expected := run(program, x), model(x)) < 0.04
    assert error(run(program, x, unit=unit), expected) < allowed(unit)


def test_rotation_tames_outlying_weights():
    layer, x = nn.Linear(256, 64, bias=False), torch.randn(16, 256)
    layer.weight.data[:, ::64] *= 30
    plain, rotated = (
        error(
            run(
                applied(
                    optimized(layer, x),
                    WeightRule(scheme="int4", block_size=256, rotate=r, names=["*"]),
                ),
                x,
            ),
            layer(x),
        )
        for r in (False, True)
    )
    assert rotated < 0.6 * plain


class AsConv(nn.Conv2d):
    def forward(self, x):
        return super().forward(x.reshape(32, 16, 2, 2))


class Wrapped(nn.Sequential):
    pass


@pytest.mark.parametrize("scheme", ["int4", "palette3"])
@pytest.mark.parametrize("kind", ["linear", "conv", "composite"])
def test_calibrated_rounding_is_better_on_other_inputs(kind, scheme, tmp_path):
    torch.manual_seed(0)
    model = nn.Sequential(AsConv(16, 64, 2) if kind == "conv" else Wrapped(nn.Linear(64, 128)))
    *calls, x = correlated_inputs(9)
    program = (
        TorchConverter()
        .add_pytorch_module(
            model,
            export_fn=lambda m: torch.export.export(m, (x,)),
            externalize_modules=[Wrapped] * (kind == "composite"),
        )
        .to_coreai()
    )
    options = {"scheme": scheme, "block_size": 16 if scheme == "int4" else None, "names": ["*"]}
    nearest, calibrated = (
        error(
            run(
                applied(program, WeightRule(calibrate=c, **options), calls=calls, folder=tmp_path),
                x,
            ),
            model(x),
        )
        for c in (False, True)
    )
    assert calibrated < 0.5 * nearest


class SlidingRows(nn.Linear):
    def forward(self, x, start):
        torch._check((at := start.item()) >= 0)
        torch._check(at <= 4)
        return x @ self.weight.narrow(0, at, 4).T


def test_calibration_sees_the_rows_of_a_weight_that_each_call_takes():
    model, x, seen = SlidingRows(8, 8), torch.randn(1, 8), []
    program, starts = optimized(model, x, torch.tensor(0)), [torch.tensor(0), torch.tensor(4)]

    def watcher_of(calls, op):
        return (lambda _, results: seen.extend(results)) if isinstance(op, ops.Matmul) else None

    samples = [Sample({"x": x.numpy(), "start": at.numpy()}) for at in starts]
    observe(program.module, program.module.clone(), samples, watcher_of)
    np.testing.assert_allclose(seen, [model(x, at).detach() for at in starts], rtol=2**-10)


class PartlyUsed(nn.Linear):
    def forward(self, x):
        return x[:, :32] @ self.weight[:, :32].T + (x @ self.weight.T)


def test_a_weight_that_is_not_used_whole_is_not_rotated():
    program = convert(PartlyUsed(64, 256), torch.ones(2, 64))
    with pytest.raises(CompressionError, match="cannot take it rotated"):
        applied(program, WeightRule(scheme="int8", rotate=True, names=["*"]))


def test_a_split_embedding_gives_the_same_results_and_refuses_the_same_indices():
    def function(self, ids):
        return self.table[ids] @ self.table.T

    model, ids = (
        module(function, table=torch.randn(96, 64)),
        torch.tensor([0, 7, 8, 39, 40, 95, -1, -96]),
    )
    program = optimized(model, ids)
    apply_recipe(program, Recipe(split={next(iter(program.module.resources)): [8, 40]}))
    assert sorted(len(x) for x in program.module.resources.values()) == [8, 32, 56]
    assert error(run(program, ids), model(ids)) < 1e-6
    for wrong in (96, -97):
        with pytest.raises(ExecutionError):
            run(program, torch.full_like(ids, wrong))


TEXT = """\
precision = "FP16"
keep = ["norm"]

[scale]
"mlp.2 add()" = 4

[[weights]]
scheme = "int8"
names = ["*"]

[[weights]]
scheme = "Int4"
block_size = 16
names = ["mlp.0 batch_matmul()"]

[[weights]]
scheme = "none"
names = ["embed"]
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_recipe_by_hand_applies_and_is_saved_as_it_was(encoding, tmp_path):
    (tmp_path / "r.toml").write_text(TEXT, encoding, newline="\r\n")
    recipe = Recipe.load(tmp_path / "r.toml")
    apply_recipe(program := optimized(model := Tied(), IDS), recipe)
    matrices = {x.shape: x.dtype.name for x in program.module.resources.values() if x.size > 4000}
    assert matrices == {(96, 64): "float16", (128, 64): "int4", (64, 128): "int8"}
    assert error(run(program, IDS), model(IDS)) < 0.03
    recipe.save(tmp_path / "saved.toml")
    assert Recipe.load(tmp_path / "saved.toml") == recipe


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        pytest.param(TEXT, "", "makes no choice", id="empty"),
        ("precision", "precison", "unknown field `precison`"),
        ('precision = "FP16"', "", "need a precision"),
        ("FP16", "fp8", "there is no precision 'fp8'"),
        ("= 4", "= 3", "must be a power of two"),
        ("= 4", "= -4", "must be a power of two"),
        ("= 4", "4", "line 5"),
        ("mlp.2 add", "mlp.2 exp", "matches no op"),
        ("[scale]", "[input_scale]", "not a float32 input"),
        ("[scale]", '[split]\n"head.weight" = [96]\n[scale]', "between 0 and its 96 rows"),
        ("[scale]", "[split]\nembed = [8]\n[scale]", "not the weight of an embedding"),
        ("Int4", "int5", "there is no scheme 'int5'"),
        ("Int4", "int8", "block_size does not apply to the scheme int8"),
        ("= 16", "= 48", "48 does not divide its 64 inputs"),
        ("block_size = 16", "calibrate = true", "needs a calibration file"),
        ('"embed"', '"embedd"', "did you mean 'embed'"),
        ("mlp.0 batch_matmul()", "gelu()", "no op with a float weight"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(old, new, message, tmp_path):
    (tmp_path / "r.toml").write_text(TEXT.replace(old, new))
    before = str(program := optimized(Tied(), IDS))
    with pytest.raises(CompressionError, match=message):
        apply_recipe(program, Recipe.load(tmp_path / "r.toml"))
    assert str(AIProgram(program.module)) == before
