"""How to find, start and read one kind of server."""

import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from regbisect.domain import routes
from regbisect.domain.routes import NUMBERS, RANKING, SWITCHES
from regbisect.domain.settings import Setter
from regbisect.domain.target import Gpu
from regbisect.domain.text import words
from regbisect.domain.workload import Store, Workload
from regbisect.errors import InputError, did_you_mean
from regbisect.files import yaml
from regbisect.files.yaml import Document, Text
from regbisect.servers.protocols import PROTOCOLS

DEFAULT = "ollama"
_BUILT_IN = Path(__file__).with_name("profiles")
_MOST_VALUES = 20
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
_NAMES = ("binary", "host", "port", "model", "models", "downloads")
SETTINGS = (
    *("*_VISIBLE_DEVICES", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_*"),
    *("GOMAXPROCS", "GOGC", "GOMEMLIMIT", "HSA_OVERRIDE_GFX_VERSION", "CUDA_DEVICE_ORDER"),
    *("CUDA_MODULE_LOADING", "GGML_CUDA_FORCE_*", "GGML_CUDA_DISABLE_*", "GGML_VK_DISABLE_*"),
    *("GGML_CUDA_ENABLE_UNIFIED_MEMORY", "GGML_CUDA_NO_PINNED"),
)


def _known_placeholders(text: str) -> str:
    for name in _PLACEHOLDER.findall(text):
        if name not in _NAMES:
            raise ValueError(f"unknown placeholder {{{name}}}. {did_you_mean(name, _NAMES)}")
    return text


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _is_built_in(name: str) -> str:
    if name not in built_in():
        raise ValueError(f"not a built-in server. {did_you_mean(name, built_in())}")
    return name


EventName = (
    Literal["start", "gpu_found", "gpu_absent", "gpu_failed", "gpu_dropped", "one_slot", "ours"]
    | Literal["load", "layers", "experts", "loaded", "idle", "request", "embedding", "cache"]
    | Literal["shared", "reread", "shift", "truncated", "draft", "waiting", "deferred", "preempted"]
    | Literal["context", "asked_layers"]
)
Template = Annotated[Text, AfterValidator(_known_placeholders)]
Pattern = Annotated[Text, AfterValidator(_compiles)]
Argv = Annotated[
    list[Template],
    BeforeValidator(lambda value: list(words(value)) if isinstance(value, str) else value),
    Field(min_length=1),
]


class ImageSpec(Document):
    name: Text
    names: dict[Gpu | Literal["cpu"], Text] = Field(default={})  # where they differ from `name`
    tags: dict[Gpu | Literal["default"], Text] = Field(default={"default": "{version}"})
    binary: Text | None = None  # The server lies at this path in the image.


class ReleaseSpec(Document):
    repo: Text
    tag: Text = "v{version}"
    # "system-machine" or "system-machine-gpu" → patterns of the assets, unpacked in this order.
    # "system-machine-gpu-fallback" serves older releases, and "system-machine-mlx" is an add-on.
    assets: dict[str, list[Pattern]]
    gpus: list[Gpu] | None = None  # the GPUs that the plain archives can use; by default, all
    pointer: Text | None = None  # the asset in which a release without binaries names its build
    tags_commits: bool = False  # Most commits get a release, which is numbered as a build.


class PypiSpec(Document):
    package: Text
    needs: list[Text] = Field(default=[])  # what serving needs, and the package does not declare
    commits: Text | None = None  # an index with the wheels of {commit}
    gpu: Gpu | None = None  # the kind of GPU that its wheels need


class PinSpec(Document):
    """Another server that this one builds into itself, at the build which a file names."""

    server: Annotated[Text, AfterValidator(_is_built_in)]
    file: Text
    since: Text = "0"  # Older releases have no such file.


class Cuda12(Document):
    """The builds for an older driver, from the version on whose usual ones need CUDA 13."""

    since: Text
    tag: Text  # The images have this tag.
    index: Text  # The releases' wheels lie in this index.
    torch: Text  # PyTorch takes this backend.
    commits: Text | None = None  # The commits' wheels lie in this index.

    def installer_options(self, version: str) -> list[str]:
        return ["--index", self.index.format(version=version), "--torch-backend", self.torch]


class Change(Document):
    """What holds from one version on."""

    since: Text
    flags: list[Text] = Field(default=[])  # These join the start command.
    gguf: bool = True  # If false, the server can no longer load GGUF files.


class Fact(Document):
    """Read from the server's log: the first group of the last match, or as `take` says."""

    pattern: Pattern
    take: Literal["last", "all", "count"] = "last"
    names: dict[Text, Text] = Field(default={})  # one name for what versions spell differently
    unless_alone: Text | None = None  # with `all`: left out beside any other match
    otherwise: Text | None = None  # This is the value where nothing matches.
    pin: Text | None = None  # a hint on how to hold the fact still, where no `set` does
    set: Text | None = None  # the words of `--config` that give it the value {}
    spelt: dict[Text, Text] = Field(default={})  # the fact's value → its spelling in `set`
    per: Text | None = None  # The log multiplies the value by this other fact.

    def value_in(self, log: str) -> str | None:
        matched = re.finditer(self.pattern, log)
        groups = (next(filter(None, match.groups()), match[0]) for match in matched)
        values = [self.names.get(group, group) for group in groups]
        if not values:
            return self.otherwise
        if self.take == "all":
            distinct = set(list(dict.fromkeys(values))[:_MOST_VALUES])
            return ", ".join(sorted(distinct - {self.unless_alone} or distinct))
        return str(len(values)) if self.take == "count" else values[-1]


class Lack(Document):
    """A trouble that the server's log cannot show, unless this pattern matches its start."""

    what: Text
    why: Text
    unless: Pattern | None = None


class Benchmark(Document):
    """The tool by whose terms a project's maintainers know its speed."""

    tool: Text
    rows: dict[str, Text]  # our metric → the tool's name for it
    figures: Text  # a sentence that says where our figures come from
    names_builds: bool = False  # The maintainers ask for the good build and the bad one.


class TorchSwitch(Document):
    """One way to make a server save torch's profiles into the folder {traces}."""

    flags: list[Text] = Field(default=[])
    env: dict[str, Text] = Field(default={})


class Install(Document):
    """One way to install the server. Its commands take {version}, {name}, {value} and {unit}."""

    where: Pattern | None = None  # matches the real path of a binary that was installed this way
    logs: list[Text] = Field(default=[])  # patterns for the server's log files
    journal: Text | None = None  # the systemd unit that this way makes
    release: list[Text] = Field(default=[])
    release_back: list[Text] = Field(default=[])  # By default, the earlier release is installed.
    set: list[Text] = Field(default=[])
    unset: list[Text] = Field(default=[])
    reset: list[Text] = Field(default=[])  # undoes a new variable; by default, `unset`
    restart: list[Text] = Field(default=[])
    before: Text = ""  # completes "To keep it"
    updates: Text = ""  # a warning that the server updates itself


class Running(Document):
    """How to know the user's own server. Each list has the flags and variables that say it."""

    command: Pattern | None = None  # matches the program and its verb; by default, `binary`
    about: Text | None = None  # a route at which only this kind of server gives its version
    named_by: Text | None = None  # a variable that names a server, as `--url` does
    host: list[Text] = Field(default=["--host"])
    port: list[Text] = Field(default=["--port"])
    model: list[Text] = Field(default=["--model"])
    key: list[Text] = Field(default=["--api-key"])
    port_in_help: Pattern | None = None  # finds the default port in the binary's help
    log: list[Text] = Field(default=[])
    left_out: list[Text] = Field(default=[])  # further flags and variables that a copy lacks
    counters: dict[Text, Text] = Field(default={})  # Prometheus's name → ours

    @property
    def of_its_place(self) -> list[str]:
        return [*self.host, *self.port, *self.model, *self.key, *self.log, *self.left_out]


class Profile(Document):
    name: Text = ""
    title: Text = ""  # Headlines call the server so.
    protocol: Literal["ollama", "openai"]
    store: Store | None = None  # By default `protocol` and {model} say how it gets its model.
    port: int | None = None  # where its users usually run it
    model: Text | None = None  # the default, where the user's Ollama models will not do
    loads_on_request: bool = False  # The first request loads the model.
    downloads_models: bool = False  # Such a server gets the user's proxy and Hugging Face token.
    startup: float = 0  # seconds that it may take to get ready, if more than the default timeout
    not_caches: list[Text] = Field(default=[])  # files that it writes into any new home
    crashed: Pattern | None = None  # the last line of its log, if it hangs after a crash
    changes: list[Change] = Field(default=[])
    start: Argv
    ready: Annotated[Text, Field(pattern=r"^/")]  # This answers 200 once the server can work.
    binary: Text | None = None  # This is the program's name, and the default of --binary.
    version: Argv = Field(default=["--version"])  # makes the installed binary print its version
    help: list[Text] = Field(default=["--help"])  # flags, of which one lists all its options
    not_surveyed: dict[str, Text] = Field(default={})  # built-in scenario → why not
    cuda_12: Cuda12 | None = None
    env: dict[str, Template] = Field(default={})
    pass_env: list[Text] = Field(default=[])  # The server gets the user's variables that match.
    options: dict[str, Text] = Field(default={})  # request option → its start-up flag
    same_as: dict[str, list[Text]] = Field(default={})  # option → variables and flags that set it
    harmless: dict[str, int] = Field(default={})  # options that change only an answer's rounding
    settings: list[Text] = Field(default=[])  # variables and flags that only tune it
    personal: list[Text] = Field(default=[])  # `verify` leaves out these variables of a reporter.
    holds_a_model: Pattern | None = None  # matches the command line of a process with a model
    takes_gpu: float = 0  # the share of the GPU's memory that must be free for it to start
    gpu_limits: list[Text] = Field(default=[])  # settings that keep layers off the GPU
    running: Running = Running()
    security_fixes: dict[Text, Text] = Field(default={})  # release → the hole that it closed
    benchmark: Benchmark | None = None
    torch_profiler: list[TorchSwitch] = Field(default=[])  # tried in turn
    installs: dict[str, Install] = Field(default={})  # Only built-in ones are advised.
    logs_version: Pattern | None = None  # matches the version that it logs at each start
    logs_like: Pattern | None = None  # tells a user's log of this server from other files
    log_facts: dict[str, Fact] = Field(default={})  # facts that are read from users' logs alone
    # Named groups give each event's values. A pattern should start with plain text and bound each
    # repeat, so that it runs in linear time.
    log_events: dict[EventName, list[Pattern]] = Field(default={})
    log_lacks: list[Lack] = Field(default=[])
    remedies: dict[str, Text] = Field(default={})  # a diagnosis's sign or code → a setting
    detect: dict[str, Pattern] = Field(default={})  # A file that matches marks its repo.
    build: Text | None = None  # This is the default of --build.
    cmake_target: Text | None = None  # A CMake build makes only this target.
    build_env: list[Text] = Field(default=[])  # prefixes of variables that shape a build
    pypi: PypiSpec | None = None
    conda: Text | None = None  # This is its package on conda-forge.
    image: ImageSpec | None = None
    release: ReleaseSpec | None = None
    repo: Text | None = None  # the project on GitHub; by default, that of its releases
    pin: PinSpec | None = None
    facts: dict[str, Fact] = Field(default={})  # These read the set-up from the log.

    @property
    def upstream(self) -> str | None:
        return self.repo or (self.release.repo if self.release else None)

    @property
    def commit_wheels(self) -> PypiSpec | None:
        return self.pypi if self.pypi and self.pypi.commits else None

    @property
    def publishes_commits(self) -> bool:
        has_archives = self.release and self.release.tags_commits
        return bool(self.upstream and (self.commit_wheels or has_archives))

    @property
    def needs_binary(self) -> bool:
        return any("{binary}" in part for part in self.start)

    @property
    def usual_port(self) -> int:
        return self.port or PROTOCOLS[self.protocol].port

    @property
    def model_store(self) -> Store:
        takes_file = any("{model}" in part for part in [*self.start, *self.env.values()])
        return self.store or PROTOCOLS[self.protocol].store or ("file" if takes_file else "own")

    def without_pins(self) -> "Profile":
        """Keeps only the variables that say where the server listens and where its models are."""
        placed = {name: value for name, value in self.env.items() if _PLACEHOLDER.search(value)}
        return self.model_copy(update={"env": placed})

    @property
    def setters(self) -> dict[str, Setter]:
        return {
            name: Setter(one.set, one.spelt, one.per) for name, one in self.facts.items() if one.set
        }

    def is_setting(self, name: str) -> bool:
        """Known to name no file, address or code, whatever short value it gets."""
        return matches(name, (*SETTINGS, *self.settings)) or name in (*NUMBERS, *SWITCHES)

    def flags(self, workload: Workload) -> list[str]:
        """The request options that this server takes when it starts."""
        assert workload.scenario
        requests = workload.requests
        options = routes.options(requests[0].body) | workload.configuration.options
        if workload.scenario.embeds_only:
            ranks = any(one.path in RANKING for one in requests)
            options["reranking" if ranks else "embeddings"] = True
        if any(one.body.get("tools") for one in requests):
            options["tools"] = True
        flags = []
        for name, flag in self.options.items():
            if name in options and options[name] is not False:
                flags += flag.split() if options[name] is True else [flag, str(options[name])]
        return flags

    def read_facts(self, log: str) -> dict[str, str]:
        return facts_in(log, self.facts)

    def context_in(self, facts: Mapping[str, str]) -> int:
        """Returns the context as this server's setting counts it, or 0 if it is not known."""
        fact = self.facts.get("context size")
        context = facts.get("context size", "")
        slots = facts.get(fact.per, "") if fact and fact.per else ""
        if not context.isdigit():
            return 0
        return int(context) // max(1, int(slots)) if slots.isdigit() else int(context)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def fill(template: str, values: Mapping[str, object]) -> str:
    return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), template)


