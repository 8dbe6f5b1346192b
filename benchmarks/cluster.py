"""What more workers gain: a real cluster whose builds sleep, and a simulation of larger ones."""

import math
import random
import time
from statistics import fmean

import click
from tabulate import tabulate

from benchmarks.simulation import Machine, history, noise, recorded, search
from benchmarks.workbench import workbench
from tests.support.cluster import cluster
from tests.support.repos import BENCH, Repo
from tests.support.world import regbisect

COMMITS, TARGET = 256, 0.55


def seconds(workers, build, culprit):
    with workbench():
        repo = Repo()
        repo.idle(culprit - 1)
        guilty = repo.cost("slow", 200)
        repo.idle(COMMITS - culprit)
        with cluster(*(f"w{number}" for number in range(workers))) as running:
            options = ["--cluster", running.address] if workers else []
            began = time.perf_counter()
            ran = regbisect(
                "bisect", *repo.ends(), "--build", f"sleep {build}", "--command", BENCH, *options
            )
            assert ran.blamed == [guilty]
            return time.perf_counter() - began


def waits(builders, seed):
    """For how many builds in a row a search waits, without the revert proof."""
    culprit = random.Random(seed).randrange(1, COMMITS)
    machine = Machine(history(COMMITS, {culprit: 3}), noise(recorded("chat_ttft_ms"), seed))
    search(machine, seed, builders=builders)
    return machine.waited


@click.command()
@click.option("--build", default=10, show_default=True, help="The seconds that a build sleeps.")
def main(build):
    alone, four = (seconds(workers, build, culprit=171) for workers in (0, 4))
    verdict = "met" if four / alone <= TARGET else "missed"
    print(
        f"One machine: {alone:.0f} s. Four workers: {four:.0f} s, or {four / alone:.2f}"
        f" ({verdict}: {TARGET}).\n"
    )
    rows = []
    for builders in (1, 2, 4, 8, 16, 32, 64):
        # The ends take two places in the first wave; each later one cuts the rest into k + 1 parts.
        limit = math.ceil(2 / builders) + math.log(COMMITS / max(1, builders - 1), builders + 1)
        rows.append(
            (builders, f"{fmean(waits(builders, seed) for seed in range(100)):.1f}", f"{limit:.1f}")
        )
    print(
        tabulate(
            rows,
            ("Workers", "Builds waited for", "Limit of a k-way search"),
            "github",
            disable_numparse=True,
        )
    )


if __name__ == "__main__":
    main()
