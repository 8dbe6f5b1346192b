"""The phases that jobs are made of. Each measures what it needs, and records its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from regbisect import axes
from regbisect.domain import settings
from regbisect.domain.caveats import Caveat
from regbisect.domain.events import Confirmed, Event, Forecast, RoundDone
from regbisect.domain.journal import (
    Blame,
    Descended,
    Extended,
    Journal,
    Line,
    PhaseResult,
    Plan,
    RevertTrial,
    Verified,
)
from regbisect.domain.launch import Launch, Stage, completed
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.spec import Kind
from regbisect.domain.target import TargetId
from regbisect.findings import verdicts
from regbisect.jobs.inside import Descent
from regbisect.jobs.lab import JournalledLab
from regbisect.search import bisection, claims
from regbisect.search.axis import Axis
from regbisect.search.line import Step
from regbisect.search.minimise import Minimiser
from regbisect.search.rounds import BISECT_BUDGET, RUN_BUDGET, Budget, Rounds
from regbisect.stats.assess import Assessment, Rules
from regbisect.stats.contrast import Contrast


@dataclass(frozen=True)
class Phases:
    journal: Journal
    lab: JournalledLab
    tell: Callable[[Event], None]

    def run(self, kind: Kind) -> None:
        journal = self.journal
        if kind == "run":
            thorough = journal.start.spec.verdicts.check
            self.compare(RUN_BUDGET, lambda group: group.settled(thorough=thorough))
        elif kind == "judge":
            self.compare(BISECT_BUDGET, _sides_are_known)
        elif kind == "verify":
            self.verify()
        elif journal.of(Line):
            self.bisect("search", journal.plan, journal.of(Line)[0].revisions)
        elif ends := self.check_ends(journal.plan):
            self.search_settings(ends)

    def bisect(
        self, phase: str, plan: Plan, names: Sequence[str], following: Contrast | None = None
    ) -> list[Step] | None:
        """None if the ends do not differ."""
        journal, old = self.journal, self.journal.targets[plan.groups[0][0]]
        source, spec = self.lab.supply.source(old.revision.source), journal.start.spec.search
        axis = axes.of(source.name)(names, source, old.configuration, spec, journal, self.tell)
        self.lab.expect(plan.groups[0])
        if self.lab.builders > 2:
            axis.order_ahead(self.lab, np.append(0, axis.prior()[1:]), self.lab.builders - 2)
        ends = self.check_ends(plan, following)
        return self.search(phase, plan, ends, axis) if ends else None

    def compare(self, budget: Budget, settled: Callable[[Assessment], bool]) -> list[Assessment]:
        plan = self.journal.plan
        rounds = self.rounds(plan.stage.phase, budget)
        groups = rounds.compare(plan.stage, verdicts.rules(self.journal, plan), settled)
        if self._fall_back():
            groups = rounds.compare(plan.stage, verdicts.rules(self.journal, plan), settled)
        self.record(verdicts.compared(self.journal, plan))
        return groups

    def verify(self) -> None:
        claim = self.journal.start.claim
        assert claim
        (measured,) = self.compare(BISECT_BUDGET, partial(claims.settled, claim=claim.comparison))
        self.record(Verified("verification", claims.answer(measured, claim.comparison)))

    def check_ends(self, plan: Plan, following: Contrast | None = None) -> Contrast | None:
        """The change to search for, if the ends show one."""
        journal, spec = self.journal, self.journal.start.spec
        workload, fix = journal.workload(plan.groups[0][0]), spec.search.find_fix
        rounds, rules = self.rounds(plan.stage.phase), Rules.of(spec.verdicts, workload)

        def on(primary: tuple[str, ...]) -> Assessment:
            earlier = journal.start.earlier.steps if journal.start.earlier else ()
            same = [
                step
                for step in earlier
                if (step.target, step.metric) == (spec.sources.bad, *primary)
            ]
            same += [journal.start.claim.comparison] if journal.start.claim else []
            expected = next((step.size for step in same if not step.intermittent), 0)
            if (
                following
                and (following.scale.metric.name,) == primary
                and not following.intermittent
            ):
                expected = abs(following.estimate)
            return bisection.check_ends(
                rounds, plan.stage, replace(rules, primary=primary), fix=fix, expected=expected
            )

        if following:
            rules = replace(
                rules, primary=(following.scale.metric.name,), request=following.scale.request
            )
        ends = on(rules.primary)
        runnable = all(map(self.lab.testable, plan.stage.between))
        if rules.primary == (GPU_ONSET,) and runnable and not ends.overall:
            self.tell(Caveat("gpu_metric_lost"))
            journal.append(replace(workload, primary=("ttft",)))
            ends = on(("ttft",))
        if self._fall_back():
            ends = on(("latency",))
        self.record(verdicts.compared(journal, plan))
        return bisection.lead(ends, fix=fix)

    def search(self, phase: str, plan: Plan, ends: Contrast, axis: Axis) -> list[Step]:
        """A revert proof is part of the search, since one that fails sends the search on."""
        journal, old = self.journal, self.journal.targets[ends.old]
        spec = journal.start.spec.search
        steps = bisection.bisect(
            self.rounds(phase),
            axis,
            ends,
            old_label=old.revision.label,
            thorough=bool(journal.of(Extended)),
            spare_seconds=bisection.SPARE_SECONDS * spec.revert_proof,
            found=partial(self._announce, plan),
            revert_helps=partial(self._prove, plan, ends),
        )
        self.record(verdicts.searched(journal, phase, [self.blame(plan, step) for step in steps]))
        self.record(verdicts.proved(journal, "proof"))
        self.descend(phase, steps)
        return steps

    def descend(self, phase: str, steps: Sequence[Step]) -> None:
        rounds = self.rounds(f"inside {phase}")
        found = {
            step.proof.new: Descent(self.lab, rounds, step.proof).inside()
            for step in steps
            if step.is_single
        }
        if insides := {target: inside for target, inside in found.items() if inside}:
            self.record(Descended(rounds.phase, insides))

    def search_settings(self, ends: Contrast) -> None:
        old, new = self.journal.targets[ends.old], self.journal.targets[ends.new]
        changes, scale = (
            settings.differences(old.configuration, new.configuration),
            bisection.followed(ends),
        )

        def target(subset: frozenset[int]) -> TargetId:
            return (
                new.id
                if len(subset) == len(changes)
                else self.lab.varied(old.id, [changes[at] for at in sorted(subset)])
            )

        found, blames = (
            Minimiser(
                self.rounds("search"), target, [1] * len(changes), scale, abs(ends.estimate)
            ).smallest(),
            [],
        )
        if found:
            words = tuple(word for at in sorted(found.subset) for word in changes[at].words)
            blames = [
                Blame(
                    found.stage,
                    (new.revision.name,),
                    scale.metric.name,
                    scale.request,
                    found.proof.alpha,
                    scale.batch,
                    settings=words,
                )
            ]
            self.journal.append_once(blames[0])
        if not (found and found.is_smallest):
            self.tell(Caveat("not_smallest" if found else "no_subset", terms=("settings",)))
        self.record(verdicts.searched(self.journal, "search", blames))

    def blame(self, plan: Plan, step: Step) -> Blame:
        suspects, scale = range(step.gap[0] + 1, step.gap[1] + 1), step.proof.scale
        for position in suspects[:50]:
            step.axis.target(position)  # so that the report can describe it
        self.journal.append_once(Line(tuple(step.axis.names)))
        names, position = (
            tuple(step.axis.names[at] for at in suspects),
            self.journal.of(Plan).index(plan),
        )
        return Blame(
            step.stage,
            names,
            scale.metric.name,
            scale.request,
            step.proof.alpha,
            scale.batch,
            position,
        )

    def rounds(self, phase: str, default: Budget = BISECT_BUDGET) -> Rounds:
        budget, seed = default.limited(*self.journal.limits), self.journal.start.spec.verdicts.seed
        return Rounds(self.lab, phase, budget, seed, self.tell, self._watch)

    def record(self, result: PhaseResult) -> None:
        if self.journal.results.get(result.phase) != result:
            self.journal.append(result)

    def _prove(self, plan: Plan, ends: Contrast, step: Step) -> bool | None:
        journal, spec, rounds = self.journal, self.journal.start.spec, self.rounds("proof")
        old, new, blame = ends.old, ends.new, self.blame(plan, step)
        if not (spec.search.revert_proof and step.axis.is_built_here):
            return None
        if not (reverted := step.axis.without(step.gap[1], new)):
            labels = step.axis.label(step.gap[1]), journal.targets[new].revision.label
            self.tell(Caveat("revert_conflict", labels, about=blame.candidates[-1]))
            return None
        journal.append_once(RevertTrial(stage := rounds.stage("revert", new, reverted, old), blame))
        rules = Rules.of(spec.verdicts, journal.workload(new))
        rules = replace(rules, primary=(blame.metric,), request=blame.request)
        return bisection.prove(rounds, stage, step, rules)

    def _fall_back(self) -> bool:
        """Where the replies give none of the metrics that we chose, their latency decides."""
        journal, changed = self.journal, False
        for workload in (
            [] if journal.start.spec.verdicts.metrics else [*journal.workloads.values()]
        ):
            own = (one for one in journal.of(Launch) if journal.workload(one.target) is workload)
            seen = {name for outcome in completed(own) for name in outcome.values}
            if (
                "latency" in seen
                and workload.scenario
                and not (workload.scenario.metrics or seen & {*workload.primary})
            ):
                self.tell(Caveat("fell_back", workload.primary))
                journal.append(replace(workload, primary=("latency",)))
                changed = True
        return changed

    def _announce(self, plan: Plan, step: Step) -> None:
        if self.journal.append_once(blame := self.blame(plan, step)):
            (culprit,) = verdicts.searched(self.journal, "search", [blame]).culprits
            self.tell(Confirmed(self.journal.targets[step.proof.new], culprit))

    def _watch(
        self, stage: Stage, done: int, seconds: float, most: int, standing: list[Contrast]
    ) -> None:
        if done < len(self.journal.rounds(stage, standing[0].new) if standing else ()):
            return  # a resumed job is retracing its steps
        standing.sort(key=lambda pair: (not pair.changed, -abs(pair.estimate) / pair.scale.margin))
        rows = (
            (self.journal.targets[pair.new], verdicts.row(self.journal, pair)) for pair in standing
        )
        self.tell(RoundDone(stage.kind, done, seconds * (most - done), next(rows, None)))
        if done == 1 < most and stage == self.journal.plan.stage:
            self.tell(Forecast(seconds))


def _sides_are_known(group: Assessment) -> bool:
    still_open = any(pair.open for pair in group.neighbours + group.overall)
    at_the_end = {
        pair.scale
        for pair in group.overall
        if (pair.new, pair.verdict) == (group.targets[-1], "worse")
    }
    steps = (step.scale for step in group.steps if step.verdict == "worse")
    return any(scale.request or scale in at_the_end for scale in steps) or not still_open
