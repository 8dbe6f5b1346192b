"""Every simulated world again, under the plan for dear launches, and held to what that claims.

A blame is wrong if the world has no such step. An all-clear is wrong if the typical launch is
slower by more than the all-clear rules out.
"""

import math
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean
from unittest.mock import patch

import click
from tabulate import tabulate

from benchmarks import accuracy, cracks, worlds
from benchmarks.simulation import (
    MARGIN,
    Machine,
    Numbered,
    SimulatedLab,
    history,
    noise,
    normal,
    recorded,
    search,
)
from regbisect.domain.launch import Stage
from regbisect.domain.metrics import METRICS
from regbisect.search import scouting, survey
from regbisect.search.bisection import Course, bisect
from regbisect.search.budget import COMPARING, FRUGAL, SEARCHING
from regbisect.search.trial import Trial
from regbisect.stats.assess import Assessment, Rules

SECONDS = 60  # A launch takes so long.
RELEASES = 12
# In these the new side is worse, though its typical launch is not.
UNSTEADY = ("20% ", "Empty replies", "Nine fast requests")


class Releases(Numbered):
    is_built_here = False

    def __init__(self, first, last):
        self.first, self.names = first, [*map(str, range(first, last + 1))]

    def target(self, position):
        return self.first + position


def ends_of(lab, seed, rules):
    """The comparison on which `investigate` goes on, and the positions of its guests."""
    trial = Trial(lab, "ends", FRUGAL[COMPARING], seed)
    ends = 0, len(lab.machine.factors) - 1
    stage = trial.stage("ends", *ends)
    first = trial.sample(stage, 0, ends)
    if hint := scouting.hint([Assessment(ends, first, rules)]):

        def is_slow(position):
            launches = trial.sample(Stage("search", "probe", ends), 0, [position])
            return hint.shows_in(launches[0].outcome) if launches else None

        *_, (good, slow) = scouting.narrowing(ends[1] + 1, is_slow)
        narrowed, guests = (good, ends[1]), (slow,) * (slow != ends[1])
        fresh = trial.stage("confirm", *narrowed)
        (group,) = survey.confirm(trial, {narrowed: guests}, fresh, {narrowed: rules})
        if group.lead("worse"):
            return group, [guest - good for guest in guests]
    series = trial.series(stage)
    series.launches, series.rounds = first, 1
    series.seconds = sum(launch.seconds for launch in first)
    return survey.settle(trial, stage, {ends: rules})[0], []


def audited(lab, group):
    """How an all-clear compares with the truth."""
    is_clear = not group.lead("worse") and survey.is_clear(group, FRUGAL[COMPARING])
    first, *_, last = lab.machine.factors
    limit = group.overall[0].judgement.high if is_clear else math.inf
    # Where the change is within the margin, the report rules out no more than the margin.
    is_wrong = math.log(last / first) > max(limit, math.log1p(MARGIN))
    return {
        "cleared %": 100 * is_clear,
        "found %": 100 * bool(group.lead("worse")),
        "wrong %": 100 * is_wrong,
        "launches": lab.machine.launches,
    }


def among_releases(steps, launches, seed):
    """`steps` are the factors of its slowdowns, which fall on random releases."""
    places = [worlds.place(f"{seed}/{number}", RELEASES) for number in range(len(steps))]
    factors = [1] * RELEASES
    for place, step in zip(places, steps, strict=True):
        rises = history(RELEASES, {place: step})
        factors = [factor * rise for factor, rise in zip(factors, rises, strict=True)]
    lab = SimulatedLab(Machine(factors, launches(seed)), seconds=SECONDS)
    group, guests = ends_of(lab, seed, Rules(("ttft",), METRICS.get, MARGIN))
    blamed = []
    if lead := group.lead("worse"):
        earlier = [launch for rounds in group.rounds.values() for launch in rounds.values()]
        trial = Trial(lab, "search", FRUGAL[SEARCHING], seed, earlier=earlier)
        axis = Releases(lead.old, lead.new)
        found = bisect(trial, axis, lead, Course(guests=guests, probes=True))
        blamed = [set(map(axis.target, step.suspects)) for step in found]
    figures = audited(lab, group)
    is_false = (lead and not steps) or any(suspects.isdisjoint(places) for suspects in blamed)
    return figures | {"wrong %": max(figures["wrong %"], 100 * bool(is_false))}


