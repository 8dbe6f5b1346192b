"""Builds the new end without the culprit, and measures it beside both ends."""

from dataclasses import replace

from regbisect.domain.launch import Arm
from regbisect.domain.records import RevertTrial
from regbisect.domain.target import REVERT, Target, short
from regbisect.domain.text import code
from regbisect.sources.git.tree import WorkTree
from regbisect.stats.assess import Assessment, Contrast, Rules
from regbisect.stats.evidence import exceeds
from regbisect.stats.hunt import stage_name
from regbisect.stats.rounds import Referee
from regbisect.workflows.lab import JournalledLab


def prove(
    step: Contrast, old: Arm, new: Arm, tree: WorkTree, lab: JournalledLab, referee: Referee
) -> None:
    previous, culprit, end = (lab.commit(arm) for arm in (step.old, step.new, new))
    culprit_label, end_label = short(culprit), lab.label(new.target)
    commit = tree.revert(culprit, previous, end)
    if commit is None:
        conflict = f"{code(culprit_label)} does not revert cleanly on {code(end_label)}"
        lab.note("revert_conflict", f"No revert proof: {conflict}.")
        return
    reverted = Arm(f"{new.target}{REVERT}{culprit}", new.variant)
    lab.introduce(Target(reverted.target, f"{end_label}{REVERT}{culprit_label}", commit))
    arms, stage = (new, reverted, old), stage_name("revert", new, reverted)
    lab.journal.state(RevertTrial(step.new.target, arms, stage))

    def settled(trial: Assessment) -> bool:
        if len(trial.overall) < 2:
            return not lab.testable(reverted)
        gain, whole = trial.overall
        useless = exceeds(step.gauge.direction * gain.differences, -step.estimate / 3, 0.01)
        return not whole.open and (not gain.open or useless)

    lab.prepare(arms)
    if lab.testable(reverted):
        rules = Rules.of(lab.journal.start.settings, (step.gauge.metric.name,))
        referee.compare(stage, {arms: replace(rules, request=step.gauge.request)}, settled)
