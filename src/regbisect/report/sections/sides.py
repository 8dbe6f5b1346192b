"""Shows what each side was, where they differ in their model, scenario, server or source."""

from regbisect.domain.result import Result, Side, Tokens
from regbisect.domain.text import code, listing
from regbisect.report.render.document import Block, Heading, Table
from regbisect.report.text import words
from regbisect.stats import work

_TOKENS: dict[Tokens, str] = {
    "prompt_tokens": "The prompts have",
    "output_tokens": "The replies have",
}


def table(result: Result) -> list[Block]:
    if not result.sides:
        return []
    logged = {setup.variant: setup.facts.get("quantisation") for setup in result.setups}
    rows = [
        [
            code(side.variant),
            f"{code(side.server)} {words.name(result, side.target)}, from {code(side.source)}",
            code(side.scenario),
            code(side.model),
            code(side.model_digest.removeprefix("sha256:")[:12]) if side.model_digest else "",
            code(logged[side.variant]) if logged.get(side.variant) else "not logged",
        ]
        for side in result.sides
    ]
    headers = ["Side", "Server", "Scenario", "Model", "SHA-256", "Its log says"]
    return [Heading("What each side loaded"), Table(headers, rows)]


def other_work(result: Result) -> list[str]:
    """Says how the sides' work differs, and what that leaves to compare."""
    counts = [
        f"{opening} {_counts(result.sides, name)} tokens."
        for name, opening in _TOKENS.items()
        if _differ(result.sides, name)
    ]
    if len({side.scenario for side in result.sides}) > 1:
        return [" ".join(["The sides replay different requests.", *counts])]
    if not counts:
        return []
    judged = listing(list(dict.fromkeys(map(words.title, result.deciding))))
    verdict = f"The verdict is on {judged} alone." if judged else ""
    return [" ".join(["The sides did different work for the same requests.", *counts, verdict])]


def _differ(sides: tuple[Side, ...], name: Tokens) -> bool:
    counts = [getattr(side, name) for side in sides]
    return bool(counts) and work.differs(name, min(counts), max(counts))


def _counts(sides: tuple[Side, ...], name: str) -> str:
    return listing([f"{getattr(side, name):,}" for side in sides])
