"""Words an alert of a history."""

from regbisect.domain.result import Alert
from regbisect.domain.text import code, listing
from regbisect.report.text import words


def title(alert: Alert) -> str:
    row = alert.comparison
    if not (row and alert.previous and alert.last):
        return "The machine changed"
    effect = words.effect(row)
    if alert.target:
        noun = "Commit" if alert.last.commit == alert.target else ""
        subject = f"({code(alert.last.subject, 70)})" if alert.last.subject else ""
        return words.joined(noun, code(alert.last.label), subject, effect)
    span = f"from {code(alert.previous.label)} to {code(alert.last.label)}"
    if alert.kind == "creep":
        return f"The changes {span} {effect}, and no single one stands out"
    return f"One of the changes {span} {effect}"


def details(alert: Alert) -> str:
    if alert.comparison:
        return words.figures(alert.comparison)
    metric = words.metric_title(alert.metric, is_ours=True)
    size = f"{alert.ratio:.2f}× its earlier" if alert.ratio else "another"
    changes = [
        f"the {name} went from {code(before)} to {code(after)}"
        for name, (before, after) in alert.changes.items()
    ]
    known = words.capital(listing(changes)) or "Nothing that we record of it differs"
    return f"The same build now has {size} {metric}, so no commit is to blame. {known}."
