import os
import shutil
import tempfile

import jax
import pytest

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Keep the user's cache out of the tests. Parallel workers inherit the folder and share it."""
    if "FORCETRACK_CACHE" not in os.environ:
        folder = os.environ["FORCETRACK_CACHE"] = tempfile.mkdtemp(prefix="forcetrack-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
