"""Assets in Apple's format: what is written, and that it comes back whole."""

import json
import warnings

import numpy as np
import pytest
import torch
from torch.export import Dim

from corelane import AIModelAsset
from corelane.assets import atomic_write
from corelane.assets.apple import bridge, initial_state
from corelane.errors import AssetError, InputError, UnitUnavailableError
from corelane.runtime import AIModel, SpecializationOptions
from corelane_torch import TorchConverter
from tests.support import convert, module, run_python
from tests.units import test_metal_kernels

pytestmark = pytest.mark.unit_independent

WITH_APPLE_ALONE = """
import asyncio, json, os, sys
import numpy as np
from coreai.authoring import AIModelAsset
from coreai.runtime import NDArray

async def main():
    async with AIModelAsset.load("model.aimodel").executable() as model:
        state = {k: NDArray(v) for k, v in np.load("model.initial_state.npz").items()}
        x = {"x": NDArray(np.ones((3, 100), np.float32))}
        sums = [(await model.load_function(f)(x, state))["y"].numpy().sum() for f in "aba"]
    open("sums.json", "w").write(json.dumps(list(map(float, sums))))

asyncio.run(main())
assert not {"corelane", "torch"} & set(sys.modules)
os._exit(0)  # coreai-core's threads can crash a normal exit.
"""


class Counter(torch.nn.Module):
    def __init__(self, start=2.0):
        super().__init__()
        self.layer = torch.nn.Sequential(torch.nn.Linear(100, 4), torch.nn.LayerNorm(4))
        self.register_buffer("total", torch.full((4,), start))

    def forward(self, x):
        self.total.add_(self.layer(x).square().sum(0))
        return self.total * 2


def counter(model, names=("main",)):
    shapes = ({0: Dim("rows", min=2, max=8)},)
    exported = torch.export.export(model, (torch.ones(3, 100),), dynamic_shapes=shapes)
    converter = TorchConverter()
    for name in names:
        converter.add_exported_program(exported, entrypoint_name=name, output_names=["y"])
    (program := converter.to_coreai()).optimize()
    return program


def save(program, path):
    with warnings.catch_warnings(action="ignore"):
        return program.save_asset(path, format="apple")


