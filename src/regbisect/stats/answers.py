"""Whether two launches answer alike, given what harmless changes do to the first.

Another order of sums can part two greedy replies, and after that their tokens do not compare. So
replies are compared only up to where they part: by how far the log-probabilities move, or without
those by how soon they part. A slip is one token that differs, after which they go on alike. Slips
count unless the first side has them too, as the first token of Ollama 0.11.11 does.
"""

import json
import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from statistics import fmean

import numpy as np
from scipy.special import bdtrc

from regbisect.domain.launch import Answer
from regbisect.domain.result import Agreement, Drift, Method, Parting, PartingKind
from regbisect.stats import work

Answers = Sequence[Answer]
# The least drift that counts: nats a token, partings a token, and one minus the cosine. The
# first two are about what 8-bit weights do.
_LEAST: dict[Method, float] = {"logprobs": 0.05, "text": 0.025, "direction": 0.005}
_PLAIN: dict[Method, float] = {"logprobs": math.inf, "text": 0.3, "direction": 0.05}
_TIMES_HARMLESS = 3
_ONE_TOKEN = 20  # One token alone counts if it moves by so many times the limit.
_ALPHA = 0.01
_LONG_PROMPT = 200  # Another template alone can make a prompt of fewer tokens much shorter.
_REPEATING, _FEWEST_PIECES = 0.25, 12  # A reply with so few distinct pieces only repeats itself.
_REJOINED = 4  # At least so many equal tokens follow a slip.
_SHOWN, _EXCERPT = 3, 80


@dataclass(frozen=True)
class Reference:
    """The answers that others are held against, and the same under harmless changes."""

    answers: Answers
    controls: Sequence[Answers] = ()
    least: dict[Method, float] = field(default_factory=_LEAST.copy)
    _known: dict[int, tuple[Answers, Agreement]] = field(default_factory=dict, init=False)

    def agreement(self, other: Answers) -> Agreement:
        if id(other) not in self._known:  # A search asks about each launch many times.
            self._known[id(other)] = other, self.between(self.answers, other)
        return self._known[id(other)][1]

    def between(self, before: Answers, after: Answers) -> Agreement:
        pairs = self._pairs(before, after)
        kinds: dict[str, PartingKind] = {}
        drifts = []
        for method in _LEAST:
            if own := [pair for pair in pairs if pair.method == method]:
                drifts.append(self._drift(method, own))
                kind: PartingKind = "direction" if method == "direction" else "text"
                kinds |= {pair.old.key: kind for pair in _beyond(own, drifts[-1])}
        for pair in pairs:
            if pair.mismatch and pair.old.key not in self._unsteady:
                kinds[pair.old.key] = pair.mismatch
        partings = [pair.parting(kinds[pair.old.key]) for pair in pairs if pair.old.key in kinds]
        partings.sort(key=lambda parting: (parting.before == parting.after, parting.kind == "text"))
        shown, slips = tuple(partings[:_SHOWN]), sum(pair.is_excused for pair in pairs)
        return Agreement(len(pairs), len(partings), tuple(drifts), shown, slips)

    def _pairs(self, before: Answers, after: Answers) -> list["_Pair"]:
        pairs = _pairs(before, after)
        if not self._slips:
            return pairs
        return [replace(pair, is_excused=pair.is_slip) for pair in pairs]

    @cached_property
    def _slips(self) -> bool:
        return any(pair.is_slip for other in self.controls for pair in _pairs(self.answers, other))

    def _drift(self, method: Method, pairs: Sequence["_Pair"]) -> Drift:
        harmless = _size(method, self._harmless)
        limit = max(self.least[method], _TIMES_HARMLESS * harmless)
        sizes = (round(size, 5) for size in (_size(method, pairs), harmless, limit))
        return Drift(method, len(pairs), *sizes)

    @cached_property
    def _harmless(self) -> list["_Pair"]:
        return [pair for control in self.controls for pair in self._pairs(self.answers, control)]

    @cached_property
    def _unsteady(self) -> set[str]:
        """The requests in which a harmless change makes a mismatch too."""
        return {pair.old.key for pair in self._harmless if pair.mismatch}


