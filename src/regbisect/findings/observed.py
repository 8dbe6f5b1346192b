"""Makes a diagnosis of what a log or a running server shows, with the setting that should help."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from regbisect.domain.result import Advice, Diagnosis, DiagnosisCode, Sign
from regbisect.domain.settings import changes_in
from regbisect.domain.text import words
from regbisect.servers.profile import Profile

MOST_SLOTS = 8
_FEWEST_DRAFTED = 40
_POOR_ACCEPTANCE = 0.2  # Below this, checking a draft costs more than its tokens save.
_USUAL_CONTEXT = 4096
_OF_THE_CONTEXT = ("layers_on_cpu", "context_shift", "prompt_truncated")
_SPILT = 0.02  # A smaller share of a model costs little in the system's memory.


@dataclass(frozen=True)
class Observer:
    profile: Profile
    found_in: Literal["log", "live"]
    facts: Mapping[str, str] = field(default_factory=dict)  # These come from the log.

    def diagnosis(
        self,
        code: DiagnosisCode,
        sign: Sign,
        seen: dict[str, int],
        *,
        value: int = 0,
        when: str = "",
    ) -> Diagnosis:
        """A remedy that takes a `value` is left out without one."""
        remedies = self.profile.remedies
        template = remedies.get(sign, remedies.get(code, ""))
        if template and code in _OF_THE_CONTEXT and self._is_context_requested:
            template = remedies.get("requested_context", "")
        is_complete = value or "{}" not in template
        settings = words(template.replace("{}", str(value))) if is_complete else ()
        cause = ", ".join(change.name for change in changes_in(settings))
        remedy = Advice("set", "", settings) if settings else None
        return Diagnosis(
            code, cause, seen=seen, remedy=remedy, found_in=self.found_in, sign=sign, when=when
        )

    @property
    def slots(self) -> int:
        slots = self.facts.get("parallel slots", "")
        return int(slots) if slots.isdigit() else 0

    @property
    def _is_context_requested(self) -> bool:
        """A new default for the context changes nothing for requests that name their own."""
        default = self.facts.get("default context")
        return default is not None and default != str(self.profile.context_in(self.facts))

    def of_drafts(self, accepted: int, drafted: int) -> list[Diagnosis]:
        if drafted < _FEWEST_DRAFTED or accepted >= _POOR_ACCEPTANCE * drafted:
            return []
        seen = {"percent": round(100 * accepted / drafted), "drafted": drafted}
        return [self.diagnosis("draft_rejected", "drafts", seen)]


def smaller_context(context: int) -> int:
    """Returns 0 where the context is too small to be what keeps a model off the GPU."""
    return context // 2 if context > _USUAL_CONTEXT else 0


def spilt_mb(size: float, on_gpu: float) -> dict[str, int]:
    """Returns nothing unless the model is divided between the GPU and the system's memory."""
    if not on_gpu or size - on_gpu <= _SPILT * size:
        return {}
    return {"on_cpu_mb": round(size - on_gpu), "megabytes": round(size)}
