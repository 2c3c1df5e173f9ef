"""`explore` finds planted faults, shrinks them, and raises no alarm for a right lowering.

Every search here has no time limit, so that its result does not depend on the machine.
"""

import pytest
import torch
import torch.nn.functional as F
from torch.utils._pytree import tree_leaves

from corelane.errors import ExecutionError, InputError
from corelane.ir import builder as b
from corelane_testing import Domain, MismatchError, OpTest, explore
from corelane_torch import TorchConverter
from tests.generate.planted import PLANTED, M, N, Planted, Ring, X, Y

pytestmark = pytest.mark.unit_independent

OWN_OPTIONS = "domains", "dtypes"
BRIEFLY = {
    "seconds": None,
    "examples": 0,
    "dtypes": [],
    "other_sizes": False,
    "unit": "interpreter",
}


def find(planted, **options):
    options = {"unit": "interpreter", "seconds": None, **planted.options, **options}
    with pytest.raises(MismatchError) as caught:
        explore(planted.model, planted.inputs, converter=planted.converter(), **options)
    return caught.value


def calls_made(error):
    return [call for call in error.test.calls if not call.export_only]


@pytest.mark.slow
@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_found_and_shrunk(name):
    planted = PLANTED[name]
    options = {key: x for key, x in planted.options.items() if key not in OWN_OPTIONS}
    plain = OpTest(planted.model, planted.inputs, converter=planted.converter(), **options)
    plain.run("interpreter").require_match()

    error = find(planted)
    calls = calls_made(error)
    assert len(calls) == planted.calls
    assert sum(x.numel() for c in calls for x in tree_leaves(c.inputs)) <= planted.elements
    with pytest.raises(MismatchError):
        error.test.assert_matches_eager()


def test_the_smallest_example_is_in_the_message():
    error = find(PLANTED["overflow in exp"])
    assert "got inf, expected 100.0" in str(error)
    assert "Call((torch.tensor([[100.0]]),))" in str(error)


@pytest.mark.slow
def test_an_error_of_the_program_is_a_fault_too():
    def wraps_late(x, dim, index):
        return b.take(x, b.where(index < 0, index * 2, index), dim)

    planted = Planted(
        "index.Tensor",
        lambda x, at: wraps_late(x, 0, at[0]),
        lambda x, i: x[i],
        (X, torch.tensor([2])),
        0,
    )
    error = find(planted)
    assert "out of bounds" in str(error)
    with pytest.raises(ExecutionError):
        error.test.assert_matches_eager()


SOURCE = """
from corelane_testing import explore
from tests.generate.planted import PLANTED

def test_it(name):
    planted = PLANTED[name]
    options = {"converter": planted.converter(), "unit": "interpreter", **planted.options}
    explore(planted.model, planted.inputs, seconds=None, **options)
    assert not "reached"
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["past a tile", "layout", "half precision"])
def test_the_printed_test_fails_until_the_fault_is_mended(name, tmp_path):
    (path := tmp_path / "users.py").write_text(SOURCE)
    exec(compile(SOURCE, path, "exec"), names := {})
    with pytest.raises(MismatchError) as caught:
        names["test_it"](name)
    exec(str(caught.value).partition("This test shows it:")[2], names)
    with pytest.raises(MismatchError, match="differs"):
        names["test_it_shrunk"](name)
    names["PLANTED"] = {name: Planted(**{**vars(PLANTED[name]), "op": "tan.default"})}
    names["test_it_shrunk"](name)


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


RIGHT = {
    "cancellation after a function": (lambda x: (1 - x.sigmoid()).log(), X),
    "layer norm": (torch.nn.LayerNorm(4), X),
    "variance": (lambda x: x.std(1), X),
    "ties in topk": (lambda x: x.topk(2), X),
    "a cast out of range": (lambda x: (x * 3).int(), X),
    "repeated writes": (lambda x, at, y: x.index_copy(0, at, y), X, torch.tensor([2, 0, 1]), Y),
    "integer division": (lambda x, y: torch.div(x, y, rounding_mode="trunc"), N, M),
    "a size from data": (torch.repeat_interleave, X, torch.tensor(2)),
    "offsets that crash PyTorch": (
        lambda weight, at, offsets: F.embedding_bag(at, weight, offsets, mode="max"),
        *(X, torch.tensor([0, 2, 1, 1]), torch.tensor([0, 1, 3])),
    ),
    "a Fourier transform": (torch.fft.rfft, X),
    "a window in float32": (lambda x: x * torch.blackman_window(4, False), X),
    "no float64 kernel": (
        lambda x: torch.fake_quantize_per_channel_affine(x, Y[0].abs(), Y[1], 1, -8, 7),
        X,
    ),
    "an infinity beside a NaN": (
        lambda x, y: torch.native_layer_norm(x, [4], y[0], None, 0.1),
        X,
        Y,
    ),
    "state": (Ring(), X[:1, :1]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGHT)
def test_a_built_in_lowering_raises_no_alarm(name):
    model, *inputs = RIGHT[name]
    options = {"dtypes": [torch.float16] * inputs[0].is_floating_point(), "other_sizes": False}
    found = explore(model, tuple(inputs), unit="cpu", seconds=None, examples=20, **options)
    assert found.compared.total() > 50


@pytest.mark.slow
def test_fp16s_limits_are_no_alarm_but_an_overflow_within_them_is():
    assert explore(F.softplus, (X,), **BRIEFLY | {"unit": "neural_engine"}).compared.total() > 40
    error = find(PLANTED["overflow in exp"], unit="neural_engine", domains={0: Domain(max=15)})
    assert "got inf" in str(error)


@pytest.mark.slow
@pytest.mark.control_flow
def test_an_input_on_which_a_loop_never_ends_is_set_aside():
    def double(x):
        return torch.while_loop(lambda y: y.abs().sum() < 50, lambda y: (y * 2,), (x.clone(),))

    found = explore(
        lambda x: torch.cond(x[0, 0] < 9, double, lambda x: (-x,), (x,)), (X,), **BRIEFLY
    )
    assert found.set_aside["a loop does not end in PyTorch"]
    assert found.compared.total() > 30


def test_examples_where_pytorch_is_wrong_are_set_aside_and_counted():
    """PyTorch's own `(x + 1) - 1` loses a tiny `x`, which this lowering of it keeps."""
    planted = Planted(
        "sub.Tensor", lambda total, one, alpha: b.Tensor(total.value.owner.operands[0]), None, (), 0
    )
    found = explore(lambda x: (x + 1) - 1, (X,), converter=planted.converter(), **BRIEFLY)
    count = found.set_aside["PyTorch is no closer to its float64 result"]
    assert count > 0
    assert f"{count}: PyTorch is no closer" in str(found)


