import os
import random
import shutil
import signal
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from regbisect.artifacts.models import synthetic
from regbisect.servers import environment, own, profile
from tests.support.github import GitHub
from tests.support.simulation import RealBench, SimulatedBench, Simulation
from tests.support.web import serving
from tests.support.world import HANDED

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
settings.load_profile("quick")
ROOT = Path(__file__).parent.parent
# A suite that runs in the background ignores Ctrl-C, and so would the jobs that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return os.environ.get("REGBISECT_TEST_CACHE") or tmp_path_factory.mktemp("cache")


@pytest.fixture
def cache(request, tmp_path, shared_cache):
    """Real servers are downloaded once. What other tests build would only pile up beside them."""
    downloads = any(map(request.node.get_closest_marker, ("real", "engine", "namespace")))
    return Path(shared_cache) if downloads else tmp_path / "cache"


@pytest.fixture(scope="session")
def closed_port():
    """The suite holds this port, so no other program can listen on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture(scope="session")
def no_services():
    """Yields a folder whose `systemctl` knows no service. Tests run it as other users too."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "systemctl").write_text("#!/bin/sh\n")
        (folder / "systemctl").chmod(0o755)
        yield folder


@pytest.fixture
def service(monkeypatch, tmp_path):
    """Returns a function that sets what `systemctl show` prints."""

    def show(*lines):
        program = tmp_path / "service/systemctl"
        program.parent.mkdir(exist_ok=True)
        program.write_text("\n".join(["#!/bin/sh", "cat <<'END'", *lines, "END\n"]))
        program.chmod(0o755)
        monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)

    return show


@pytest.fixture(autouse=True)
def isolated(tmp_path, tmp_path_factory, monkeypatch, cache, closed_port, no_services):
    """No test sees the user's server, models, tokens or other jobs, and none can reach GitHub."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith(("OLLAMA_", "GITHUB_TOKEN", "GH_TOKEN")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("REGBISECT_CACHE", str(cache))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "own-models"))
    monkeypatch.setenv("REGBISECT_GITHUB_API", f"http://127.0.0.1:{closed_port}")
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "no-driver.json"))
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
    monkeypatch.setenv("REGBISECT_PROCESSES_UNDER", str(os.getpid()))
    monkeypatch.setenv("PATH", str(no_services), prepend=os.pathsep)
    monkeypatch.setattr(own, "_settled", None)
    if "REGBISECT_TEST_ENGINE" not in os.environ:
        monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", None)


@pytest.fixture(autouse=True)
def untuned(request, monkeypatch):
    """A job on test servers would take this machine's variables for the user's settings."""
    if request.node.get_closest_marker("real"):
        return
    # Those of OpenBLAS are only hidden, because numpy needs them in the jobs that tests start.
    patterns = tuple(pattern for pattern in environment._TUNING if pattern != "OPENBLAS_*")
    monkeypatch.setattr(environment, "_TUNING", patterns)
    for name in list(os.environ):
        if profile.matches(name, patterns) and name != "VK_DRIVER_FILES":
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def bench(request, monkeypatch):
    """A test runs its jobs on the simulated bench, unless it needs processes."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if marks & {"real", "engine", "namespace"}:
        return
    is_real = "processes" in marks or sys.platform == "win32"
    monkeypatch.setattr(HANDED, "bench", RealBench if is_real else SimulatedBench)
    monkeypatch.setattr(SimulatedBench, "simulation", Simulation())
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # No test cuts the power.
    random.seed(0)  # A job draws its own seed.


@pytest.fixture
def github(monkeypatch):
    with serving(hub := GitHub()) as hub.url:
        monkeypatch.setenv("REGBISECT_GITHUB_API", hub.url)
        monkeypatch.setenv("DOCKER_HOST", f"unix://{Path('no.sock').absolute()}")
        monkeypatch.setenv("REGBISECT_CONDA_CHANNEL", Path("no-channel").absolute().as_uri())
        monkeypatch.setattr(
            "regbisect.artifacts.sources.release.this_platform", lambda: "linux-x64"
        )
        yield hub


@pytest.fixture(autouse=True)
def ready_made_models(tmp_path_factory, monkeypatch):
    """A synthetic model takes up to seconds to write, so each worker writes it once."""
    write = synthetic.write_store

    def copy(name, store):
        original = tmp_path_factory.getbasetemp() / name
        if not original.exists():
            original.mkdir()
            write(name, original)
        shutil.copytree(original, store, dirs_exist_ok=True)

    monkeypatch.setattr(synthetic, "write_store", copy)


@pytest.fixture(autouse=True)
def no_pictures(request, monkeypatch):
    """Drawing takes longer than most of the jobs here."""
    if not request.node.get_closest_marker("pictures"):
        monkeypatch.setattr("regbisect.report.pictures.draw", lambda result, journal: [])


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("uses a POSIX shell or signals")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("REGBISECT_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"CI may skip nothing: {report.longrepr}"
    return report
