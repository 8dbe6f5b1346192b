"""Worlds beyond launch-to-launch noise: uneven builds, temporary changes, stalls, slow loads."""

import math
import random
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import accumulate, count
from statistics import fmean

import click
from tabulate import tabulate

from benchmarks import cracks
from benchmarks.simulation import Machine, Numbered, SimulatedLab, compare, history, normal, search
from regbisect.domain.launch import Launch, Outcome, Timing
from regbisect.domain.target import Configuration
from regbisect.domain.workload import Request, Scenario, Workload
from regbisect.search.budget import COMPARING
from regbisect.search.lab import passes

COMMITS = 256
PATIENT = COMPARING.limited(2000, None)


def score(steps, culprit):
    blamed = [step.suspects for step in steps]
    wrong = any(culprit not in candidates for candidates in blamed)
    return {"right %": 100 * (blamed == [[culprit]]), "wrong %": 100 * wrong}


def place(seed, commits=COMMITS):
    return random.Random(f"culprit {seed}").randrange(1, commits)


def offsets(spread, factor, seed, commits=COMMITS, noise=0.01):
    """Each build is steadily a little faster or slower."""
    chance, culprit = random.Random(f"builds {seed}"), place(seed, commits)
    levels = history(commits, {culprit: factor})
    factors = [level * chance.lognormvariate(0, spread) for level in levels]
    return score(
        search(Machine(factors, normal(noise, seed)), seed), culprit if factor > 1 else None
    )


class Mended(Numbered):
    """A real 1.2× step, and a change that a later commit ends with no word of it in the log.

    `how` says what reverting that change does afterwards: it `conflicts`, since the mend rewrote
    its lines; it is `idle`, since the mend lies elsewhere; or `no reverts` can be built at all.
    """

    def __init__(self, factor, how, seed):
        super().__init__(COMMITS)
        self.culprit, *ends = random.Random(f"mended {seed}").sample(range(1, COMMITS), 3)
        self.start, self.end = sorted(ends)
        self.steps = {self.culprit: 1.2, self.start: factor, self.end: 1 / factor}
        self.factors, self.how = history(COMMITS, self.steps), how

    def undone_at(self, position):
        return self.end if (position, self.how) == (self.start, "conflicts") else None

    def without(self, position, end):
        is_past = position == self.start and end >= self.end
        if self.how == "no reverts" or (is_past and self.how == "conflicts"):
            return None
        self.factors.append(self.factors[end] / (1 if is_past else self.steps.get(position, 1)))
        return len(self.factors) - 1


def mended(factor, how, seed, seconds=1):
    axis = Mended(factor, how, seed)
    return score(
        search(
            Machine(axis.factors, normal(0.01, seed)),
            seed,
            axis=axis,
            probes=True,
            seconds=seconds,
        ),
        axis.culprit,
    )


def mishap(kind, rate, since, seed):
    """From the commit `since` on, this befalls a share of the launches."""
    chance = random.Random(f"mishap {seed}")

    def befall(commit, outcome):
        if commit < since or chance.random() >= rate:
            return outcome
        return {
            "slow": replace(outcome, values={"ttft": 2 * outcome.values["ttft"]}),
            "timing out": Outcome(failure="timed out", timed_out="request"),
            "failing": Outcome(failure="crashed"),
            "zero": Outcome({"ttft": 0}),
        }[kind]

    return befall


def intermittent(kind, seed, noise=0.01):
    lab = SimulatedLab(Machine([1, 1], normal(noise, seed)), mishap=mishap(kind, 0.2, 1, seed))
    found = compare(lab, seed, ("ttft",))
    verdicts = [pair.verdict for pair in found.overall]
    return {"same %": 100 * ("same" in verdicts), "worse %": 100 * ("worse" in verdicts)}


def intermittent_search(kind, seed):
    machine, culprit = Machine([1] * 64, normal(0.01, seed)), place(seed, 64)
    return score(search(machine, seed, mishap=mishap(kind, 0.25, culprit, seed)), culprit)


def zeros(seed):
    culprit, start = place(seed), random.Random(f"zeros {seed}").randrange(1, COMMITS - 41)

    def befall(commit, outcome):
        return Outcome({"ttft": 0}) if start <= commit < start + 40 else outcome

    machine = Machine(history(COMMITS, {culprit: 1.2}), normal(0.01, seed))
    return score(search(machine, seed, mishap=befall), culprit)


def empty_replies(seed):
    """The new side gives nothing for its two slowest requests, in some launches or in all."""
    noise, chance = normal(0.05, seed), random.Random(f"empty {seed}")
    rate = chance.choice([0.3, 0.7, 1])

    def befall(commit, outcome):
        drops = commit and chance.random() < rate
        times = {f"request {at}": 2**at * next(noise) for at in range(7)}
        timings = [Timing(name, 0, {"ttft": time, "latency": time}) for name, time in times.items()]
        if drops:
            timings[5:] = [
                Timing(one.request, 0, {"latency": 1}, empty=True) for one in timings[5:]
            ]
        values = {
            name: math.exp(
                fmean(math.log(one.values[name]) for one in timings if name in one.values)
            )
            for name in ("ttft", "latency")
        }
        return Outcome(values, timings=tuple(timings))

    found = compare(SimulatedLab(Machine([1, 1], noise), mishap=befall), seed, ("ttft", "latency"))
    verdicts = [pair.verdict for pair in found.overall]
    return {"better %": 100 * ("better" in verdicts), "worse %": 100 * ("worse" in verdicts)}