def plain_difference(before: Answers, again: Answers, after: Answers) -> str | None:
    """A request whose timed replies differ enough to call for the test of the answers.

    `again` is a second launch of the first side, and shows how far its own replies vary.
    """
    pairs = _pairs(before, after)
    old_broken = [pair.old for pair in pairs if _only_repeats(pair.old)]
    new_broken = [pair.new for pair in pairs if _only_repeats(pair.new)]
    broken = old_broken or new_broken
    if 2 * len(broken) > len(pairs) and not (old_broken and new_broken):
        return broken[0].request
    agreement = Reference(before, [again], _PLAIN).agreement(after)
    if not (pairs and again) or agreement.verdict == "same":
        return None
    if agreement.partings:
        return agreement.partings[0].request
    return next((pair.old.request for pair in pairs if pair.has_parted), None)


@dataclass(frozen=True)
class _Pair:
    old: Answer
    new: Answer
    is_excused: bool = False

    @cached_property
    def shared(self) -> int:
        """So many characters open both replies."""
        return len(os.path.commonprefix([self.old.text, self.new.text]))  # noqa: RUF071

    @cached_property
    def moves(self) -> list[float]:
        """How far the log-probabilities moved, for each token that had the same context."""
        old, new = _comparable(self.old), _comparable(self.new)
        return [_moved(old[at], new[at]) for at in old if at <= self.shared and at in new]

    @cached_property
    def method(self) -> Method | None:
        if self.old.vectors and self.new.vectors:
            return "direction"
        if self.old.refusal or self.new.refusal or not (self.old.pieces or self.new.pieces):
            return None
        return "logprobs" if self.moves else "text"

    @property
    def has_parted(self) -> bool:
        """A reply that a limit ended has not parted from a longer one."""
        shorter = min(len(self.old.text), len(self.new.text))
        longer = max(len(self.old.text), len(self.new.text))
        return not self.is_excused and (self.shared < shorter or 2 * shorter < longer)

    @property
    def is_slip(self) -> bool:
        """Whether one token was changed, dropped or added, and all the rest is the same."""
        at = self._shared_tokens
        old, new = self.old.pieces[at:], self.new.pieces[at:]
        for before, after in ((old[1:], new[1:]), (old[1:], new), (old, new[1:])):
            length = min(len(before), len(after))
            if length >= _REJOINED and before[:length] == after[:length]:
                return self.has_parted
        return False

    @property
    def tokens_compared(self) -> int:
        return len(self.old.pieces) if self.is_excused else self._shared_tokens + self.has_parted

    @property
    def _shared_tokens(self) -> int:
        ends = accumulate(map(len, self.old.pieces))
        return sum(end <= self.shared for end in ends)

    @cached_property
    def turn(self) -> float:
        """One minus the cosine, for the embedding that turned most."""
        if [*map(len, self.old.vectors)] != [*map(len, self.new.vectors)]:
            return 1
        return max(map(_turn, self.old.vectors, self.new.vectors), default=0)

    @cached_property
    def mismatch(self) -> PartingKind | None:
        old, new = self.old, self.new
        if bool(old.refusal) != bool(new.refusal):
            return "refusal"
        fewer, more = sorted([old.prompt_tokens or 0, new.prompt_tokens or 0])
        if more >= _LONG_PROMPT and work.is_much_less(fewer, more):
            return "prompt_tokens"
        if old.tools != new.tools:
            return "tool_call"
        return "validity" if {old.is_valid, new.is_valid} == {True, False} else None

    def parting(self, kind: PartingKind) -> Parting:
        shown: dict[PartingKind, Callable[[Answer], str]] = {
            "refusal": lambda answer: (answer.refusal or "")[: 2 * _EXCERPT],
            "prompt_tokens": lambda answer: str(answer.prompt_tokens),
            "tool_call": lambda answer: ", ".join(answer.tools),
            "validity": lambda answer: json.dumps(answer.is_valid),
            "direction": lambda answer: "",
        }
        if kind in shown:
            return Parting(self.old.request, kind, shown[kind](self.old), shown[kind](self.new))
        # Words stay whole, so that the patterns which mask a secret still see all of it.
        at = self.old.text.rfind(" ", 0, self.shared + 1) + 1 if self.shared else 0
        at = min(at, self.shared)
        before, after = (_opening_words(answer.text[at:]) for answer in (self.old, self.new))
        return Parting(self.old.request, kind, before, after, self.old.text[:at])


