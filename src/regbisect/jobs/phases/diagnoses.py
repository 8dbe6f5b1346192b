"""Why the traffic is slow as things stand. Each suspicion's remedy is tried on a copy."""

import math
from dataclasses import replace

from regbisect.axes.requests import replaying
from regbisect.axes.settings import varied
from regbisect.domain.events import Trying
from regbisect.domain.journal import Diagnosed
from regbisect.domain.launch import Outcome, completed
from regbisect.domain.messages import Message
from regbisect.domain.result import Advice, Diagnosis
from regbisect.domain.target import TargetId
from regbisect.findings import advice, verdicts
from regbisect.findings.caveats import leaves_gpu_unused
from regbisect.findings.symptoms import Examination, Symptom
from regbisect.jobs.phases import answers
from regbisect.jobs.phases.phase import Case, Phase
from regbisect.search.budget import BRIEF
from regbisect.search.survey import is_checked
from regbisect.search.trial import Ruling, Trial
from regbisect.stats import bars, work
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale

_FIRST_LAUNCHES = 2  # The second is for a first that failed.
_ROUNDS_FOR_A_COST = 4
_MOST_DOUBLINGS = 3
_CERTAIN = ("prompt_truncated", "layers_on_cpu")  # They are told even where a remedy is slower.
_BUILD_FACTS = ("backend", "CPU library", "layers on the GPU", "engine")


def _look(case: Case, trial: Trial) -> None:
    for (target,) in case.journal.plan.groups:
        for number in range(_FIRST_LAUNCHES):
            if completed(trial.sample(case.journal.plan.stage, number, [target])):
                break


def _first_outcome(case: Case, target: TargetId) -> Outcome | None:
    launches = case.journal.rounds(case.journal.plan.stage, target).values()
    return next(iter(completed(launches)), None)


def _examination(case: Case, target: TargetId, outcome: Outcome) -> Examination:
    journal = case.journal
    variables = case.lab.variables(journal.targets[target])
    requests, has_gpu = journal.workload(target).requests, bool(journal.start.machine.gpus)
    return Examination(outcome, requests, case.profile, variables, has_gpu)


def _symptoms(case: Case, target: TargetId) -> list[Symptom]:
    """The work of a survey is not the user's, so only their installation is examined on it."""
    outcome = _first_outcome(case, target)
    if not outcome:
        return []
    examination = _examination(case, target, outcome)
    of_traffic = [] if case.spec.sweep.survey else examination.of_the_traffic()
    return [*of_traffic, *examination.of_the_installation()]


def _with_enough_context(case: Case, trial: Trial, own: TargetId, symptom: Symptom) -> Symptom:
    """The first guess goes by characters, and some text takes more tokens than that."""
    for _ in range(_MOST_DOUBLINGS):
        larger = varied(case.journal, own, symptom.changes)
        outcomes = completed(trial.sample(trial.stage("probe", larger), 0, [larger]))
        still = [
            one for outcome in outcomes for one in _examination(case, larger, outcome).truncation()
        ]
        if not still or still[0].changes == symptom.changes:
            break
        symptom = replace(symptom, changes=still[0].changes)
    return symptom


def _diagnose(case: Case, trial: Trial) -> Diagnosed:
    groups = case.journal.plan.groups
    targets = [group[-1] for group in (groups[:1] if case.spec.sweep.survey else groups)]
    found: list[Diagnosis] = []
    ruled_out: list[Diagnosis] = []
    for target in targets:
        variant = case.journal.targets[target].variant
        for symptom in _symptoms(case, target):
            diagnosis, stands = _tried(case, trial, target, symptom)
            diagnosis = replace(diagnosis, variant=variant)
            (found if stands else ruled_out).append(diagnosis)
            if stands:
                case.tell(diagnosis)
            # A job that stops early keeps these. Any further launch takes back a phase's result.
            case.record(Diagnosed("diagnoses so far", tuple(found), tuple(ruled_out)))
    return Diagnosed(trial.phase, tuple(found), tuple(ruled_out))


def _tried(case: Case, trial: Trial, own: TargetId, symptom: Symptom) -> tuple[Diagnosis, bool]:
    """The diagnosis, and whether it stands. Where the trial cannot tell, it stays a suspicion."""
    journal, suspicion = case.journal, symptom.suspicion
    if suspicion.code == "prompt_truncated" and symptom.changes:
        symptom = _with_enough_context(case, trial, own, symptom)
    remedied = varied(journal, own, symptom.changes)
    if symptom.requests:
        remedied = replaying(journal, remedied, symptom.requests)
    if remedied == own:
        return suspicion, True
    case.tell(Trying(suspicion))
    metric = journal.workload(own).metric(symptom.metric)
    scale = Scale.fit(metric, case.spec.verdicts.margin, [])

    def is_pointless(contrast: Contrast) -> bool:
        if not len(contrast.differences):
            return True
        if suspicion.code == "prompt_truncated":
            return contrast.rounds >= _ROUNDS_FOR_A_COST or not _tokens_gained(contrast)
        return suspicion.code == "gpu_unused" and not _moved_to_the_gpu(contrast)

    ruling = trial.ask(remedied, own, scale, bars.gain_of(scale), withdraws=is_pointless)
    contrast = ruling.contrast
    if not len(contrast.differences):
        return suspicion, True
    if suspicion.code == "gpu_unused" and not _moved_to_the_gpu(contrast):
        return replace(suspicion, cause="backend"), True
    diagnosis = _measured(case, suspicion, ruling)
    if symptom.changes:
        words = tuple(word for change in symptom.changes for word in change.words)
        remedy = Advice("set", journal.targets[own].name, words)
        remedy = _with_costs(case, remedy, contrast)
        if ruling.answer == "above" and suspicion.code != "prompt_truncated":
            changed = varied(journal, own, symptom.changes)
            remedy = answers.with_answers(case, trial, remedy, own, changed)
        diagnosis = replace(diagnosis, remedy=remedy)
    if suspicion.code == "prompt_truncated":
        gained = _tokens_gained(contrast)
        return replace(diagnosis, seen=diagnosis.seen | gained), bool(gained)
    if ruling.answer == "unsure":
        return replace(diagnosis, measured=False, ratio=None), True
    return diagnosis, ruling.answer == "above" or suspicion.code in _CERTAIN


