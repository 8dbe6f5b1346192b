"""Turns a YAML scenario into requests."""

import base64
import json
from pathlib import Path

from regbisect.domain.workload import Body, Request, Scenario
from regbisect.errors import InputError
from regbisect.files import yaml
from regbisect.scenario import limits
from regbisect.scenario.prose import prose
from regbisect.scenario.schema import Conversation, Generated, Message, ScenarioSpec, StepSpec

# Servers change their defaults between versions. Greedy sampling would trip repetition guards.
_PINNED = {"seed": 1, "temperature": 0.8, "num_ctx": 4096}


def read(path: Path) -> Scenario:
    spec = yaml.load(path, ScenarioSpec)
    writer = _Writer(path, spec)
    steps = tuple(writer.step(number, step) for number, step in enumerate(spec.steps, 1))
    limits.check_requests(path, steps)
    embeds = all(step.embed is not None for step in spec.steps)
    model = spec.model
    if model and (path.parent / model).is_file():
        model = str((path.parent / model).absolute())
    return Scenario(
        name=path.name,
        requests=steps,
        description=spec.description,
        model=model,
        synthetic=spec.synthetic or ("synthetic-embedding" if embeds else "synthetic"),
        metrics=tuple(spec.metrics),
        cold_start=spec.cold_start,
    )


class _Writer:
    def __init__(self, path: Path, spec: ScenarioSpec) -> None:
        self._path = path
        self._spec = spec
        self._texts = 0
        self._words = 0
        self._bytes = 0

    def step(self, number: int, spec: StepSpec) -> Request:
        path, body = (spec.raw.path, spec.raw.body) if spec.raw else self._request(spec)
        content = json.dumps(body)
        self._grow(len(content))
        return Request(
            label=f"{number}. {spec.name or path.rsplit('/', 1)[-1]}",
            path=path,
            body=json.loads(content),
            repeat=spec.repeat,
            warmup=spec.warmup,
            concurrency=spec.concurrency,
            cold=spec.cold,
            defeat_cache=spec.prompt_cache == "defeat",
        )

    def _request(self, spec: StepSpec) -> tuple[str, Body]:
        options = self._spec.options | spec.options
        if spec.embed is not None:
            inputs = spec.embed if isinstance(spec.embed, list) else [spec.embed]
            return "/api/embed", {"input": [*map(self._text, inputs)], "options": options}
        length = {"num_predict": spec.max_tokens} if spec.max_tokens else {}
        body: Body = {
            "options": _PINNED | {"num_predict": self._spec.max_tokens} | options | length
        }
        if spec.response_schema is not None:
            body["format"] = spec.response_schema
        images = {"images": [*map(self._image, spec.images)]} if spec.images else {}
        if spec.generate is not None:
            system = {"system": self._text(spec.system)} if spec.system else {}
            return "/api/generate", system | {"prompt": self._text(spec.generate)} | images | body
        messages = [{"role": "system", "content": self._text(spec.system)}] if spec.system else []
        *earlier, last = messages + self._messages(spec.chat or "")
        tools = {"tools": spec.tools} if spec.tools else {}
        return "/api/chat", {"messages": [*earlier, {**last, **images}]} | tools | body

    def _messages(self, chat: str | Conversation | list[Message]) -> list[dict[str, str]]:
        if isinstance(chat, list):
            return [
                {"role": message.role, "content": self._text(message.content)} for message in chat
            ]
        if isinstance(chat, str):
            return [{"role": "user", "content": chat}]
        self._spend(chat.messages * (chat.words * chat.lines + 10))
        seed = self._seed(chat)
        messages = [
            {
                "role": "user" if (chat.messages - turn) % 2 else "assistant",
                "content": prose(chat.words, chat.lines, f"{seed}/{turn}"),
            }
            for turn in range(chat.messages)
        ]
        messages[-1]["content"] += f"\n{chat.then}" if chat.then else ""
        return messages

    def _text(self, text: str | Generated) -> str:
        if isinstance(text, str):
            return text
        self._spend(text.words * text.lines)
        filler = prose(text.words, text.lines, self._seed(text))
        return f"{filler}\n{text.then}" if text.then else filler

    def _seed(self, text: Generated) -> str:
        """Texts without a seed all differ, so that none hits the prompt cache by accident."""
        self._texts += 1
        return f"text {self._texts}" if text.seed is None else f"seed {text.seed}"

    def _image(self, name: str) -> str:
        file = self._path.parent / name
        try:
            limits.check_bytes(file, self._bytes + file.stat().st_size)
            content = file.read_bytes() if file.is_file() else b""
        except (OSError, ValueError):
            content = b""
        if not content.startswith((b"\x89PNG", b"\xff\xd8", b"RIFF")):
            raise InputError(
                f"{self._path}: {name} is missing, or not a PNG, JPEG or WebP image.",
                "Image paths are relative to the scenario.",
            )
        self._grow(len(content))
        return base64.b64encode(content).decode()

    def _grow(self, size: int) -> None:
        self._bytes += size
        limits.check_bytes(self._path, self._bytes)

    def _spend(self, words: int) -> None:
        self._words += words
        if self._words > limits.MOST_WORDS:
            cause = f"{self._path} generates more than {limits.MOST_WORDS:,} words."
            raise InputError(cause, "Shorten its texts, or use `repeat`.")
