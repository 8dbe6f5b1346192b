"""What in a stranger's job could do more than measure an official server."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import synthetic
from regbisect.artifacts.sources.git.repository import Repository, try_git
from regbisect.domain import routes, settings
from regbisect.domain.journal import Journal
from regbisect.domain.options import DEFAULTS, OPTIONS
from regbisect.domain.records import Candidates, Descended, Start
from regbisect.domain.routes import ROUTES
from regbisect.domain.secrets import is_harmless
from regbisect.domain.settings import Change
from regbisect.domain.spec import Spec
from regbisect.domain.target import Configuration, Target
from regbisect.domain.text import code
from regbisect.domain.workload import Workload
from regbisect.errors import InputError
from regbisect.jobs.planning.inherit import Inherited
from regbisect.jobs.storage.journals import Stored
from regbisect.servers import profile as profiles
from regbisect.servers.profile import Profile

Doubt = tuple[str, object]  # A doubt names the kind of a choice, and then the choice.
_MOST_SHOWN = 40
_VERSION = r"[\da-f]{40,64}|\d+(\.\d+)*([.-]?(rc|post)\d+)?"
_TIMED = (
    "/api/show",
    "/api/tags",
    "/api/ps",
    "/api/version",
    "/v1/models",
    "/tokenize",
    "/detokenize",
)
# A server may fetch or run what these keys hold, even if that is only numbers or a word.
_RISKY_KEYS = (
    "chat_template",
    "server_url",
    "lora",
    "image_embeds",
    "prompt_embeds",
    "kv_transfer_params",
)
# These keys only give prompt text or shape the reply. Any other may name a file or a URL.
_FOR_THE_MODEL = ("arguments", "properties", "$defs", "format", "schema", "json_schema")
_PROSE = (
    *routes.TEXTS,
    *("description", "title", "name", "thinking", "reasoning_content", "suffix", "stop", "output"),
    *("id", "tool_call_id", "call_id", "tool_use_id", "tool_name", "required", "$schema"),
    *("keep_alive", "user", "model", "grammar", "template"),
)


def require_harmless(
    source: Path, doubts: Iterable[Doubt], start: Start, given: dict[str, Any], *, trusted: bool
) -> None:
    if trusted:
        return
    found = list(dict.fromkeys(f"{kind} {code(what, 2000)[1:-1]}" for kind, what in doubts))
    if not found:
        return
    shown = found[:_MOST_SHOWN]
    if rest := len(found) - len(shown):
        shown.append(f"and {rest} more")
    if start.profile and "server" not in given:
        command = shlex.join(map(str, start.profile.get("start", ())))
        shown.append(f"that profile's command {code(command, 2000)[1:-1]}")
    listed = "".join(f"\n  {doubt}" for doubt in shown)
    raise InputError(
        f"{source} chooses what is not known to be harmless:{listed}",
        "Nothing was run. If you made it, or trust these as you would its author's script,"
        " add --trust.",
    )


def runnable(stored: Stored, given: dict[str, Any], *, trusted: bool) -> Journal:
    """Every job that goes on from a folder comes here. A stranger's folder is checked."""
    journal = stored.journal
    if not stored.is_own:
        doubts = _of_a_journal(journal, given)
        require_harmless(stored.path, doubts, journal.start, given, trusted=trusted)
    return journal


def of_a_finding(job: Inherited, start: Start, given: dict[str, Any]) -> Iterator[Doubt]:
    """Yields each risky choice that came from the zip. What the user gave is their own."""
    yield from of_the_options(job.spec, start, job.environment, given)
    if "versions" not in given:
        names = str(job.spec.sources.versions).split(",")
        yield from _versions(names, job.sides[0].revision.source, given)
    yield from _of_the_work(_profile(job.spec, start), job.sides, job.workloads, given)


def of_the_options(
    spec: Spec, start: Start, environment: dict[str, Any], given: dict[str, Any]
) -> Iterator[Doubt]:
    if has_own_profile(spec, start) and "server" not in given:
        yield "the server profile", "profile.yaml"
    for name, value in spec.options.items():
        if not (OPTIONS[name].safe or name in given or value == DEFAULTS[name]):
            yield f"--{OPTIONS[name].flag}", " ".join(value) if isinstance(value, tuple) else value
    stored = {
        name: value for name, value in spec.launch.env.items() if name not in given.get("env", {})
    }
    flags = () if "server_args" in given else spec.launch.server_args
    yield from _settings(_profile(spec, start), environment | stored, flags)


def has_own_profile(spec: Spec, start: Start) -> bool:
    return bool(start.profile) or spec.launch.server not in (None, *profiles.built_in())


def _profile(spec: Spec, start: Start) -> Profile:
    is_built_in = spec.launch.server and not has_own_profile(spec, start)
    return profiles.load(str(spec.launch.server) if is_built_in else profiles.DEFAULT)


