"""A simulated lab, and the product's own procedures driven on it."""

import csv
import heapq
import math
import random
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from regbisect.domain.launch import Launch, Outcome, Timing
from regbisect.domain.metrics import METRICS
from regbisect.search import bisection, until
from regbisect.search.axis import Axis
from regbisect.search.bisection import Course, bisect
from regbisect.search.budget import COMPARING, SEARCHING
from regbisect.search.lab import Strikes
from regbisect.search.trial import Trial
from regbisect.stats.assess import Rules

RECORDED = Path(__file__).with_name("ollama-0.9.0.csv")
BUILD_COST = 20
MARGIN = 0.05


@cache
def recorded(column, path=RECORDED):
    with path.open(newline="") as file:
        return [float(row[column]) for row in csv.DictReader(file)]


def noise(rows, seed, two_peaked=False):
    """Consecutive recorded launches from a random offset, for ever."""
    chance = random.Random(seed)
    at = chance.randrange(len(rows))
    while True:
        at = (at + 1) % len(rows)
        yield rows[at] / (2.6 if two_peaked and chance.random() < 1 / 7 else 1)


def normal(deviation, seed):
    """Log-normal launches, for ever."""
    chance = random.Random(f"noise {seed}")
    while True:
        yield chance.lognormvariate(0, deviation)


@dataclass
class Machine:
    """Measures commits whose true levels are `factors`. None is broken, infinity times out."""

    factors: list
    noise: object
    launches: int = 0
    built: set = field(default_factory=set)
    waited: int = 0  # for builds, in the time that one takes

    def measure(self, commit):
        self.built.add(commit)
        self.launches += 1
        return self.factors[commit] * next(self.noise)

    @property
    def cost(self):
        return self.launches + BUILD_COST * len(self.built)


@dataclass
class SimulatedLab:
    machine: Machine
    decode_noise: object = None
    request_noise: tuple = ()
    seconds: float = 1
    mishap: object = None  # changes a commit's outcome
    strikes: Strikes = field(default_factory=Strikes)
    builders: int = 1
    _ready: dict = field(default_factory=dict)  # commit → when its build ends, in builds
    _free: list = field(default_factory=list)  # when each busy builder is done

    def prepare(self, targets):
        self.expect(targets)
        self.machine.built |= set(targets)
        self.machine.waited = max(self.machine.waited, *map(self._ready.get, targets))

    def expect(self, targets):
        for commit in (one for one in targets if one not in self._ready):
            free = heapq.heappop(self._free) if len(self._free) == self.builders else 0
            self._ready[commit] = max(free, self.machine.waited) + 1
            heapq.heappush(self._free, self._ready[commit])

    def testable(self, commit):
        broken = commit in self.machine.built and self.machine.factors[commit] is None
        return not broken and commit not in self.strikes.out

    def build_cost(self):
        return BUILD_COST

    def round(self, stage, number, order, limit):
        return [self._launch(commit, stage, number) for commit in order]

    def _launch(self, commit, stage, number):
        ttft = self.machine.measure(commit)
        values = {"ttft": ttft}
        if self.decode_noise:
            values["decode_tps"] = next(self.decode_noise)
        timings = tuple(
            Timing(f"request {request}", 0, {"ttft": ttft * next(own)})
            for request, own in enumerate(self.request_noise)
        )
        outcome = Outcome(values, timings=timings)
        if math.isinf(ttft):
            outcome = Outcome(failure="timed out", timed_out="request")
        outcome = self.mishap(commit, outcome) if self.mishap else outcome
        launch = Launch(commit, stage, number, outcome, self.seconds, self.machine.launches)
        self.strikes.count(launch, telling=outcome.timed_out is not None)
        return launch


class Numbered(Axis):
    """A commit's position is its id."""

    def __init__(self, length):
        self.names = [*map(str, range(length))]

    def target(self, position):
        return position


def search(machine, seed, fix=False, axis=None, probes=False, **lab):
    """The steps that `regbisect bisect` finds on this machine, with default options."""
    axis = axis or Numbered(len(machine.factors))
    trial = Trial(SimulatedLab(machine, **lab), "search", SEARCHING, seed)
    old, new = axis.target(0), axis.target(len(axis.names) - 1)
    rules = Rules(("ttft",), METRICS.get, MARGIN)
    sought = "better" if fix else "worse"

    def revert_helps(step):
        reverted = step.axis.without(step.gap[1], new)
        if reverted is None:
            return None
        stage = trial.stage("revert", new, reverted, old)
        return bisection.revert_helps(trial, stage, step.proof, rules)

    if trial.lab.builders > 2:
        trial.lab.expect([old, new])
        axis.order_ahead(trial.lab, np.append(0, axis.prior()[1:]), trial.lab.builders - 2)
    ends = trial.settle(trial.stage("ends", old, new), rules, until.ends_known(sought)).lead(sought)
    if not ends:
        return []
    return bisect(trial, axis, ends, Course(revert_helps=revert_helps, probes=probes))


def compare(lab, seed, metrics=("ttft", "decode_tps"), budget=COMPARING, metric=METRICS.get):
    """What `regbisect run` concludes, with default options."""
    group = {tuple(range(len(lab.machine.factors))): Rules(metrics, metric, MARGIN)}
    trial = Trial(lab, "versions", budget, seed)
    return trial.settle_all(trial.stage("run"), group, until.first_step)[0]


def history(length, steps):
    """True levels along a line, from the factor that each culprit brings."""
    return [math.prod(by for at, by in steps.items() if at <= commit) for commit in range(length)]
