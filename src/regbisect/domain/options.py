"""Every option of a job, described once.

The command line, the command that repeats a job, what a later job inherits and what a stranger's
zip may set all come from this table. An option that says nothing is neither inherited nor trusted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from regbisect.domain import typed_in
from regbisect.domain.metrics import Direction
from regbisect.domain.spec import Spec
from regbisect.domain.text import words


@dataclass(frozen=True)
class Option:
    """An option without a `metavar` is a switch. A `no-` flag turns its field off."""

    flag: str
    metavar: str | None
    help: str
    parse: Callable[[str], Any] | None = None
    multiple: bool = False
    is_path: bool = False  # A value that names a file is stored as an absolute path.
    inherited: bool = False  # A job that goes on from another's finding takes it over.
    safe: bool = False  # A stranger's zip may set it, since no value does harm or each is checked.
    repeated: bool = True  # The option stands in the command that repeats the job.
    stored_as: str = ""  # The field has this name, where that is not the flag's.

    @property
    def name(self) -> str:
        """The option's field in a `Spec`."""
        return self.stored_as or self.flag.replace("-", "_")


def _direction(text: str) -> tuple[str, str]:
    key, _, direction = text.rpartition("=")
    if not key or direction not in get_args(Direction):
        raise ValueError(f"{text} names no direction. Write it like score=higher or misses=lower.")
    return key, direction


