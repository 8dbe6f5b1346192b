"""From what two sides show, and the patches between them, to the chance of each commit."""

import numpy as np
import pytest

from benchmarks import suspects as benchmark
from regbisect.artifacts.cache import Cache
from regbisect.artifacts.sources.git.repository import Repository
from regbisect.artifacts.sources.upstream import Clone
from regbisect.jobs.steps.suspects import clues, functions
from regbisect.jobs.steps.suspects.edits import Edits
from regbisect.jobs.steps.suspects.ranking import ranked
from regbisect.stats.suspects import Fit, chances
from tests.support.repos import Repo

ENCODE = "example.org/app/text.(*Coder).Encode"
STACKS = [(f"[runtime.main];example.org/app/web.Handle;{ENCODE};[strings.Index]", 10, 110)]


def go(name, *lines, receiver="(c *Coder) "):
    return f"func {receiver}{name}() {{\n" + "".join(f"\t{line}\n" for line in lines) + "}\n\n"


def rank(repo, found):
    """It maps each subject to its suspect."""
    clone = Clone(Repository(str(repo.path), Cache()))
    line = clone.line(repo.first, "main")
    return {one.subject: one for one in ranked(line[1:], clone.patches(line), list(found))}


@pytest.mark.parametrize(
    ("frame", "definition", "file"),
    [
        (ENCODE, "func (c *Coder) Encode(s string) []int {", "text/coder.go"),
        (f"{ENCODE}.func1.2", "func (c *Coder) Encode() {", "text/coder.go"),
        ("example.org/app/text.Coder.All-range1", "func (Coder) All() {", "text/a.go"),
        (
            "example.org/app/text.(*Set[go.shape.int]).Add",
            "func (s *Set[T]) Add(v T) {",
            "text/a.go",
        ),
        ("example.org/app/a/b.Sorted[...]", "func Sorted[T any](all []T) {", "a/b/c.go"),
        ("step (engine/core.py)", "    async def step(self):", "src/engine/core.py"),
        ("graph::build<std::pair<a, b> >", "void graph::build(int n) {", ""),
        ("slots::update()::{lambda(int)#1}::operator()", "    void update() {", ""),
        ("mul_mat.isra.0", "static void mul_mat(", ""),
        ("app::Pool::take::h0123456789abcdef", "    pub(crate) fn take<T>(&self) {", ""),
    ],
)
def test_a_frame_and_its_definition_have_one_name(frame, definition, file):
    name, place = functions.in_frame(frame)
    assert name.own and name.may_be(functions.in_definition(definition))
    assert functions.lies_in(file, place) if file else not place


def test_the_slow_function_leads_its_caller_and_its_neighbour_and_namesakes_are_no_suspects():
    files = {
        "text/coder.go": go("Encode", "a()") + go("Decode", "a()"),
        "text/other.go": go("Encode", "a()", receiver="(o *Other) "),
        "image/coder.go": go("Encode", "a()"),
        "web/web.go": go("Handle", "a()", receiver=""),
        "text/coder_test.go": go("Encode", "a()"),
    }
    repo = Repo(files=files)
    repo.commit("itself", {"text/coder.go": go("Encode", "b()") + go("Decode", "a()")})
    repo.commit("next", {"text/coder.go": go("Encode", "b()") + go("Added") + go("Decode", "a()")})
    for subject, file in {"caller": "web/web.go", "package": "image/coder.go"}.items():
        repo.commit(subject, {file: files[file].replace("a()", "b()")})
    for subject, file in {"type": "text/other.go", "test": "text/coder_test.go"}.items():
        repo.commit(subject, {file: files[file].replace("a()", "b()")})
    repo.commit("comment", {"web/web.go": go("Handle", "// Why.", "b()", receiver="")})
    found = rank(repo, clues.in_profiles(STACKS, 1))
    beside = "It changes `text/{}.go`, beside the slower `Coder.Encode`."
    assert {subject: suspect.reasons for subject, suspect in found.items() if suspect.reasons} == {
        "itself": ("It changes `Coder.Encode`, which got slower.",),
        "caller": ("It changes `Handle`, whose calls take longer.",),
        "next": (beside.format("coder"),),
        "type": (beside.format("other"),),
    }
    order = [found[name].chance for name in ("itself", "caller", "next", "package", "test")]
    assert order == sorted(set(order), reverse=True)
    assert sum(suspect.chance for suspect in found.values()) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("file", "text", "frame"),
    [
        (
            "a.py",
            "class A:\n    def f(self):\n        {}\n    def g(self):\n        z\n",
            "f (a.py)",
        ),
        (
            "a.cpp",
            "struct A {{\n    void f(int n) {{\n    return g(n,\n  {});\n    }}\n}};\n",
            "A::f",
        ),
    ],
)
def test_an_indented_method_is_found(file, text, frame):
    repo = Repo(files={file: text.format("x")})
    repo.commit("edit", {file: text.format("y")})
    assert "got slower" in rank(repo, clues.in_profiles([(frame, 1, 9)], 1))["edit"].reasons[0]


