"""What counts as a credential."""

import re
from collections.abc import Sequence

REMOVED = "[removed]"
# Matches HF_TOKEN and api_key, but not MAX_BATCHED_TOKENS or prompt_tokens.
_SECRET_NAME = re.compile(
    r"(?i)(?<![a-z])(token|key|apikey|auth|authorization|cookie)(?![a-z])"
    r"|secret|passw|credential|[a-z]token$"
)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def without_secrets(environment: dict[str, str]) -> dict[str, str]:
    return {name: REMOVED if is_secret_name(name) else value for name, value in environment.items()}


def mask_words(words: Sequence[str]) -> tuple[str, ...]:
    """Without the values in `API_KEY=x`, `--api-key=x` and `--api-key x`."""

    def masked(before: str, word: str) -> str:
        name, equals, _ = word.partition("=")
        is_value = before.startswith("-") and "=" not in before and not word.startswith("-")
        if is_value and is_secret_name(before):
            return REMOVED
        return f"{name}={REMOVED}" if equals and is_secret_name(name) else word

    return tuple(map(masked, ["", *words], words))
