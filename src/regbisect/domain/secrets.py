"""What counts as a credential."""

import re
from collections.abc import Sequence

REMOVED = "[removed]"
# Matches HF_TOKEN and api_key, but not MAX_BATCHED_TOKENS or prompt_tokens.
_SECRET_NAME = re.compile(
    r"(?i)(?<![a-z])(token|keys?|apikey|hft|auth|authorization|cookie)(?![a-z])"
    r"|secret|passw|credential|[a-z]token$"
)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def without_secrets(environment: dict[str, str]) -> dict[str, str]:
    return {name: REMOVED if is_secret_name(name) else value for name, value in environment.items()}


def mask_words(words: Sequence[str]) -> tuple[str, ...]:
    """Without the values in `API_KEY=x`, `--api-key=x`, `--api-key x y` and `X-Api-Key: x`."""
    masked, flag = [], ""
    for before, word in zip(["", *words], words, strict=False):
        is_first_value = before == flag and is_secret_name(flag) and not word.startswith("--")
        if word.startswith("-") and not is_first_value:
            flag = word * ("=" not in word)
        named = re.match(r"([\w.-]+)(=|: )", word)
        if word != flag and is_secret_name(flag):
            word = REMOVED
        elif named and is_secret_name(named[1]):
            word = named[0] + REMOVED
        masked.append(word)
    return tuple(masked)
