"""How well a ranking finds the culprit of a generated history, and how many builds it saves."""

import os
import random
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise, repeat
from statistics import fmean
from tempfile import TemporaryDirectory
from unittest.mock import patch

import click
import numpy as np
from tabulate import tabulate

from benchmarks.histories import generated
from benchmarks.simulation import Machine, Numbered, history, noise, recorded, search
from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.upstream import Clone
from regbisect.jobs.steps.suspects import clues
from regbisect.jobs.steps.suspects.ranking import ranked

COMMITS = 200
# Each world has its kinds of culprit, and the most builds that a search may take.
WORLDS = {
    "It edits the slow function": ("itself", 7),
    "It edits a caller": ("caller", 7),
    "It edits the same package": ("neighbour", None),
    "It changes a default": ("default", None),
    "It adds a log line": ("log", None),
    "It leaves no trace": ("none", 15),
    "It leaves none, and three others edit the stack": ("misleading", 15),
}
MIXES = {
    "One in ten leaves no trace": {"itself": 25, "caller": 45, "neighbour": 10, "default": 5}
    | {"log": 5, "none": 10},
    "Half leave no trace": {"itself": 15, "caller": 20, "neighbour": 5, "default": 5}
    | {"log": 5, "none": 50},
}
BINS = (0, 0.01, 0.03, 0.1, 0.2, 0.4, 1)


def ranking(kind, seed, has_profile=True):
    """Returns each commit's chance, with none for the old end, and the culprit's place."""
    made, culprit = generated(kind, seed, COMMITS)
    found = [clues.in_logs("", "\n".join(made.logged)), *clues.in_settings(made.defaults, {})]
    found += clues.in_profiles(made.profiles(), 1) if has_profile else []
    with TemporaryDirectory() as folder, patch.dict(os.environ, REGBISECT_CACHE=f"{folder}/cache"):
        made.write(f"{folder}/repo")
        clone = Clone(Repository(f"{folder}/repo", Cache()))
        line = clone.line(f"main~{COMMITS}", "main")
        suspects = ranked(line[1:], clone.patches(line), found)
    return np.array([0, *(suspect.chance for suspect in suspects)]), culprit


class Line(Numbered):
    """Every commit reverts cleanly, so a culprit's proof takes one more build."""

    def __init__(self, prior, culprit, factor):
        super().__init__(COMMITS + 1)
        self._prior, self._steps = prior, {culprit: factor}
        self.factors = history(COMMITS + 1, self._steps)

    def prior(self):
        return self._prior.copy()

    def without(self, position, end):
        self.factors.append(self.factors[end] / self._steps.get(position, 1))
        return len(self.factors) - 1


def searched(prior, culprit, factor, seed):
    line = Line(prior, culprit, factor)
    machine = Machine(line.factors, noise(recorded("chat_ttft_ms"), seed))
    blamed = [step.suspects for step in search(machine, seed, axis=line)]
    is_wrong = any(culprit not in candidates for candidates in blamed)
    return len(machine.built), 100 * (blamed == [[culprit]]), 100 * is_wrong


def trial(kind, seed):
    chances, culprit = ranking(kind, seed)
    plain = np.where(chances > 0.1 / COMMITS, 1, 0.02)  # Docs and tests count little there too.
    figures = {"first four %": 100 * (np.sum(chances >= chances[culprit]) <= 4)}
    for name, prior in {"": chances / chances[1:].mean(), "unranked ": plain}.items():
        builds, right, wrong = searched(prior, culprit, 3, seed)
        figures |= {f"{name}builds": builds, f"{name}right %": right, f"{name}wrong %": wrong}
        _, right, wrong = searched(prior, culprit, 1.25, seed)
        figures |= {f"{name}small right %": right, f"{name}small wrong %": wrong}
    return figures


def builds_table(pool, seeds):
    for name, (kind, most) in WORLDS.items():
        trials = list(pool.map(trial, repeat(kind), seeds, chunksize=10))
        mean = {figure: fmean(one[figure] for one in trials) for figure in trials[0]}
        builds = [one["builds"] for one in trials]
        within = (
            f"{100 * fmean(number <= most for number in builds):.0f}% within {most}" if most else ""
        )
        pairs = [
            f"{mean[figure]:.1f} ({mean[f'unranked {figure}']:.1f})"
            for figure in ("builds", "right %", "wrong %", "small right %", "small wrong %")
        ]
        yield name, f"{mean['first four %']:.0f}", pairs[0], max(builds), within, *pairs[1:]


def stated(mix, seed):
    """One job in four has no profile."""
    chance = random.Random(f"kind {seed}")
    (kind,) = chance.choices(list(mix), mix.values())
    chances, culprit = ranking(kind, seed, has_profile=chance.random() > 1 / 4)
    return [(own, place == culprit) for place, own in enumerate(chances) if place]


def calibration_table(pool, seeds):
    for name, mix in MIXES.items():
        trials = pool.map(stated, repeat(mix), seeds, chunksize=10)
        pairs = [pair for own in trials for pair in own]
        for low, high in pairwise(BINS):
            if inside := [pair for pair in pairs if low < pair[0] <= high]:
                said, hit = (f"{100 * fmean(column):.1f}" for column in zip(*inside, strict=True))
                yield name, f"{low:.0%} to {high:.0%}", len(inside), said, hit


@click.command()
@click.option("--trials", default=200, show_default=True)
@click.option("--first-seed", default=10_000, show_default=True, help="Lower ones tuned it.")
def main(trials, first_seed):
    with ProcessPoolExecutor() as pool:
        builds = list(builds_table(pool, range(first_seed, first_seed + trials)))
        calibration = list(calibration_table(pool, range(first_seed, first_seed + 2 * trials)))
    print(
        "The step is 3×, or 1.25× where it says so. In brackets is the search without a ranking.\n"
    )
    headers = "The culprit", "First four %", "Builds", "Most", "Target", "Right %", "Wrong %"
    headers += "1.25× right %", "1.25× wrong %"
    print(tabulate(builds, headers, "github", disable_numparse=True), end="\n\n")
    headers = "Culprits", "Stated chance", "Commits", "Its mean %", "Guilty %"
    print(tabulate(calibration, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
