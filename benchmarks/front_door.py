"""How many launches `investigate` needs, and how long it takes beside the release fd09920."""

import json
import os
import subprocess
import sys
from pathlib import Path

from tabulate import tabulate

from benchmarks.workbench import ROOT, checkout, workbench
from regbisect.servers.profile import SETTINGS, matches
from tests.support.github import GitHub, release
from tests.support.web import serving

EARLIER = "fd09920"
FAST = {"delay": 0.02, "load": 0.05, "tokens": 8, "help": "usage"}
SLOW = FAST | {"delay": 0.1}
# Each has its releases, and the most launches that it may take.
CASES = {
    "Two equal releases are cleared": ([FAST, FAST], 40),
    "A 5× step among 40 releases reaches its advice": ([FAST] * 23 + [SLOW] * 17, 70),
}
AFTER_THE_ADVICE = ("others", "functions", "requests", "hunks")
# This runs either release. Each start of a server is booked as so many seconds longer, so that
# the job's budgets see a slow launch.
PROGRAM = """
import importlib, sys
from regbisect.cli import main
bench, extra = importlib.import_module(sys.argv.pop(1)), float(sys.argv.pop(1))
record = bench.Launch
def slower(target, stage, number, outcome, seconds, *others, **named):
    seconds += 0 if named.get("is_shared") else extra
    return record(target, stage, number, outcome, seconds, *others, **named)
bench.Launch = slower
main()
"""


def investigate(tree, bench, releases, extra):
    """The launches until the advice, their seconds, and the answer."""
    out = Path(f"{tree.name}-{releases}-{extra}")
    command = [sys.executable, "-c", PROGRAM, bench, str(extra), "investigate", "--out", out]
    command += ["--from", "release", "--versions", f"0.1.0..0.{releases}.0", "--seed", "1"]
    # The job would try each of the machine's own settings.
    environment = {name: value for name, value in os.environ.items() if not matches(name, SETTINGS)}
    environment["PYTHONPATH"] = str(tree / "src")
    subprocess.run(command, env=environment, check=True, capture_output=True)
    records = map(json.loads, (out / "journal.jsonl").read_bytes().splitlines())
    launches = [record for record in records if record["type"] == "launch"]
    launches = [launch for launch in launches if launch["stage"]["phase"] not in AFTER_THE_ADVICE]
    result = json.loads((out / "result.json").read_text())
    answer = "clear" if result["investigation"]["is_clear"] else "not sure"
    if result["advice"]:
        answer = "{action} {target}".format_map(result["advice"][0])
    starts = sum(not launch.get("is_shared") for launch in launches)
    return starts, sum(launch["seconds"] for launch in launches), answer


def main():
    rows = []
    for case, (behaviours, most) in CASES.items():
        with workbench() as folder, serving(hub := GitHub()) as hub.url:
            os.environ["REGBISECT_GITHUB_API"] = hub.url
            release(hub, *behaviours)
            earlier = checkout(EARLIER, folder / EARLIER)
            for launch, extra in {"0.1 s": 0, "60 s": 60}.items():
                now = investigate(ROOT, "regbisect.jobs.lab.bench", len(behaviours), extra)
                then = investigate(earlier, "regbisect.jobs.bench", len(behaviours), extra)
                ratio = now[1] / then[1]
                missed = ["launches"] * (now[0] > most) + ["time"] * (bool(extra) and ratio > 1 / 4)
                verdict = f"missed: {', '.join(missed)}" if missed else "met"
                rows.append(
                    (case, launch, now[2], now[0], then[2], then[0], f"{ratio:.2f}", verdict)
                )
                print(*rows[-1], file=sys.stderr)
    headers = ("Case", "A launch", "Answer", "Launches", EARLIER, "Its launches", "Time ÷ its", "")
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
