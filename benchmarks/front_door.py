"""How many launches a bare `investigate` needs, and its time beside the release de92cba."""

import json
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from benchmarks.workbench import ROOT, checkout, workbench
from regbisect.servers.profile import SETTINGS, matches
from tests.support.github import GitHub, install, release
from tests.support.web import serving

EARLIER = "de92cba"
FAST = {"delay": 0.05, "per_token": 0.005, "load": 0.05, "tokens": 8, "reads": 20_000}
FAST |= {"help": "usage"}
SLOW, DEEP = FAST | {"delay": 0.15}, FAST | {"slow_beyond": 5000}
WAITED, BOOKED = 10, 60  # A load takes so many seconds.
LARGEST_RATIO = 0.5
AFTER_THE_ADVICE = ("others", "functions", "requests", "hunks")
# This runs either release. Each start of a server is booked as so many seconds longer, so that
# the job plans for a slow load.
PROGRAM = """
import dataclasses, sys
from regbisect.cli import main
from regbisect.jobs.lab import bench
record, extra = bench.Launch, float(sys.argv.pop(1))
def slower(target, stage, number, outcome, seconds, *others, **named):
    if "ready" in outcome.values:
        values = outcome.values | {"ready": outcome.values["ready"] + 1000 * extra}
        outcome = dataclasses.replace(outcome, values=values)
    seconds += 0 if named["is_shared"] else extra
    return record(target, stage, number, outcome, seconds, *others, **named)
bench.Launch = slower
main()
"""


class Case(NamedTuple):
    releases: list[dict]
    answer: str
    most_launches: int


class Ran(NamedTuple):
    answer: str
    launches: int
    seconds: float


CASES = {
    "Two equal releases": Case([FAST, FAST], "clear", 16),
    "A 3× step among 12 releases": Case([FAST] * 7 + [SLOW] * 5, "stay 0.7.0", 28),
    # The earlier release misses this one, so its time is that of a wrong all-clear.
    "A 3× step beyond 5,000 tokens": Case([FAST] * 7 + [DEEP] * 5, "stay 0.7.0", 28),
}


def investigate(tree, releases, extra):
    """It counts up to the advice."""
    with workbench(), serving(hub := GitHub()) as hub.url:
        release(hub, *releases)
        own = install(f"0.{len(releases)}.0", history=["0.1.0"])
        # The job would try each of the machine's own settings.
        variables = {name: os.environ[name] for name in os.environ if not matches(name, SETTINGS)}
        variables |= {"PYTHONPATH": str(tree / "src"), "REGBISECT_GITHUB_API": hub.url}
        variables |= {"PATH": f"{own}{os.pathsep}{os.environ['PATH']}"}
        command = [sys.executable, "-c", PROGRAM, str(extra), "investigate", "--from", "release"]
        subprocess.run([*command, "--out", "out"], env=variables, check=True, capture_output=True)
        records = map(json.loads, Path("out/journal.jsonl").read_bytes().splitlines())
        result = json.loads(Path("out/result.json").read_text())
    launches = [record for record in records if record["type"] == "launch"]
    launches = [launch for launch in launches if launch["stage"]["phase"] not in AFTER_THE_ADVICE]
    answer = "clear" if result["investigation"]["is_clear"] else "not sure"
    if result["advice"]:
        answer = "{action} {target}".format_map(result["advice"][0])
    starts = sum(not launch.get("is_shared") for launch in launches)
    return Ran(answer, starts, sum(launch["seconds"] for launch in launches))


def row(name, case, earlier):
    waited = investigate(ROOT, [release | {"load": WAITED} for release in case.releases], 0)
    now, then = (investigate(tree, case.releases, BOOKED) for tree in (ROOT, earlier))
    ratio = now.seconds / then.seconds
    misses = {
        "answer": {waited.answer, now.answer} != {case.answer},
        "launches": max(waited.launches, now.launches) > case.most_launches,
        "time": ratio > LARGEST_RATIO,
    }
    missed = ", ".join(name for name, is_missed in misses.items() if is_missed)
    told = (f"{ran.answer}, {ran.launches} launches" for ran in (waited, now, then))
    return name, *told, f"{ratio:.2f}", f"missed: {missed}" if missed else "met"


def main():
    # The test servers mostly sleep, so the cases can run side by side.
    with workbench() as folder, ProcessPoolExecutor(len(CASES)) as pool:
        earlier = checkout(EARLIER, folder / EARLIER)
        rows = list(pool.map(partial(row, earlier=earlier), CASES, CASES.values()))
    loads = f"{WAITED} s a load", f"{BOOKED} s a load", f"{EARLIER} at {BOOKED} s"
    print(tabulate(rows, ("Case", *loads, "Time ÷ its", ""), "github", disable_numparse=True))


if __name__ == "__main__":
    main()
