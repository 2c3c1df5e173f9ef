"""One small op test, from export to comparison, with corelane and with coreai-torch.

python -m benchmarks.op_test_speed [--rounds N]
"""

import argparse
import asyncio
import contextlib
import importlib.util
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

from benchmarks.timing import Speedup, milliseconds, take_turns
from corelane_testing import validate_numerical_output

TARGET = 3.0


async def with_corelane(model: nn.Module, x: torch.Tensor) -> None:
    await validate_numerical_output(model=model, input=x)


async def with_coreai_torch(model: nn.Module, x: torch.Tensor) -> None:
    """The same steps through its public API, on Apple's interpreter."""
    from coreai.runtime import NDArray
    from coreai_torch import TorchConverter, get_decomp_table

    exported = torch.export.export(model, (), {"input": x}).run_decompositions(get_decomp_table())
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        program = TorchConverter().add_exported_program(exported).to_coreai()
    with tempfile.TemporaryDirectory() as folder:
        async with program.save_asset(Path(folder, "model.aimodel")).executable() as loaded:
            function = loaded.load_function("main")
            (name,) = function.desc.input_names
            (output,) = (await function(inputs={name: NDArray(x.numpy())})).values()
            np.testing.assert_allclose(output.numpy(), model(x).detach(), rtol=1e-4, atol=1e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    if importlib.util.find_spec("coreai_torch") is None:
        raise SystemExit("coreai-torch, the peer, is not installed; `make bench` installs it")
    warnings.simplefilter("ignore")
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.LayerNorm(32)).eval()
    x = torch.randn(4, 16)
    seconds = take_turns(
        {
            "corelane": lambda: asyncio.run(with_corelane(model, x)),
            "coreai-torch": lambda: asyncio.run(with_coreai_torch(model, x)),
        },
        rounds,
    )
    speedup = Speedup(*seconds.values())
    print(", ".join(f"{name} {milliseconds(times)} ms" for name, times in seconds.items()))
    print(f"speed-up {speedup}; target {TARGET}x {'met' if speedup.ratio >= TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