# The command that repeats a job has them in this order.
_TABLE = (
    Option(
        "versions",
        "A..B|A,B,C",
        "Releases, revisions, local binaries, or worktree for uncommitted work.",
        safe=True,
    ),
    Option(
        "since",
        "DATE",
        "From the release that was the newest on that day.",
        typed_in.day,
        repeated=False,
        safe=True,
    ),
    Option("good", "REV", "The old end.", safe=True),
    Option("bad", "REV", "The new end.", safe=True),
    Option(
        "from",
        "SOURCE",
        "Where versions come from (auto).",
        inherited=True,
        safe=True,
        stored_as="source",
    ),
    Option(
        "repo",
        "PATH|URL",
        "Build the versions from this git repository.",
        is_path=True,
        inherited=True,
    ),
    Option(
        "branch",
        "NAME",
        "The branch of --repo to follow (its HEAD).",
        repeated=False,
        safe=True,
    ),
    Option("history", "DIR", "The history (regbisect-history).", repeated=False, safe=True),
    Option("image", "NAME", "The image repository, for --from docker.", inherited=True),
    Option("package", "NAME", "The Python package, for --from pypi.", inherited=True),
    Option(
        "server",
        "NAME|FILE",
        "ollama, llama.cpp, vllm, transformers or a profile. By default, the one that runs.",
        is_path=True,
        inherited=True,
        safe=True,
    ),
    Option(
        "server-args",
        "'FLAGS'",
        "Added to the start command.",
        words,
        inherited=True,
        safe=True,
    ),
    Option(
        "scenario",
        "NAME|FILE",
        "What to replay. See `regbisect scenarios`.",
        is_path=True,
    ),
    Option(
        "log",
        "FILE",
        "A server's log, whatever it is called.",
        multiple=True,
        safe=True,
        stored_as="logs",
    ),
    Option("request", "LABEL", "Judge this request alone.", safe=True),
    Option("build", "CMD", "Build a commit with this, not by detection.", inherited=True),
    Option(
        "build-args",
        "'FLAGS'",
        "For the recipe, such as -DGGML_CUDA=ON.",
        words,
        inherited=True,
    ),
    Option("binary", "PATH", "The server that a build leaves.", inherited=True),
    Option(
        "command",
        "CMD",
        "Measure the numbers that this prints, not a server.",
        inherited=True,
    ),
    Option(
        "model", "NAME|FILE", "Default: your loaded or newest model, or `synthetic`.", is_path=True
    ),
    Option(
        "env",
        "NAME=VALUE",
        "For the server.",
        typed_in.variable,
        multiple=True,
        inherited=True,
        safe=True,
    ),
    Option(
        "config",
        "'NAME=WORDS'",
        "A side to compare: VARIABLE=x, option=y, model=, scenario=, server=, version= or from=,"
        " and then server flags.",
        typed_in.config,
        multiple=True,
        stored_as="configs",
    ),
    Option(
        "vary",
        "NAME=A,B",
        "An option, env.NAME, model or scenario.",
        typed_in.varied,
        multiple=True,
    ),
    Option(
        "metric",
        "NAME",
        "A metric that decides. wall_time times a --command.",
        multiple=True,
        safe=True,
        stored_as="metrics",
    ),
    Option(
        "path", "PATH", "Suspect commits here first.", multiple=True, safe=True, stored_as="paths"
    ),
    Option(
        "dependency",
        "[NAME=]PATH",
        "A clone of a pinned dependency, to search its history.",
        multiple=True,
        stored_as="dependencies",
    ),
    Option(
        "margin",
        "P",
        "The smallest change that matters (5%).",
        typed_in.share,
        inherited=True,
        safe=True,
    ),
    Option("max-rounds", "N", "For one comparison.", typed_in.rounds, safe=True),
    Option("max-time", "T", "For one comparison, such as 20m.", typed_in.seconds, safe=True),
    Option(
        "timeout",
        "T",
        "For start-up and each request (5m).",
        typed_in.seconds,
        inherited=True,
        safe=True,
    ),
    Option(
        "build-timeout",
        "T",
        "For one build (2h).",
        typed_in.seconds,
        inherited=True,
        safe=True,
    ),
    Option("seed", "N", "Fixes the order of launches.", int, inherited=True, safe=True),
    Option("find-fix", None, "Look for an improvement.", safe=True),
    Option("survey", None, "Run all the short built-in scenarios.", safe=True),
    Option(
        "higher-is-better",
        None,
        "For the numbers of --command whose names do not say.",
        inherited=True,
        safe=True,
    ),
    Option(
        "better",
        "KEY=higher|lower",
        "For one number of --command, where its name misleads.",
        _direction,
        multiple=True,
        inherited=True,
        safe=True,
    ),
    Option(
        "beside-server",
        None,
        "Measure even while another server has a model loaded.",
        inherited=True,
        safe=True,
        repeated=False,
    ),
    Option(
        "unload",
        None,
        "Unload your running Ollama's models while measuring, and load them again afterwards.",
        repeated=False,
    ),
    Option(
        "url",
        "ADDRESS",
        "Your running server, where several run or it is on another machine.",
        typed_in.address,
        repeated=False,
    ),
    Option("live", None, "Examine the running server alone: no download and no launch."),
    Option("answers", None, "Also compare what the versions answer.", safe=True),
    Option("check", None, "Exit 1 if worse or untestable, 3 if inconclusive.", safe=True),
    Option(
        "no-revert-proof",
        None,
        "Don't build the culprit's revert.",
        inherited=True,
        safe=True,
        stored_as="revert_proof",
    ),
    Option(
        "no-build",
        None,
        "Stop at the suspects, and build nothing.",
        safe=True,
        stored_as="builds",
    ),
    Option(
        "toolchain",
        None,
        "Take the compilers that a build lacks from conda-forge, into the cache.",
        repeated=False,
    ),
    Option(
        "with-prompts",
        None,
        "Put your own requests, replies and source into the reports.",
        repeated=False,
        safe=True,
    ),
    Option(
        "no-prompts",
        None,
        "Also leave your names and paths out of the reports.",
        inherited=True,
        safe=True,
        stored_as="prompts",
    ),
    Option(
        "cluster",
        "ADDRESS",
        "Build and measure on the workers of this Dask scheduler.",
        inherited=True,
        repeated=False,
    ),
    Option("only", "PART", "Just this part.", multiple=True, repeated=False, safe=True),
)
OPTIONS = {option.name: option for option in _TABLE}
DEFAULTS = Spec.of("run").options


def inherited(spec: Spec) -> dict[str, Any]:
    return {name: value for name, value in spec.options.items() if OPTIONS[name].inherited}