@torch.library.custom_op("explored::halve", mutates_args=())
def halve(x: torch.Tensor) -> torch.Tensor:
    return x.div(2, rounding_mode="floor")


halve.register_fake(torch.empty_like)


def test_an_op_is_a_model():
    converter = TorchConverter()
    converter.register_torch_lowering("explored::halve.default")(lambda x: abs(x) // 2)
    with pytest.raises(MismatchError, match="got 0, expected -1"):
        explore(halve, (N,), converter=converter, **BRIEFLY)
    assert explore(torch.ops.aten.neg.default, (N,), **BRIEFLY).compared


def test_a_refusal_is_set_aside_unless_it_is_of_the_users_example():
    found = explore(torch.square, (N.long(),), **BRIEFLY | {"unit": "cpu"})
    assert found.set_aside["the program refuses the input"] > 0
    with pytest.raises(ExecutionError, match="does not fit"):
        explore(torch.square, (N.long() * 10_000,), **BRIEFLY)


def test_a_domain_narrows_the_search():
    planted = PLANTED["overflow in exp"]
    options = {"converter": planted.converter(), **BRIEFLY}
    assert explore(lambda x: F.softplus(x), (X,), domains={"x": Domain(max=80)}, **options).compared
    (call,) = calls_made(find(planted, domains={0: Domain(min=95, max=99)}, **BRIEFLY))
    assert 95 <= call.inputs[0].min() <= call.inputs[0].max() <= 99


@pytest.mark.slow
def test_every_input_is_in_its_domain():
    seen = []

    def model(x, ordered, fixed):
        if not torch.compiler.is_exporting():
            seen.append((x, ordered, fixed))
        return x + ordered + fixed

    domains = {
        "x": Domain(min=0.1, max=0.7),
        "ordered": Domain(finite=True, then=lambda x: x.sort().values),
        "fixed": Domain(fixed=True),
    }
    explore(
        model,
        {"x": X[0].sigmoid() / 2, "ordered": X[0].sort().values, "fixed": Y[0]},
        domains=domains,
        **BRIEFLY,
    )
    generated = [inputs for inputs in seen if inputs[0].dtype == torch.float32]
    assert len({x.sum().item() for x, _, _ in generated}) > 1
    for x, ordered, fixed in generated:
        assert all(0.1 <= value <= 0.7 for value in x.tolist())
        assert ordered.isfinite().all() and (ordered.diff() >= 0).all()
        assert torch.equal(fixed, Y[0])


@pytest.mark.slow
def test_sizes_stay_in_the_declared_range_and_share_one_conversion():
    rows, conversions = set(), []

    def model(x):
        if not torch.compiler.is_exporting():
            rows.add(x.shape[0])
        return x.relu()

    planted = Planted("relu.default", lambda x: conversions.append(x) or b.relu(x), None, (), 0)
    shapes = {"x": {0: torch.export.Dim("rows", min=3, max=40)}}
    options = {**BRIEFLY, "other_sizes": True, "examples": 30, "converter": planted.converter()}
    explore(model, (X[:, 0],), dynamic_shapes=shapes, **options)
    assert {3, 17, 33, 39, 40} <= rows <= set(range(3, 41))
    assert len(conversions) == 1


def test_the_time_limit_ends_the_search_and_is_reported():
    found = explore(F.relu, (X,), unit="interpreter", seconds=0)
    assert (found.compared.total(), found.ran_out_of_time) == (1, True)
    assert "time limit" in str(found)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"domains": {"y": Domain()}}, InputError, r"names \['y'\], but the tensor inputs are"),
        ({"domains": {"x": (0, 1)}}, TypeError, "Domain"),
        ({"dtypes": ["float16"]}, InputError, "torch's dtypes"),
        ({"seconds": -1}, InputError, "seconds"),
        ({"examples": 1.5}, InputError, "examples"),
    ],
)
def test_bad_options_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        explore(lambda x: x, (X,), **options)


def test_a_search_that_compares_only_nan_fails():
    with pytest.raises(MismatchError, match="nothing was compared"):
        explore(torch.log, (-X.abs(),), domains={0: Domain(max=-1)}, **BRIEFLY)
