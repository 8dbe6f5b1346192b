"""Time and memory of whole jobs at the usual size and at ten times that."""

import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

from tabulate import tabulate

from benchmarks.workbench import ROOT, workbench
from regbisect.domain.history import USUAL_FOLDER
from regbisect.jobs.storage.histories import HistoryFolder
from tests.support.repos import BENCH, Repo
from tests.support.world import REGBISECT, regbisect, server_options, servers

# A child's peak starts at its parent's, so a small parent stands between us and the job.
PRINT_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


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


def settings(number):
    slow = {"delay": 0.005, "settings": {"V3": "0"}, "slow_with": {"V3": "1"}}
    changed = " ".join(f"V{at}=1" for at in range(number))
    configs = ["--config", "old=V3=0", "--config", f"new={changed}"]
    return ["bisect", *servers(a=slow), *server_options(), *configs, "--metric", "ttft"]


def hunks(number):
    repo = Repo()
    harmless = {f"costs/{at}": "0\n" for at in range(number - 1)}
    repo.commit("All at once", harmless | {"costs/slow": "100\n"})
    regbisect("bisect", *repo.ends(), "--command", BENCH, "--no-revert-proof")
    return ["explain", "--only", "hunks"]


def requests_to_cut(number):
    pair = servers(a={"delay": 0.002, "tokens": 1}, b={"delay": 0.02, "tokens": 1})
    regbisect("run", *pair, *server_options("openai", number), "--metric", "ttft")
    return ["explain", "--only", "requests"]


SPINNING = """import time
def spin(end):
    while time.time() < end: pass
spin(time.time() + {0}); print({0})
""".format


def milliseconds_profiled(number):
    repo = Repo(files={"bench.py": SPINNING(number / 10_000)})
    repo.commit("Spin", {"bench.py": SPINNING(number / 1000)})
    regbisect("bisect", *repo.ends(), "--command", "python3 bench.py", "--no-revert-proof")
    return ["explain", "--only", "functions"]


def megabytes_of_log(number):
    logs = ROOT / "tests/fixtures/logs"
    line = b'[GIN] 2025/08/12 - 09:15:02 | 200 |  311.44ms |  127.0.0.1 | POST     "/api/chat"\n'
    with Path("server.log").open("wb") as log:
        log.write((logs / "ollama-0.9.6.log").read_bytes())
        for _ in range(number):
            log.write(line * (1_000_000 // len(line)))
        log.write((logs / "ollama-0.11.4.log").read_bytes())
    return ["diagnose", "server.log"]


def nights_behind_a_step(number):
    repo = Repo()
    regbisect("watch", "--repo", repo.path, "--branch", "main", "--command", BENCH)
    history = HistoryFolder(Path(USUAL_FOLDER))
    (first,) = history.nights()
    for later in range(2, number + 1):
        history.add(replace(first, number=later))
    repo.idle(1)
    return ["watch"]


def measure(job, size):
    with workbench():
        command = [sys.executable, "-c", PRINT_PEAK, *REGBISECT, *map(str, job(size))]
        began = time.perf_counter()
        kilobytes = int(subprocess.check_output(command))
        return (
            f"{size:,} {job.__name__.replace('_', ' ')}",
            f"{time.perf_counter() - began:.1f}",
            kilobytes // 1000,
        )


if __name__ == "__main__":
    usual = {commits: 1000, versions: 10, requests: 1000}
    usual |= {settings: 12, hunks: 12, requests_to_cut: 10, milliseconds_profiled: 300}
    usual |= {megabytes_of_log: 100, nights_behind_a_step: 100}
    rows = [measure(job, size * times) for job, size in usual.items() for times in (1, 10)]
    print(tabulate(rows, ("Job", "Seconds", "Peak MB"), "github", disable_numparse=True))
