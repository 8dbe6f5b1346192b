"""What a bisection blames, and how much of the change each culprit explains."""

from regbisect.domain.records import Blame, RevertTrial
from regbisect.domain.result import Culprit, Revert
from regbisect.findings.comparisons import row
from regbisect.findings.evidence import Evidence
from regbisect.stats.assess import ALPHA, PRIMARY_SHARE


def culprits(evidence: Evidence) -> tuple[Culprit, ...]:
    """The largest first."""
    proofs = {
        blame: evidence.followed(blame.stage, *evidence.arms_of(blame), blame.alpha)
        for blame in evidence.journal.of(Blame)
    }
    if not proofs:
        return ()
    plan = evidence.journal.plan
    old, new = plan.groups[0]
    sizes = {blame: abs(proof.estimate) for blame, proof in proofs.items()}
    whole = max(abs(evidence.followed(plan.stage, old, new, ALPHA).estimate), sum(sizes.values()))
    found = []
    for blame in sorted(proofs, key=lambda each: -sizes[each]):
        comparison = row(evidence, blame.stage, proofs[blame])
        candidates = tuple(_exact(evidence, name) for name in blame.candidates)
        found.append(
            Culprit(
                target=candidates[0] if len(candidates) == 1 else None,
                previous=_exact(evidence, blame.previous),
                candidates=candidates,
                ratio=comparison.ratio,
                confirmed=proofs[blame].changed,
                revert=_revert(evidence, blame),
                share=round(sizes[blame] / whole, 3),
                comparison=comparison,
            )
        )
    return tuple(found)


def _exact(evidence: Evidence, name: str) -> str:
    """In a search over commits, a tagged end goes by its SHA like the rest."""
    return (evidence.targets[name].commit if name in evidence.targets else None) or name


def _revert(evidence: Evidence, blame: Blame) -> Revert | None:
    for trial in evidence.journal.of(RevertTrial):
        if (trial.culprit,) != blame.candidates:
            continue
        new, reverted, old = trial.arms
        gain, whole = (
            evidence.followed(trial.stage, new, arm, ALPHA * PRIMARY_SHARE / 2)
            for arm in (reverted, old)
        )
        if len(gain.differences) and whole.changed:
            unchanged = gain.gauge.natural(0)
            part, all_of_it = (
                each.gauge.natural(each.estimate) - unchanged for each in (gain, whole)
            )
            return Revert(round(part / all_of_it, 3), row(evidence, trial.stage, gain))
    return None
