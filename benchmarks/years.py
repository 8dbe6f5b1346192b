"""Simulated years of `watch` on recorded noise, beside Apache Otava and a plain threshold."""

import math
import random
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from statistics import median

import click
from otava.analysis import compute_change_points
from tabulate import tabulate

from benchmarks.simulation import MARGIN, Machine, SimulatedLab, noise, recorded
from regbisect.domain.metrics import METRICS
from regbisect.search.axis import Axis
from regbisect.search.bisection import Course, bisect
from regbisect.search.budget import SEARCHING
from regbisect.search.night import Watch
from regbisect.search.trial import Trial
from regbisect.stats import trend
from regbisect.stats.assess import Rules

NIGHTS, COMMITS = 365, 5  # So many commits land before each night.
CREEP, CREEP_NIGHTS, CREEP_LIMIT = 0.005, 40, 1.15
THRESHOLD = 1.1  # It is the smallest step.


class Year:
    """The head of night n is the commit n × COMMITS."""

    def __init__(self, seed):
        chance = random.Random(f"year {seed}")
        self.seed = seed
        nights = chance.sample(range(15, NIGHTS - 2), 9)
        self.steps = {
            night * COMMITS - chance.randrange(COMMITS): chance.uniform(1.1, 1.5)
            for night in nights[:6]
        }
        self.machine_changes = {
            night: chance.uniform(1.1, 1.5) ** chance.choice([-1, 1]) for night in nights[6:]
        }
        start = chance.randrange(15, NIGHTS - CREEP_NIGHTS - 30)
        self.creep = range(start * COMMITS + 1, (start + CREEP_NIGHTS) * COMMITS + 1)
        each = (1 + CREEP) ** (1 / COMMITS)
        changes = (
            self.steps.get(commit, 1) * (each if commit in self.creep else 1)
            for commit in range(NIGHTS * COMMITS)
        )
        self.factors = list(accumulate(changes, lambda level, change: level * change))

    def speed(self, night):
        return math.prod(by for when, by in self.machine_changes.items() if when <= night)

    def crept(self, night):
        return (1 + CREEP) ** (sum(commit <= night * COMMITS for commit in self.creep) / COMMITS)


@dataclass(frozen=True)
class Told:
    """On that night, the cause was put after the commit `old`, up to `new`."""

    night: int
    kind: str
    old: int = 0
    new: int = 0


class Between(Axis):
    def __init__(self, old, new):
        self.names = [*map(str, range(old, new + 1))]

    def target(self, position):
        return int(self.names[position])


def watched(year, column):
    """The product's own night, with the little that a history adds: the base and the readings."""
    rows = noise(recorded(column), year.seed)
    base, alike, same_base, told, launches = 0, [], [], [], []
    for night in range(NIGHTS):
        speed = year.speed(night)
        machine = Machine(year.factors, (speed * row for row in rows))
        trial = Trial(SimulatedLab(machine), "watch", SEARCHING, year.seed * NIGHTS + night)
        head, last = night * COMMITS, max(0, night - 1) * COMMITS

        def locate(ends, trial=trial):
            return bisect(trial, Between(ends.old, ends.new), ends, Course())

        names = {commit: str(commit) for commit in (base, last, head)}
        rules = Rules(("ttft",), METRICS.get, MARGIN)
        watch = Watch(trial, trial.stage("run"), rules, base, last, head, names, locate)
        (scale,) = watch.table.primary
        reading = watch.reading(scale, alike[-30:])
        if trend.has_moved(reading, alike[-30:], scale.margin, has_cause=False):
            told.append(Told(night, "machine"))
            alike = [replace(reading, shift=None)]
        else:
            alike.append(reading)
        slowdowns = list(watch.slowdowns(scale, reading, same_base))
        for slowdown in slowdowns:
            ends = slowdown.ends
            told += [Told(night, "step", one.proof.old, one.proof.new) for one in slowdown.steps]
            if not slowdown.steps:
                kind = "step" if (ends.old, ends.new) == (last, head) else "creep"
                told.append(Told(night, kind, ends.old, ends.new))
        if slowdowns or watch.gain(scale, reading, same_base):
            base, same_base = head, []
        elif head != base:
            same_base.append(reading)
        launches.append(machine.launches)
    return told, launches