def small_step(noise, seed):
    machine = Machine([1, 1.1], normal(noise, seed))
    compare(SimulatedLab(machine), seed, ("ttft",), PATIENT)
    return {"launches": machine.launches}


def no_step(shape, seed):
    """Noise on which both sides' variance could mislead."""
    chance = random.Random(f"shape {seed}")

    def befall(commit, outcome):
        level = {
            "two equal peaks": chance.gauss(0, 0.005) + 0.5 * (chance.random() < 0.5),
            "one side quiet": chance.gauss(0, 0.3 if commit else 0.003),
        }[shape]
        return Outcome({"ttft": math.exp(level)})

    found = compare(SimulatedLab(Machine([1, 1], normal(0, seed)), mishap=befall), seed, ("ttft",))
    return {"worse %": 100 * (found.overall[0].verdict == "worse")}


class SlowLoad(SimulatedLab):
    """60 s to load and 3 s for one request, whose own noise is 27% beside the launch's 13%."""

    workload = Workload(Configuration(), ("decode_tps",), Scenario("", (Request("", "", {}),)))

    def __init__(self, repeats, seed):
        super().__init__(Machine([1, 1.2], normal(0.13, seed)))
        self.repeats, self.own_noise, self.passes, self.spent = (
            repeats,
            normal(0.27, -seed - 1),
            1,
            0,
        )

    def round(self, stage, number, order, limit):
        launches, seconds = [], 60 + 3 * self.passes
        for commit in order:
            own = math.exp(fmean(math.log(next(self.own_noise)) for _ in range(self.passes)))
            values = {"load": 60_000, "decode_tps": own / self.machine.measure(commit)}
            outcome = Outcome(values, timings=(Timing("", 0, {"latency": 3000}),))
            launches.append(Launch(commit, stage, number, outcome, seconds))
        self.spent += seconds * len(order)
        if number == 0 and self.repeats:
            self.passes = passes(self.workload, [launch.outcome for launch in launches])
        return launches


def slow_load(seed):
    labs = [SlowLoad(repeats, seed) for repeats in (True, False)]
    for lab in labs:
        compare(lab, seed, ("decode_tps",), PATIENT)
    return {"minutes": labs[0].spent / 60, "without repeats": labs[1].spent / 60}


def slow_launches(seed):
    machine = Machine(history(COMMITS, {place(seed): 1.2}), normal(0.05, seed))
    return score(search(machine, seed, seconds=300), place(seed))


def costed(factors, seed, culprits, noise=0.01, launches=None, **lab):
    """`culprits` holds the suspects of each step, as a right answer names them."""
    machine = Machine(factors, launches or normal(noise, seed))
    blamed = sorted(step.suspects for step in search(machine, seed, **lab))
    guilty = {commit for suspects in culprits for commit in suspects}
    return {
        "right %": 100 * (blamed == culprits),
        "wrong %": 100 * any(guilty.isdisjoint(suspects) for suspects in blamed),
        "launches": machine.launches,
        "builds": len(machine.built),
    }


def gradual(seed):
    """Each of 128 commits adds half a percent, so no single one may be blamed."""
    machine = Machine([1.005**commit for commit in range(128)], normal(0.05, seed))
    is_wrong = any(step.is_single for step in search(machine, seed))
    return {"wrong %": 100 * is_wrong, "launches": machine.launches, "builds": len(machine.built)}


def broken_stretch(seed):
    start = random.Random(f"broken {seed}").randrange(10, COMMITS - 110)
    factors = history(COMMITS, {start + 50: 2})
    factors[start : start + 100] = [None] * 100
    return costed(factors, seed, [list(range(start, start + 101))])


def two_steps(seed):
    first, second = sorted(random.Random(f"steps {seed}").sample(range(1, COMMITS), 2))
    return costed(history(COMMITS, {first: 1.5, second: 1.5}), seed, [[first], [second]], 0.05)


def drifting(seed):
    """The machine's speed wanders by 2% a launch."""
    chance, culprit = random.Random(f"walk {seed}"), place(seed)
    walk = accumulate(chance.gauss(0, 0.02) for _ in count())
    launches = (math.exp(level + chance.gauss(0, 0.05)) for level in walk)
    return costed(history(COMMITS, {culprit: 1.2}), seed, [[culprit]], launches=launches)


