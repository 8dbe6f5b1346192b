"""Version names, and the `--versions` syntax."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regbisect.domain.spec import SourceSpec
from regbisect.errors import InputError


@dataclass(frozen=True)
class Span:
    """An inclusive range. A single version is a span whose ends are one."""

    first: str
    last: str


Wanted = tuple[Span, ...]
LATEST, INSTALLED = "latest", "installed"
AS_INSTALLED = "as-installed"  # the user's own program, which no source delivers
SINCE = "@"  # @DATE names the release that was the newest on that day.
RECENT = "recent"  # @recent names the release that an investigation looks back to.


def wanted(spec: SourceSpec) -> Wanted:
    if spec.since:
        return (Span(SINCE + spec.since, spec.bad or spec.versions or LATEST),)
    if not (spec.good and spec.bad):
        return parse(spec.versions or "")
    ends = (spec.good.strip(), spec.bad.strip())
    return tuple(Span(end, end) for end in ends) if any(map(is_path, ends)) else (Span(*ends),)


def names_files(spec: SourceSpec) -> bool:
    spans = wanted(spec)
    has_path = any(is_path(span.first) for span in spans)
    return spec.source == "auto" and (has_path or not ends_of(spans, offered=True))


def parse(text: str) -> Wanted:
    spans = []
    for item in _items(text):
        if "..." in item and not is_path(item):
            meant = re.sub(r"\.{3,}", "..", item)
            raise InputError(
                f"{item} has three dots, to which git gives another meaning.", f"Write {meant}."
            )
        ends = [item] if is_path(item) else [end.strip() for end in item.split("..")]
        if len(ends) > 2 or not all(ends) or any(end.startswith("-") for end in ends):
            raise InputError(f"Cannot read the version {item}.", "Write A..B or A,B,C.")
        spans.append(Span(ends[0], ends[-1]))
    if not spans:
        raise InputError("--versions names no version.", "Write A..B or A,B,C.")
    return tuple(spans)


def _items(text: str) -> Iterator[str]:
    """A comma within the path of a file that exists does not end it."""
    pieces = text.split(",")
    while pieces:
        joined = (",".join(pieces[:count]).strip() for count in range(len(pieces), 1, -1))
        whole = next((item for item in joined if _exists(item)), pieces[0])
        del pieces[: whole.count(",") + 1]
        if whole.strip():
            yield whole.strip()


def _exists(path: str) -> bool:
    with suppress(OSError, RuntimeError):  # The path may be too long, or name no user's home.
        return Path(path).expanduser().exists()
    return False


def is_path(item: str) -> bool:
    return re.match(r"[/\\~]|\.{1,2}[/\\]|[A-Za-z]:[/\\]", item) is not None or (
        Path(item).name != item and Path(item).is_file()
    )


def typed_ends(wanted: Wanted) -> list[str]:
    return list(dict.fromkeys(end for span in wanted for end in (span.first, span.last)))


def ends_of(wanted: Wanted, *, offered: bool = False) -> list[str]:
    """With `offered`, only the ends that a source must deliver are returned."""
    ends = dict.fromkeys(map(plain, typed_ends(wanted)))
    return [end for end in ends if not (offered and end == AS_INSTALLED)]


def plain(version: str) -> str:
    return re.sub(r"^(?:[vV](?=\d)|b(?=\d+$))", "", version)


def is_stable(version: str) -> bool:
    return re.fullmatch(r"\d+(\.\d+)*(\.post\d+)?", version) is not None


def is_build(version: str) -> bool:
    """A count of commits, such as 9222, beside which a project may have releases such as 0.5.0."""
    return version.isdigit() and int(version) >= 1000


def comparable(first: str, second: str) -> bool:
    small = [order(version)[0] < (1000,) and "." in version for version in (first, second)]
    return not ((is_build(first) and small[1]) or (is_build(second) and small[0]))


def order(version: str) -> tuple[tuple[int, ...], bool, tuple[int, ...]]:
    """A candidate comes before its release. `packaging` would reject 0.1.2-ci3."""
    suffix = version.lstrip("0123456789.")
    head = version.removesuffix(suffix)
    return _numbers(head), not suffix or suffix.startswith("post"), _numbers(suffix)


def expand(span: Span, offered: Collection[str]) -> list[str]:
    first, last = plain(span.first), plain(span.last)
    if first == last:
        return [first]
    if not comparable(first, last):
        cause = f"{first} and {last} are numbered in different ways."
        raise InputError(cause, "Name two builds or two releases, or use --from release or --repo.")
    if order(first) > order(last):
        raise InputError(f"{first}..{last} runs backwards.", f"Write {last}..{first}.")
    offered = [
        version for version in offered if comparable(version, first) and comparable(version, last)
    ]
    inside = (version for version in stable(offered) if order(first) < order(version) < order(last))
    return [first, *inside, last]


def stable(versions: Iterable[str]) -> list[str]:
    return sorted(filter(is_stable, versions), key=order)


def nearest(version: str, offered: Iterable[str]) -> list[str]:
    known = stable(offered)
    older = [other for other in known if order(other) < order(version)]
    newer = [other for other in known if order(other) > order(version)]
    return older[-2:] + newer[:2]


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)))
