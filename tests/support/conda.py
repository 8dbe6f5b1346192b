"""Real servers from conda-forge, for tests that start one themselves."""

import sys
from contextlib import contextmanager
from pathlib import Path

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models.library import export_synthetic
from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.conda import Conda
from regbisect.artifacts.sources.source import Context
from regbisect.domain.events import Progress
from regbisect.execute.runtimes.process import ProcessRuntime
from regbisect.execute.serving import Server
from regbisect.servers import profile


def install(version, server="ollama"):
    source = Conda(Context(profile.load(server), Cache(), Progress(), None))
    (target,) = source.resolve(versions.parse(version))
    return source.obtain(target, None, Path("unused.log")).artifact


def program(server, version, name):
    return install(version, server).binary.with_name(name)


@contextmanager
def ollama(version):
    """The address of a running Ollama that has the model `synthetic`."""
    store = Path(f"store-{version}").absolute()
    export_synthetic("synthetic", store)
    server = Server(
        profile.load("ollama"), ProcessRuntime(install(version), store, store, store.parent), 60
    )
    with server.running(Path(f"{version}.log")) as live:
        yield str(live.client.base_url).rstrip("/")


if __name__ == "__main__":  # to fill a cache for tests that have no network
    for each in sys.argv[1:]:
        install(each)