def as_frugal(name, world, seed):
    """It plays one of the other benchmarks' worlds."""
    audits = []

    def compare(lab, seed, metrics, budget=None, metric=METRICS.get):
        lab.seconds = SECONDS
        group, _ = ends_of(lab, seed, Rules(metrics, metric, MARGIN))
        audits.append(audited(lab, group))
        first, *_, last = lab.machine.factors
        is_harmless = last <= first and not name.startswith(UNSTEADY)
        if is_harmless and group.lead("worse"):
            audits[-1]["wrong %"] = 100
        return group

    def slow_search(machine, seed, **options):
        # Commits are searched without hints, since one build says too little.
        with patch("benchmarks.simulation.SEARCHING", FRUGAL[SEARCHING]):
            steps = search(machine, seed, **(options | {"seconds": SECONDS}))
        audits.append({"found %": 100 * bool(steps), "launches": machine.launches})
        return steps

    changes = {"compare": compare, "search": slow_search}
    with patch.multiple(worlds, **changes), patch.object(cracks, "compare", compare):
        own = world(seed)
    return {"wrong %": own.get("wrong %", 0)} | audits[0]


def bisected(case, seed):
    rows, culprit = recorded(case.column or "chat_ttft_ms"), worlds.place(seed)
    factors = history(worlds.COMMITS, {culprit: case.factor})
    steps = worlds.search(Machine(factors, noise(rows, seed, case.two_peaked)), seed)
    return worlds.score(steps, culprit if case.factor > 1 else None)


def from_the_recording(seed, two_peaked=False):
    return noise(recorded("chat_ttft_ms"), seed, two_peaked)


NOISES = {
    "noise of 1%": partial(normal, 0.01),
    "noise of 5%": partial(normal, 0.05),
    "recorded noise": from_the_recording,
    "two wide peaks": partial(from_the_recording, two_peaked=True),
}
STEPS = {
    "no step": (),
    "a 10% step": (1.1,),
    "a 30% step": (1.3,),
    "a 3× step": (3,),
    "two 2× steps": (2, 2),
}
OTHERS = {
    **{f"Bisection: {case.name}": partial(bisected, case) for case in accuracy.CASES},
    # Those about the newest release ask only for the rare stalls that this plan does not rule out.
    **{name: world for name, (world, _) in worlds.WORLDS.items() if "newest" not in name},
}
del OTHERS["A 10× slowdown is fixed to within 14%"]
WORLDS = {
    **{
        f"12 releases, {step}, {kind}": partial(among_releases, steps, launches)
        for step, steps in STEPS.items()
        for kind, launches in NOISES.items()
    },
    **{name: partial(as_frugal, name, world) for name, world in OTHERS.items()},
}
COLUMNS = ("wrong %", "found %", "cleared %", "launches")


def row(name, trials):
    means = [fmean(trial[key] for trial in trials) if key in trials[0] else None for key in COLUMNS]
    return name, *means, "met" if means[0] <= 1 else "missed"


@click.command()
@click.option("--trials", default=500, show_default=True)
@click.option("--only", default="", help="The worlds whose name holds this.")
def main(trials, only):
    with ProcessPoolExecutor() as pool:
        rows = [
            row(name, list(pool.map(world, range(trials), chunksize=10)))
            for name, world in WORLDS.items()
            if only in name
        ]
    print(tabulate(rows, ("World", *map(str.capitalize, COLUMNS), ""), "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
