"""What a journal shows: a pure function from records to findings."""

from dataclasses import dataclass, replace
from typing import Any

from regbisect.domain import settings
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, processes
from regbisect.domain.messages import Code, Difference, Message
from regbisect.domain.metrics import ANSWERS
from regbisect.domain.records import (
    Blame,
    Compared,
    Diagnosed,
    End,
    Explained,
    Joined,
    LookedAlike,
    Note,
    Obtained,
    Plan,
    Proved,
    Ranked,
    Searched,
    Suspected,
    Verified,
    Watched,
)
from regbisect.domain.result import Culprit, Explanation, Result, Suspect, Verification
from regbisect.domain.secrets import mask_words, without_secrets
from regbisect.domain.target import Configuration
from regbisect.findings import advice, caveats, setups, slowdowns, verdicts
from regbisect.findings.conclusion import conclude

RESULT_FORMAT = 1  # The number stays, since result.json only ever gains keys.
_MAIN_SEARCHES = ("search", "among binaries", "commits")


@dataclass(frozen=True)
class Findings:
    """The result still lacks its warnings and its command, which `report.result` words."""

    result: Result
    messages: tuple[Message | Difference, ...]


def of(journal: Journal) -> Findings:
    """A phase's recorded result stands. Only an unfinished one is judged here."""
    start, launches, obtained = journal.start, journal.of(Launch), journal.of(Obtained)
    versions = _compared(journal, _latest_played(journal))
    if "answers" in journal.plans:
        versions = _with_answers(journal, versions)
    first = _searched(journal, "search", "ends", "answers")
    built = _searched(journal, "commits", "builds")
    finer = built if built.culprits else _searched(journal, "among binaries", "binaries")
    search = finer if finer.culprits else first
    culprits = [*search.culprits, *_of_other_slowdowns(journal)]
    proof = journal.result(Proved) or verdicts.proved(journal, "proof")
    seen, diagnosed = setups.setups(journal), _diagnosed(journal)
    others = slowdowns.attributed(journal, versions, [*first.culprits, *finer.culprits])
    watched = journal.result(Watched)
    believed, ranked = _believed(journal), _ranked(journal, first)
    result = Result(
        format=RESULT_FORMAT,
        kind=start.spec.kind,
        launches=processes(launches),
        builds=sum(record.built for record in obtained),
        comparisons=versions.comparisons,
        culprits=tuple(
            replace(
                advice.with_inside(journal, culprit),
                revert=proof.reverts.get(culprit.comparison.sides[1]),
            )
            for culprit in culprits
        ),
        untestable=setups.untestable(journal),
        warnings=(),
        complete=bool(journal.of(End)),
        steps=versions.steps,
        requests=versions.requests,
        breakdown=setups.breakdown(journal, versions.steps[0]) if versions.steps else None,
        not_measured=setups.not_measured(journal),
        targets=setups.revisions(journal, culprits),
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
        seconds_a_round=_seconds_a_round(journal),
        sought=start.spec.search.sought,
        configs={name: mask_words(words) for name, words in _configs(journal).items()},
        claim=start.claim,
        machines={joined.name: joined.machine for joined in journal.of(Joined)},
        explanation=_explanation(journal),
        verified=_verified(journal),
        also=others.also,
        unexplained=others.unexplained,
        suspects=believed or (ranked.suspects if ranked else ()),
        ranking=ranked.ranking if ranked and not believed else None,
        installation=start.installation,
        onset_sources=setups.onset_sources(journal),
        sides=setups.sides(journal),
        diagnoses=diagnosed.diagnoses,
        ruled_out=diagnosed.ruled_out,
        logs=diagnosed.logs,
        live=diagnosed.live,
        unseen=diagnosed.unseen,
        look_alike=looked.look_alike if (looked := journal.result(LookedAlike)) else None,
        alerts=watched.night.alerts if watched else (),
        grown=watched.night.grown if watched else (),
    )
    if start.spec.kind == "investigate":
        releases = tuple(advice.with_inside(journal, culprit) for culprit in first.culprits)
        is_reached = releases or journal.result(Searched, "search")
        found = advice.investigation(journal, releases if is_reached else None)
        advised = advice.advice(journal, releases, versions.steps)
        result = replace(result, investigation=found, advice=advised)
    messages = (*_noted(journal, versions), *caveats.caveats(journal, result, seen))
    is_barred = any(message.effect == "bars_all_clear" for message in messages)
    if result.verified == "not_reproduced" and is_barred:
        result = replace(result, verified="inconclusive")
    conclusion = conclude(journal, result, messages)
    if conclusion.outcome in ("other_work", "unsure"):  # No advice rests on a verdict that fell.
        result = replace(result, advice=())
    return Findings(replace(result, conclusion=conclusion), messages)


def _latest_played(journal: Journal) -> Plan:
    """A job that stops just after choosing new ends still has the figures of its earlier ones."""
    plans = [plan for plan in journal.of(Plan) if plan.stage.phase == journal.plan.stage.phase]
    if journal.of(End) or len(plans) == 1:
        return journal.plan
    played = (plan for plan in reversed(plans) if verdicts.compared(journal, plan).comparisons)
    return next(played, journal.plan)


