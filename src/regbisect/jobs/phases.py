"""The phases of a job. Each measures what it needs, and records its result."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from regbisect import axes
from regbisect.domain.caveats import Caveat
from regbisect.domain.events import Event, RoundDone
from regbisect.domain.journal import Blame, Journal, Line, PhaseResult, RevertTrial
from regbisect.domain.launch import Stage
from regbisect.domain.metrics import GPU_ONSET
from regbisect.domain.spec import Kind
from regbisect.findings import verdicts
from regbisect.jobs.lab import JournalledLab
from regbisect.search import bisection
from regbisect.search.line import Step
from regbisect.search.rounds import BISECT_BUDGET, RUN_BUDGET, Budget, Rounds
from regbisect.stats.assess import Assessment, Contrast, Rules


@dataclass(frozen=True)
class Phases:
    journal: Journal
    lab: JournalledLab
    tell: Callable[[Event], None]

    def run(self, kind: Kind) -> None:
        if kind == "run":
            thorough = self.journal.start.spec.verdicts.check
            self.compare(RUN_BUDGET, lambda group: group.settled(thorough=thorough))
        elif kind == "judge":
            self.compare(BISECT_BUDGET, _sides_are_known)
        elif ends := self.check_ends():
            self.prove(self.search(ends))

    def compare(self, budget: Budget, settled: Callable[[Assessment], bool]) -> None:
        plan = self.journal.plan
        rounds = self._rounds(plan.stage.phase, budget)
        rounds.compare(plan.stage, verdicts.rules(self.journal, plan), settled)
        self._record(verdicts.compared(self.journal, plan))

    def check_ends(self) -> Contrast | None:
        """The change to search for, if the ends show one."""
        journal, plan, spec = self.journal, self.journal.plan, self.journal.start.spec
        workload, fix = journal.workload(plan.groups[0][0]), spec.search.find_fix
        rounds = self._rounds(plan.stage.phase)

        def on(primary: tuple[str, ...]) -> Assessment:
            earlier = journal.start.earlier.steps if journal.start.earlier else ()
            same = (
                step
                for step in earlier
                if (step.target, step.metric) == (spec.sources.bad, *primary)
            )
            expected = next((step.size for step in same), 0)
            rules = replace(Rules.of(spec.verdicts, workload), primary=primary)
            return bisection.check_ends(rounds, plan.stage, rules, fix=fix, expected=expected)

        ends = on(workload.primary)
        runnable = all(map(self.lab.testable, plan.stage.between))
        if workload.primary == (GPU_ONSET,) and runnable and not ends.overall:
            self.tell(Caveat("gpu_metric_lost"))
            journal.append(replace(workload, primary=("ttft",)))
            ends = on(("ttft",))
        self._record(verdicts.compared(journal, plan))
        return bisection.lead(ends, fix=fix)

    def search(self, ends: Contrast) -> dict[Blame, Step]:
        journal, old = self.journal, self.journal.targets[ends.old]
        source = self.lab.supply.source(old.revision.source)
        names, spec = journal.of(Line)[0].revisions, journal.start.spec.search
        axis = axes.of(source.name)(names, source, old.configuration, spec, journal, self.tell)
        blamed, scale = {}, ends.scale
        for step in bisection.bisect(self._rounds("search"), axis, ends, old.revision.label):
            suspects = range(step.gap[0] + 1, step.gap[1] + 1)
            for position in suspects[:50]:
                step.axis.target(position)  # so that the report can describe it
            names = tuple(step.axis.names[position] for position in suspects)
            blame = Blame(step.stage, names, scale.metric.name, scale.request, step.proof.alpha)
            journal.append_once(Line(tuple(step.axis.names)))
            journal.append_once(blame)
            blamed[blame] = step
        self._record(verdicts.searched(journal, "search", [*blamed]))
        return blamed

    def prove(self, blamed: dict[Blame, Step]) -> None:
        journal, spec, rounds = self.journal, self.journal.start.spec, self._rounds("proof")
        old, new = journal.plan.groups[0]
        for blame, step in blamed.items():
            wanted = spec.search.revert_proof and step.is_single
            if reverted := wanted and step.axis.without(step.gap[1], new):
                stage = rounds.stage("revert", new, reverted, old)
                journal.append_once(RevertTrial(stage, blame))
                rules = Rules.of(spec.verdicts, journal.workload(new))
                rules = replace(rules, primary=(blame.metric,), request=blame.request)
                bisection.prove(rounds, stage, step, rules)
        self._record(verdicts.proved(journal, "proof"))

    def _rounds(self, phase: str, default: Budget = BISECT_BUDGET) -> Rounds:
        spec = self.journal.start.spec.verdicts
        budget = Budget(spec.max_rounds or default.rounds, spec.max_time or default.seconds)
        return Rounds(self.lab, phase, budget, spec.seed, self.tell, self._watch)

    def _watch(self, stage: Stage, rounds: int, left: float, standing: list[Contrast]) -> None:
        standing.sort(key=lambda pair: (not pair.changed, -abs(pair.estimate) / pair.scale.margin))
        rows = (
            (self.journal.targets[pair.new], verdicts.row(self.journal, pair)) for pair in standing
        )
        self.tell(RoundDone(stage.kind, rounds, left, next(rows, None)))

    def _record(self, result: PhaseResult) -> None:
        if self.journal.results.get(result.phase) != result:
            self.journal.append(result)


def _sides_are_known(group: Assessment) -> bool:
    still_open = any(pair.open for pair in group.neighbours + group.overall)
    return bool(bisection.lead(group, fix=False)) or not still_open