def _pairs(before: Answers, after: Answers) -> list[_Pair]:
    """A request that both sides refuse says nothing."""
    by_key = {answer.key: answer for answer in after}
    pairs = [_Pair(answer, by_key[answer.key]) for answer in before if answer.key in by_key]
    return [pair for pair in pairs if not (pair.old.refusal and pair.new.refusal)]


def _size(method: Method, pairs: Sequence[_Pair]) -> float:
    if method == "direction":
        return max((pair.turn for pair in pairs if pair.method == method), default=0)
    if method == "logprobs":
        return fmean([move for pair in pairs for move in pair.moves] or [0])
    texts = [pair for pair in pairs if pair.method in ("text", "logprobs")]
    tokens = sum(pair.tokens_compared for pair in texts)
    return sum(pair.has_parted for pair in texts) / max(1, tokens)


def _beyond(pairs: Sequence[_Pair], drift: Drift) -> list[_Pair]:
    """The pairs that differ by more than harmless changes explain."""
    if drift.method == "direction":
        return [pair for pair in pairs if pair.turn > drift.limit]
    if drift.method == "text":
        parted = [pair for pair in pairs if pair.has_parted]
        tokens = sum(pair.tokens_compared for pair in pairs)
        chance = bdtrc(len(parted) - 1, tokens, min(1, drift.limit)) if parted else 1
        return parted if chance < _ALPHA else []
    if drift.size > drift.limit:
        return [pair for pair in pairs if fmean(pair.moves) > drift.limit]
    return [pair for pair in pairs if max(pair.moves) > _ONE_TOKEN * drift.limit]


def _comparable(answer: Answer) -> dict[int, dict[str, float]]:
    """The log-probabilities at each offset where the text goes on with their likeliest token.

    Where a character or a chunk takes several tokens, one server gives those of the first token,
    and another those of the last.
    """
    text, comparable = answer.text, {}
    for at, choices in answer.logprobs.items():
        ranked = sorted(choices, key=choices.__getitem__)
        likeliest = ranked[-1]
        # A token that is decoded alone may lose its opening space.
        if likeliest and text.startswith((likeliest, f" {likeliest}"), at):
            # Servers either replace the bytes of an unfinished character, or cut them off.
            comparable[at] = {name.replace("\ufffd", ""): choices[name] for name in ranked}
    return comparable


def _moved(old: dict[str, float], new: dict[str, float]) -> float:
    """The mean change in nats over the old side's likeliest tokens, weighted by their chances."""
    ceiling = min(new.values())  # A token that the new side does not list lies below this.
    changes = [
        abs(logprob - new.get(token, min(logprob, ceiling))) for token, logprob in old.items()
    ]
    weights = np.exp(np.array([*old.values()]) - max(old.values()))
    return float(np.average(changes, weights=weights))


def _turn(first: Sequence[float], second: Sequence[float]) -> float:
    lengths = math.hypot(*first) * math.hypot(*second)
    if not (lengths and math.isfinite(lengths)):
        return float(first != second)
    return max(0, 1 - float(np.dot(first, second)) / lengths)


def _only_repeats(answer: Answer) -> bool:
    pieces = answer.pieces
    return len(pieces) >= _FEWEST_PIECES and len(set(pieces)) <= _REPEATING * len(pieces)


def _opening_words(text: str) -> str:
    end = text.find(" ", _EXCERPT)
    return text if end < 0 else text[:end]
