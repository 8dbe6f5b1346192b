"""Holds the clues against each commit."""

from collections.abc import Mapping, Sequence

import numpy as np

from regbisect.domain.code import INERT_WEIGHT, Patches
from regbisect.domain.result import Suspect
from regbisect.domain.target import Revision
from regbisect.jobs.steps.suspects.clues import Clue
from regbisect.jobs.steps.suspects.edits import Edits
from regbisect.stats.suspects import Fit, chances

_MOST_REASONS = 3


def ranked(
    commits: Sequence[Revision], patches: Mapping[str, Patches], clues: Sequence[Clue]
) -> list[Suspect]:
    """Returns a suspect for every commit, in their order. Its best reason comes first."""
    edits = [Edits(commit.subject or "", patches.get(str(commit.commit))) for commit in commits]
    weights = np.array([INERT_WEIGHT if own.is_inert else 1 for own in edits])
    strengths = np.array([own.strength for own in edits])
    reasons = [[clue.reason(own) for own in edits] for clue in clues]
    fits = [
        Fit(clue.share, strengths * [bool(reason) for reason in own])
        for clue, own in zip(clues, reasons, strict=True)
    ]
    odds = [fit.odds for fit in fits]

    def suspect(position: int, chance: float) -> Suspect:
        commit = commits[position]
        best_first = sorted(range(len(clues)), key=lambda clue: -odds[clue][position])
        given = [reason for clue in best_first if (reason := reasons[clue][position])]
        best = tuple(given[:_MOST_REASONS])
        return Suspect(str(commit.commit), float(f"{chance:.3g}"), best, commit.subject, commit.url)

    return [suspect(*pair) for pair in enumerate(chances(weights, fits))]
