"""What in a stranger's job could do more than measure an official server."""

import re
from collections.abc import Iterator
from typing import Any

from regbisect.artifacts.cache import Cache
from regbisect.artifacts.models import synthetic
from regbisect.artifacts.sources.git.repository import Repository, try_git
from regbisect.domain import routes
from regbisect.domain.options import DEFAULTS, OPTIONS
from regbisect.domain.routes import ROUTES
from regbisect.domain.secrets import is_harmless
from regbisect.domain.workload import Workload
from regbisect.jobs.planning.inherit import Inherited
from regbisect.servers import profile as profiles
from regbisect.servers.profile import Profile

_TIMED = (
    "/api/show",
    "/api/tags",
    "/api/ps",
    "/api/version",
    "/v1/models",
    "/tokenize",
    "/detokenize",
)
# A server may fetch or run what these hold, even if that is only numbers or a word.
_RISKY_KEYS = (
    "chat_template",
    "server_url",
    "lora",
    "image_embeds",
    "prompt_embeds",
    "kv_transfer_params",
)
# These only become text of the prompt, or shape the reply. Any other text may name a file or a URL.
_FOR_THE_MODEL = ("arguments", "properties", "$defs", "format", "schema", "json_schema")
_PROSE = (
    *routes.TEXTS,
    *("description", "title", "name", "thinking", "reasoning_content", "suffix", "stop", "output"),
    *("id", "tool_call_id", "call_id", "tool_use_id", "tool_name", "required", "$schema"),
    *("keep_alive", "user", "model", "grammar", "template"),
)


def doubts(
    job: Inherited, given: dict[str, Any], *, own_profile: bool
) -> Iterator[tuple[str, object]]:
    """Each with its kind. What the user gave is theirs, and no doubt."""
    spec = job.spec
    if own_profile and "server" not in given:
        yield "the server profile", "profile.yaml"
    is_built_in = spec.launch.server in profiles.built_in() and not own_profile
    profile = profiles.load(str(spec.launch.server) if is_built_in else profiles.DEFAULT)
    for name, value in spec.options.items():
        if not (OPTIONS[name].safe or name in given or value == DEFAULTS[name]):
            yield f"--{OPTIONS[name].flag}", " ".join(value) if isinstance(value, tuple) else value
    if "versions" not in given:
        yield from _versions(job, given)
    variables = job.environment | {
        name: value for name, value in spec.launch.env.items() if name not in given.get("env", {})
    }
    yield from _settings(
        profile, variables, () if "server_args" in given else spec.launch.server_args
    )
    for side in job.sides:
        setup = side.configuration
        yield from _settings(profile, setup.env, setup.flags)
        yield from _settings(profile, setup.options, ())
        if setup.model_dir:
            yield "the folder", setup.model_dir
    for workload in job.workloads:
        yield from _requests(profile, workload) if "scenario" not in given else ()
        for model in filter(
            None, [workload.model if "model" not in given else None, *workload.others]
        ):
            if not (model.digest or model.name in (profile.model, *synthetic.NAMES)):
                yield "the model", model.name


def _versions(job: Inherited, given: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name in str(job.spec.sources.versions).split(","):
        if job.sides[0].revision.source == "local" or not re.fullmatch(
            r"[\da-f]{40,64}|\d+(\.\d+)*([.-]?(rc|post)\d+)?", name
        ):
            yield "the program", name
        elif "repo" in given:
            # A clone may also hold the commits of anyone's pull request.
            clone = Repository(given["repo"], Cache()).theirs
            known = try_git(clone, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
            commit = name if known or len(name) >= 40 else "HEAD"
            if not try_git(
                clone,
                "for-each-ref",
                "--count=1",
                f"--contains={commit}",
                "refs/heads",
                "refs/tags",
                "refs/remotes/origin",
            ):
                yield "a commit on none of your branches,", name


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
        flag, _, value = word.partition("=") if is_flag else (flag, "", word)
        if not (flag in profile.settings and is_harmless(flag, value, known=True)):
            yield "the server flag", word if is_flag else f"{flag} {word}".strip()
        flag *= bool(is_flag)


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
    if key in ("images", "data"):  # These take only base64.
        return re.fullmatch(r"[\w+/=\s]*", value) is not None
    return re.fullmatch(r"(?s)data:.*|[\w-]*|(?:image|audio|text)/\w+", value) is not None
