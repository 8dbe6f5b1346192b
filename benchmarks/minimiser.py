"""The minimiser on twelve candidates and recorded noise, beside testing each of them alone."""

import math
import random
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from statistics import fmean

import click
from tabulate import tabulate

from benchmarks.simulation import Machine, SimulatedLab, noise, recorded
from regbisect.domain.metrics import METRICS
from regbisect.search.minimise import Minimiser
from regbisect.search.rounds import BISECT_BUDGET, Rounds
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale

CANDIDATES, FACTOR = 12, 1.25
SCALE = Scale(METRICS["ttft"], None, True, math.log(1.05))
CASES = {
    "One matters": (1, lambda share: FACTOR**share),
    "Two matter only together": (2, lambda share: FACTOR ** (share == 1)),
    "Two matter, 1.25× each": (2, lambda share: FACTOR ** (2 * share)),
    "Two matter, 1.25× in all": (2, lambda share: FACTOR**share),
    "None matters": (0, lambda share: 1),
}


def number(subset):
    return sum(1 << member for member in subset)


def world(guilty, effect, seed, candidates=CANDIDATES, broken=lambda subset: False):
    """A subset's number is its target."""

    class Factors:
        def __getitem__(self, target):
            subset = {member for member in range(candidates) if target >> member & 1}
            return None if broken(subset) else effect(len(subset & guilty) / max(1, len(guilty)))

    machine = Machine(Factors(), noise(recorded("chat_ttft_ms"), seed))
    return machine, Rounds(SimulatedLab(machine), "settings", BISECT_BUDGET, seed)


def each_alone(rounds, size):
    """Against one shared control, until each is shown to matter or to do less than half."""
    stage, left = rounds.stage("run"), [1 << member for member in range(CANDIDATES)]
    seen = {target: {} for target in (0, *left)}
    for turn in range(BISECT_BUDGET.rounds):
        for launch in rounds.play(stage, turn, [0, *left], 0) if left else ():
            seen[launch.target][turn] = launch
        tests = (Contrast(0, one, SCALE, ALPHA / CANDIDATES, seen[0], seen[one]) for one in left)
        left = [test.new for test in tests if not (test.changed or test.is_below(size / 2, 0.05))]


def trial(case, seed):
    members, effect = CASES[case]
    guilty = set(random.Random(seed).sample(range(CANDIDATES), members))
    size = math.log(effect(1) if guilty else FACTOR)
    machine, rounds = world(guilty, effect, seed)
    found = Minimiser(rounds, number, [1] * CANDIDATES, SCALE, size, nothing=0.5).smallest()
    alone, rounds = world(guilty, effect, seed)
    if seed % 10 == 0:  # it costs more than the search
        each_alone(rounds, math.log(FACTOR))
    answer = found.subset if found else set()
    is_wrong = (
        bool(found)
        and answer != guilty
        and (found.is_smallest or not guilty <= answer or not guilty)
    )
    return answer == guilty, is_wrong, machine.launches, alone.launches


@click.command()
@click.option("--trials", default=300, show_default=True)
@click.option("--first-seed", default=0, show_default=True)
def main(trials, first_seed):
    rows = []
    with ProcessPoolExecutor() as pool:
        for case, (members, _) in CASES.items():
            results = pool.map(
                partial(trial, case), range(first_seed, first_seed + trials), chunksize=5
            )
            right, wrong, launches, alone = zip(*results, strict=True)
            right, wrong, launches, alone = (
                100 * fmean(right),
                100 * fmean(wrong),
                fmean(launches),
                fmean(filter(None, alone)),
            )
            missed = {
                "right": members and right < 95,
                "wrong": wrong > 1,
                "launches": members and launches > alone / 2,
            }
            verdict = ", ".join(f"missed: {name}" for name in missed if missed[name]) or "met"
            rows.append(
                (case, f"{right:.1f}", f"{wrong:.1f}", f"{launches:.0f}", f"{alone:.0f}", verdict)
            )
    headers = ("Case", "Right %", "Wrong %", "Launches", "Each alone", "Targets")
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
