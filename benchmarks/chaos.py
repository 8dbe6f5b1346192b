"""Jobs on a faulty server, killed at random moments and resumed. Half of them use --unload."""

import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace

import click

from benchmarks.workbench import workbench
from tests.support import ailments, theirs
from tests.support.repos import Repo
from tests.support.world import REGBISECT, eventually, in_new_process, running_in, server_options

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


@dataclass
class Fire:
    """One job's killings. With `theirs`, the job must unload the model of that server."""

    chance: random.Random
    tally: Counter
    theirs: SimpleNamespace | None

    def at(self, command, words, wait):
        """Runs it, and kills it after `wait` seconds. Gives its exit code and its output."""
        words = [*words, "--unload"] if self.theirs else words
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        job = subprocess.Popen([*REGBISECT, *map(str, words)], **pipes, text=True)
        job.stderr.readline()  # Most of the time before this line goes on imports.
        with suppress(subprocess.TimeoutExpired):
            job.communicate(timeout=wait)
        if job.returncode is None:
            how = self.chance.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT])
            job.send_signal(how)
            self.tally.update([KILLS, f"kills by {how.name}", f"{command}: kills"])
            self.tally[f"{command}: kills with --unload"] += bool(self.theirs)
        try:
            printed, said = job.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            job.kill()
            printed, said = job.communicate()
            self.tally["hangs"] += 1
        if job.returncode > 0 and job.returncode != 130:
            self.tally["unexpected exits"] += 1
            print(said)
        began = time.perf_counter()
        eventually(lambda: not running_in(Path.cwd()), seconds=5)
        waited = round(1000 * (time.perf_counter() - began))
        self.tally[SLOWEST] = max(self.tally[SLOWEST], waited)
        if self.theirs:
            self.look_after_their_model(job.returncode == -signal.SIGKILL)
        return job.returncode, printed

    def look_after_their_model(self, is_hard_kill):
        is_told = is_hard_kill and "had unloaded" in in_new_process("cache").stderr
        contexts = [model["context_length"] for model in self.theirs.held()]
        if is_hard_kill and not contexts:
            self.tally["models left unloaded by SIGKILL"] += 1
            self.tally["of those, untold by the next command"] += not is_told
        else:
            self.tally["models not put back as they were"] += contexts != [999]
        self.theirs.load()


def rounds_played_again(launches):
    """A round that a kill cut starts again, so only its last launch may make it whole."""
    rounds = defaultdict(list)
    for launch in launches:
        rounds[str(launch["stage"]), launch["round"]].append(launch["target"])
    return sum(targets[-1] in targets[:-1] for targets in rounds.values())


def under_fire(command, arguments, fire):
    """Kills and resumes a job until it ends, and gives its result."""
    out, patience, tally = Path(command), PATIENCE, fire.tally
    journal = out / "journal.jsonl"
    for _ in range(1000):
        kept = whole_lines(journal)
        words = ["resume", out] if kept else [command, *arguments, "--out", out]
        wait = None if b'"type":"end"' in kept else fire.chance.uniform(0, patience)
        status, _ = fire.at(command, words, wait)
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


def bisection(fire):
    repo = Repo(files=behaviour(0.01))
    repo.idle(before := fire.chance.randrange(1, 63))
    culprit = repo.commit("Dawdle", behaviour(0.04))
    repo.idle(64 - before)
    result = under_fire("bisect", [*repo.ends(), *options()], fire)
    score("bisect", blamed(result, culprit), [culprit], fire.tally)


def investigation(fire):
    """Five releases of four commits each, and then the explanation of their culprit."""
    repo, guilty = Repo(files=behaviour(0.01)), fire.chance.randrange(1, 5)
    repo.git("tag", "v1.0.0")
    for release in range(1, 5):
        repo.idle(2)
        if release == guilty:
            culprit = repo.commit("Dawdle", behaviour(0.05) | {"a.txt": "a\n", "b.txt": "b\n"})
        repo.git("tag", f"v1.{release}.0", repo.idle(2)[-1])
    arguments = ["--repo", repo.path, "--versions", "1.0.0..1.4.0", *options(requests=2)]
    result = under_fire("investigate", arguments, fire)
    advice = [(one["action"], one["target"]) for one in result["advice"]]
    # An older release is as fast, so advice to go back to it is true, but is not the best.
    older = [("stay", f"1.{release}.0") for release in range(guilty - 1)]
    advice = [remedy for remedy in advice if remedy not in older]
    patch = ("patch", repo.git("rev-parse", f"v1.{guilty}.0"))
    truth = [culprit, patch, ("stay", f"1.{guilty - 1}.0"), ("report", f"1.{guilty}.0")]
    score("investigate", [*blamed(result, culprit), *advice], truth, fire.tally)
    if result["culprits"]:
        found = under_fire("explain", ["investigate"], fire)["explanation"]
        names = [one["file"] for one in found["hunks"]] + [
            one["name"] for one in found["functions"]
        ]
        score("explain", names, ["behaviour.json"], fire.tally)


def diagnosis(fire):
    ailing = {"load": 0.08, "fault": FAULTS, "fault_chance": 0.12}
    bodies = [{"prompt": "Hi", "options": {"num_ctx": context}} for context in (1, 2, 3)]
    arguments = [*ailments.options(ailing, bodies), "--timeout", 0.6]
    found = under_fire("diagnose", arguments, fire)["diagnoses"]
    causes = [(one["code"], one["cause"]) for one in found]
    score("diagnose", causes, [("reloads", "num_ctx")], fire.tally)


def history(fire):
    """Its first night, a night with a step, and a quiet one. Each is begun again until it ends."""
    repo, heads, told = Repo(files=behaviour(0.01)), [], []
    words = ["watch", "--repo", repo.path, "--branch", "main", *options(), "--json"]
    for night in range(3):
        if night == 1:
            culprit = repo.commit("Dawdle", behaviour(0.05))
        heads.append(repo.idle(2)[-1])
        for attempt in range(1000):
            # Writing the reports and the page takes longer than a launch.
            wait = fire.chance.uniform(0, PATIENCE * (1 + attempt % 4))
            status, printed = fire.at("watch", words, wait)
            told += json.loads(printed)["alerts"] if printed.endswith("}\n") else []
            if status == 0:
                break
    files = sorted(Path("regbisect-history/nights").glob("[0-9]*.json"))
    nights = [json.loads(file.read_bytes()) for file in files]
    kept = [alert for night in nights for alert in night.get("alerts", [])]
    numbers = [alert["number"] for alert in told]
    tally = fire.tally
    tally["watch: jobs"] += 1
    tally["watch: nights"] += len(heads)
    tally["nights lost or kept twice"] += [night["head"]["name"] for night in nights] != heads
    tally["alerts never told"] += len(kept) - len(set(numbers))
    tally["alerts told twice"] += len(numbers) - len(set(numbers))
    score("watch", [alert.get("target") for alert in kept], [culprit], fire.tally)


def campaign(kills, seed):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
    chance, tally = random.Random(seed), Counter(hangs=0)
    trials = cycle([diagnosis, history, investigation, diagnosis, bisection])
    for number, trial in enumerate(trials, start=seed):
        if tally[KILLS] >= kills:
            break
        with workbench(), theirs.holding() if number % 2 else nullcontext() as server:
            Path("built").touch()
            trial(Fire(chance, tally, server))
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
