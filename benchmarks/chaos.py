"""Bisections of a faulty server, killed at random moments and resumed."""

import json
import random
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import click

from benchmarks.workbench import workbench
from tests.support.repos import Repo
from tests.support.world import REGBISECT, eventually, running_in, server_options

FAULTS = ["crash", "killed", "garbage", "error", "truncated", "hang", "never ready", "endless"]
JOURNAL = Path("out/journal.jsonl")


def behaviour(delay):
    return {"behaviour.json": json.dumps({"delay": delay, "fault": FAULTS, "fault_chance": 0.12})}


def whole_lines():
    content = JOURNAL.read_bytes() if JOURNAL.exists() else b""
    return content[: content.rfind(b"\n") + 1]


def one_bisection(chance, tally, folder):
    repo = Repo(files=behaviour(0.01))
    repo.idle(before := chance.randrange(1, 63))
    culprit = repo.commit("Dawdle", behaviour(0.04))
    repo.idle(64 - before)
    first = ["bisect", *map(str, repo.ends()), *server_options("openai"), "--out", "out"]
    first += [
        "--metric",
        "ttft",
        "--timeout",
        "0.6",
        "--build",
        f"git rev-parse HEAD >> {folder}/built",
    ]
    for _ in range(1000):
        kept = whole_lines()
        arguments = ["resume", "out"] if kept else first
        job = subprocess.Popen(
            [*REGBISECT, *arguments], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        )
        job.stderr.readline()  # most of the time before this line goes on imports
        with suppress(subprocess.TimeoutExpired):
            job.wait(chance.uniform(0, 1.2) if b'"end"' not in kept else None)
        if job.returncode is None:
            how = chance.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT])
            job.send_signal(how)
            tally[f"kills by {how.name}"] += 1
        said = job.communicate()[1]
        tally["unexpected exits"] += job.returncode > 0 and job.returncode != 130
        if job.returncode > 0 and job.returncode != 130:
            print(said)
        began = time.perf_counter()
        eventually(lambda: not running_in(folder), seconds=5)
        tally["longest wait for servers to go, ms"] = max(
            tally["longest wait for servers to go, ms"], round(1000 * (time.perf_counter() - began))
        )
        tally["journals that lost a record"] += not whole_lines().startswith(kept)
        if job.returncode == 0:
            break
    records = [*map(json.loads, JOURNAL.read_bytes().splitlines())]
    launches = [each for each in records if each["type"] == "launch"]
    keys = {(str(each["stage"]), each["round"], each["target"]) for each in launches}
    built = Path("built").read_text().split()
    blamed = json.loads(Path("out/result.json").read_bytes())["culprits"]
    tally["bisections"] += 1
    tally["right"] += [each["target"] for each in blamed] == [culprit]
    tally["wrong"] += any(culprit not in each["candidates"] for each in blamed)
    tally["launches"] += len(launches)
    tally["server faults"] += sum(bool(each["outcome"]["failure"]) for each in launches)
    tally["launches recorded twice"] += len(launches) - len(keys)
    tally["builds"] += len(set(built))
    tally["builds repeated after a kill"] += len(built) - len(set(built))


@click.command()
@click.option("--kills", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills, seed):
    chance, tally = random.Random(seed), Counter()
    while sum(number for name, number in tally.items() if name.startswith("kills")) < kills:
        with workbench() as folder:
            one_bisection(chance, tally, folder)
    for name, number in tally.items():
        print(f"{name}: {number}")


if __name__ == "__main__":
    main()
