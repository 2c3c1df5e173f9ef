import ml_dtypes
import numpy as np
import pytest
import torch

from corelane.errors import InputError, UnitUnavailableError
from corelane.runtime import AIModel, ComputeUnitKind, NDArray, SpecializationOptions, StorageKind
from tests.support import convert

pytestmark = pytest.mark.unit_independent


@pytest.fixture
def path(tmp_path):
    return convert(lambda x: x.cumprod(0) + 1, torch.ones(3)).save_asset(tmp_path / "m").path


@pytest.mark.parametrize(
    ("options", "unit", "device"),
    [
        (None, "interpreter", "NumPy"),
        (SpecializationOptions.cpu_only(), "cpu", "ONNX Runtime"),
        (SpecializationOptions.default().with_threads(1), "cpu", "ONNX Runtime"),
        (
            SpecializationOptions.from_preferred_compute_unit_kind(ComputeUnitKind.gpu()),
            "gpu",
            "MLX",
        ),
    ],
)
async def test_options_choose_the_unit(path, options, unit, device):
    f = (await AIModel.load(str(path), options)).load_function("main")
    assert (f.placement.unit, f.placement.device.startswith(device)) == (unit, True)
    assert (await f({"x": np.full(3, 2, "f")}))["add"].numpy().tolist() == [3, 5, 9]


async def test_fallback_is_reported_and_can_be_forbidden(path):
    options = SpecializationOptions.cpu_only()
    (fallback,) = (await AIModel.load(path, options)).load_function("main").placement.fallbacks
    assert (fallback.op, fallback.reason) == ("coreai.scan", "ONNX has no running product")
    assert fallback.location.startswith("test_models.py:")
    with pytest.raises(UnitUnavailableError, match=r"(?s)forbidden.*coreai.scan"):
        await AIModel.load(path, options.with_fallback(allowed=False))


async def test_unknown_names(path):
    with pytest.raises(InputError, match="no function 'decode'; it has 'main'"):
        (await AIModel.load(path)).load_function("decode")
    options = SpecializationOptions.from_preferred_compute_unit_kind(ComputeUnitKind("tpu"))
    with pytest.raises(UnitUnavailableError, match="'tpu' does not exist"):
        await AIModel.load(path, options)


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (np.array([1, 2], "h"), np.int16),
        (torch.tensor([1.0, 2.0], requires_grad=True), np.float32),
        (torch.tensor([[1, 9], [2, 9]], dtype=torch.bfloat16)[:, 0], ml_dtypes.bfloat16),
        (OnlyDLPack(np.array([1, 2], "e")), np.float16),
    ],
)
def test_ndarray_takes_any_array(data, dtype):
    array = NDArray(data, backing=StorageKind.METAL)
    assert (array.shape, array.dtype, array.numpy().tolist()) == ((2,), dtype, [1, 2])


def test_ndarray_owns_its_memory():
    source = np.zeros(2)
    array = NDArray(source)
    source[0] = 1
    assert array.numpy().tolist() == [0, 0]
