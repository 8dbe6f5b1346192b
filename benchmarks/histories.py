"""Generated histories of a Go program, with a culprit and what two releases would show of it."""

import random
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate

# As in Ollama from 0.11.4 to 0.12.5, a commit edits five of some 2,000 functions on average, and
# one commit in twelve edits the most popular.
PACKAGES, FILES, FUNCTIONS, DEPTH = 90, 3, 8, 6
VERBS = ("Encode", "Load", "Run", "Parse", "Next", "Apply", "Write", "Size")
INNOCENT = {"small": 56, "docs": 14, "tests": 8, "large": 8, "log": 6, "move": 3, "sync": 3}


@dataclass(eq=False)
class Function:
    package: str
    file: int
    owner: str
    name: str
    lines: list = field(default_factory=list)

    @property
    def path(self):
        return f"{self.package}/file{self.file}.go"

    @property
    def frame(self):
        return f"example.org/app/{self.package}.(*{self.owner}).{self.name}"

    @property
    def text(self):
        body = "".join(f"\t{line}\n" for line in self.lines)
        return f"func (x *{self.owner}) {self.name}() {{\n{body}}}\n\n"


class History:
    """Some functions are edited far more often than others, and the outer callers most of all."""

    def __init__(self, seed):
        self.chance = chance = random.Random(f"history {seed}")
        packages = [*(f"part{number}" for number in range(PACKAGES - 2)), "vendor/a", "vendor/b"]
        self.functions = [
            Function(package, file, f"Type{place}x{file}", VERBS[verb], self._lines(6))
            for place, package in enumerate(packages)
            for file in range(FILES)
            for verb in range(FUNCTIONS)
        ]
        self.own = [function for function in self.functions if "/" not in function.package]
        chance.shuffle(self.own)
        self._popularity = list(accumulate(1 / (rank + 10) for rank in range(len(self.own))))
        self.stack = [*chance.sample(self.own[:20], 2), *chance.sample(self.own[20:500], DEPTH - 2)]
        self.defaults, self.logged, self.commits = {}, [], []
        self._first_frames = {function: function.frame for function in self.functions}
        self._files = defaultdict(list)
        for function in self.functions:
            self._files[function.path].append(function)
        self._commit("Begin", list(self._files))

    def innocent(self):
        (kind,) = self.chance.choices(list(INNOCENT), INNOCENT.values())
        if kind in ("docs", "tests"):
            file = "docs/guide.md" if kind == "docs" else f"{self.stack[-1].package}/all_test.go"
            self.commits.append(("Describe it", {file: "\n".join(self._lines(9))}))
        elif kind == "move":
            self.move()
        elif kind == "sync":
            vendored = [function for function in self.functions if "/" in function.package]
            self.edit(self.chance.sample(vendored, 30), 20, "Sync the library")
        elif kind == "log":
            self.log()
        else:
            self.edit(self.popular(40 if kind == "large" else self.chance.randint(1, 4)), 8)

    def popular(self, number):
        return self.chance.choices(self.own, cum_weights=self._popularity, k=number)

    def edit(self, functions, most_lines=8, subject="Change something"):
        for function in functions:
            place = self.chance.randrange(len(function.lines))
            function.lines[place : place + 2] = self._lines(self.chance.randint(2, most_lines))
        self._commit(subject, {function.path for function in functions})

    def move(self):
        """A whole file goes to another package."""
        path = self.popular(1)[0].path
        package = f"moved{len(self.commits)}"
        moved = self._files.pop(path)
        for function in moved:
            function.package = package
        self._files[moved[0].path] = moved
        self._commit("Reorganise", {path, moved[0].path})

    def log(self):
        """Half of the new lines are on a path that the requests take."""
        (function,) = self.popular(1)
        text = f"reached stage {len(self.commits)} of the work"
        function.lines.insert(0, f'slog.Info("{text}")')
        self.logged += [text] * self.chance.randint(0, 1)
        self._commit("Tell more", {function.path})

    def change_default(self):
        name = f"APP_LIMIT_{len(self.commits):03}"
        self.defaults[name] = "2", "1"
        self.commits.append(("Adjust", {f"config/{name}.go": f'var limit = Int("{name}", 1)\n'}))

    def profiles(self):
        """The innermost function of the stack takes four times as long, and the rest are noise."""
        before, after = {}, {}
        others = [[*self.stack[:2], *self.chance.sample(self.own, 2)] for _ in range(20)]
        for stack in (self.stack, *others):
            usual, factor = (100, 4) if stack is self.stack else (self.chance.uniform(2, 20), 1)
            old = ";".join(["[runtime.goexit]", *map(self._first_frames.get, stack)])
            new = ";".join(["[runtime.goexit]", *(function.frame for function in stack)])
            before[old] = usual * self.chance.lognormvariate(0, 0.2)
            after[new] = factor * usual * self.chance.lognormvariate(0, 0.2)
        return [(stack, before.get(stack, 0), after.get(stack, 0)) for stack in before | after]

    def write(self, folder):
        stream = []
        for subject, files in self.commits:
            stream.append("commit refs/heads/main\ncommitter A <a@example.invalid> 1 +0000\n")
            stream.append(f"data {len(subject)}\n{subject}\n")
            for path, text in files.items():
                stream.append(f"M 644 inline {path}\ndata {len(text)}\n{text}\n")
        subprocess.run(["git", "init", "--quiet", "-b", "main", folder], check=True)
        command = ["git", "-C", folder, "-c", "core.compression=0", "fast-import", "--quiet"]
        subprocess.run(command, input="".join(stream).encode(), check=True)

    def _lines(self, number):
        return [f"x.step({self.chance.getrandbits(32)})" for _ in range(number)]

    def _commit(self, subject, paths):
        texts = {path: "".join(function.text for function in self._files[path]) for path in paths}
        self.commits.append((subject, texts))


def generated(kind, seed, commits=200):
    """Returns the history, and the place of a culprit that leaves this kind of trace."""
    history = History(seed)
    chance, slow = history.chance, history.stack[-1]
    culprit, harmless_default, *decoys = chance.sample(range(1, commits + 1), 5)
    for place in range(1, commits + 1):
        if place == culprit:
            _offend(history, kind)
        elif place in decoys and kind == "misleading":
            history.edit([slow if place == decoys[0] else chance.choice(history.stack[2:-1])])
        elif place == harmless_default and chance.random() < 0.25:
            history.change_default()
        else:
            history.innocent()
    return history, culprit


def _offend(history, kind):
    """One culprit in eight is a large commit."""
    chance, slow = history.chance, history.stack[-1]
    if kind == "default":
        return history.change_default()
    aside = [function for function in history.own if function not in history.stack]
    beside = [function for function in aside if function.package == slow.package]
    far = [function for function in aside if function.package != slow.package]
    choices = {"itself": [slow], "caller": history.stack[:-1], "neighbour": beside}
    function = chance.choice(choices.get(kind, far))
    if kind == "log":
        function.lines.insert(0, 'slog.Info("took the slow path")')
        history.logged.append("took the slow path")
    others = chance.sample(far, 40 if chance.random() < 1 / 8 else chance.randint(0, 3))
    return history.edit([function, *others])
