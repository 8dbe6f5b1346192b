"""Jobs on a faulty server, killed at random moments and resumed."""

import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle
from pathlib import Path

import click

from benchmarks.workbench import workbench
from tests.support import ailments
from tests.support.repos import Repo
from tests.support.world import REGBISECT, eventually, running_in, server_options

FAULTS = ["crash", "killed", "garbage", "error", "truncated", "hang", "never ready", "endless"]
AT_ONCE = 2
PATIENCE = 1.2  # A job is killed within so many seconds.
KILLS = "kills in all"
SLOWEST = "longest wait for servers to go, ms"


def behaviour(delay):
    return {"behaviour.json": json.dumps({"delay": delay, "fault": FAULTS, "fault_chance": 0.12})}


def whole_lines(journal):
    content = journal.read_bytes() if journal.exists() else b""
    return content[: content.rfind(b"\n") + 1]


def fire_at(command, words, wait, chance, tally):
    """Runs it, and kills it after `wait` seconds. Gives its exit code and its output."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    job = subprocess.Popen([*REGBISECT, *map(str, words)], **pipes, text=True)
    job.stderr.readline()  # Most of the time before this line goes on imports.
    with suppress(subprocess.TimeoutExpired):
        job.communicate(timeout=wait)
    if job.returncode is None:
        how = chance.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT])
        job.send_signal(how)
        tally.update([KILLS, f"kills by {how.name}", f"{command}: kills"])
    try:
        printed, said = job.communicate(timeout=120)
    except subprocess.TimeoutExpired:
        job.kill()
        printed, said = job.communicate()
        tally["hangs"] += 1
    if job.returncode > 0 and job.returncode != 130:
        tally["unexpected exits"] += 1
        print(said)
    began = time.perf_counter()
    eventually(lambda: not running_in(Path.cwd()), seconds=5)
    tally[SLOWEST] = max(tally[SLOWEST], round(1000 * (time.perf_counter() - began)))
    return job.returncode, printed


def rounds_played_again(launches):
    """A round that a kill cut starts again, so only its last launch may make it whole."""
    rounds = defaultdict(list)
    for launch in launches:
        rounds[str(launch["stage"]), launch["round"]].append(launch["target"])
    return sum(targets[-1] in targets[:-1] for targets in rounds.values())


def under_fire(command, arguments, chance, tally):
    """Kills and resumes a job until it ends, and gives its result."""
    out, patience = Path(command), PATIENCE
    journal = out / "journal.jsonl"
    for _ in range(1000):
        kept = whole_lines(journal)
        words = ["resume", out] if kept else [command, *arguments, "--out", out]
        wait = None if b'"type":"end"' in kept else chance.uniform(0, patience)
        status, _ = fire_at(command, words, wait, chance, tally)
        tally["journals that lost a record"] += not whole_lines(journal).startswith(kept)
        if status == 0:
            break
        # A profiled launch outlasts the usual wait.
        went_on = b'"type":"launch"' in whole_lines(journal)[len(kept) :]
        patience = PATIENCE if went_on else patience * 1.5
    records = [*map(json.loads, journal.read_bytes().splitlines())]
    launches = [each for each in records if each["type"] == "launch"]
    tally[f"{command}: jobs"] += 1
    tally["launches"] += len(launches)
    tally["server faults"] += sum(bool(each["outcome"]["failure"]) for each in launches)
    tally["whole rounds played again"] += rounds_played_again(launches)
    return json.loads((out / "result.json").read_bytes())


def options(requests=1):
    build = f"git rev-parse HEAD >> {Path.cwd()}/built"
    limits = ["--metric", "ttft", "--timeout", 0.6]
    return [*server_options("openai", requests), *limits, "--build", build]


def score(command, found, truth, tally):
    """Finding nothing, or only a part, is neither right nor wrong."""
    tally[f"{command}: right"] += found == truth
    tally[f"{command}: wrong"] += any(one not in truth for one in found)
    if found != truth:
        print(f"{command} found {found}, and not {truth}", file=sys.stderr)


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
    # An older release is as fast, so advice to go back to it is true, but is not the best.
    older = [("stay", f"1.{release}.0") for release in range(guilty - 1)]
    advice = [remedy for remedy in advice if remedy not in older]
    patch = ("patch", repo.git("rev-parse", f"v1.{guilty}.0"))
    truth = [culprit, patch, ("stay", f"1.{guilty - 1}.0"), ("report", f"1.{guilty}.0")]
    score("investigate", [*blamed(result, culprit), *advice], truth, tally)
    if result["culprits"]:
        found = under_fire("explain", ["investigate"], chance, tally)["explanation"]
        names = [one["file"] for one in found["hunks"]] + [
            one["name"] for one in found["functions"]
        ]
        score("explain", names, ["behaviour.json"], tally)


def diagnosis(chance, tally):
    ailing = {"load": 0.08, "fault": FAULTS, "fault_chance": 0.12}
    bodies = [{"prompt": "Hi", "options": {"num_ctx": context}} for context in (1, 2, 3)]
    arguments = [*ailments.options(ailing, bodies), "--timeout", 0.6]
    found = under_fire("diagnose", arguments, chance, tally)["diagnoses"]
    score(
        "diagnose", [(one["code"], one["cause"]) for one in found], [("reloads", "num_ctx")], tally
    )


def history(chance, tally):
    """Its first night, a night with a step, and a quiet one. Each is begun again until it ends."""
    repo, heads, told = Repo(files=behaviour(0.01)), [], []
    words = ["watch", "--repo", repo.path, "--branch", "main", *options(), "--json"]
    for night in range(3):
        if night == 1:
            culprit = repo.commit("Dawdle", behaviour(0.05))
        heads.append(repo.idle(2)[-1])
        for attempt in range(1000):
            # Writing the reports and the page takes longer than a launch.
            wait = chance.uniform(0, PATIENCE * (1 + attempt % 4))
            status, printed = fire_at("watch", words, wait, chance, tally)
            told += json.loads(printed)["alerts"] if printed.endswith("}\n") else []
            if status == 0:
                break
    files = sorted(Path("regbisect-history/nights").glob("[0-9]*.json"))
    nights = [json.loads(file.read_bytes()) for file in files]
    kept = [alert for night in nights for alert in night.get("alerts", [])]
    numbers = [alert["number"] for alert in told]
    tally["watch: jobs"] += 1
    tally["watch: nights"] += len(heads)
    tally["nights lost or kept twice"] += [night["head"]["name"] for night in nights] != heads
    tally["alerts never told"] += len(kept) - len(set(numbers))
    tally["alerts told twice"] += len(numbers) - len(set(numbers))
    score("watch", [alert.get("target") for alert in kept], [culprit], tally)


def campaign(kills, seed):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    chance, tally = random.Random(seed), Counter(hangs=0)
    for trial in cycle([diagnosis, history, investigation, diagnosis, bisection]):
        if tally[KILLS] >= kills:
            break
        with workbench():
            Path("built").touch()
            trial(chance, tally)
            built = Path("built").read_text().split()
            tally["builds"] += len(set(built))
            tally["builds repeated after a kill"] += len(built) - len(set(built))
        print(f"Seed {seed}: {tally[KILLS]} kills", file=sys.stderr)
    return tally


@click.command()
@click.option("--kills", default=1000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(kills, seed):
    with ProcessPoolExecutor(AT_ONCE) as pool:
        tallies = [*pool.map(partial(campaign, kills / AT_ONCE), range(seed, seed + AT_ONCE))]
    for name in sorted(set().union(*tallies)):
        print(f"{name}: {(max if name == SLOWEST else sum)(tally[name] for tally in tallies)}")


if __name__ == "__main__":
    main()
