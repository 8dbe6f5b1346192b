"""Runs each earlier release beside this one, and lists what it had that no longer works."""

import json
import os
import re
import subprocess
import zipfile
from collections import Counter

import click

from benchmarks.workbench import ROOT, checkout, workbench
from regbisect.errors import RegbisectError
from regbisect.servers import profile
from tests.support import manual
from tests.support.repos import BENCH, Repo
from tests.support.world import REGBISECT, server_options, servers

RELEASES = ("f9e654b", "fd09920", "de92cba")


def run(tree, *words):
    variables = os.environ | {"PYTHONPATH": str(tree / "src")}
    command = [*REGBISECT, *map(str, words)]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def flags(tree, command):
    return set(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", run(tree, command, "--help").stdout))


def keys(data, path=""):
    if isinstance(data, list):
        return {key for item in data for key in keys(item, path)}
    if not isinstance(data, dict):
        return set()
    below = (keys(value, f"{path}.{key}") for key, value in data.items())
    return {f"{path}.{key}" for key in data}.union(*below)


def conclusions(result):
    steps = [(row["target"], row["metric"], row["verdict"]) for row in result["steps"][:1]]
    return steps, [culprit["target"] for culprit in result["culprits"]]


def jobs():
    """Commands for each exit code, with a profile and a scenario of the user's own."""
    repo = Repo()
    repo.idle(3)
    repo.cost("slow", 100)
    repo.idle(3)
    servers(fast={"delay": 0.01}, slow={"delay": 0.1}, broken={"fault": "crash"})
    run = ["run", *server_options(requests=2), "--metric", "ttft", "--versions"]
    return {
        "worse": [*run, "./fast,./slow", "--check"],
        "better": [*run, "./slow,./fast", "--check"],
        "unsure": [*run, "./fast,./slow", "--check", "--max-rounds", 1],
        "broken": [*run, "./broken,./broken"],
        "mistyped": [*run, "./fast,./slow", "--margin", "much"],
        "bisection": ["bisect", *repo.ends(), "--command", BENCH],
    }


def breaks(earlier, tally):
    yield from of_the_interface(earlier, tally)
    yield from of_jobs(earlier, tally)
    if "watch" in run(earlier, "--help").stdout:
        tally["history"] += 1
        yield from of_a_history(earlier)


def of_the_interface(earlier, tally):
    for page in manual.pages(earlier):
        for command in manual.commands_in(page):
            tally["documented commands"] += 1
            try:
                manual.parse(command)
            except click.UsageError as error:
                yield f"`{command}` is refused: {error}"
    for command in re.findall(r"(?m)^  ([a-z]+)  +[A-Z]", run(earlier, "--help").stdout):
        known = flags(earlier, command)
        tally["flags"] += len(known)
        for flag in known - flags(ROOT, command):
            yield f"`{command}` has lost {flag}."
    for file in earlier.glob("scenarios/*.yaml"):
        tally["scenarios"] += 1
        if run(ROOT, "scenarios", file).returncode:
            yield f"The scenario {file.name} does not open."
    for file in earlier.glob("src/regbisect/servers/profiles/*.yaml"):
        tally["profiles"] += 1
        try:
            profile.load(str(file))
        except RegbisectError as error:
            yield f"The profile {file.name} does not open: {error.cause}"


def of_jobs(earlier, tally):
    for name, words in jobs().items():
        tally["jobs"] += 1
        then = run(earlier, *words, "--json", "--out", name)
        now = run(ROOT, *words, "--json")
        if then.returncode != now.returncode:
            yield f"{name}: the exit code was {then.returncode}, and is {now.returncode}."
        if not then.stdout or then.returncode == 4:
            continue
        result = json.loads(then.stdout)
        with zipfile.ZipFile(f"{name}/report.zip") as archive:
            shared = json.loads(archive.read("result.json"))
        unzipped = run(ROOT, "report", f"{name}/report.zip", "--out", f"{name}-zip", "--json")
        resumed = run(ROOT, "resume", name, "--json")
        for what, ran, expected in (
            ("the same job", now, result),
            ("its zip", unzipped, shared),
            ("its folder", resumed, result),
        ):
            again = conclusions(json.loads(ran.stdout))
            if again != conclusions(expected):
                yield f"{name}: {what} says {again}, and not {conclusions(expected)}."
        for key in keys(result) - keys(json.loads(resumed.stdout)):
            yield f"{name}: result.json has lost {key}."


def of_a_history(earlier):
    """The earlier release takes two nights, of which one has an alert, and this one the third."""
    repo = Repo("watched")
    watch = ["watch", "--repo", repo.path, "--branch", "main", "--command", BENCH, "--json"]
    run(earlier, *watch)
    repo.cost("slow", 100)
    run(earlier, *watch)
    culprit = repo.cost("slower", 200)
    alerts = json.loads(run(ROOT, *watch).stdout)["alerts"]
    told = [(alert["number"], alert["target"]) for alert in alerts]
    if told != [(2, culprit)]:
        yield f"The history goes on with the alerts {told}."


def main():
    for release in RELEASES:
        with workbench() as folder:
            tally = Counter()
            found = list(breaks(checkout(release, folder / release), tally))
        tried = ", ".join(f"{number} {what}" for what, number in tally.items())
        print(f"{release}: {len(found)} breaks in {tried}.", *found, sep="\n")


if __name__ == "__main__":
    main()
