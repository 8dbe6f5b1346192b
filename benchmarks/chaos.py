"""Jobs on a faulty server, killed at random moments and resumed."""

import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import click

from benchmarks.workbench import workbench
from tests.support.repos import Repo
from tests.support.world import REGBISECT, eventually, running_in, server_options

FAULTS = ["crash", "killed", "garbage", "error", "truncated", "hang", "never ready", "endless"]
AT_ONCE = 2
SLOWEST = "longest wait for servers to go, ms"


def behaviour(delay):
    return {"behaviour.json": json.dumps({"delay": delay, "fault": FAULTS, "fault_chance": 0.12})}


def whole_lines(journal):
    content = journal.read_bytes() if journal.exists() else b""
    return content[: content.rfind(b"\n") + 1]


def under_fire(command, arguments, chance, tally):
    """Kills and resumes a job until it ends, and gives its result."""
    out, patience = Path(command), 1.2
    journal = out / "journal.jsonl"
    for _ in range(1000):
        kept = whole_lines(journal)
        words = ["resume", out] if kept else [command, *arguments, "--out", out]
        job = subprocess.Popen(
            [*REGBISECT, *map(str, words)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        job.stderr.readline()  # most of the time before this line goes on imports
        with suppress(subprocess.TimeoutExpired):
            job.wait(chance.uniform(0, patience) if b'"type":"end"' not in kept else None)
        if job.returncode is None:
            how = chance.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT])
            job.send_signal(how)
            tally[f"kills by {how.name}"] += 1
            tally[f"{command}: kills"] += 1
        try:
            said = job.communicate(timeout=120)[1]
        except subprocess.TimeoutExpired:
            job.kill()
            said, tally["hangs"] = job.communicate()[1], tally["hangs"] + 1
        tally["unexpected exits"] += job.returncode > 0 and job.returncode != 130
        if job.returncode > 0 and job.returncode != 130:
            print(said)
        began = time.perf_counter()
        eventually(lambda: not running_in(Path.cwd()), seconds=5)
        tally[SLOWEST] = max(tally[SLOWEST], round(1000 * (time.perf_counter() - began)))
        tally["journals that lost a record"] += not whole_lines(journal).startswith(kept)
        if job.returncode == 0:
            break
        # A profiled launch outlasts the usual wait.
        went_on = b'"type":"launch"' in whole_lines(journal)[len(kept) :]
        patience = 1.2 if went_on else patience * 1.5
    records = [*map(json.loads, journal.read_bytes().splitlines())]
    launches = [each for each in records if each["type"] == "launch"]
    keys = {(str(each["stage"]), each["round"], each["target"]) for each in launches}
    tally[f"{command}: jobs"] += 1
    tally["launches"] += len(launches)
    tally["server faults"] += sum(bool(each["outcome"]["failure"]) for each in launches)
    tally["launches recorded twice"] += len(launches) - len(keys)
    return json.loads((out / "result.json").read_bytes())


def options(requests=1):
    build = f"git rev-parse HEAD >> {Path.cwd()}/built"
    limits = ["--metric", "ttft", "--timeout", 0.6]
    return [*server_options("openai", requests), *limits, "--build", build]


def score(command, found, truth, tally):
    """Finding nothing, or only a part, is neither right nor wrong."""
    tally[f"{command}: right"] += found == truth
    tally[f"{command}: wrong"] += any(one not in truth for one in found)


def blamed(result, culprit):
    return [
        one["target"]
        for one in result["culprits"]
        if one["target"] or culprit not in one["candidates"]
    ]


def bisection(chance, tally):
    repo = Repo(files=behaviour(0.01))
    repo.idle(before := chance.randrange(1, 63))
    culprit = repo.commit("Dawdle", behaviour(0.04))
    repo.idle(64 - before)
    result = under_fire("bisect", [*repo.ends(), *options()], chance, tally)
    score("bisect", blamed(result, culprit), [culprit], tally)


def investigation(chance, tally):
    """Five releases of four commits each, and then the explanation of their culprit."""
    repo, guilty = Repo(files=behaviour(0.01)), chance.randrange(1, 5)
    repo.git("tag", "v1.0.0")
    for release in range(1, 5):
        repo.idle(2)
        if release == guilty:
            culprit = repo.commit("Dawdle", behaviour(0.05) | {"a.txt": "a\n", "b.txt": "b\n"})
        repo.git("tag", f"v1.{release}.0", repo.idle(2)[-1])
    arguments = ["--repo", repo.path, "--versions", "1.0.0..1.4.0", *options(requests=2)]
    result = under_fire("investigate", arguments, chance, tally)
    advice = [(one["action"], one["target"]) for one in result["advice"]]
    truth = [culprit, ("stay", f"1.{guilty - 1}.0"), ("report", f"1.{guilty}.0")]
    score("investigate", [*blamed(result, culprit), *advice], truth, tally)
    if result["culprits"]:
        found = under_fire("explain", ["investigate"], chance, tally)["explanation"]
        names = [one["file"] for one in found["hunks"]] + [
            one["name"] for one in found["functions"]
        ]
        score("explain", names, ["behaviour.json"], tally)


def campaign(kills, seed):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits SIG_IGN
    chance, tally = random.Random(seed), Counter(hangs=0)
    for trial in cycle([investigation, bisection]):
        if tally["investigate: kills"] + tally["explain: kills"] >= kills:
            break
        with workbench():
            trial(chance, tally)
            built = Path("built").read_text().split()
            tally["builds"] += len(set(built))
            tally["builds repeated after a kill"] += len(built) - len(set(built))
        print(f"Seed {seed}: {tally['investigate: kills']} kills of investigate", file=sys.stderr)
    return tally


@click.command()
@click.option("--kills", default=500, show_default=True, help="Of investigate and explain.")
@click.option("--seed", default=0, show_default=True)
def main(kills, seed):
    with ProcessPoolExecutor(AT_ONCE) as pool:
        tallies = [*pool.map(partial(campaign, kills / AT_ONCE), range(seed, seed + AT_ONCE))]
    for name in sorted(set().union(*tallies)):
        print(f"{name}: {(max if name == SLOWEST else sum)(tally[name] for tally in tallies)}")


if __name__ == "__main__":
    main()