def _of_a_journal(journal: Journal, given: dict[str, Any]) -> Iterator[Doubt]:
    """A job replays the recorded targets and requests, so those are checked too."""
    start, targets = journal.start, list(journal.targets.values())
    recorded = dict.fromkeys(("configs", "vary"))  # The targets hold what these options chose.
    if journal.workloads or start.inherited:
        recorded |= dict.fromkeys(("scenario", "model"))
    yield from of_the_options(start.spec, start, start.environment, given | recorded)
    for target in targets:
        yield from _versions([target.revision.name], target.revision.source, given)
        yield from (("the package", name) for name in target.pins)
        if target.configuration.server not in (None, *profiles.built_in()):
            yield "the server profile", target.configuration.server
    for descended in journal.of(Descended):
        yield from (("the package", inside.name) for inside in descended.insides.values())
    profile = _profile(start.spec, start)
    for candidates in journal.of(Candidates):
        tried = settings.applied(Configuration(), map(Change.of, candidates.settings))
        yield from _settings(profile, tried.env | tried.options, tried.flags)
    yield from _of_the_work(profile, targets, [*journal.of(Workload), *start.inherited], given)


def _of_the_work(
    profile: Profile,
    targets: Sequence[Target],
    workloads: Sequence[Workload],
    given: dict[str, Any],
) -> Iterator[Doubt]:
    for target in targets:
        setup = target.configuration
        yield from _settings(profile, setup.env, setup.flags)
        yield from _settings(profile, setup.options, ())
        if setup.model_dir:
            yield "the folder", setup.model_dir
    for workload in workloads:
        if "scenario" not in given:
            yield from _requests(profile, workload)
        own = [] if "model" in given else [workload.model]
        for model in filter(None, [*own, *workload.others]):
            if not (model.digest or model.name in (profile.model, *synthetic.NAMES)):
                yield "the model", model.name


def _versions(names: Sequence[str], source: str, given: dict[str, Any]) -> Iterator[Doubt]:
    for name in names:
        if source == "local" or not re.fullmatch(_VERSION, name):
            yield "the program", name
        elif "repo" in given and not _is_on_a_branch(given["repo"], name):
            yield "a commit on none of your branches,", name


def _is_on_a_branch(repo: str, name: str) -> bool:
    """A clone may also hold the commits of anyone's pull request."""
    clone = Repository(repo, Cache()).theirs
    known = try_git(clone, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
    commit = name if known or len(name) >= 40 else "HEAD"
    refs = ("refs/heads", "refs/tags", "refs/remotes/origin")
    return bool(try_git(clone, "for-each-ref", "--count=1", f"--contains={commit}", *refs))


def _settings(
    profile: Profile, named: dict[str, Any], flags: tuple[str, ...]
) -> Iterator[tuple[str, str]]:
    for name, value in named.items():
        if not (
            profile.is_setting(name)
            and re.fullmatch(r"\w+", name)
            and is_harmless(name, str(value), known=True)
        ):
            yield "the setting", f"{name}={value}"
    flag = ""
    for word in flags:
        is_flag = re.match(r"-[^\d]", word)
        value = word
        if is_flag:
            flag, _, value = word.partition("=")
        if not (flag in profile.settings and is_harmless(flag, value, known=True)):
            yield "the server flag", word if is_flag else f"{flag} {word}".strip()
        if not is_flag:  # A flag takes only one value.
            flag = ""


def _requests(profile: Profile, workload: Workload) -> Iterator[tuple[str, str]]:
    for request in workload.scenario.requests if workload.scenario else ():
        if request.path not in (*ROUTES, *_TIMED) or request.method not in ("GET", "POST"):
            yield "the request", f"{request.method} {request.path}"
        if "model" in request.body and not request.names_model:
            yield "the model", str(request.body["model"])
        for name, value in routes.options(request.body).items():
            may_be_a_flag = name.startswith("num_") or name in profile.options
            if may_be_a_flag and not isinstance(value, int | float | None):
                yield "the setting", f"{name}={value}"
        yield from (("a request that holds", found) for found in _references(request.body))


def _references(value: Any, key: str = "") -> Iterator[str]:
    """Yields all that is not known to be only text for the model."""
    if key.lower() in _RISKY_KEYS:
        yield key
    elif key in _FOR_THE_MODEL:
        return
    elif isinstance(value, dict):
        for name, part in value.items():
            yield from _references(part, name)
    elif isinstance(value, list):
        for part in value:
            yield from _references(part, key)
    elif isinstance(value, str) and key not in _PROSE and not _is_inert(value, key):
        yield value


def _is_inert(value: str, key: str) -> bool:
    """A word, a media type and data that is given in full name nothing that could be fetched."""
    if key in ("images", "data"):  # These keys take only base64.
        return re.fullmatch(r"[\w+/=\s]*", value) is not None
    return re.fullmatch(r"(?s)data:.*|[\w-]*|(?:image|audio|text)/\w+", value) is not None