def _compared(journal: Journal, plan: Plan) -> Compared:
    return journal.result(Compared, plan.stage.phase) or verdicts.compared(journal, plan)


def _seconds_a_round(journal: Journal) -> float | None:
    ends = {target.id for target in journal.planned}  # Guests play no further rounds.
    launches = [launch for launch in journal.planned_launches if launch.target in ends]
    rounds = len({launch.round for launch in launches})
    return round(sum(launch.seconds for launch in launches) / rounds, 3) if rounds else None


def _noted(journal: Journal, versions: Compared) -> list[Message]:
    """A note gives way to what the job has found out since, also after a resume."""
    is_stock = any(inside.is_stock for inside in advice.insides(journal).values())
    outdated: dict[Code, object] = {
        "answers_differ": any(row.answers for row in versions.comparisons),
        "no_history": journal.of(Ranked),
        "no_binaries": journal.result(Searched, "among binaries"),
        "no_commit": journal.result(Searched, "commits"),
        "pin_untested": is_stock or journal.messages("not_behind_the_pin"),
    }
    return [note.message for note in journal.of(Note) if not outdated.get(note.message.code)]


def _with_answers(journal: Journal, timed: Compared) -> Compared:
    """Steps in the answers go before gains, and before slowdowns too if the user asked for them."""
    own = _compared(journal, journal.plans["answers"])
    rows = [row for row in own.comparisons if row.metric == ANSWERS]
    steps = [row for row in own.steps if row.metric == ANSWERS]
    slower = [row for row in timed.steps if row.verdict == "worse"]
    first = [] if journal.start.spec.adds_answers else slower
    ordered = [*first, *steps, *(row for row in timed.steps if row not in first)]
    return replace(timed, comparisons=(*timed.comparisons, *rows), steps=tuple(ordered))


def _searched(journal: Journal, phase: str, *ends: str) -> Searched:
    """An unfinished search gives the culprits confirmed so far, except the temporary ones."""
    if recorded := journal.result(Searched, phase):
        return recorded
    passing = {message.about for message in journal.messages("temporary")}
    blames = [
        blame
        for blame in journal.of(Blame)
        if blame.ends in ends and journal.targets[blame.candidates[-1]].name not in passing
    ]
    return verdicts.searched(journal, phase, blames)


def _of_other_slowdowns(journal: Journal) -> list[Culprit]:
    searches = journal.results_of(Searched)
    further = [search for search in searches if search.phase not in _MAIN_SEARCHES]
    return [culprit for search in further for culprit in search.culprits]


def _diagnosed(journal: Journal) -> Diagnosed:
    """Joins all phases' diagnoses. Confirmed causes come first, in the order of their size."""
    parts = journal.results_of(Diagnosed)
    if journal.result(Diagnosed, "diagnoses"):
        parts = [part for part in parts if part.phase != "diagnoses so far"]
    found = [diagnosis for part in parts for diagnosis in part.diagnoses]
    tried = {diagnosis.code for diagnosis in found if diagnosis.measured}
    # A measured diagnosis replaces what a log or the running server showed of the same trouble.
    found = [one for one in found if one.found_in == "launch" or one.code not in tried]
    found.sort(key=lambda one: (not one.slows, not one.measured, -(one.ratio or 0)))
    ruled_out = tuple(diagnosis for part in parts for diagnosis in part.ruled_out)
    logs = tuple(log for part in parts for log in part.logs)
    unseen = {what: why for part in parts for what, why in part.unseen.items()}
    live = next((part.live for part in parts if part.live), None)
    return Diagnosed("", tuple(found), ruled_out, logs, unseen, live)


def _ranked(journal: Journal, releases: Searched) -> Ranked | None:
    """A ranking is dropped once its commits, or the dependency that they pin, were measured."""
    insides = (advice.with_inside(journal, culprit).inside for culprit in releases.culprits)
    is_behind_the_pin = any(inside and inside.is_stock for inside in insides)
    phases = {launch.stage.phase for launch in journal.of(Launch)}
    is_searched = journal.start.spec.kind == "bisect" or phases & {"among binaries", "commits"}
    if is_behind_the_pin or is_searched or journal.messages("not_in_builds"):
        return None
    return next(iter(journal.of(Ranked)), None)


def _believed(journal: Journal) -> tuple[Suspect, ...]:
    """Returns the suspects of a search that was interrupted before it confirmed one."""
    if not journal.of(Suspected) or journal.of(End):
        return ()
    latest = journal.of(Suspected)[-1]
    if latest.phase not in _MAIN_SEARCHES:
        return ()
    is_blamed = any(blame.stage.phase == latest.phase for blame in journal.of(Blame))
    return () if is_blamed or journal.result(Searched, latest.phase) else latest.suspects


def _verified(journal: Journal) -> Verification | None:
    if recorded := journal.result(Verified):
        return recorded.answer
    return "inconclusive" if journal.start.spec.kind == "verify" else None


def _configs(journal: Journal) -> dict[str, tuple[str, ...]]:
    """A job that follows another's finding has no `--config`, so its targets give the settings."""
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
    parts = [result.part for result in journal.results_of(Explained)]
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
