"""Runs beside regbisect, and clears up after it, however it ends.

It reads what to clear from its standard input, and acts when that closes. It is run as a script
and imports its libraries only then, so that it costs nothing while we measure.
"""

import json
import os
import shutil
import signal
import sys
import time
from collections import defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from docker import DockerClient
MARK = "REGBISECT_OWNER"
LABEL = "regbisect.owner"


def end_processes(owner: str, groups: set[int]) -> None:
    if sys.platform != "win32":
        for group in groups:
            with suppress(OSError):
                os.killpg(group, signal.SIGKILL)
    import psutil

    # The mark finds a process that left its group, or whose start we had no time to announce.
    for _ in range(3):
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if process.environ().get(MARK, "").startswith(owner):
                    process.kill()
        time.sleep(0.1)


def connect(address: str) -> "DockerClient":
    import docker

    return docker.DockerClient(base_url=address) if address else docker.from_env()


def remove_containers(owner: str, address: str) -> None:
    import docker

    client = connect(address)
    for _ in range(3):  # A container that was being created appears a little later.
        with suppress(docker.errors.DockerException, OSError):
            for container in client.containers.list(
                all=True, filters={"label": f"{LABEL}={owner}"}, ignore_removed=True
            ):
                with suppress(docker.errors.APIError):
                    container.kill()
                container.remove(force=True)
        time.sleep(1)


def main(owner: str) -> None:
    held: dict[str, set[str]] = defaultdict(set)  # kind → names
    for line in sys.stdin:
        verb, kind, name = json.loads(line)
        if verb == "hold":
            held[kind].add(name)
        else:
            held[kind].discard(name)
    if held["starting"]:
        end_processes(owner, set(map(int, held["group"])))
    for folder in held["folder"]:
        shutil.rmtree(folder, ignore_errors=True)
    for address in held["engine"]:
        remove_containers(owner, address)
    for name in held["volume"]:
        volume, _, address = name.partition(" ")
        with suppress(OSError):  # The engine's errors are of this type too.
            connect(address).api.remove_volume(volume, force=True)


if __name__ == "__main__":
    main(sys.argv[1])
