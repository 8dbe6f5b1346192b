"""Below a finding: the functions, the hunks and the smallest requests that show it."""

from collections.abc import Callable, Sequence

from regbisect.domain.journal import Explained
from regbisect.jobs.explain import functions, hunks, requests
from regbisect.jobs.phases import Phases
from regbisect.search.rounds import Budget, Rounds
from regbisect.stats.contrast import Contrast

# Each part gets the step, on a scale on which it is a rise, and the commit at the new end.
PARTS: dict[str, Callable[[Phases, Rounds, Contrast, str | None], Explained]] = {
    "functions": functions.explain,
    "requests": requests.explain,
    "hunks": hunks.explain,
}
ALONE, AFTER_A_SEARCH = (
    Budget(rounds=60, seconds=10 * 60, stretch=1),
    Budget(rounds=12, seconds=2 * 60, fewest=5, stretch=1),
)


def explain(
    phases: Phases, step: Contrast, end: str | None, budget: Budget, only: Sequence[str] = ()
) -> None:
    for name, part in PARTS.items():
        if name in (only or PARTS):
            phases.record(
                part(phases, phases.rounds(name, ALONE if name == "hunks" else budget), step, end)
            )
