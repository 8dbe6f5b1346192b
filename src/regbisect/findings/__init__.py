"""What a journal shows: a pure function from records to findings."""

from dataclasses import dataclass, replace
from typing import Any

from regbisect.domain import settings
from regbisect.domain.caveats import Caveat, Difference
from regbisect.domain.journal import (
    Blame,
    Compared,
    End,
    Explained,
    Joined,
    Journal,
    Note,
    Obtained,
    Proved,
    Searched,
    Verified,
)
from regbisect.domain.launch import Launch
from regbisect.domain.result import Explanation, Result, WarningInfo
from regbisect.domain.secrets import mask_words, without_secrets
from regbisect.domain.target import Configuration
from regbisect.findings import advice, caveats, setups, verdicts

RESULT_FORMAT = 1  # result.json only gains keys


@dataclass(frozen=True)
class Findings:
    """`report.result` adds the words: the result's warnings and its command."""

    result: Result
    caveats: tuple[Caveat | Difference | WarningInfo, ...]


def of(journal: Journal) -> Findings:
    """A phase's recorded result stands. Only an unfinished one is judged here."""
    start, launches, obtained = journal.start, journal.of(Launch), journal.of(Obtained)
    versions = journal.result(Compared, journal.plan.stage.phase) or verdicts.compared(
        journal, journal.plan
    )
    passing = {
        note.caveat.about
        for note in journal.of(Note)
        if isinstance(note.caveat, Caveat) and note.caveat.code == "temporary"
    }
    blames = [blame for blame in journal.of(Blame) if blame.candidates[-1] not in passing]
    first, finer = (
        journal.result(Searched, phase)
        or verdicts.searched(journal, phase, [one for one in blames if one.plan == at])
        for at, phase in enumerate(("search", "commits"))
    )
    search = finer if finer.culprits else first
    proof = journal.result(Proved) or verdicts.proved(journal, "proof")
    reverts = {
        culprit: proof.reverts.get(culprit.comparison.sides[1]) for culprit in search.culprits
    }
    planned = [launch for launch in launches if launch.stage == journal.plan.stage]
    rounds = len({launch.round for launch in planned})
    verified = journal.result(Verified)
    seen = setups.setups(journal)
    result = Result(
        format=RESULT_FORMAT,
        kind=start.spec.kind,
        launches=len(launches),
        builds=sum(record.built for record in obtained),
        comparisons=versions.comparisons,
        culprits=tuple(
            replace(advice.with_inside(journal, culprit), revert=revert)
            for culprit, revert in reverts.items()
        ),
        untestable=setups.untestable(journal),
        warnings=(),
        complete=bool(journal.of(End)),
        steps=versions.steps,
        requests=versions.requests,
        breakdown=setups.breakdown(journal, versions.steps[0]) if versions.steps else None,
        not_measured=setups.not_measured(journal),
        targets=setups.revisions(journal, search.culprits),
        setups=tuple(seen.values()),
        workloads=setups.workloads(journal),
        server=start.server.name,
        source=start.source,
        machine=start.machine,
        environment=without_secrets(start.environment | start.spec.launch.env),
        started=start.started,
        measuring_seconds=round(sum(launch.seconds for launch in launches), 1),
        obtaining_seconds=round(sum(record.seconds for record in obtained), 1),
        version=start.version,
        command=(),
        earlier=start.earlier,
        seconds_a_round=round(sum(one.seconds for one in planned) / rounds, 3) if rounds else None,
        sought="better" if start.spec.search.find_fix else "worse",
        configs={name: mask_words(words) for name, words in _configs(journal).items()},
        claim=start.claim,
        machines={joined.name: joined.machine for joined in journal.of(Joined)},
        explanation=_explanation(journal),
        verified=verified.answer
        if verified
        else "inconclusive"
        if start.spec.kind == "verify"
        else None,
    )
    if start.spec.kind == "investigate":
        releases = tuple(advice.with_inside(journal, culprit) for culprit in first.culprits)
        is_reached = releases or journal.result(Searched, "search")
        found = advice.investigation(journal, releases if is_reached else None)
        result = replace(
            result,
            investigation=found,
            advice=advice.advice(journal, releases, versions.steps),
        )
    noted = (note.caveat for note in journal.of(Note))
    return Findings(result, (*noted, *caveats.caveats(journal, result, seen)))


def _configs(journal: Journal) -> dict[str, tuple[str, ...]]:
    """A job that follows another's finding has that one's set-ups, and no `--config`."""
    if not journal.start.claim:
        return journal.start.spec.sweep.configs
    setups = (journal.targets[side].configuration for side in journal.plan.groups[0])
    changes = {setup.name: settings.differences(Configuration(), setup) for setup in setups}
    return {
        name: tuple(word for change in own for word in change.words)
        for name, own in changes.items()
        if name and any(changes.values())
    }


def _explanation(journal: Journal) -> Explanation | None:
    parts = [one.part for one in journal.results.values() if isinstance(one, Explained)]
    if not parts and journal.start.spec.kind != "explain":
        return None
    known: dict[str, Any] = {
        name: value
        for part in parts
        for name, value in vars(part).items()
        if value or isinstance(value, float)
    }
    known["absent"] = {name: why for part in parts for name, why in part.absent.items()}
    return Explanation(**known)