def _measured(case: Case, suspicion: Diagnosis, ruling: Ruling) -> Diagnosis:
    ratio = float(f"{math.exp(ruling.contrast.estimate):.3g}")
    row = verdicts.row(case.journal, ruling.contrast)
    return replace(suspicion, measured=True, ratio=ratio, comparison=row)


def _with_costs(case: Case, remedy: Advice, contrast: Contrast) -> Advice:
    journal, sides = case.journal, (contrast.new, contrast.old)
    rules = Rules.of(case.spec.verdicts, journal.workload(contrast.new))
    rows = advice.costs_in(journal, Assessment(sides, contrast.launches, rules))
    costs = tuple(row for row in rows if row.metric != contrast.scale.metric.name)  # That is told.
    return replace(remedy, costs=costs, shrinks=advice.shrunk(journal, *sides))


def _tokens_gained(contrast: Contrast) -> dict[str, int]:
    """It is empty unless the remedy lets the model read more of the prompts."""
    remedied, own = (completed(side.values())[0] for side in (contrast.before, contrast.after))
    pairs = zip(own.timings, remedied.timings, strict=False)
    counts = [(cut.prompt_tokens or 0, whole.prompt_tokens or 0) for cut, whole in pairs]
    cut = [
        (kept, whole)
        for kept, whole in counts
        if whole > kept and work.differs("prompt_tokens", kept, whole)
    ]
    if not cut:
        return {}
    kept, whole = max(cut, key=lambda pair: pair[1] - pair[0])
    return {"requests": len(cut), "kept": kept, "tokens": whole}


def _moved_to_the_gpu(contrast: Contrast) -> bool:
    outcomes = completed(contrast.before.values())
    return any(not leaves_gpu_unused(one.values, one.facts, one.gauges) for one in outcomes)


def _against_a_fresh_copy(case: Case, trial: Trial) -> Diagnosed:
    journal, plan = case.journal, case.journal.plans["install"]
    fresh, own = plan.groups[0]
    suspicion = Diagnosis("install_differs", "binary")
    case.tell(Trying(suspicion))
    rules = Rules.of(case.spec.verdicts, journal.workload(own))
    (ends,) = trial.compare(plan.stage, {(fresh, own): rules}, lambda ends, _: is_checked(ends))
    relative = [contrast for contrast in ends.overall if contrast.scale.relative]
    if not relative:
        reason = (
            case.lab.failures.get(fresh) or case.lab.supply.obtain(journal.targets[fresh]).failure
        )
        case.tell(Message("no_fresh_copy", errors=(reason or "the two gave no common metric",)))
        return Diagnosed(trial.phase, ())
    worst = max(relative, key=lambda contrast: (contrast.verdict == "worse", contrast.estimate))
    answer = bars.gain_of(worst.scale).answer(worst)
    diagnosis = _measured(case, suspicion, Ruling(answer, plan.stage, worst))
    if answer != "above":
        return Diagnosed(trial.phase, (), (diagnosis,))
    theirs, ours = (completed(side.values())[0].facts for side in (worst.before, worst.after))
    for fact in reversed(_BUILD_FACTS):
        if theirs.get(fact) != ours.get(fact):
            values = theirs.get(fact, "none"), ours.get(fact, "none")
            diagnosis = replace(diagnosis, cause=fact, values=values)
    remedy = Advice("reinstall", journal.targets[fresh].name)
    return Diagnosed(trial.phase, (replace(diagnosis, remedy=remedy),))


def _has_a_server(case: Case) -> bool:
    return bool(case.journal.plan.groups) and not case.spec.launch.command


def _has_a_fresh_copy(case: Case) -> bool:
    plan = case.journal.plans.get("install")
    return plan is not None and _first_outcome(case, plan.groups[0][1]) is not None


LOOK = Phase("versions", _look, BRIEF)
DIAGNOSES = Phase("diagnoses", _diagnose, BRIEF, _has_a_server)
INSTALL = Phase("install", _against_a_fresh_copy, BRIEF, _has_a_fresh_copy)
