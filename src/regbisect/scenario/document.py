"""Turns a YAML scenario into requests."""

import base64
import json
import re
from dataclasses import replace
from pathlib import Path

from regbisect.domain.routes import Body
from regbisect.domain.typed_in import duration
from regbisect.domain.workload import Remarks, Request, Scenario
from regbisect.errors import InputError
from regbisect.files import read_text, yaml
from regbisect.scenario import limits
from regbisect.scenario.prose import prose
from regbisect.scenario.schema import Conversation, Generated, Message, ScenarioSpec, StepSpec
from regbisect.scenario.traffic import note_options

# Servers change their defaults between versions. Greedy sampling would trip repetition guards.
_PINNED = {"seed": 1, "temperature": 0.8, "num_ctx": 4096}


def read(path: Path) -> Scenario:
    if re.search(r"(?m)^interactions:\s*\n *- ", read_text(path, limits.MOST_BYTES)):
        hint = "Run the program that made it under `regbisect record recorded.jsonl -- COMMAND`."
        raise InputError(f"{path} is a VCR cassette, and not a scenario.", hint)
    spec, root = yaml.load_with_nodes(path, ScenarioSpec)
    writer, remarks = _Writer(path, spec), Remarks()
    requests = [
        writer.step(at + 1, step, yaml.locate(root, ("steps", at))[0])
        for at, step in enumerate(spec.steps)
    ]
    limits.check_requests(path, requests)
    for line in yaml.cut_by_comments(path, root):
        remarks.add("cut", line)
    for request in requests:
        note_options(request, remarks)
        if request.pinned:
            remarks.add("pinned", 0, *request.pinned)
        if request.defeat_cache:
            if request.sent_body(0) == request.body:
                cause = f"{path}, line {request.line}: this step has no text to give a new opening."
                raise InputError(cause, "Leave out prompt_cache.")
            remarks.add("opening", request.line)
    model = writer.model(spec.model)
    scenario = Scenario.of(
        path.name,
        requests,
        model,
        remarks,
        by_default=any(not step.model and not step.raw for step in spec.steps),
    )
    return replace(
        scenario,
        description=spec.description,
        synthetic=spec.synthetic or scenario.synthetic,
        metrics=tuple(spec.metrics),
        cold_start=spec.cold_start,
        slo={name: 1000 * duration(limit) for name, limit in spec.slo.items()},
    )


class _Writer:
    def __init__(self, path: Path, spec: ScenarioSpec) -> None:
        self._path = path
        self._spec = spec
        self._texts = 0
        self._words = 0
        self._bytes = 0

    def model(self, name: str | None) -> str | None:
        file = self._path.parent / (name or "")
        return str(file.absolute()) if file.is_file() else name

    def step(self, number: int, spec: StepSpec, line: int) -> Request:
        path, body = (spec.raw.path, spec.raw.body) if spec.raw else self._request(spec)
        content = json.dumps(body)
        self._grow(len(content))
        pins = () if spec.raw or spec.embed is not None else _PINNED
        named = body.get("model")
        return Request(
            label=f"{number}. {spec.name or path.rsplit('/', 1)[-1]}",
            path=path,
            body={key: value for key, value in json.loads(content).items() if key != "model"},
            repeat=spec.repeat,
            warmup=spec.warmup,
            concurrency=spec.concurrency,
            cold=spec.cold,
            defeat_cache=spec.prompt_cache == "defeat",
            method=spec.raw.method if spec.raw else "POST",
            model=self.model(spec.model or (str(named) if named else None)),
            rate=spec.rate,
            pause=duration(spec.pause or "0s"),
            overlap=spec.overlap,
            pinned=tuple(name for name in pins if name not in self._spec.options | spec.options),
            line=line,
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
        if spec.think is not None:
            body["think"] = spec.think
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
