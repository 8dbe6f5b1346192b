"""Makes the copy of a job that is safe to share.

A text is private unless the type of its field says otherwise, so a new field shows nothing.
"""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Any

from regbisect import scenario as scenarios
from regbisect.domain.journal import Journal
from regbisect.domain.launch import Launch, Outcome
from regbisect.domain.messages import Message
from regbisect.domain.records import Explained, Start
from regbisect.domain.result import Diagnosis, Installation, LoggedSetup, Result, WarningInfo
from regbisect.domain.routes import Body, holds_only_texts
from regbisect.domain.secrets import has_mask, is_secret_name
from regbisect.domain.spec import LaunchSpec, Privacy, Spec
from regbisect.domain.text import printable
from regbisect.domain.workload import Remark, Request, Scenario, Workload
from regbisect.report.sharing import known_lines, vocabulary
from regbisect.report.sharing.marks import UNMARKED, Marks, marks_of
from regbisect.report.sharing.masks import Masks
from regbisect.report.sharing.patterns import IMPERSONAL, Patterns
from regbisect.scenario import look_alike
from regbisect.servers import profile as profiles

# These keys of a request body hold API terms or encoded data, which are not scrubbed as text.
# The first term of these messages is a metric, which a command may have named.
_OF_A_METRIC = ("zero", "no_value", "metric_missing", "machines_disagree")
_BODY_TERMS = ("role", "type", "images")


def own_scenarios(journal: Journal) -> list[Scenario]:
    """Returns the scenarios that the user wrote, whose prompts may be private."""
    if journal.start.has_look_alikes:
        return []
    workloads = (*journal.of(Workload), *journal.start.inherited)
    replayed = [workload.scenario for workload in workloads]
    return [scenario for scenario in replayed if scenario and not _is_public(scenario)]


