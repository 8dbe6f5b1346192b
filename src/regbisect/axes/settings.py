"""The targets that some of a set of changed settings make."""

from collections.abc import Sequence
from dataclasses import replace

from regbisect.domain.journal import Journal
from regbisect.domain.settings import Change, applied
from regbisect.domain.target import TargetId


def varied(journal: Journal, base: TargetId, changes: Sequence[Change]) -> TargetId:
    """The same target, with these changes to its configuration."""
    if not changes:
        return base
    configuration = applied(journal.targets[base].configuration, changes)
    # Results go by names, and the user may have given this one to other settings.
    others = [target.configuration for target in journal.planned]
    if any(other.name == configuration.name and other != configuration for other in others):
        configuration = replace(configuration, name=f"{configuration.name} (derived)")
    return journal.derive(base, "settings", configuration=configuration)