def hiccups(seed):
    """On both sides, one launch in thirty takes twice as long."""
    machine = Machine([1, 1], normal(0.01, seed))
    lab = SimulatedLab(machine, mishap=mishap("slow", 1 / 30, 0, seed))
    (found,) = compare(lab, seed, ("ttft",)).overall
    return {"right %": 100 * (found.verdict == "same"), "wrong %": 100 * found.changed}


def quiet(seed):
    machine = Machine([1, 1], normal(0.01, seed))
    (found,) = compare(SimulatedLab(machine), seed, ("ttft",)).overall
    return {"right %": 100 * (found.verdict == "same"), "launches": machine.launches}


SOUND = {"right %": 95, "wrong %": 1}
WORLDS = {
    "Build offsets of 3%, no step": (partial(offsets, 0.03, 1), {"wrong %": 2}),
    "Build offsets of 5%, no step": (partial(offsets, 0.05, 1), {"wrong %": 2}),
    "The same among 16 commits": (partial(offsets, 0.05, 1, commits=16), {"wrong %": 2}),
    "The same at noise of 5%": (partial(offsets, 0.05, 1, noise=0.05), {"wrong %": 2}),
    "Offsets of 2%, a 1.25× step": (partial(offsets, 0.02, 1.25), {"right %": 97, "wrong %": 1}),
    **{
        f"A fixed {factor}× beside a 1.2× step: {how}": (partial(mended, factor, how), SOUND)
        for factor in (1.2, 1.5, 0.5)
        for how in ("conflicts", "idle", "no reverts")
        if (factor, how) != (1.2, "no reverts")
    },
    # Timings cannot tell these two steps apart, so "one of these" is the best answer.
    "A fixed 1.2× beside a 1.2× step: no reverts": (
        partial(mended, 1.2, "no reverts"),
        {"wrong %": 2},
    ),
    "The 1.2× with no reverts, where a build takes 0.2 s": (
        partial(mended, 1.2, "no reverts", seconds=0.01),
        {"wrong %": 2},
    ),
    "40 commits print zero, a 1.2× step": (zeros, {"wrong %": 1}),
    **{
        f"20% of launches {kind}": (partial(intermittent, kind), {"same %": 5})
        for kind in ("slow", "timing out", "failing")
    },
    "20% slow at noise of 5%": (partial(intermittent, "slow", noise=0.05), {"same %": 5}),
    **{
        f"Bisecting 64 commits for 25% {kind}": (partial(intermittent_search, kind), {"wrong %": 1})
        for kind in ("slow", "failing")
    },
    "Empty replies": (empty_replies, {"better %": 0}),
    **{
        f"No step, {shape}": (partial(no_step, shape), {"worse %": 1})
        for shape in ("two equal peaks", "one side quiet")
    },
    "A 10% step at noise of 1%": (partial(small_step, 0.01), {"launches": 8}),
    "A 10% step at noise of 5%": (partial(small_step, 0.05), {"launches": 24}),
    "One noisy request, 60 s to load, a 20% step": (slow_load, {}),
    "300 s a launch, noise 5%, a 20% step": (slow_launches, {"right %": 95}),
    "A gradual slowdown": (gradual, {"wrong %": 1}),
    "100 commits around a 2× step do not build": (broken_stretch, SOUND),
    "Two 1.5× steps at noise of 5%": (two_steps, SOUND),
    "A wandering machine, a 1.2× step": (drifting, SOUND),
    "No step, at noise of 1%": (quiet, {"right %": 99}),
    "No step, and a hiccup in one launch of thirty": (hiccups, {"wrong %": 1}),
    **cracks.WORLDS,
}
AT_LEAST = ("right %", "warned %")


def is_met(means, targets):
    return all(
        means[key] >= limit if key in AT_LEAST else means[key] <= limit
        for key, limit in targets.items()
    )


def row(name, trials, targets):
    means = {key: round(fmean(trial[key] for trial in trials), 1) for key in trials[0]}
    if "without repeats" in means:
        targets = {"minutes": round(means["without repeats"] / 2, 1)}
    met = is_met(means, targets)
    shown = {key: mean for key, mean in means.items() if mean or key != "right %" or key in targets}
    wanted = (f"{key} {'≥' if key in AT_LEAST else '≤'} {to:g}" for key, to in targets.items())
    figures = ", ".join(f"{key} {mean:g}" for key, mean in shown.items())
    return name, figures, ", ".join(wanted), "met" if met else "missed"


@click.command()
@click.option("--trials", default=500, show_default=True)
@click.option("--first-seed", default=0, show_default=True)
@click.option("--only", default="", help="The worlds whose name holds this.")
def main(trials, first_seed, only):
    seeds = range(first_seed, first_seed + trials)
    with ProcessPoolExecutor() as pool:
        rows = [
            row(name, list(pool.map(world, seeds, chunksize=10)), targets)
            for name, (world, targets) in WORLDS.items()
            if only in name
        ]
    print(tabulate(rows, ("World", "Measured", "Target", ""), "github"))


if __name__ == "__main__":
    main()
