"""A simulated lab on recorded noise, and the product's own procedures driven on it."""

import csv
import math
import random
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from regbisect.domain.launch import Arm, Launch, Outcome, Reply
from regbisect.domain.metrics import METRICS
from regbisect.domain.settings import BISECT_BUDGET, RUN_BUDGET
from regbisect.stats.assess import Rules
from regbisect.stats.bisection import in_order, lead, verify_ends
from regbisect.stats.hunt import Hunt
from regbisect.stats.rounds import Referee

RECORDED = Path(__file__).with_name("ollama-0.9.0.csv")
BUILD_COST = 20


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


@dataclass
class Machine:
    """Measures commits whose true levels are `factors`. None is broken, infinity times out."""

    factors: list
    noise: object
    launches: int = 0
    built: set = field(default_factory=set)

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

    def prepare(self, arms):
        self.machine.built |= {int(arm.target) for arm in arms}

    def testable(self, arm):
        commit = int(arm.target)
        return commit not in self.machine.built or self.machine.factors[commit] is not None

    def build_cost(self):
        return BUILD_COST

    def launch(self, arm, stage, round):
        ttft = self.machine.measure(int(arm.target))
        values = {"ttft": ttft}
        if self.decode_noise:
            values["decode_tps"] = next(self.decode_noise)
        replies = tuple(
            Reply(f"request {number}", 0, {"ttft": ttft * next(own)})
            for number, own in enumerate(self.request_noise)
        )
        outcome = Outcome(values, replies=replies)
        if math.isinf(ttft):
            outcome = Outcome(failure="timed out", timed_out="request")
        return Launch(arm, stage, round, outcome, seconds=1, started=self.machine.launches)


def search(machine, seed, fix=False, prior=None):
    """What `regbisect bisect` finds on this machine, with default settings."""
    line = [Arm(str(commit)) for commit in range(len(machine.factors))]
    referee = Referee(SimulatedLab(machine), BISECT_BUDGET, seed)
    ends = verify_ends(referee, (line[0], line[-1]), Rules(("ttft",), METRICS.get, 0.05), fix=fix)
    step = lead(ends, fix=fix)
    if step is None:
        return []
    hunt = Hunt(referee, line, step.gauge.reversed() if fix else step.gauge, prior)
    hunt.launches += in_order(ends)
    return list(hunt.steps((0, len(line) - 1), abs(step.estimate)))


def compare(lab, seed):
    """What `regbisect run` concludes, with default settings."""
    arms = tuple(Arm(str(commit)) for commit in range(len(lab.machine.factors)))
    rules = Rules(("ttft", "decode_tps"), METRICS.get, 0.05)
    referee = Referee(lab, RUN_BUDGET, seed)
    return referee.compare("compare", {arms: rules}, lambda a: a.settled(thorough=False))[0]


def history(length, steps):
    """True levels along a line, from the factor that each culprit brings."""
    return [math.prod(by for at, by in steps.items() if at <= commit) for commit in range(length)]