class Scrubber:
    def __init__(self, journal: Journal, privacy: Privacy) -> None:
        start = journal.start
        self._is_built_in = start.server.name in profiles.built_in() and not start.profile
        for target in journal.targets.values():
            self._is_built_in &= target.configuration.server in (None, *profiles.built_in())
        self._is_official = self._is_built_in and _has_official_source(start)
        profile = profiles.load(start.server.name if self._is_built_in else profiles.DEFAULT)
        self.masks = Masks(profile.is_setting)
        self.patterns = Patterns(start.directory, self.masks)
        self._keeps_prompts = privacy == "open"
        self._keeps_names = privacy != "strict"
        own = own_scenarios(journal)
        self._makes_look_alikes = privacy == "private" and bool(own)
        # What an official server says of our own requests holds nothing of the user's.
        is_ours = self._keeps_names and self._is_official and not own
        self.keeps_logs = self._keeps_prompts or is_ours
        models = [workload.model for workload in journal.of(Workload)]
        is_synthetic = not own and all(model and model.synthetic for model in models)
        self._keeps_replies = self._keeps_prompts or (self._keeps_names and is_synthetic)
        explained = journal.result(Explained, "hunks")
        is_upstream = explained is not None and explained.is_public
        self._keeps_source = self._keeps_prompts or (self._keeps_names and is_upstream)
        self._has_look_alikes = start.has_look_alikes
        self._logs: dict[str, int] = {}
        self._phrases = set() if self._keeps_prompts else _prompt_phrases(own)
        self._watch_environment()
        if start.earlier:
            self._watch_variants(start.earlier)
        # A first pass only learns what is masked, so that the second finds it in any text.
        self.text = cache(self.patterns.scrub)
        self._string = cache(self._shared_string)
        self.shared([record for record in journal.records if not isinstance(record, Launch)])
        self.patterns.is_learning = False
        # The caches pay off because a journal repeats its labels in every launch.
        self.text = cache(self._text)
        self._string = cache(self._shared_string)

    def journal(self, journal: Journal) -> Journal:
        return Journal(self.shared(record) for record in journal.records)

    def shared(self, value: Any, mark: Marks = UNMARKED) -> Any:
        """Returns the copy of a record, of findings, or of any part of them."""
        if isinstance(value, str):
            return self._string(value, mark.text)
        if isinstance(value, Scenario):
            return self._shared_scenario(value)
        if is_dataclass(value):
            return self._shared_fields(self._without_private_parts(value))
        if mark.text == "content":
            return self._content(value)
        if isinstance(value, dict) and mark.text == "settings":
            value = {name: self.masks.setting(name, setting) for name, setting in value.items()}
            mark = Marks("name", "name")
        if isinstance(value, dict):
            return {
                self.shared(key, Marks(mark.keys)): self.shared(entry, mark)
                for key, entry in value.items()
            }
        if isinstance(value, list | tuple):
            is_command_line = mark.text == "words" and value and isinstance(value[0], str)
            elements = self.masks.words(value) if is_command_line else value
            return type(value)(self.shared(element, mark) for element in elements)
        return value

    def options(self, spec: Spec) -> Spec:
        """Masks what may be a secret. The other options stay as they are, so that they work."""
        shared = self.shared(spec).options
        masked = {name: value for name, value in shared.items() if has_mask(value)}
        return Spec.of(spec.kind, **spec.options | masked)

    def log(self, text: str) -> str:
        # Colour codes go first, since one between a name and its value would hide a secret.
        text = printable(text)
        if self.keeps_logs:
            lines = text.splitlines()
        else:
            lines = [self._unless_prompt(line) for line in known_lines.reduced(text)]
        return self._text("\n".join(lines)) + "\n"

    def log_name(self, name: str) -> str:
        """A log is named after its target. Unless that is a version or commit, it gets a number."""
        prefix, _, label = name.removesuffix(".log").partition("-")
        if re.fullmatch(r"[\d.]+(rc\d+)?|[\da-f]{10}", label):
            return name
        number = self._logs.setdefault(label, len(self._logs) + 1)
        return f"{prefix}-{number}.log"

    def _watch_environment(self) -> None:
        for variable, value in os.environ.items():
            # An impersonal value is no secret: OPENAI_API_KEY=ollama is a common placeholder.
            if is_secret_name(variable) and len(value) >= 6 and value not in IMPERSONAL:
                self.masks.watch_for(value)

    def _watch_variants(self, earlier: Result) -> None:
        """An earlier job's settings survive only in the names of its variants."""
        for setup in earlier.setups:
            for name, value in re.findall(r"(\S+?)=(.*?)(?= \S+=|$)", setup.variant or ""):
                self.masks.setting(name, value)

    def _shared_fields(self, record: Any) -> Any:
        kind: type = type(record)
        fields = {
            name: self.shared(getattr(record, name), mark) for name, mark in marks_of(kind).items()
        }
        return replace(record, **fields)

    def _shared_string(self, text: str, mark: str) -> str:
        match mark:
            case "ours":
                return text
            case "log name":
                return self.log_name(text)
            case "told":
                return self._sentence(text)
            case "logged":
                return self._error(text)
            case "source" | "said":
                is_kept = self._keeps_source if mark == "source" else self._keeps_replies
                return self._text(text, is_code=True) if is_kept else ""
            case "shell":
                return self._name(self.masks.shell(text))
            case "fact" if self._is_built_in:
                return self.text(self._unless_prompt(text))
            case "fact":
                return self._name(self._unless_prompt(text))
            case "published" if self._is_official:
                return self.text(text)
            case "name" | "words" | "published":
                return self._name(text)
        return self._known_words(text)

    def _name(self, text: str) -> str:
        if vocabulary.is_known(text):
            return text
        return self.text(text) if self._keeps_names else self._known_words(self.text(text))

    def _known_words(self, text: str) -> str:
        def mask(run: str) -> str:
            for spelling in (run, *vocabulary.WORD.findall(run)):
                self.masks.watch_for(spelling)
            return self.masks.mask(run)

        return vocabulary.masked(text, mask)

    def _sentence(self, text: str) -> str:
        """Our sentences put what they quote between backticks."""
        pieces = self.text(text).split("`")
        if not self._keeps_names:
            pieces[1::2] = map(self._known_words, pieces[1::2])
        return "`".join(pieces)

    def _error(self, text: str) -> str:
        if self.keeps_logs:
            return self.text(text)
        summary, *lines = known_lines.reduced_error(text).split("\n")
        quoted = [self.text(self._unless_prompt(line)) for line in lines]
        return "\n".join([self._sentence(summary), *quoted])

    def _content(self, value: Any, key: str = "") -> Any:
        """Scrubs a request body or a profile."""
        if key in _BODY_TERMS:
            return value
        if isinstance(value, dict):
            return {self.text(name): self._content(part, name) for name, part in value.items()}
        if isinstance(value, list):
            return [self._content(part, key) for part in value]
        if isinstance(value, str) and is_secret_name(key):
            self.masks.watch_for(value)
            return self.masks.mask(value)
        return self.text(value) if isinstance(value, str) else value

    def _shared_scenario(self, scenario: Scenario) -> Scenario:
        """Even a public scenario may name the user's models, so all but its bodies is scrubbed."""
        shown: Scenario = self._shared_fields(replace(scenario, requests=()))
        bodies = self._bodies(scenario)
        requests = [
            replace(self.shared(replace(request, body={})), body=body)
            for request, body in zip(scenario.requests, bodies, strict=True)
        ]
        is_masked = bodies != [request.body for request in scenario.requests]
        if self._keeps_prompts and is_masked:
            shown = replace(shown, remarks=(*shown.remarks, Remark("masked")))
        if not self._keeps_prompts:
            shown = replace(shown, description="")
        return replace(shown, requests=tuple(requests), builtin=_is_public(scenario))

    def _bodies(self, scenario: Scenario) -> list[Body]:
        requests: Sequence[Request] = scenario.requests
        if not self._is_own(scenario) or scenario.is_stripped:
            return [request.body for request in requests]
        if self._keeps_prompts:
            return [self._content(request.body) for request in requests]
        if not self._keeps_names:
            return [request.stripped().body for request in requests]
        return [request.body for request in look_alike.of(requests)]

    def _is_own(self, scenario: Scenario) -> bool:
        return not (self._has_look_alikes or _is_public(scenario))

    def _without_private_parts(self, value: Any) -> Any:
        """Handles the fields for which the mark on their type is not enough."""
        match value:
            case Outcome(answers=(_, *_)):
                return replace(value, answers=())
            case LaunchSpec(cluster=cluster, url=url):
                cluster = cluster and self.masks.setting("--cluster", cluster)
                return replace(value, cluster=cluster, url=url and self.masks.setting("--url", url))
            case LoggedSetup(facts={"model": model}):  # Of a log's facts, only this one is a name.
                return replace(value, facts=value.facts | {"model": self._name(model)})
            # The values of these two are the names of models.
            case Diagnosis(code="setup_changed", cause="model") | Diagnosis(code="layers_on_cpu"):
                return replace(value, values=tuple(map(self._name, value.values)))
            case Installation():
                return replace(value, url=None, prefix=None, store=None, container=None, needs={})
            case Start():
                has_look_alikes = value.has_look_alikes or self._makes_look_alikes
                profile = self._shared_profile(value.profile) if value.profile else None
                return replace(value, profile=profile, has_look_alikes=has_look_alikes)
            case Explained(smallest=Workload(scenario=Scenario() as smallest) as workload):
                # Only generated text that was itself measured may stand for the smallest requests.
                if not self._keeps_prompts and self._is_own(smallest):
                    requests = tuple(map(Request.stripped, smallest.requests))
                    stripped = replace(workload, scenario=replace(smallest, requests=requests))
                    return replace(value, smallest=stripped)
            case Message(code=kind, terms=(metric, *rest)) if kind in _OF_A_METRIC:
                return replace(value, terms=(self._name(metric), *rest))
            case Message(code="worker_refused", names=(worker, *others)):
                return replace(value, names=(self._known_words(worker), *others))
            case Result() if not self._keeps_names:
                return replace(value, command=(), warnings=(), changes=())
            case Result():
                return replace(value, command=())  # The command is rebuilt from the shared journal.
            case WarningInfo(code="launch_failed" | "finish_reasons") if not self.keeps_logs:
                return replace(value, message=value.message.partition(": ")[0] + ".")
        return value

    def _shared_profile(self, profile: dict[str, Any]) -> dict[str, Any] | None:
        if not self._keeps_names:
            for text in _strings(profile["start"]):
                self._name(text)  # An error may mention its program.
            return None
        shown = dict(profile)
        shown["start"] = list(self.masks.words(profile["start"], paths=True))
        shown["env"] = {}
        for name, value in profile.get("env", {}).items():
            assignment = self.masks.words([f"{name}={value}"], paths=True)[0]
            shown["env"][name] = assignment.removeprefix(f"{name}=")
        if profile.get("build"):
            shown["build"] = self.masks.shell(profile["build"])
        return shown

    def _text(self, text: str, *, is_code: bool = False) -> str:
        return self.patterns.scrub(self.masks.in_text(text), is_code=is_code)

    def _unless_prompt(self, line: str) -> str:
        """Even a recognised line may come from a prompt, because a prompt can quote a log."""
        if not self._phrases:
            return line
        words = _words(line)
        for size in (1, 2, 3):
            for start in range(len(words)):
                if tuple(words[start : start + size]) in self._phrases:
                    return "[left out]"
        return line


