"""Worlds in which the order of launches, a hidden harm or rounding can give a wrong verdict."""

import math
import random
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import geometric_mean

from benchmarks.simulation import MARGIN, Machine, SimulatedLab, compare, normal
from regbisect.domain.launch import Outcome, Timing
from regbisect.domain.metrics import METRICS, command_metric
from regbisect.search.budget import COMPARING
from regbisect.search.recovery import Recovery
from regbisect.search.trial import Trial
from regbisect.stats.carry_over import carry_over
from regbisect.stats.scale import Scale

NOISE = 0.02


@dataclass
class OrderedLab(SimulatedLab):
    """`effect` gives a launch's factor from its place in the round and the launches before it."""

    effect: object = None
    made: list = field(default_factory=list)

    def round(self, stage, number, order, limit):
        for place, target in enumerate(order):
            (launch,) = super().round(stage, number, [target], limit)
            values = {"ttft": launch.outcome.values["ttft"] * self.effect(place, self.made)}
            self.made.append(replace(launch, outcome=Outcome(values)))
        return self.made[-len(order) :]


def after(target, factor, place, made):
    return factor if made and made[-1].target == target else 1


def first_of_a_round(place, made):
    return 1.1 if place == 0 else 1


def warming_up(place, made):
    return 1.06 ** min(len(made), 12)


def no_effect(place, made):
    return 1


def see_sawing(seed, rho=-0.8):
    chance = random.Random(f"noise {seed}")
    level = chance.gauss(0, NOISE)
    while True:
        level = rho * level + chance.gauss(0, NOISE * math.sqrt(1 - rho**2))
        yield math.exp(level)


def ordered(effect, seed, factors=(1, 1), noise=None):
    launches = noise(seed) if noise else normal(NOISE, seed)
    lab = OrderedLab(Machine(list(factors), launches), effect=effect)
    found = compare(lab, seed, ("ttft",))
    last = found.overall[-1]
    is_told = carry_over(last, lab.made, [last.old], [last.new]) is not None
    figures = {"carry-over told %": 100 * is_told}
    if factors[-1] == 1:
        changed = any(contrast.changed for contrast in found.overall)
        return {"wrong %": 100 * changed} | figures
    is_wrong = last.verdict in ("same", "better")
    return {"right %": 100 * (last.verdict == "worse"), "wrong %": 100 * is_wrong} | figures


def one_slow_request(seed):
    """Nine requests of 10 ms halve, and one goes from 1,000 to 1,500 ms."""
    noise = normal(0.05, seed)

    def befall(target, outcome):
        times = [*[5] * 9, 1500] if target else [*[10] * 9, 1000]
        timings = tuple(
            Timing(f"request {number}", 0, {"ttft": time * next(noise)})
            for number, time in enumerate(times)
        )
        typical = geometric_mean(timing.values["ttft"] for timing in timings)
        return Outcome({"ttft": typical}, timings=timings)

    found = compare(SimulatedLab(Machine([1, 1], noise), mishap=befall), seed, ("ttft",))
    is_found = found.lead("worse") is not None
    return {"right %": 100 * is_found, "wrong %": 100 * (not is_found)}


def newest_release(left, mishap, seed, size=3):
    """A slowdown of `size` came and went, but for the factor `left`, or one launch in four."""
    chance = random.Random(f"mishap {seed}")

    def befall(target, outcome):
        if not (mishap and target and chance.random() < 0.25):
            return outcome
        slow = Outcome({"ttft": size * outcome.values["ttft"]})
        return slow if mishap == "slow" else Outcome(failure="crashed")

    lab = SimulatedLab(Machine([1, left], normal(NOISE, seed)), mishap=befall)
    scale = Scale(METRICS["ttft"], None, True, math.log1p(MARGIN))
    answer = Recovery(Trial(lab, "newest", COMPARING, seed), scale, math.log(size), 0).ask(1).answer
    right, wrong = ("above", "below") if mishap else ("below", "above")
    return {"right %": 100 * (answer == right), "wrong %": 100 * (answer == wrong)}


def whole_numbers(old, new, noise, seed):
    """A command rounds its figure. The right verdict goes by the true ones."""

    def befall(target, outcome):
        return Outcome({"value": float(round(outcome.values["ttft"]))})

    lab = SimulatedLab(Machine([old, new], normal(noise, seed)), mishap=befall)
    metric = partial(command_metric, higher_is_better=False)
    (found,) = compare(lab, seed, ("value",), metric=metric).overall
    truth = "worse" if new > old * (1 + MARGIN) else "same"
    is_wrong = found.verdict not in (truth, "inconclusive")
    return {"wrong %": 100 * is_wrong, "warned %": 100 * found.below_resolution}


SOUND = {"wrong %": 1}
QUIET = {"wrong %": 1, "carry-over told %": 1}
WORLDS = {
    "The first launch of a round is 10% slower": (
        partial(ordered, first_of_a_round, noise=partial(normal, 0.005)),
        QUIET,
    ),
    "The launch after the old one is 10% slower": (partial(ordered, partial(after, 0, 1.1)), SOUND),
    "The launch after the old one is 20% slower": (partial(ordered, partial(after, 0, 1.2)), SOUND),
    "The same among five versions": (
        partial(ordered, partial(after, 0, 1.2), factors=[1] * 5),
        SOUND,
    ),
    "A 10% step slows the next launch by 20%": (
        partial(ordered, partial(after, 1, 1.2), factors=(1, 1.1)),
        {"right %": 90, "wrong %": 1},
    ),
    "Each of the first 12 launches is 6% slower": (partial(ordered, warming_up), QUIET),
    "Noise that see-saws, ρ = −0.8": (partial(ordered, no_effect, noise=see_sawing), QUIET),
    "Nine fast requests halve, and a slow one gains 50%": (one_slow_request, SOUND),
    "The newest release is slow in one launch of four": (partial(newest_release, 1, "slow"), SOUND),
    "The newest release crashes in one of four": (partial(newest_release, 1, "crash"), SOUND),
    "A 10× slowdown is fixed to within 14%": (
        partial(newest_release, 1.14, None, size=10),
        {"right %": 95, "wrong %": 1},
    ),
    "Whole numbers, truly 4.6 and 5.3": (
        partial(whole_numbers, 4.6, 5.3, NOISE),
        {"wrong %": 1, "warned %": 95},
    ),
    "Whole numbers, truly 10.45 and 10.55": (
        partial(whole_numbers, 10.45, 10.55, 0.001),
        {"wrong %": 1, "warned %": 95},
    ),
    "The same at noise of 2%": (
        partial(whole_numbers, 10.45, 10.55, NOISE),
        {"wrong %": 1, "warned %": 95},
    ),
}
