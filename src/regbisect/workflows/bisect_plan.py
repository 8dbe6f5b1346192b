"""The ends of a bisection, and the line between them."""

from collections.abc import Sequence

from regbisect.domain.launch import Arm
from regbisect.domain.records import Line, Note, Plan
from regbisect.domain.settings import Settings
from regbisect.domain.target import Target
from regbisect.domain.text import code, listing
from regbisect.domain.workload import Variant
from regbisect.errors import InputError
from regbisect.sources.git.history import History
from regbisect.stats.hunt import stage_name


def plan(
    targets: Sequence[Target],
    variants: Sequence[Variant],
    history: History | None,
    settings: Settings,
) -> list[Target | Line | Note | Plan]:
    if len(variants) > 1:
        raise InputError("A bisection follows one variant.", "Give each --vary one value.")
    old, new = targets[0], targets[-1]
    if (old.commit or old.name) == (new.commit or new.name):
        raise InputError(f"Both ends are {old.label}.", "Name an older end and a newer one.")
    if settings.paths and not history:
        raise InputError("--path filters commits.", "Add --repo PATH.")
    notes = []
    line = list(dict.fromkeys(each.name for each in targets))
    if history:
        base = _common_start(history, old, new)
        if base is not old:
            message = (
                f"{code(old.label)} is not an ancestor of {code(new.label)}, so the search"
                f" starts at their merge base, {code(base.label)}."
            )
            notes.append(Note("merge_base", message))
        commits = history.line(str(base.commit), str(new.commit))
        if settings.paths and not history.touching(commits, settings.paths):
            cause = f"No commit between the ends changes {listing(settings.paths)}."
            raise InputError(cause, "--path is relative to the top of the repository.")
        targets, line = list(dict.fromkeys([old, base, new])), [base.name, *commits[1:-1], new.name]
    ends = (Arm(old.name, variants[0].name), Arm(new.name, variants[0].name))
    return [*targets, *notes, Line(tuple(line)), Plan(stage_name("ends", *ends), (ends,))]


def _common_start(history: History, old: Target, new: Target) -> Target:
    base = history.merge_base(str(old.commit), str(new.commit))
    if base is None:
        cause = f"{old.label} and {new.label} share no history."
        raise InputError(cause, "Compare them with `regbisect run`.")
    if base == new.commit:
        raise InputError(
            f"{new.label} is older than {old.label}.",
            "Name the older end first. To look for an improvement, add --find-fix.",
        )
    return old if base == old.commit else history.describe(base)
