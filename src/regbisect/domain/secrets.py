"""What counts as a credential, and what is plainly none."""

import re
from collections.abc import Sequence

REMOVED = "[removed]"
_NUMBER = r"-?\d{1,7}(?:[smhkKMG%]|ms|m0s|[KMG]i?B)?"
# A type of number or of hardware has a name such as q8_0 or sm_90.
TYPE = r"(?i:(?:i?q|b?f|fp|int|b?float|avx|gfx|sm_?|v)\d{1,4}(?:_[a-z\d]{1,4}){0,2})"
# Matches HF_TOKEN and api_key, but not MAX_BATCHED_TOKENS or prompt_tokens.
_SECRET_NAME = re.compile(
    r"(?i)(?<![a-z])(token|keys?|apikey|hft|auth|authorization|cookie|pwd?|(?-i:PIN$)|pat|sig|signature)(?![a-z])"
    r"|secret|passw|(?<!by)pass$|passcode|passphrase|credential|[a-z]token$|(?-i:[a-z]Key$)"
)
_TEXTS = ("system", "stop", "template", "prompt", "suffix")  # These options are part of a prompt.


def has_mask(value: object) -> bool:
    """Whether `[removed]`, `[removed-2]` or the like stands anywhere in the value."""
    return REMOVED[:-1] in str(value)


def is_secret_name(name: str) -> bool:
    return name not in ("PWD", "OLDPWD") and _SECRET_NAME.search(name) is not None


def is_number(value: str) -> bool:
    """Whether the value is a few numbers, perhaps with units. One as long as a key is not."""
    return re.fullmatch(rf"{_NUMBER}([,.:/x]{_NUMBER}){{0,15}}", value) is not None


def is_harmless(name: str, value: str, *, known: bool = False) -> bool:
    """A number or one short word. A `known` setting may have a few longer words."""
    if is_secret_name(name) or (name in _TEXTS and value):
        return False
    short_word = rf"{TYPE}|[a-z]{{1,8}}|[A-Z][a-z]{{1,7}}|[A-Z]{{1,5}}"
    if not value or is_number(value) or re.fullmatch(short_word, value):
        return True
    word = rf"(?:{TYPE}|[a-z]{{1,12}}|[A-Z]{{1,12}}|\d{{1,12}})"
    return known and re.fullmatch(rf"{word}([_,:+-]{word}){{0,3}}", value) is not None


def without_secrets(environment: dict[str, str]) -> dict[str, str]:
    return {name: REMOVED if is_secret_name(name) else value for name, value in environment.items()}


def mask_words(words: Sequence[str]) -> tuple[str, ...]:
    """Removes the values in `API_KEY=x`, `--api-key=x`, `--api-key x y` and `X-Api-Key: x`."""
    masked, flag = [], ""
    for before, word in zip(["", *words], words, strict=False):
        is_first_value = before == flag and is_secret_name(flag) and not word.startswith("--")
        if word.startswith("-") and not is_first_value:
            flag = "" if "=" in word else word
        named = re.match(r"([\w.-]+)(=|: )", word)
        if word != flag and is_secret_name(flag):
            word = REMOVED
        elif named and is_secret_name(named[1]):
            word = named[0] + REMOVED
        masked.append(word)
    return tuple(masked)