def nightly(year, column, launches):
    """A peer measures the head alone, with all of a night's launches."""
    rows = noise(recorded(column), year.seed)
    return [
        year.speed(night)
        * year.factors[night * COMMITS]
        * median(next(rows) for _ in range(launches))
        for night in range(NIGHTS)
    ]


def by_threshold(series):
    rises = [night for night in range(1, NIGHTS) if series[night] > THRESHOLD * series[night - 1]]
    return [Told(night, "step", (night - 1) * COMMITS, night * COMMITS) for night in rises]


def by_otava(series):
    """It runs each night with its defaults. A point within two nights of a known one is old."""
    told, known = [], []
    for night in range(3, NIGHTS):
        start = max(0, night - 49)
        points, _ = compute_change_points(series[start : night + 1])
        for point in points:
            at = start + point.index
            if point.stats.mean_2 > point.stats.mean_1 and all(abs(at - old) > 2 for old in known):
                known.append(at)
                told.append(Told(night, "step", (at - 1) * COMMITS, at * COMMITS))
    return told


def score(year, told):
    """An alert is false if nothing changed where it says. A commit is blamed only by its step."""
    tally, creep_nights = Counter(), []
    for alert in told:
        steps = [commit for commit in year.steps if alert.old < commit <= alert.new]
        is_creep = alert.old < year.creep[-1] and alert.new >= year.creep[0]
        is_one_commit = alert.new - alert.old == 1
        moved = [night for night in year.machine_changes if 0 <= alert.night - night <= 7]
        if alert.kind == "machine":
            tally["machine changes told" if moved else "false"] += 1
        elif steps:
            is_timely = alert.night <= math.ceil(steps[0] / COMMITS) + 1
            is_narrow = alert.new - alert.old <= COMMITS
            tally["right commit"] += is_timely and is_one_commit
            tally["right night"] += is_timely and is_narrow
        elif is_creep and not is_one_commit:
            creep_nights.append(alert.night)
        else:
            tally["false"] += 1
            tally["machine blamed on code"] += (
                math.ceil(alert.new / COMMITS) in year.machine_changes
            )
    tally["creep in time"] = any(year.crept(night) < CREEP_LIMIT for night in creep_nights)
    return tally


def one_year(column, seed):
    year = Year(seed)
    told, launches = watched(year, column)
    series = nightly(year, column, round(sum(launches) / NIGHTS))
    scores = {"regbisect": told, "Otava": by_otava(series), "threshold": by_threshold(series)}
    loud = {alert.night for alert in told}
    quiet = [count for night, count in enumerate(launches) if night not in loud]
    return {name: score(year, own) for name, own in scores.items()}, launches, quiet


@click.command()
@click.option("--years", default=100)
@click.option("--seed", default=0)
@click.option("--column", default="chat_ttft_ms", help="The recorded metric that gives the noise.")
def main(years, seed, column):
    with ProcessPoolExecutor() as pool:
        results = list(pool.map(partial(one_year, column), range(seed, seed + years)))
    rows = []
    for name in results[0][0]:
        tally = sum((scores[name] for scores, _, _ in results), Counter())
        rows.append(
            {
                "Method": name,
                "False alerts a year": round(tally["false"] / years, 2),
                "Right commit by the next night, %": round(tally["right commit"] / years / 0.06, 1),
                "Right night, %": round(tally["right night"] / years / 0.06, 1),
                "Creeps told under 15%, %": round(100 * tally["creep in time"] / years),
                "Machine changes blamed on code": tally["machine blamed on code"],
                "Told as the machine's": tally["machine changes told"],
            }
        )
    print(tabulate(rows, "keys", "github"))
    launches = [count for _, own, _ in results for count in own]
    quiet = [count for _, _, own in results for count in own]
    over = sum(count > 40 for count in quiet) / len(quiet)
    print(f"\nA night takes {sum(launches) / len(launches):.0f} launches on average.")
    print(f"One without an alert takes {median(quiet):.0f} at the median, and {over:.1%} over 40.")
    _, false, right, _, creeps, blamed, _ = rows[0].values()
    targets = {
        "at most one false alert a year": false <= 1,
        "95% of steps by the next night": right >= 95,
        "every creep under 15%": creeps == 100,
        "no machine change blamed on code": not blamed,
        "no quiet night over 40 launches": not over,
    }
    for target, is_met in targets.items():
        print(f"The target of {target} is {'met' if is_met else 'missed'}.")


if __name__ == "__main__":
    main()
