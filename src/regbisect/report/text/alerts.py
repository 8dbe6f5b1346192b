"""Words an alert of a history."""

from regbisect.domain.metrics import server_metric
from regbisect.domain.result import Alert, TargetInfo
from regbisect.domain.text import code, listing
from regbisect.report.text import words


def title(alert: Alert) -> str:
    row = alert.comparison
    if not (row and alert.previous and alert.last):
        return "The machine changed"
    effect = (
        "changed the answers" if row.answers else f"made {words.title(row)} {words.how_much(row)}"
    )
    if alert.target:
        return (
            f"{'Commit ' if alert.last.commit == alert.target else ''}{_named(alert.last)} {effect}"
        )
    span = f"from {code(alert.previous.label)} to {code(alert.last.label)}"
    if alert.kind == "creep":
        return f"The changes {span} {effect}, and no single one stands out"
    return f"One of the changes {span} {effect}"


def details(alert: Alert) -> str:
    if alert.comparison:
        return f"{words.measured(alert.comparison)}: {words.movement(alert.comparison)}."
    metric = server_metric(alert.metric)
    size = f"{alert.ratio:.2f}× its earlier" if alert.ratio else "another"
    changes = [
        f"the {name} went from {code(before)} to {code(after)}"
        for name, (before, after) in alert.changes.items()
    ]
    known = words.capital(listing(changes)) or "Nothing that we record of it differs"
    return (
        f"The same build now has {size} {metric.title if metric else code(alert.metric)}, so no"
        f" commit is to blame. {known}."
    )


def _named(revision: TargetInfo) -> str:
    subject = f" ({code(revision.subject, 70)})" if revision.subject else ""
    return code(revision.label) + subject
