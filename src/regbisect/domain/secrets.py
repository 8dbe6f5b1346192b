"""What counts as a credential."""

import re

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
