"""Each kind of job, from top to bottom."""

from functools import partial

from regbisect.domain.records import Watched
from regbisect.jobs.job import Job
from regbisect.jobs.steps import (
    answers,
    compare,
    diagnoses,
    inside,
    locate,
    others,
    survey,
    suspects,
)
from regbisect.jobs.steps.explain import functions, hunks, kernels, requests
from regbisect.jobs.steps.night import Tonight
from regbisect.jobs.steps.remedies import advice, releases, settings
from regbisect.search import until
from regbisect.search.budget import BRIEF, COMPARING, SEARCHING


def run(job: Job) -> None:
    answers.compare_if_asked(job)
    has_failed_its_gate = job.spec.verdicts.check and answers.differ(job)
    if not has_failed_its_gate:
        compare.versions(job)
    if answers.look_different(job):
        answers.compare(job)
    compare.check_look_alike(job)


def investigate(job: Job) -> None:
    job.ask("work")
    slowdown = survey.find_slow_work(job)
    replies_differ = answers.look_different(job)
    job.answer("work")
    answers.compare_if_asked(job)
    if not slowdown:
        if replies_differ:
            answers.compare(job)
        diagnoses.examine(job)
        releases.look_for_much_faster(job)
        compare.check_look_alike(job)
        return

    release = locate.release(job, slowdown)
    upgrades = releases.newer(job, slowdown)
    if job.journal.is_frugal:  # The launches so far may have checked these, and settings take long.
        advised = advice.give(job, release, upgrades)
        advised = advice.add(job, "settings", advised, settings.workarounds(job, release))
    else:
        advised = advice.give(job, release, [*upgrades, *settings.workarounds(job, release)])
    diagnoses.examine(job)

    job.ask("commit")
    inside.descend(job, release, "inside search")
    if pin := releases.pin(job, release):
        advice.add(job, "pins", advised, [pin])
    if release.finding:
        job.record(functions.explain(job, release.finding, BRIEF))
    if not release.axis.is_built_here:
        suspects.rank(job, release.narrowest)
        job.answer("suspects")
    commit = locate.commit(job, release)
    others.attribute(job, release, (commit or release).steps)
    if commit:
        inside.descend(job, commit, "inside commits")
        job.answer("commit")
    if commit and commit.finding:
        job.record(functions.explain(job, commit.finding, BRIEF))

    finding = (commit or release).finding
    if finding and job.spec.search.builds:
        if not job.journal.is_frugal:
            job.record(requests.explain(job, finding, BRIEF))
        job.record(hunks.explain(job, finding))
    compare.check_look_alike(job)


def bisect(job: Job) -> None:
    answers.compare_if_asked(job, as_ends=True)
    # Other answers come before any change in speed.
    plan = job.journal.plans["answers"] if answers.differ(job) else job.journal.plan
    axis = locate.planned_axis(job, plan)
    change = locate.change_between_ends(job, plan, axis, "ends")
    # A search for a slowdown claims no gain, so it needs no test of the answers.
    if answers.look_different(job) and (not change or job.spec.search.find_fix):
        answers.compare(job, as_ends=True)
    if change and axis:
        suspects.rank_if_builds_are_slow(job, change, axis)
        search = locate.revisions(job, plan, change, axis, "search")
        others.attribute(job, search, search.steps)
        inside.descend(job, search, "inside search")
    elif change:
        job.record(locate.guilty_settings(job, plan, change))
    compare.check_look_alike(job)


def diagnose(job: Job) -> None:
    diagnoses.read_logs(job)
    diagnoses.read_history(job)
    diagnoses.launch_once(job)
    diagnoses.examine(job)
    diagnoses.hold_against_fresh_copy(job)


def explain(job: Job) -> None:
    finding, only = compare.finding(job), job.spec.search.only
    wanted = only or ("functions", "kernels", "requests", "hunks")
    if finding and "functions" in wanted:
        job.record(functions.explain(job, finding, COMPARING))
    # One kernel may have risen as another fell, so whoever asks for them needs no finding.
    if "kernels" in only or (finding and not only and kernels.can_be_traced(job)):
        job.record(kernels.explain(job, finding))
    if finding and "requests" in wanted:
        job.record(requests.explain(job, finding, COMPARING))
    if finding and "hunks" in wanted:
        job.record(hunks.explain(job, finding))
    compare.check_look_alike(job)


def verify(job: Job) -> None:
    job.record(compare.claim(job))
    compare.check_look_alike(job)


def judge(job: Job) -> None:
    compare.table(
        job, partial(job.trial("versions", SEARCHING).settle_all, until=until.sides_known)
    )


def watch(job: Job) -> None:
    if not job.journal.plan.groups:  # Nothing is new.
        return
    tonight = Tonight(job)
    if not tonight.head_works():
        job.record(Watched("night", tonight.failed()))
        return
    for scale in tonight.deciding:
        tonight.follow(scale)
    tonight.follow_answers()
    job.record(Watched("night", tonight.concluded()))


BY_NAME = {
    kind.__name__: kind
    for kind in (run, investigate, bisect, diagnose, explain, verify, judge, watch)
}
