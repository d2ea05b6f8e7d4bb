import os
import shutil
import tempfile

import jax
import pytest

from forcetrack import training
from forcetrack.cli.shared import start_jax
from tests.tasks import QUICK

jax.config.update("jax_numpy_rank_promotion", "raise")


def pytest_configure(config):
    """Keep the user's cache out of the tests. Parallel workers inherit the folder and share it."""
    if "FORCETRACK_CACHE" not in os.environ:
        folder = os.environ["FORCETRACK_CACHE"] = tempfile.mkdtemp(prefix="forcetrack-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    start_jax()


@pytest.fixture(scope="session")
def quick_run(tmp_path_factory):
    """A few updates of ball_hold. A test that changes the folder copies it first."""
    return training.train("ball_hold", tmp_path_factory.mktemp("quick") / "run", QUICK)


@pytest.fixture(params=["float32", "float64"])
def precision(request):
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield
