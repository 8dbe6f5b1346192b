"""The minimiser on twelve candidates and recorded noise, beside plain halving on the same trial."""

import math
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

import click
from tabulate import tabulate

from benchmarks.simulation import Machine, SimulatedLab, noise, normal, recorded
from regbisect.domain.metrics import METRICS
from regbisect.search.budget import SEARCHING
from regbisect.search.minimise import Found, Minimiser
from regbisect.search.trial import Trial
from regbisect.stats import bars
from regbisect.stats.scale import Scale

CANDIDATES, FACTOR = 12, 1.25
SCALE = Scale(METRICS["ttft"], None, True, math.log(1.05))
# Each case has so many guilty candidates, the factor that a share of them makes, and its noise.
CASES = {
    "One matters": (1, lambda share: FACTOR**share, None),
    "Two matter only together": (2, lambda share: FACTOR ** (share == 1), None),
    "Two matter, 1.25× each": (2, lambda share: FACTOR ** (2 * share), None),
    "Two matter, 1.25× in all": (2, lambda share: FACTOR**share, None),
    "None matters": (0, lambda share: 1, None),
    "One makes 3×, at noise of 2%": (1, lambda share: 3**share, 0.02),
    "Three make 3× only together, at noise of 2%": (3, lambda share: 3 ** (share == 1), 0.02),
}


def number(subset):
    return sum(1 << member for member in subset)


def world(guilty, effect, seed, candidates=CANDIDATES, broken=lambda subset: False, spread=None):
    """A subset's number is its target."""

    class Factors:
        def __getitem__(self, target):
            subset = {member for member in range(candidates) if target >> member & 1}
            return None if broken(subset) else effect(len(subset & guilty) / max(1, len(guilty)))

    launches = normal(spread, seed) if spread else noise(recorded("chat_ttft_ms"), seed)
    machine = Machine(Factors(), launches)
    return machine, Trial(SimulatedLab(machine), "settings", SEARCHING, seed)


def by_belief(trial, size):
    return Minimiser(trial, number, [1] * CANDIDATES, SCALE, size, nothing=0.5).smallest()


def by_halving(trial, size):
    """Drops each half without which the change stays, and then confirms what is left."""

    def stays(subset):
        bar = bars.Bar(0.75 * size, 0.75 * size)
        return trial.ask(0, number(subset), SCALE, bar, kind="probe").answer == "above"

    kept, parts = set(range(CANDIDATES)), [list(range(CANDIDATES))]
    if trial.ask(0, number(kept), SCALE, bars.step_of(size, SCALE), kind="ends").answer != "above":
        return None
    while parts:
        part = parts.pop()
        for half in part[: len(part) // 2], part[len(part) // 2 :]:
            if kept & set(part) != set(half) and stays(kept - set(half)):
                kept -= set(half)
            elif len(half) > 1:
                parts.append(half)
    ruling = trial.ask(0, number(kept), SCALE, bars.half_of(size))
    if ruling.answer != "above":
        return None
    return Found(frozenset(kept), ruling.stage, ruling.contrast, is_smallest=False)


METHODS = {"regbisect": by_belief, "plain halving": by_halving}


def outcome(case, seed, method="regbisect"):
    members, effect, spread = CASES[case]
    guilty = set(random.Random(seed).sample(range(CANDIDATES), members))
    machine, trial = world(guilty, effect, seed, spread=spread)
    found = METHODS[method](trial, math.log(effect(1) if guilty else FACTOR))
    answer = found.subset if found else set()
    is_honest_superset = found and guilty and guilty < answer and not found.is_smallest
    is_wrong = bool(found) and answer != guilty and not is_honest_superset
    return {
        "right %": 100 * (answer == guilty),
        "wrong %": 100 * is_wrong,
        "launches": machine.launches,
    }


@click.command()
@click.option("--trials", default=300, show_default=True)
@click.option("--first-seed", default=0, show_default=True)
def main(trials, first_seed):
    rows, seeds = [], range(first_seed, first_seed + trials)
    with ProcessPoolExecutor() as pool:
        for case in CASES:
            for method in METHODS:
                outcomes = list(pool.map(partial(outcome, case, method=method), seeds, chunksize=5))
                right, wrong, launches = (
                    fmean(figures[key] for figures in outcomes) for key in outcomes[0]
                )
                met = "met" if right >= 95 and wrong <= 1 else "missed"
                figures = f"{right:.1f}", f"{wrong:.1f}", f"{launches:.0f}"
                rows.append((case, method, *figures, met if method == "regbisect" else ""))
    headers = ("Case", "Method", "Right %", "Wrong %", "Launches", "95% right, 1% wrong")
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
