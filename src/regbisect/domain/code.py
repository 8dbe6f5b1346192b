"""What we know of any project's source: which files run, and where a function begins."""

import re

Patches = dict[str, str]  # Each file that a commit changes maps to its hunks.
INERT_WEIGHT = 0.02  # A change to docs, tests or CI starts so much less likely than one to code.
# Git reads these two as well, so they keep to the expressions of POSIX.
STATEMENT = (
    r"^[ \t]+(return|if|elif|else|for|while|with|case|new|throw|raise|await|yield|assert)[ (]"
)
DEFINITION = (
    r"^([A-Za-z_].*|[ \t]+(async |pub[^ ]* )*(def|fn) .*"
    r"|    [A-Za-z_][A-Za-z0-9_:<>,*& ]*[ *&][A-Za-z_][A-Za-z0-9_]*\([^;]*[{,(])$"
)
_INERT = re.compile(
    r"(?i)(^|/)(docs?|tests?|testdata|examples?|\.github)/|(^|/)test_[^/]*$|[_.-](test|spec)\.\w+$"
    r"|\.(md|rst)$"
)


def is_inert(file: str) -> bool:
    """Whether the file belongs to the docs, the tests, the examples or CI."""
    return _INERT.search(file) is not None