def _is_public(scenario: Scenario) -> bool:
    """A scenario is public if it is built in, or if generated text replaced all the user's."""
    if not scenario.builtin:
        return False
    is_generated = all(holds_only_texts(request.body) for request in scenario.requests)
    return is_generated or scenario.name in scenarios.built_in()


def _has_official_source(start: Start) -> bool:
    sources = start.spec.sources
    is_own = start.spec.launch.command or sources.repo or sources.image or sources.package
    return not is_own and start.source != "local"


def _prompt_phrases(own: Sequence[Scenario]) -> set[tuple[str, ...]]:
    bodies = [request.body for scenario in own for request in scenario.requests]
    return {phrase for text in _strings(bodies) for phrase in _phrases(text)}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from _strings(element)
    elif isinstance(value, dict):
        for key, entry in value.items():
            if key not in _BODY_TERMS:
                yield from _strings(entry)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", re.sub(r"\\[nrt]", " ", text))


def _phrases(text: str) -> Iterator[tuple[str, ...]]:
    """Yields every run of three words in a line, or the whole line if it is shorter."""
    for line in text.splitlines():
        words = _words(line)
        if 0 < len(words) < 3:
            yield tuple(words)
        for start in range(len(words) - 2):
            yield tuple(words[start : start + 3])
