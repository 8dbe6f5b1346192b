"""Why the traffic is slow as things stand. Each suspicion's remedy is tried on a copy."""

import math
from dataclasses import replace
from pathlib import Path

from regbisect.artifacts.sources import installation
from regbisect.artifacts.sources.versions import AS_INSTALLED
from regbisect.axes.requests import replaying
from regbisect.domain.events import Activity, Trying
from regbisect.domain.history import USUAL_FOLDER
from regbisect.domain.launch import Outcome, completed
from regbisect.domain.messages import Message
from regbisect.domain.records import Diagnosed, Plan
from regbisect.domain.result import Advice, Diagnosis
from regbisect.domain.target import TargetId
from regbisect.errors import InputError
from regbisect.findings import logged, symptoms, verdicts
from regbisect.findings.caveats import leaves_gpu_unused
from regbisect.findings.symptoms import Examination, Symptom
from regbisect.jobs.job import Job
from regbisect.jobs.steps.remedies.advice import Remedy, check
from regbisect.jobs.storage.histories import HistoryFolder
from regbisect.search.budget import BRIEF
from regbisect.search.survey import is_checked
from regbisect.search.trial import Ruling, Trial
from regbisect.servers import user_logs
from regbisect.stats import bars, work
from regbisect.stats.contrast import Contrast
from regbisect.stats.scale import Scale

_FIRST_LAUNCHES = 2  # A second launch is made only if the first failed.
_ROUNDS_FOR_A_COST = 4
_MOST_DOUBLINGS = 3
# These diagnoses are told even where their remedy is slower.
_CERTAIN = ("prompt_truncated", "layers_on_cpu", "cache_lost")
_BUILD_FACTS = ("backend", "CPU library", "layers on the GPU", "engine")


def read_logs(job: Job) -> None:
    """A look at the running server has read its log already. A live log also keeps growing."""
    is_own = any(target.revision.name == AS_INSTALLED for target in job.journal.planned)
    is_read = job.journal.result(Diagnosed, "logs") is not None
    profile, files = job.profile, [Path(name) for name in job.spec.launch.logs]
    if is_read or not (files or (is_own and not job.journal.result(Diagnosed, "live"))):
        return
    logs = []
    for file in files:
        job.tell(Activity("read", file.name))
        logs.append(logged.read(file.name, user_logs.blocks_of(file), profile))
    logs = logs or [logged.read("installed", installation.logged(profile), profile)]
    if files or logs[0].worked:
        job.record(logged.of_files(logs, profile))


def read_history(job: Job) -> None:
    """Only a history knows how the same build measured before a driver or the kernel changed."""
    history = HistoryFolder(Path(job.spec.launch.history or USUAL_FOLDER).expanduser())
    if job.spec.launch.history and not history.exists():
        raise InputError(f"{history.folder} is no history.", "`regbisect watch` makes one.")
    if history.exists() and (nights := history.nights()):
        job.record(Diagnosed("history", symptoms.of_a_history(nights)))


def launch_once(job: Job) -> None:
    trial = job.trial("versions", BRIEF)
    for (target,) in job.journal.plan.groups:
        for number in range(_FIRST_LAUNCHES):
            if completed(trial.sample(job.journal.plan.stage, number, [target])):
                break


def _examination(job: Job, target: TargetId, outcome: Outcome) -> Examination:
    journal = job.journal
    variables = job.lab.variables(journal.targets[target])
    requests, has_gpu = journal.workload(target).requests, bool(journal.start.machine.gpus)
    return Examination(outcome, requests, job.profile, variables, has_gpu)


def _symptoms(job: Job, target: TargetId) -> list[Symptom]:
    """A survey's work is not the user's, but any agent of theirs needs the cache as ours does."""
    outcome = job.journal.first_outcome(target)
    if not outcome:
        return []
    examination = _examination(job, target, outcome)
    if not job.spec.sweep.survey:
        return [*examination.of_the_traffic(), *examination.of_the_installation()]
    found = list(examination.lost_cache()) if _is_agent(job, target) else []
    is_first = target in job.journal.plan.groups[0]
    return [*found, *examination.of_the_installation()] if is_first else found