def built_in() -> list[str]:
    return sorted(path.stem for path in _BUILT_IN.glob("*.yaml"))


def all_built_in() -> list[Profile]:
    """The default comes first, since it has a llama.cpp within it, which writes into its log."""
    return [load(name) for name in sorted(built_in(), key=lambda name: name != DEFAULT)]


def load(name: str) -> Profile:
    if name in built_in():
        return _read_built_in(name)
    if not Path(name).is_file():
        raise InputError(f"There is no server profile {name}.", did_you_mean(name, built_in()))
    return _read(Path(name))


@cache
def _read_built_in(name: str) -> Profile:
    return _read(_BUILT_IN / f"{name}.yaml")


def _read(path: Path) -> Profile:
    profile = yaml.load(path, Profile)
    return profile.model_copy(update={"name": profile.name or path.stem})


def detect(read_file: Callable[[str], str] | None) -> str | None:
    """The built-in profile that a repository's files point to."""
    if not read_file:
        return None
    for name in built_in():
        if any(re.search(pattern, read_file(file)) for file, pattern in load(name).detect.items()):
            return name
    return None


def facts_in(log: str, facts: Mapping[str, Fact]) -> dict[str, str]:
    found = {name: fact.value_in(log) for name, fact in facts.items()}
    return {name: value for name, value in found.items() if value is not None}
