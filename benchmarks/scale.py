"""Time and memory of whole jobs at the usual size and at ten times that."""

import os
import subprocess
import time

from tabulate import tabulate

from benchmarks.workbench import workbench
from tests.support.repos import BENCH, Repo
from tests.support.world import REGBISECT, server_options, servers


def commits(number):
    repo = Repo()
    repo.idle(number // 3)
    repo.cost("slow", 100)
    repo.idle(number - number // 3)
    return ["bisect", *repo.ends(), "--command", BENCH]


def versions(number):
    behaviours = {f"v{at}": {"delay": 0.002 if at < number / 2 else 0.02} for at in range(number)}
    return ["run", *servers(**behaviours), *server_options("openai"), "--max-rounds", 4]


def requests(number):
    quick = {"delay": 0, "tokens": 1}
    return ["run", *servers(a=quick, b=quick), *server_options("openai", number), "--max-rounds", 2]


def measure(job, size):
    with workbench():
        arguments = [*map(str, job(size))]
        began = time.perf_counter()
        child = subprocess.Popen(
            [*REGBISECT, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(child.pid, 0)
        assert status == 0, arguments
        return (
            f"{size:,} {job.__name__}",
            f"{time.perf_counter() - began:.1f}",
            usage.ru_maxrss // 1000,
        )


if __name__ == "__main__":
    usual = {commits: 1000, versions: 10, requests: 1000}
    rows = [measure(job, size * times) for job, size in usual.items() for times in (1, 10)]
    print(tabulate(rows, ("Job", "Seconds", "Peak MB"), "github", disable_numparse=True))