def _is_agent(job: Job, target: TargetId) -> bool:
    """How a test model uses the cache says nothing of the user's."""
    model = job.journal.workload(target).model
    return job.journal.kind_of_work(target) == "agent" and not (model and model.synthetic)


def _with_enough_context(job: Job, trial: Trial, own: TargetId, symptom: Symptom) -> Symptom:
    """The first guess goes by characters, and some text takes more tokens than that."""
    for _ in range(_MOST_DOUBLINGS):
        larger = job.journal.varied(own, symptom.changes)
        outcomes = completed(trial.sample(trial.stage("probe", larger), 0, [larger]))
        still = [
            one for outcome in outcomes for one in _examination(job, larger, outcome).truncation()
        ]
        if not still or still[0].changes == symptom.changes:
            break
        symptom = replace(symptom, changes=still[0].changes)
    return symptom


def examine(job: Job) -> None:
    groups, trial = job.journal.plan.groups, job.trial("diagnoses", BRIEF)
    if not groups or job.spec.launch.command:
        return
    targets = [group[-1] for group in groups]
    if job.spec.sweep.survey:
        agents = [target for target in targets if _is_agent(job, target)]
        targets = list(dict.fromkeys([targets[0], *agents]))
    found: list[Diagnosis] = []
    ruled_out: list[Diagnosis] = []
    for target in targets:
        variant = job.journal.targets[target].variant
        for symptom in _symptoms(job, target):
            # A job that stops early keeps these under a phase of their own, which no launch resets.
            so_far = (*found, replace(symptom.suspicion, variant=variant))
            job.record(Diagnosed("diagnoses so far", so_far, tuple(ruled_out)))
            diagnosis, stands = _tried(job, trial, target, symptom)
            diagnosis = replace(diagnosis, variant=variant)
            if stands:
                found.append(diagnosis)
                job.tell(diagnosis)
            else:
                ruled_out.append(diagnosis)
    job.record(Diagnosed(trial.phase, tuple(found), tuple(ruled_out)))


def _tried(job: Job, trial: Trial, own: TargetId, symptom: Symptom) -> tuple[Diagnosis, bool]:
    """Returns the diagnosis and whether it stands. One that is undecided stays a suspicion."""
    journal, suspicion = job.journal, symptom.suspicion
    if suspicion.code == "prompt_truncated" and symptom.changes:
        symptom = _with_enough_context(job, trial, own, symptom)
    remedied = journal.varied(own, symptom.changes)
    if symptom.requests:
        remedied = replaying(journal, remedied, symptom.requests)
    if remedied == own:
        return suspicion, True
    job.tell(Trying(suspicion))
    metric = journal.workload(own).metric(symptom.metric)
    scale = Scale.fit(metric, job.spec.verdicts.margin, [], symptom.judged)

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
    diagnosis = _measured(job, suspicion, ruling)
    if suspicion.code == "cache_lost":
        diagnosis = replace(diagnosis, seen=diagnosis.seen | _tokens_read(contrast))
    if symptom.changes:
        diagnosis = replace(diagnosis, remedy=_advice(job, trial, own, symptom, ruling))
    if suspicion.code == "prompt_truncated":
        gained = _tokens_gained(contrast)
        return replace(diagnosis, seen=diagnosis.seen | gained), bool(gained)
    if ruling.answer == "unsure":
        return replace(diagnosis, measured=False, ratio=None), True
    return diagnosis, ruling.answer == "above" or suspicion.code in _CERTAIN


def _advice(job: Job, trial: Trial, own: TargetId, symptom: Symptom, ruling: Ruling) -> Advice:
    journal = job.journal
    words = tuple(word for change in symptom.changes for word in change.words)
    untold = Advice("set", journal.targets[own].name, words)
    remedy = Remedy.measured(job, untold, own, ruling.contrast.swapped())
    advised = remedy.advice
    if ruling.answer == "above" and symptom.suspicion.code != "prompt_truncated":
        changed = replace(remedy, target=journal.varied(own, symptom.changes))
        advised = check(job, trial, changed, on=()) or advised
    # The diagnosis itself tells what becomes of its metric.
    metric = ruling.contrast.scale.metric.name
    costs = tuple(row for row in advised.costs if row.metric != metric or symptom.judged)
    return replace(advised, comparison=None, costs=costs)


