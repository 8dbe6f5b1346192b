"""Every simulated world again, as releases under the plan for dear launches.

A claim is held to its own size. A blame is wrong if the true step lies below its interval, and an
all-clear if the typical launch is slower by more than it rules out. A blame is beside the point if
its step is real, but not the one that the world is about, such as one that was undone later.
"""

import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from statistics import fmean
from unittest.mock import patch

import click
import numpy as np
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
)
from regbisect.domain.launch import Stage
from regbisect.domain.metrics import METRICS
from regbisect.search import scouting, survey
from regbisect.search.bisection import Course, bisect
from regbisect.search.budget import COMPARING, FRUGAL, FRUGAL_SEARCH
from regbisect.search.trial import Trial
from regbisect.stats.assess import Assessment, Rules

SECONDS = 60  # A launch takes so long.
RELEASES = 12
# In these the new side is worse, though its typical launch is not.
UNSTEADY = ("20% ", "Empty replies", "Nine fast requests", "Bisecting 64")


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
        (group,) = survey.settle(trial, fresh, {narrowed: rules}, {narrowed: guests})
        if group.lead("worse"):
            return group, [guest - good for guest in guests]
    series = trial.series(stage)
    series.launches, series.rounds = first, 1
    series.seconds = sum(launch.seconds for launch in first)
    return survey.settle(trial, stage, {ends: rules})[0], []


def cleared(lab, group):
    """Judges the ends alone."""
    is_clear = not group.lead("worse") and survey.is_clear(group, FRUGAL[COMPARING])
    first, *_, last = lab.machine.factors
    limit = group.overall[0].judgement.high if is_clear else math.inf
    # Where the change is within the margin, the report rules out no more than the margin.
    is_wrong = math.log(last / first) > max(limit, math.log1p(MARGIN))
    return {"cleared %": 100 * is_clear, "found %": 100 * bool(group.lead("worse"))}, is_wrong


def is_overstated(lab, contrast):
    truth = math.log(lab.machine.factors[contrast.new] / lab.machine.factors[contrast.old])
    return truth <= 0 or truth < contrast.judgement.low


def investigated(lab, seed, metrics=("ttft",), metric=METRICS.get, *, is_steady=True):
    """Returns the ends, the steps, and the figures. Only a steady world has a true ratio."""
    lab.seconds = SECONDS
    group, guests = ends_of(lab, seed, Rules(metrics, metric, MARGIN))
    figures, is_wrong = cleared(lab, group)
    steps = []
    if (lead := group.lead("worse")) and lead.new - lead.old > 1:
        earlier = [launch for rounds in group.rounds.values() for launch in rounds.values()]
        trial = Trial(lab, "search", FRUGAL_SEARCH, seed, earlier=earlier)
        found = bisect(
            trial, Releases(lead.old, lead.new), lead, Course(guests=guests, probes=True)
        )
        steps = [replace(step, gap=(step.proof.old, step.proof.new), rivals=()) for step in found]
    claims = [*filter(None, [lead]), *(step.proof for step in steps)]
    is_wrong |= is_steady and any(is_overstated(lab, claim) for claim in claims)
    return group, steps, figures | {"wrong %": 100 * is_wrong, "launches": lab.machine.launches}


def among_releases(steps, launches, seed):
    """`steps` are the factors of its slowdowns, which fall on random releases."""
    factors = np.ones(RELEASES)
    for number, step in enumerate(steps):
        factors[worlds.place(f"{seed}/{number}", RELEASES) :] *= step
    *_, figures = investigated(SimulatedLab(Machine(factors.tolist(), launches(seed))), seed)
    return figures


def as_frugal(name, world, seed):
    """Plays one of the other benchmarks' worlds, with this plan in place of its procedure."""
    is_steady, figures = not name.startswith(UNSTEADY), {}

    def compare(lab, seed, metrics, budget=None, metric=METRICS.get):
        group, _, own = investigated(lab, seed, metrics, metric, is_steady=is_steady)
        figures.update(own)
        return group

    def search(machine, seed, mishap=None, **unused):
        lab = SimulatedLab(machine, mishap=mishap)
        _, steps, own = investigated(lab, seed, is_steady=is_steady)
        figures.update(own, searched=True)
        return steps

    with (
        patch.multiple(worlds, compare=compare, search=search),
        patch.object(cracks, "compare", compare),
    ):
        by_its_own_rule = world(seed).get("wrong %", 0)
    if figures.get("searched"):
        figures["beside %" if is_steady else "wrong %"] = by_its_own_rule
    return figures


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
COLUMNS = ("wrong %", "beside %", "found %", "cleared %", "launches")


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
