"""What counts as a credential."""

import re

# Matches HF_TOKEN and api_key, but not MAX_BATCHED_TOKENS or prompt_tokens.
_SECRET_NAME = re.compile(
    r"(?i)(?<![a-z])(token|key|apikey|auth|authorization|cookie)(?![a-z])"
    r"|secret|passw|credential|[a-z]token$"
)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None
