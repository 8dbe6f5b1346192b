"""What a server answered, and how two sets of answers compare."""

from dataclasses import dataclass, field
from typing import Literal

from regbisect.domain.text import Name, Ours, Said

Method = Literal["logprobs", "text", "direction"]
PartingKind = Literal["text", "direction", "refusal", "prompt_tokens", "tool_call", "validity"]


@dataclass(frozen=True, slots=True)
class Answer:
    """It is never shared, since a pattern would miss a secret that is cut into tokens."""

    request: Name
    key: Ours  # It is equal for equal requests.
    pieces: tuple[str, ...] = ()  # A server streams about one token in each.
    logprobs: dict[int, dict[str, float]] = field(default_factory=dict)  # by offset and token
    vectors: tuple[tuple[float, ...], ...] = ()
    tools: tuple[str, ...] = ()  # These were called.
    is_valid: bool | None = None  # It is None where no JSON was due, or its length ran out.
    prompt_tokens: int | None = None
    refusal: str | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True)
class Parting:
    """Two replies to one request share an opening, and go on as `before` and `after`."""

    request: Name
    kind: PartingKind
    before: Said = ""
    after: Said = ""
    opening: Said = ""


@dataclass(frozen=True)
class Drift:
    """How far two sides' answers lie apart by one method, and how far they may."""

    method: Method
    requests: int
    size: float
    harmless: float  # The baseline moves so far under another batch size and order.
    limit: float


@dataclass(frozen=True)
class Agreement:
    requests: int  # So many were compared.
    differing: int
    drifts: tuple[Drift, ...]
    partings: tuple[Parting, ...]  # These are the first few.
    slips: int = 0  # So many differ in one token alone, as the baseline's own replies do.

    @property
    def verdict(self) -> Literal["same", "differ", "unsure"]:
        """A drift beyond its limit that chance could still explain is no agreement."""
        if self.differing:
            return "differ"
        # Rounding parts a few replies, so those say little beside more with log-probabilities.
        exact = sum(drift.requests for drift in self.drifts if drift.method == "logprobs")
        telling = [drift for drift in self.drifts if drift.requests >= exact]
        is_beyond = any(drift.size > drift.limit for drift in telling)
        return "unsure" if is_beyond or not self.requests else "same"