def _measured(job: Job, suspicion: Diagnosis, ruling: Ruling) -> Diagnosis:
    ratio = float(f"{math.exp(ruling.contrast.estimate):.3g}")
    row = verdicts.row(job.journal, ruling.contrast)
    return replace(suspicion, measured=True, ratio=ratio, comparison=row)


def _tokens_gained(contrast: Contrast) -> dict[str, int]:
    """Returns nothing unless the remedy lets the model read more of the prompts."""
    remedied, own = (completed(side.values())[0] for side in (contrast.before, contrast.after))
    pairs = zip(own.timings, remedied.timings, strict=False)
    counts = [(cut.prompt_tokens or 0, whole.prompt_tokens or 0) for cut, whole in pairs]
    shorter = [(kept, whole) for kept, whole in counts if kept < whole]
    cut = [pair for pair in shorter if work.differs("prompt_tokens", *pair)]
    if not cut:
        return {}
    kept, whole = max(cut, key=lambda pair: pair[1] - pair[0])
    return {"requests": len(cut), "kept": kept, "tokens": whole}


def _tokens_read(contrast: Contrast) -> dict[str, int]:
    """Counts the judged prompt's uncached tokens on both sides, if both report them."""
    read = {}
    for name, side in {"read": contrast.after, "read_with_remedy": contrast.before}.items():
        timings = completed(side.values())[0].timings
        *_, last = (timing for timing in timings if timing.request == contrast.scale.request)
        if not last.prompt_tokens or last.cached_tokens is None:
            return {}
        read[name] = last.prompt_tokens - last.cached_tokens
    return read


def _moved_to_the_gpu(contrast: Contrast) -> bool:
    outcomes = completed(contrast.before.values())
    return any(not leaves_gpu_unused(one.values, one.facts, one.gauges) for one in outcomes)


def hold_against_fresh_copy(job: Job) -> None:
    plan = job.journal.plans.get("install")
    if plan and job.journal.first_outcome(plan.groups[0][1]):
        job.record(_against_a_fresh_copy(job, job.trial("install", BRIEF), plan))


def _against_a_fresh_copy(job: Job, trial: Trial, plan: Plan) -> Diagnosed:
    journal, (fresh, own) = job.journal, plan.groups[0]
    suspicion = Diagnosis("install_differs", "binary")
    job.tell(Trying(suspicion))
    ends = trial.settle(plan.stage, job.rules(own), is_checked)
    relative = [contrast for contrast in ends.overall if contrast.scale.relative]
    if not relative:
        obtained = job.lab.supply.obtain(journal.targets[fresh])
        reason = job.lab.failures.get(fresh) or obtained.failure
        job.tell(Message("no_fresh_copy", errors=(reason or "the two gave no common metric",)))
        return Diagnosed(trial.phase, ())
    worst = max(relative, key=lambda contrast: (contrast.verdict == "worse", contrast.estimate))
    answer = bars.gain_of(worst.scale).answer(worst)
    diagnosis = _measured(job, suspicion, Ruling(answer, plan.stage, worst))
    if answer != "above":
        return Diagnosed(trial.phase, (), (diagnosis,))
    theirs, ours = (completed(side.values())[0].facts for side in (worst.before, worst.after))
    for fact in reversed(_BUILD_FACTS):
        if theirs.get(fact) != ours.get(fact):
            values = theirs.get(fact, "none"), ours.get(fact, "none")
            diagnosis = replace(diagnosis, cause=fact, values=values)
    remedy = Advice("reinstall", journal.targets[fresh].name)
    return Diagnosed(trial.phase, (replace(diagnosis, remedy=remedy),))
