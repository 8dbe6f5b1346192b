"""Whether the machines that shared a comparison's rounds saw the same change."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.special import stdtr

from regbisect.domain.journal import Joined, Journal
from regbisect.domain.launch import Launch
from regbisect.domain.messages import Message
from regbisect.domain.text import figure
from regbisect.findings import verdicts
from regbisect.stats.assess import ALPHA
from regbisect.stats.contrast import Contrast
from regbisect.stats.evidence import Floats


def disagreements(journal: Journal) -> Iterator[Message]:
    groups = verdicts.assessments(journal, journal.plan) if journal.of(Joined)[1:] else []
    pairs = [pair for group in groups for pair in group.overall]
    for pair in pairs:
        seen = {joined.name: _on(pair, joined.name) for joined in journal.of(Joined)}
        tests = [*combinations((name for name in seen if len(seen[name]) > 1), 2)]
        for names in tests:
            first, second = (seen[name] for name in names)
            if _differ(first, second, 2 * pair.scale.margin, ALPHA / len(tests) / len(pairs)):
                changes = (
                    figure(pair.scale.natural(one.mean())) + "×" * pair.scale.relative
                    for one in (first, second)
                )
                yield Message("machines_disagree", names, terms=(pair.scale.metric.name, *changes))
                return


def _on(pair: Contrast, machine: str) -> Floats:
    own: dict[int, Launch] = {
        number: one for number, one in pair.after.items() if one.machine == machine
    }
    return pair.scale.pairs(pair.before, own).differences


def _differ(first: Floats, second: Floats, least: float, alpha: float) -> bool:
    gap, freedom = abs(float(first.mean() - second.mean())), len(first) + len(second) - 2
    variance = (first.var() * len(first) + second.var() * len(second)) / freedom
    error = np.sqrt(variance * (1 / len(first) + 1 / len(second))) + 1e-12
    return gap > least and bool(2 * stdtr(freedom, -gap / error) < alpha)
