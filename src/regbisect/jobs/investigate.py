"""From "it got slower" to what to do: the work, the release, a cure, a setting and the commit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from regbisect import findings
from regbisect.artifacts.sources import versions
from regbisect.artifacts.sources.pypi import PyPI
from regbisect.artifacts.sources.versions import Span
from regbisect.axes.commits import Commits
from regbisect.axes.releases import Releases
from regbisect.domain.caveats import Caveat
from regbisect.domain.events import Answered, Question
from regbisect.domain.journal import Cleared, HeldBack, Journal, Line, Mended, Plan
from regbisect.domain.launch import Stage
from regbisect.domain.metrics import LOST
from regbisect.domain.result import Advice, Comparison
from regbisect.domain.target import Target
from regbisect.errors import InputError, MachineError
from regbisect.findings import advice, verdicts
from regbisect.jobs import workarounds
from regbisect.jobs.phases import Phases
from regbisect.search import bisection, survey
from regbisect.search.line import Step
from regbisect.search.remedy import Answer, Remedies
from regbisect.search.rounds import BISECT_BUDGET, RUN_BUDGET
from regbisect.servers.profile import Profile
from regbisect.stats.contrast import Contrast

_MOST_BROKEN = 3  # of the newest releases


@dataclass(frozen=True)
class Investigator:
    phases: Phases
    profile: Profile

    @property
    def journal(self) -> Journal:
        return self.phases.journal

    def run(self) -> Step | None:
        """Returns the commit's step, or else the release's."""
        suspects = self._work()
        self._answer("work")
        if not suspects:
            return None
        ends, *others = suspects
        step = self._release(ends)
        self._answer("release")
        if self.journal.targets[ends.old].revision.source != "local":
            self._mended(ends, others)
            self._answer("mended")
        if step:
            self._hold_back(ends, step)
        if self.journal.workload(ends.old).scenario:
            workarounds.search(
                self.phases, self.profile, ends, step.proof.old if step else ends.old
            )
            self._answer("setting")
        if self.journal.start.spec.sources.repo and (
            commit := self._commit(step.proof if step else ends)
        ):
            self._answer("commit")
            return commit
        return step

    def _work(self) -> list[Contrast]:
        """The slowdown to follow, and then any other work that looked slower.

        A kind of work that was dropped gets its rounds if the lead comes to nothing.
        """
        budget = RUN_BUDGET if self.journal.plan.groups[1:] else replace(BISECT_BUDGET, rounds=60)
        for drops in (True, False):
            groups = self.phases.compare(budget, (race := survey.Race(drops=drops)).settled)
            if leads := [*filter(None, (bisection.lead(group, fix=False) for group in groups))]:
                lead = max(
                    leads, key=lambda pair: (pair.scale.metric.name != LOST, survey.harm(pair))
                )
                return [lead, *survey.runners_up(groups, lead)]
            if not race.has_dropped:
                break
        measured = [group for group in groups if group.overall]
        works = self.phases.lab.testable
        has_broken = any(works(old) and not works(new) for old, new in self.journal.plan.groups)
        if measured and not has_broken and all(map(survey.is_clear, measured)):
            self.phases.record(Cleared("clearance"))
        return []

    def _release(self, ends: Contrast) -> Step | None:
        """The earliest of the large steps."""
        plan, axis = self.journal.plan, self._axis(ends, self.journal.of(Line)[0].revisions)
        if len(axis.names) > 2:
            steps = self.phases.search("search", plan, ends, axis)
        else:
            steps = [Step(axis, (0, 1), plan.stage, ends)]
            self.journal.append_once(
                blame := replace(self.phases.blame(plan, steps[0]), sides=(ends.old, ends.new))
            )
            self.phases.record(verdicts.searched(self.journal, "search", [blame]))
            self.phases.descend("search", steps)
        largest = max((step.proof.estimate for step in steps), default=0)
        large = (step for step in steps if step.proof.estimate >= advice.LARGE * largest)
        return min(large, key=lambda step: step.gap, default=None)

    def _mended(self, ends: Contrast, others: Sequence[Contrast]) -> None:
        journal, bad = self.journal, self.journal.targets[ends.new].revision.name
        if not (later := self._later(ends)):
            is_newest = bad in self.phases.lab.supply.source(journal.start.source).dates()
            self.phases.record(
                Mended(
                    "newest",
                    "no" if is_newest else "unsure",
                    verdicts.row(journal, ends) if is_newest else None,
                )
            )
            return
        axis = self._axis(ends, later)
        remedies = Remedies(
            replace(self.phases.rounds("newest", RUN_BUDGET), tell=lambda event: None),
            bisection.followed(ends),
            ends.estimate,
            ends.old,
        )
        answer: Answer = "unsure"
        for position in range(len(later) - 1, 0, -1)[:_MOST_BROKEN]:
            answer, trial = remedies.is_good(axis.target(position))
            if len(trial.contrast.differences):
                break
        newest = verdicts.row(journal, trial.contrast) if len(trial.contrast.differences) else None
        if answer == "no" and position < len(later) - 1:
            answer = "unsure"  # of the newest, which did not run
        cures = [trial] if answer == "yes" else []
        for promising in () if cures else remedies.promising(axis):
            found, trial = remedies.is_good(axis.target(position := promising))
            if cures := [trial] * (found == "yes"):
                break
        cures[:0] = filter(None, [remedies.first_good(axis, position) if cures else None])
        upgrades = tuple(
            Advice(
                "upgrade",
                journal.targets[cure.contrast.new].revision.name,
                comparison=verdicts.row(journal, cure.contrast),
                costs=(
                    *advice.costs(journal, cure.stage),
                    *self._still_slower(journal.targets[cure.contrast.new], others, remedies),
                ),
            )
            for cure in cures
        )
        self.phases.record(Mended("newest", answer, newest, upgrades))

    def _hold_back(self, ends: Contrast, step: Step) -> None:
        journal, slow = self.journal, self.journal.targets[ends.new]
        source = self.phases.lab.supply.source(slow.revision.source)
        if not (
            isinstance(source, PyPI) and (inside := advice.insides(journal).get(step.proof.new))
        ):
            return
        release, packages = slow.revision, {inside.name: inside.previous}
        words = f"+{inside.name}-{inside.previous}"
        held = journal.identify(
            replace(
                release,
                name=release.name + words,
                label=release.label + words,
                is_trial=True,
                is_resolved=True,
            ),
            slow.configuration,
            pins={source.package: release.name, **packages},
        )
        rounds = replace(self.phases.rounds("packages", RUN_BUDGET), tell=lambda event: None)
        answer, trial = Remedies(rounds, bisection.followed(ends), ends.estimate, ends.old).is_good(
            held
        )
        advised = []
        if answer == "yes":
            row, costs = verdicts.row(journal, trial.contrast), advice.costs(journal, trial.stage)
            advised = [Advice("pin", release.name, comparison=row, costs=costs, packages=packages)]
        self.phases.record(HeldBack("packages", tuple(advised)))

    def _still_slower(
        self, cure: Target, others: Sequence[Contrast], remedies: Remedies
    ) -> Iterator[Comparison]:
        journal = self.journal
        for other in others:
            own = replace(remedies, scale=other.scale, size=other.estimate, baseline=other.old)
            setup = journal.targets[other.old].configuration
            _, trial = own.is_good(journal.identify(cure.revision, setup))
            if trial.contrast.verdict == "worse":
                yield verdicts.row(journal, trial.contrast, primary=False)

    def _later(self, ends: Contrast) -> tuple[str, ...]:
        """The new end and the releases after it, as they were when the job first looked."""
        bad = self.journal.targets[ends.new].revision.name
        if known := [
            line.revisions for line in self.journal.of(Line)[1:] if line.revisions[0] == bad
        ]:
            return known[0]
        offered = versions.stable(self.phases.lab.supply.source(self.journal.start.source).dates())
        later = [
            one
            for one in offered
            if versions.comparable(one, bad) and versions.order(one) > versions.order(bad)
        ]
        if not later or self.journal.targets[ends.new].revision.commit == bad:
            return ()
        self.journal.append(Line((bad, *later)))
        return bad, *later

    def _commit(self, step: Contrast) -> Step | None:
        journal, builds = self.journal, self.phases.lab.supply.source("git")
        old, new = journal.targets[step.old], journal.targets[step.new]
        try:
            tagged = builds.resolve(
                tuple(Span(one.revision.name, one.revision.name) for one in (old, new))
            )
            # By their SHAs, since the releases go by these names.
            span = Span(str(tagged[0].commit), str(tagged[1].commit))
            revisions, names, caveats = Commits.survey(builds, (span,), journal.start.spec.search)
            builds.check([] if journal.start.spec.launch.cluster else [revisions[0], revisions[-1]])
        except (InputError, MachineError) as error:
            self.phases.tell(Caveat("no_commit", errors=(f"{error.cause} {error.next_step}",)))
            return None
        for caveat in caveats:
            self.phases.tell(caveat)
        first, *_, last = (journal.identify(revision, old.configuration) for revision in revisions)
        journal.append_once(plan := Plan(Stage("builds", "ends", (first, last)), ((first, last),)))
        if (steps := self.phases.bisect("commits", plan, names, step)) is None:
            self.phases.tell(Caveat("not_in_builds", (old.revision.label, new.revision.label)))
        return max(steps or (), key=lambda one: one.proof.estimate, default=None)

    def _axis(self, ends: Contrast, names: tuple[str, ...]) -> Releases:
        journal, old = self.journal, self.journal.targets[ends.old]
        source = self.phases.lab.supply.source(old.revision.source)
        return Releases(
            names, source, old.configuration, journal.start.spec.search, journal, self.phases.tell
        )

    def _answer(self, question: Question) -> None:
        self.phases.tell(Answered(question, findings.of(self.journal).result))
