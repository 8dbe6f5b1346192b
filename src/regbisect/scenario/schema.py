"""The YAML form of a scenario. `scenarios/schema.json` is generated from it."""

import json
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, model_validator

from regbisect.domain.metrics import did_you_mean_metric, server_metric
from regbisect.domain.routes import KNOWN, unquoted, wrong_type
from regbisect.domain.typed_in import duration
from regbisect.files.yaml import Document, Text
from regbisect.scenario.limits import LEAST_RATE, MOST_AT_ONCE, MOST_RATE, MOST_REQUESTS, MOST_WORDS

Count = Annotated[int, Field(ge=1, le=MOST_WORDS)]


def _shape(value: Any) -> str:
    return "(list)" if isinstance(value, list) else "(map)" if isinstance(value, dict) else "(text)"


def _known_metric(name: Any) -> Any:
    if isinstance(name, str) and not server_metric(name):
        raise ValueError(f"there is no metric {name}. {did_you_mean_metric(name)}")
    return name


def _typed_options(given: dict[str, Any]) -> dict[str, Any]:
    given = {name: unquoted(name, value) for name, value in given.items()}
    if causes := [*filter(None, map(wrong_type, given, given.values()))]:
        unknown = [f"Ollama knows no option {name}" for name in given if name not in KNOWN]
        raise ValueError("; ".join([*causes, *unknown][:6]))
    return given


def _time(text: str) -> str:
    # A bare 500 under `slo` is as likely to mean milliseconds as seconds.
    if not any(map(str.isalpha, text)):
        raise ValueError(f"{text} is not a time with its unit, such as 500ms or 2s")
    if duration(text) > 86_400:
        raise ValueError("a time lasts at most a day")
    return text


Options = Annotated[dict[str, Any], AfterValidator(_typed_options)]
Time = Annotated[Text, AfterValidator(_time)]


class Generated(Document):
    """Filler text: `lines` lines of `words` words, then the text in `then`."""

    words: Count
    lines: Count = 1
    seed: int | None = Field(None, description="The same seed gives the same text in any step.")
    then: Text = ""


class Conversation(Generated):
    """A chat of this many generated messages that ends on the user's."""

    messages: Count = 1


Written = Annotated[Text, Tag("(text)")]
Content = Annotated[Written | Annotated[Generated, Tag("(map)")], Discriminator(_shape)]


class Message(Document):
    role: Literal["system", "user", "assistant", "tool"] = "user"
    content: Content


Chat = Annotated[
    Written | Annotated[Conversation, Tag("(map)")] | Annotated[list[Message], Tag("(list)")],
    Discriminator(_shape),
]
Inputs = Annotated[
    Written | Annotated[Generated, Tag("(map)")] | Annotated[list[Content], Tag("(list)")],
    Discriminator(_shape),
]


class Raw(Document):
    """Sent as it stands, but for the model's name."""

    path: Annotated[Text, Field(pattern=r"^/[!-~]*$")]
    body: dict[str, Any] = Field(default={})
    method: Literal["POST", "GET"] = "POST"


class StepSpec(Document):
    """One request: exactly one of chat, generate, embed and raw."""

    name: Text | None = None
    chat: Chat | None = None
    generate: Content | None = None
    embed: Inputs | None = None
    raw: Raw | None = None
    system: Content | None = None
    images: list[Text] = Field(default=[], description="Files, relative to the scenario.")
    tools: list[dict[str, Any]] = Field(default=[])
    response_schema: dict[str, Any] | None = Field(None, alias="schema")
    max_tokens: Count | None = None
    think: bool | None = Field(None, description="By default, a model that can think does.")
    options: Options = Field(default={}, description="Under Ollama's names.")
    repeat: int = Field(1, ge=1, le=MOST_REQUESTS)
    warmup: int = Field(0, ge=0, le=MOST_REQUESTS, description="Unmeasured requests first.")
    concurrency: int = Field(1, ge=1, le=MOST_AT_ONCE, description="Repeats in flight at once.")
    cold: bool = Field(False, description="Unload the model before each request.")
    prompt_cache: Literal["keep", "defeat"] = "keep"
    model: Text | None = Field(None, description="If it is not the scenario's.")
    rate: float | None = Field(
        None, ge=LEAST_RATE, le=MOST_RATE, description="Poisson arrivals a second."
    )
    pause: Time | None = Field(None, description="Before each request, such as 500ms.")
    overlap: bool = Field(False, description="Start while the step before is still running.")

    @model_validator(mode="after")
    def _is_one_request(self) -> Self:
        kinds = [self.chat, self.generate, self.embed, self.raw]
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("a step needs exactly one of chat, generate, embed and raw")
        shaping = self.system or self.images or self.response_schema or self.max_tokens
        shaping = shaping or self.think is not None
        if (self.raw and self.options) or (shaping and self.chat is self.generate):
            raise ValueError("a raw or embed step cannot take these keys: they would be ignored")
        if self.tools and self.chat is None:
            raise ValueError("only a chat step takes tools")
        if self.chat == [] or self.embed == []:
            raise ValueError("the list is empty")
        if self.concurrency > self.repeat:
            raise ValueError("concurrency needs a repeat that is at least as large")
        if self.cold and (self.concurrency > 1 or self.rate or self.overlap):
            raise ValueError("a cold step cannot be concurrent")
        if self.rate and (self.concurrency > 1 or self.repeat < 2):
            raise ValueError("rate needs a repeat, and no concurrency: arrivals wait for nothing")
        return self


class ScenarioSpec(Document):
    """A regbisect scenario."""

    description: Text = ""
    model: Text | None = None
    synthetic: Literal["synthetic", "synthetic-large", "synthetic-embedding"] | None = Field(
        None, description="Which built-in model `--model synthetic` means."
    )
    metrics: list[Annotated[str, BeforeValidator(_known_metric)]] = Field(
        default=[], description="The metrics that decide the verdict."
    )
    cold_start: bool = Field(False, description="Evict the model from the page cache first.")
    max_tokens: Count = 32
    options: Options = Field(default={}, description="For all steps but raw ones.")
    slo: dict[Literal["ttft", "time_to_answer", "itl", "latency"], Time] = Field(
        default={}, description="The limits that a request must meet to count in goodput."
    )
    steps: list[StepSpec] = Field(min_length=1)

    @model_validator(mode="after")
    def _cold_steps_stand_alone(self) -> Self:
        if any(first.cold and second.overlap for first, second in pairwise(self.steps)):
            raise ValueError("no step can overlap a cold one")
        return self


def json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | ScenarioSpec.model_json_schema(), indent=1) + "\n"