def test_a_move_is_no_edit_and_what_moved_did_not_rise_but_a_line_may_move_into_a_loop():
    encode, other = go("Encode", "a()", "for {", "b()", "}"), go("Decode", "a()")
    repo = Repo(files={"old/coder.go": encode + other, "copy/coder.go": encode})
    repo.commit(
        "move", {"old/coder.go": None, "copy/coder.go": None, "text/coder.go": encode + other}
    )
    looping = go("Encode", "for {", "a()", "b()", "}")
    repo.commit("loop", {"text/coder.go": looping + other})
    repo.commit("aside", {"text/coder.go": looping + go("Decode", "b()")})
    was, now = "example.org/app/old.(*Coder).", "example.org/app/text.(*Coder)."
    stacks = [(f"{was}Encode", 10, 0), (f"{now}Encode", 0, 50)]
    stacks += [(f"{was}Decode", 90, 0), (f"{now}Decode", 0, 90)]
    found = rank(repo, clues.in_profiles(stacks, 1))
    assert not found["move"].reasons and "got slower" in found["loop"].reasons[0]
    assert "beside" in found["aside"].reasons[0]


def test_large_commits_and_syncs_count_for_less():
    repo = Repo(files={"text/coder.go": go("Encode", "a()")})
    repo.commit("small", {"text/coder.go": go("Encode", "b()")})
    repo.commit("Sync it", {"text/coder.go": go("Encode", "c()")})
    repo.commit("large", {"text/coder.go": go("Encode", "d()"), "big.go": go("F", *"x" * 2000)})
    found = rank(repo, clues.in_profiles(STACKS, 1))
    assert found["small"].chance > found["Sync it"].chance > found["large"].chance


def test_a_profile_that_misses_the_slowdown_points_nowhere():
    repo = Repo(files={"text/coder.go": go("Encode", "a()")})
    repo.commit("edit", {"text/coder.go": go("Encode", "b()")})
    repo.commit("other", {"other.go": go("F")})
    assert [one.chance for one in rank(repo, clues.in_profiles(STACKS, 0)).values()] == [0.5, 0.5]


def test_log_lines_defaults_and_counts_point_without_a_profile():
    repo = Repo(files={"a.go": go("F", 'log("using the fast path for %s", name)'), "b.go": ""})
    repo.commit("gone", {"a.go": go("F")})
    repo.commit("new", {"b.go": go("G", 'log("%d slots are waiting", 2)')})
    repo.commit("silent", {"c.go": go("H", 'log("this is never printed")')})
    repo.commit("in both", {"d.go": go("I", 'log("listening on a port")')})
    repo.commit("default", {"e.go": "var flashAttn = true\n"})
    repo.commit("prose", {"g.go": go("K", 'debug("flash attn")')})
    repo.commit("count", {"kvcache/f.go": go("J")})
    before, after = "using the fast path for x", "3 slots are waiting"
    found = [
        clues.in_logs(f"listening on a port\n{before}", f"listening on a port\n{after}"),
        *clues.in_settings({"--flash-attn": ("off", "on"), "--unseen": (None, "1")}, {}),
        *clues.in_counts(["reused_tokens"]),
    ]
    assert {name: one.reasons[0] for name, one in rank(repo, found).items() if one.reasons} == {
        "gone": "It removes a line of `a.go` that only the older side logs.",
        "new": "It adds a line of `b.go` that only the newer side logs.",
        "default": "It changes code that is named after `--flash-attn`, whose default went from"
        " `off` to `on`.",
        "count": "Its subject or its files bear on the reused prompt tokens, in which the two sides"
        " differ.",
    }


def test_a_setting_counts_by_what_its_trial_showed():
    repo = Repo()
    for name in ("helps", "untried", "vain"):
        repo.commit(name, {f"{name}.go": f"var {name} = 1\n"})
    defaults = dict.fromkeys(["--helps", "--untried", "--vain"], ("0", "1"))
    found = rank(repo, clues.in_settings(defaults, {"--helps": True, "--vain": False}))
    assert found["helps"].chance > 2 * found["untried"].chance > 2 * found["vain"].chance
    assert "comes back" in found["helps"].reasons[0] and "not help" in found["vain"].reasons[0]


def fitting(share, position):
    return Fit(share, np.eye(100)[position])


def test_no_clue_rules_a_commit_out():
    assert chances(np.ones(100), [fitting(1, 0)] * 50).min() > 0.09 / 100


def test_one_weak_clue_makes_nobody_likely():
    assert chances(np.ones(100), [fitting(0.08, 0)]).max() < 0.2


def test_many_clues_leave_room_for_a_culprit_without_any():
    assert chances(np.ones(100), [fitting(0.2, place) for place in range(6)])[6:].sum() > 0.15


@pytest.mark.parametrize(("kind", "most"), [("itself", 8), ("misleading", 15)])
def test_a_ranking_costs_builds_at_worst_and_never_the_answer(kind, most):
    trials = [benchmark.trial(kind, seed) for seed in range(2)]
    assert all(one["right %"] == 100 and one["builds"] <= most for one in trials)


def test_only_the_start_of_a_generated_line_is_read():
    (line,) = Edits("", {"a.go": '@@ -0,0 +1 @@\n+const blob = "' + "ab" * 10**4}).lines
    assert len(line.text) < 500
