"""How often each method blames the right commit, and what that costs, on recorded noise."""

import random
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from statistics import fmean, median

import click
import numpy as np
from tabulate import tabulate

from benchmarks import peers
from benchmarks.simulation import (
    BUILD_COST,
    RECORDED,
    Machine,
    SimulatedLab,
    compare,
    history,
    noise,
    recorded,
    search,
)
from regbisect.stats.belief import Belief, Sample

COMMITS = 256
PEERS = {
    "git-bayesect": peers.bayesect,
    "threshold": peers.threshold,
    "asv find": peers.asv_find,
    "Pinpoint": peers.pinpoint,
}


@dataclass(frozen=True)
class Case:
    name: str
    factor: float
    column: str | None = None
    two_peaked: bool = False
    right: float = 0
    wrong: float = 1
    builds: float = float("inf")
    cost: float = float("inf")


CASES = (
    Case("No change", 1, builds=2.3),
    Case("1.25×", 1.25, right=93, builds=12, cost=0.45),
    Case("1.5×", 1.5, right=98, builds=11, cost=0.55),
    Case("3×", 3, right=99.5, wrong=0.2, builds=10.2, cost=0.8),
    Case("1.3×, two narrow peaks", 1.3, "cold_ttft_ms", True, right=97, builds=11.5),
    Case("1.3×, two wide peaks", 1.3, None, True, right=97, builds=11.5),
)


def bisect_once(method, case, rows, seed):
    culprit = random.Random(f"culprit {seed}").randrange(1, COMMITS)
    machine = Machine(history(COMMITS, {culprit: case.factor}), noise(rows, seed, case.two_peaked))
    if method in PEERS:
        blamed = [[commit] for commit in PEERS[method](machine)]
    else:
        blamed = [step.suspects for step in search(machine, seed)]
    wrong = any(case.factor == 1 or culprit not in candidates for candidates in blamed)
    right = not wrong and blamed == [[culprit]]
    return 100 * right, 100 * wrong, machine.launches, len(machine.built), machine.cost


def run_once(factors, rows, seed):
    own = [value / median(rows) for value in recorded("short_ttft_ms")]
    lab = SimulatedLab(
        Machine(factors, noise(rows, seed)),
        noise(recorded("decode_tps"), seed),
        tuple(noise(own, f"{seed}/{request}") for request in range(7)),
    )
    found = compare(lab, seed)
    ttft = [each for each in found.overall if each.scale.metric.name == "ttft"][-1]
    claims = found.overall + found.worse_requests + found.steps
    return (
        any(claim.verdict == "worse" for claim in claims),
        ttft.judgement.low <= np.log(factors[-1]) <= ttft.judgement.high,
        ttft.judgement.rounds if ttft.verdict == "worse" else float("inf"),
    )


def bisect_table(pool, rows_of, seeds, methods):
    for case in CASES:
        means = {}
        for method in methods:
            arguments = repeat(method), repeat(case), repeat(rows_of(case.column)), seeds
            trials = pool.map(bisect_once, *arguments, chunksize=10)
            means[method] = [fmean(column) for column in zip(*trials, strict=True)]
        for method, (right, wrong, launches, builds, cost) in means.items():
            share = cost / means["git-bayesect"][-1] if "git-bayesect" in means else 0
            misses = {
                "right": right < case.right,
                "wrong": wrong > case.wrong,
                "builds": builds > case.builds,
                "cost": share > case.cost,
            }
            missed = ", ".join(name for name, miss in misses.items() if miss)
            target = (f"missed: {missed}" if missed else "met") if method == "regbisect" else ""
            figures = f"{right:.1f}", f"{wrong:.1f}", f"{launches:.0f}", f"{builds:.2f}"
            yield case.name, method, *figures, f"{share:.2f}" if share else "", target
        print(f"{case.name}: done", file=sys.stderr)


def run_table(pool, rows, seeds):
    for name, factors in {
        "Five identical versions": [1] * 5,
        "Two versions, 1.5×": [1, 1.5],
        "Five versions, 1.5× from the third": [1, 1, 1.5, 1.5, 1.5],
        "Two versions, 10×": [1, 10],
        "Five versions, 10× from the third": [1, 1, 10, 10, 10],
    }.items():
        trials = pool.map(run_once, repeat(factors), repeat(rows), seeds, chunksize=10)
        worse, covered, rounds = zip(*trials, strict=True)
        typical = median(rounds) if factors[-1] > 1 else ""
        yield name, f"{100 * fmean(worse):.1f}", f"{100 * fmean(covered):.1f}", typical


def choice_ms(rows):
    """The time to choose the next launch among 10,000 commits, 400 launches into a search."""
    chance = random.Random(0)
    built = [0, 9999, *chance.sample(range(1, 9999), 18)]
    positions = built + chance.choices(built, k=380)
    samples = [
        Sample(at, float(np.log(value * (1.25 if at > 5000 else 1))))
        for at, value in zip(positions, noise(rows, 0), strict=False)
    ]
    times = []
    for _ in range(50):
        start = time.process_time()
        belief = Belief(samples, np.ones(10_000), 0.22)
        belief.best_relaunch()
        belief.best_build(set(), BUILD_COST)
        times.append(1000 * (time.process_time() - start))
    return median(times)


@click.command()
@click.option("--trials", default=500, show_default=True)
@click.option("--first-seed", default=0, show_default=True)
@click.option("--noise", "path", type=click.Path(exists=True, path_type=Path), default=RECORDED)
@click.option("--column", default="chat_ttft_ms", show_default=True)
@click.option("--peers/--no-peers", "with_peers", default=True)
def main(trials, first_seed, path, column, with_peers):
    def rows_of(fixed):
        return recorded(fixed) if fixed else recorded(column, path)

    seeds = range(first_seed, first_seed + trials)
    methods = ["regbisect", *(PEERS if with_peers else ())]
    with ProcessPoolExecutor() as pool:
        bisections = list(bisect_table(pool, rows_of, seeds, methods))
        runs = list(run_table(pool, rows_of(None), seeds))
    headers = "Case", "Method", "Right %", "Wrong %", "Launches", "Builds", "Cost ÷ git-bayesect's"
    print(tabulate(bisections, (*headers, "Targets"), "github", disable_numparse=True), end="\n\n")
    headers = "run", "Anything worse %", "Interval covers %", "Median rounds"
    print(tabulate(runs, headers, "github", disable_numparse=True), end="\n\n")
    print(f"Choosing the next launch among 10,000 commits: {choice_ms(rows_of(None)):.1f} ms")


if __name__ == "__main__":
    main()