def test_coreai_core_alone_runs_entry_points_on_one_state(tmp_path):
    model = Counter()
    with pytest.warns(UserWarning, match="initial state: it was written to .*initial_state.npz"):
        counter(model, "ab").save_asset(tmp_path / "model.aimodel", format="apple")
    done = run_python("-c", WITH_APPLE_ALONE, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    expected = [model(torch.ones(3, 100)).sum().item() for _ in range(3)]
    assert json.loads((tmp_path / "sums.json").read_text()) == pytest.approx(expected, rel=1e-5)


async def test_state_ranges_weights_and_source_lines_come_back(tmp_path):
    program = counter(Counter())
    asset = AIModelAsset.load(save(program, tmp_path / "a b.aimodel").path)
    assert asset.format == "apple"
    assert str(asset.program.functions["main"]) == str(program.functions["main"])
    ((name, weight),) = asset.module.resources.items()
    assert np.array_equal(program.module.resources[name], weight)
    assert '"layer.1"' in asset.program.to_text(locations=True)
    async with asset.executable() as model:
        function = model.load_function("main")
        state = function.make_state()
        assert state["b_total"].numpy().tolist() == [2] * 4
        with pytest.raises(InputError, match="from 2 to 8, got 9"):
            await function({"x": np.ones((9, 100), np.float32)}, state)


def test_a_lost_or_stale_initial_state_is_refused(tmp_path):
    beside = save(counter(Counter()), tmp_path / "m.aimodel").initial_state_path
    save(counter(Counter(3.0)), tmp_path / "other.aimodel").initial_state_path.replace(beside)
    with pytest.raises(AssetError, match="not the initial state that the asset was saved with"):
        AIModelAsset.load(tmp_path / "m.aimodel")
    with pytest.raises(AssetError, match=r"other.initial_state.npz is missing"):
        AIModelAsset.load(tmp_path / "other.aimodel")
    assert save(counter(Counter(0.0)), tmp_path / "m.aimodel").initial_state_path is None
    assert AIModelAsset.load(tmp_path / "m.aimodel").module.initial_state == {}


@pytest.mark.parametrize(
    ("step", "expected"), [((atomic_write, "_swap"), 2), ((initial_state.shutil, "copyfile"), 3)]
)
def test_a_save_that_is_cut_short_leaves_an_asset_with_its_own_state(
    tmp_path, monkeypatch, step, expected
):
    def interrupt(*_):
        raise KeyboardInterrupt

    save(counter(Counter(2.0)), path := tmp_path / "m.aimodel")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(*step, interrupt)
        save(counter(Counter(3.0)), path)
    (values,) = AIModelAsset.load(path).module.initial_state.values()
    assert (values == expected).all()
    save(counter(Counter(3.0)), path)
    assert sorted(p.name for p in tmp_path.iterdir()) == ["m.aimodel", "m.initial_state.npz"]


def test_a_metal_kernel_keeps_its_source_and_its_reference(tmp_path):
    def kernels(program):
        return [op.kernel_source for op in program.module.walk() if "metal4" in op.name]

    program = test_metal_kernels.convert()
    loaded = AIModelAsset.load(save(program, tmp_path / "m.aimodel").path).program
    assert kernels(loaded) == kernels(program) != []


@pytest.fixture
def saved(tmp_path):
    return save(convert(torch.nn.Linear(20, 20), torch.ones(20)), tmp_path / "m.aimodel").path


@pytest.mark.parametrize("name", ["main.mlirb", "main.hash"])
def test_the_hash_is_checked_first(saved, name):
    data = bytearray((saved / name).read_bytes())
    data[-9] ^= 1
    (saved / name).write_bytes(data)
    with pytest.raises(AssetError, match=r"main.mlirb or main.hash is damaged"):
        AIModelAsset.load(saved)
    (saved / name).unlink()
    with pytest.raises(AssetError, match=name):
        AIModelAsset.load(saved)


def test_saving_replaces_only_an_asset(saved, tmp_path):
    program = convert(module(lambda x: x + 1), torch.ones(2))
    assert program.save_asset(saved).format == "portable"
    assert AIModelAsset.load(save(program, saved).path).format == "apple"
    (saved / "notes.txt").write_text("mine")
    with pytest.raises(AssetError, match="left alone"):
        save(program, saved)
    with pytest.raises(AssetError, match=r"must end in \.aimodel"):
        save(program, tmp_path / "model")
    with pytest.raises(AssetError, match="'portable' or 'apple', not 'onnx'"):
        program.save_asset(tmp_path / "model", format="onnx")


async def test_without_the_extra_the_error_says_how_to_install_it(saved, monkeypatch):
    monkeypatch.setattr(bridge, "_PACKAGE", "no_such_package")
    monkeypatch.setattr(bridge, "_idle", {False: [], True: []})
    program = AIModelAsset.load(saved).program
    with pytest.raises(AssetError, match=r"pip install '\.\[apple\]'"):
        save(program, saved)
    options = SpecializationOptions.from_preferred_compute_unit_kind("apple")
    with pytest.raises(UnitUnavailableError, match="pip install"):
        await AIModel.load(program.save_asset(saved).path, options)


async def test_a_composite_in_float64_comes_back_with_all_its_digits(tmp_path):
    norm, x = torch.nn.LayerNorm(2, eps=0.1).double(), torch.tensor([0.1, 0.4]).double()
    asset = convert(norm, x, keep_64_bit=True).save_asset(tmp_path / "m.aimodel", format="apple")
    (y,) = (await (await AIModel.load(asset.path)).load_function("main")({"input": x})).values()
    np.testing.assert_allclose(y.numpy(), norm(x).detach(), rtol=1e-14)
