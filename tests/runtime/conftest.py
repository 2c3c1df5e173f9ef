import contextlib

import pytest

from corelane_testing import TemporaryModelAsset


@pytest.fixture
def loaded(specialization_options):
    """`async with loaded(program) as function`, on this test's unit."""

    @contextlib.asynccontextmanager
    async def load(program):
        program.optimize()
        with TemporaryModelAsset(program) as asset:
            async with asset.executable(specialization_options=specialization_options) as model:
                yield model.load_function("main")

    return load
