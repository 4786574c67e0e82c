import os
import threading
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import nabviz
from nabviz import DeviceError
from nabviz.gpu import choose_device
from tests.support import mpi
from tests.support.driver import Driver
from tests.support.makers import SETTINGS

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def need(what, present, reason):
    """Skip, unless NABVIZ_REQUIRE (as in "browser,gpu") says that this must not be missing."""
    if not present:
        required = what in os.environ.get("NABVIZ_REQUIRE", "").split(",")
        (pytest.fail if required else pytest.skip)(reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        try:
            choose_device("cuda")
        except DeviceError as error:
            need("gpu", False, str(error))


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def mpirun():
    """Runs Python's arguments on ranks of this machine, and gives back the finished process."""
    need("mpi", mpi.is_installed(), "MPI needs Open MPI's mpirun and the mpi extra")
    return mpi.run


@pytest.fixture(scope="session")
def real():
    folder = Path(os.environ.get("NABVIZ_TEST_DATA", "/nonexistent")) / "real"
    need("data", folder.is_dir(), "NABVIZ_TEST_DATA does not name a folder with real/ in it")
    return folder


@pytest.fixture
def tune(tmp_path, monkeypatch):
    pytest.importorskip("ipywidgets")
    monkeypatch.chdir(tmp_path)
    made = []

    def make(*arguments, **options):
        made.append(nabviz.tune(*arguments, **options))
        return Driver(made[-1])

    yield make
    for tuner in made:
        tuner.close()
    assert not [
        t for t in threading.enumerate() if t.name.startswith(("nabviz-widget", "nabviz-watcher"))
    ]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.fixture
def follow(folder, tmp_path):
    runs = []

    def begin(settings=SETTINGS, **options):
        options = {"device": "cpu", "output": tmp_path / "out", **options}
        runs.append(nabviz.start(folder, settings, follow=True, **options))
        return runs[-1]

    yield begin
    for run in runs:
        run.stop()
        run.wait()
