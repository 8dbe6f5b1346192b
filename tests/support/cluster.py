"""A real Dask scheduler and workers, each with a cache and a temporary folder of its own."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from distributed import Client

DASK = [sys.executable, "-m", "dask"]
BRIDGE = "10.77.0.1"


class Cluster:
    def __init__(self, host):
        with socket.create_server((host, 0)) as free:
            self._host, self._port = host, free.getsockname()[1]
        self.address, self.workers = f"tcp://{host}:{self._port}", {}
        self.start_scheduler()

    def start_scheduler(self):
        place = [
            "--host",
            self._host,
            "--port",
            str(self._port),
            "--dashboard-address",
            f"{self._host}:0",
        ]
        self.scheduler = self._start(
            "scheduler", [*DASK, "scheduler", "--no-dashboard", *place], {}
        )

    def add(self, name, *options, **env):
        """On the bridge, it gets a network namespace of its own."""
        home, host, inside = Path("workers", name).absolute(), self._host, []
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        if self._host == BRIDGE:
            host, inside = f"10.77.0.{len(self.workers) + 2}", ["ip", "netns", "exec", name]
            _ip(
                f"netns add {name}",
                f"link add {name} type veth peer eth0 netns {name}",
                f"link set {name} master cluster up",
            )
            _ip(
                *(
                    f"-n {name} {step}"
                    for step in (
                        f"addr add {host}/24 dev eth0",
                        "link set eth0 up",
                        "link set lo up",
                    )
                )
            )
        own = [
            "--name",
            name,
            "--host",
            host,
            "--no-nanny",
            "--no-dashboard",
            "--dashboard-address",
            f"{host}:0",
            "--nthreads",
            "2",
        ]
        env = {
            "REGBISECT_CACHE": str(home / "cache"),
            "TMPDIR": str(home / "tmp"),
            "WORKER": name,
        } | env
        self.workers[name] = self._start(
            name, [*inside, *DASK, "worker", self.address, *own, *options], env
        )

    def wait(self):
        with Client(self.address, timeout=60) as client:
            client.wait_for_workers(
                sum(one.poll() is None for one in self.workers.values()), timeout=90
            )

    def _start(self, name, command, env):
        with Path(f"{name}.log").open("a") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=os.environ | env)


def _ip(*steps):
    for step in steps:
        subprocess.run(["ip", *step.split()], check=True)


@contextmanager
def cluster(*names, apart=False):
    """`apart` is only for a test that has network and mount namespaces of its own."""
    if apart:
        _ip(
            "link add cluster type bridge",
            f"addr add {BRIDGE}/24 dev cluster",
            "link set cluster up",
        )
    running = Cluster(BRIDGE if apart else "127.0.0.1")
    try:
        for name in names:
            running.add(name)
        running.wait() if names else None
        yield running
    finally:
        for process in (*running.workers.values(), running.scheduler):
            process.kill()
            process.wait()
