"""Choosing among good solutions, in one run or a pool, and the account of all the others."""

import json
import random
import re

import pytest

import scripted
import winnow
from winnow.data import write_rows
from winnow.records import Candidate, Check, Problem, Score
from winnow.selection.language import strays
from winnow.store import RunWriter

QUESTION = Problem("p", "What is two plus two?", "4", {"level": 3})


def make_run(path, texts, model="m", problem=QUESTION, scorer=None, **fields):
    """A text that holds the reference is correct. It has a token a word, and scores its index."""
    with RunWriter(path) as out:
        out.manifest.checker, out.manifest.sampling = "c", {"model": {"name": model}}
        out.save_manifest()
        name = scorer and out.register("scorers", scorer, {"model": {"name": scorer}})
        out.add_problems([problem])
        for index, text in enumerate(texts):
            text, reasoning = text if isinstance(text, tuple) else (text, None)
            own = {"tokens": len(text.split()), "reasoning": reasoning} | fields
            out.add_candidates([one := Candidate(problem.id, index, text, **own)])
            verdict = "correct" if problem.reference in text else "incorrect"
            out.add_labels("check", "c", [(one.subject, Check(verdict))])
            out.add_labels("score", name or "", [(one.subject, Score(index))] if name else [])
    return path


@pytest.fixture
def export(tmp_path):
    """Gives the rows, and keeps the account in `export.done`."""

    def rows(runs, **settings):
        (out := tmp_path / "out.jsonl").unlink(missing_ok=True)
        rows.done = done = winnow.export(runs, out, **settings)
        assert done.kept + sum(done.left_out.values()) == done.candidates
        return [json.loads(line) for line in out.read_text().splitlines()]

    return rows


def indices(rows):
    return [row["index"] for row in rows]


TEXTS = [
    "we add two and two to get 4",
    "we add two and two to get 4 indeed",
    "so 4",
    "wrong",
    "counting on fingers 所以 gives 4",
]


@pytest.mark.parametrize(
    ("settings", "kept", "reason"),
    [
        ({"keep": 2}, [0, 1], "beyond --keep"),
        ({"keep": 2, "prefer": "shortest"}, [2, 4], "beyond --keep"),
        ({"keep": 2, "prefer": "longest"}, [1, 0], "beyond --keep"),
        ({"keep": 3, "prefer": "diverse"}, [0, 4, 2], "beyond --keep"),
        ({"format": "best", "prefer": "shortest"}, [2], "beyond --keep"),
        ({"min_tokens": 6, "max_tokens": 8}, [0, 4], "above --max-tokens"),
        ({"require": ["add", "deed$"]}, [1], "without a --require pattern"),
        ({"reject": "^we", "keep": 1}, [2], "with a --reject pattern"),
        ({"one_language": True}, [0, 1, 2], "in mixed languages"),
        ({"filter": lambda row: row["tokens"] < row["level"]}, [2], "refused by --filter"),
        ({"min_pass_rate": 0.8, "max_pass_rate": 0.8}, [0, 1, 2, 4], "wrong"),
        ({"max_pass_rate": 0.7}, [], "of problems above --max-pass-rate"),
    ],
)
def test_each_way_to_choose(tmp_path, export, settings, kept, reason):
    assert indices(export(make_run(tmp_path / "run", TEXTS), **settings)) == kept
    assert export.done.left_out[reason]


def test_with_no_token_counts_length_is_in_characters(tmp_path, export):
    run = make_run(tmp_path / "run", [("4", "a long thought"), ("it is 4", "hm")], tokens=None)
    assert indices(export(run, prefer="shortest")) == [1, 0]
    with pytest.raises(winnow.WinnowError, match=r"no candidate .* has a token count"):
        export(run, max_tokens=9)


def test_verdicts_alone_in_a_scored_run(tmp_path, export):
    run = make_run(tmp_path / "run", TEXTS, scorer="s")
    assert indices(export(run, min_score=2)) == [4, 2]
    rows = export(run, scorer="none")
    assert indices(rows) == [0, 1, 2, 4] and "score" not in rows[0]


@pytest.mark.parametrize("family", [None, "mistral"])
def test_where_thinking_goes(tmp_path, export, family):
    texts = [("so 4", "hm"), ("so 4", "oh"), ("so 4", "wait")]
    run = make_run(tmp_path / "run", texts, thinking_format=family)

    def replies(thinking, **settings):
        turns = (row["messages"][1] for row in export(run, thinking=thinking, **settings))
        return [(turn["content"], turn.get("reasoning_content")) for turn in turns]

    assert replies("auto") == replies("inline")
    assert replies("inline", keep=1) == [("<think>\nhm\n</think>\n\nso 4", None)]
    assert replies("field", reject="wait") == [("so 4", "hm"), ("so 4", "oh")]
    assert (
        replies("none", reject="hm") == [("so 4", None)] and export.done.left_out["duplicate"] == 2
    )
    [best] = export(run, format="best", thinking="field")
    assert (best["response"], best["reasoning"]) == ("so 4", "hm")


@pytest.mark.parametrize(
    ("problem", "solution", "mixed"),
    [
        ("Find x.", "Let α ∈ ℝ, with ℵ₀ and 𝑥², in Erdős's µm.", False),
        ("Find x.", "So x = 2, 所以 x is even.", True),
        ("Find x.", "Итак, x = 2", True),
        (
            "求 x。",
            r"由 $\sin x = \frac{AB}{CD}$ 得 x mod ab = 2。```\nfor one in all of them\n```",
            False,
        ),
        ("求 x。", "所以 we can now see that x = 2。", True),
        ("x をもとめよ。", "答えはイコール 2", False),
    ],
)
def test_mixed_language(problem, solution, mixed):
    assert strays(problem, solution) == mixed


def test_a_pool_matches_problems_by_their_text_and_names_each_model(tmp_path, export):
    runs = [
        make_run(tmp_path / "a", ["first a 4", "then it is 4", "wrong"], "A"),
        make_run(tmp_path / "b", ["b 4", "first  a 4"], "B", Problem("7", QUESTION.text, "4")),
        make_run(tmp_path / "c", ["c 5"], "C", Problem("p", "And three?", "5")),
    ]
    rows = export(runs, keep=2)
    assert [(r["model"], r["run"], r["problem_id"]) for r in rows] == [
        ("A", "a", "p"),
        ("B", "b", "7"),
        ("C", "c", "p"),
    ]
    assert export.done.left_out == {"wrong": 1, "duplicate": 1, "beyond --keep": 1}
    [pair] = export(runs, format="dpo", prefer="shortest", carry=["tokens", "level"])
    assert (pair["chosen_model"], pair["rejected_model"]) == ("B", "A")
    assert (pair["chosen_tokens"], pair["level"]) == (2, 3)
    assert [row["pass_rate"] for row in export(runs, format="pass-rates")] == [0.8, 1]


def test_a_pool_never_mixes_references_or_scorers(tmp_path, export, caplog):
    def run(name, reference, **more):
        return make_run(
            tmp_path / name, [f"{name} {reference}"], name, Problem("p", "?", reference), **more
        )

    half = run("half", "0.5")
    assert len(export([half, run("same", r"\frac{1}{2}")])) == 2
    assert (
        export([half, run("stale", "3")]) == []
        and "come with different references: 1" in caplog.text
    )
    scored = [run("s", "0.5", scorer="s"), run("t", "0.5", scorer="t")]
    for runs in scored, [half, scored[0]]:
        with pytest.raises(winnow.WinnowError, match="--scorer none"):
            export(runs)
        assert len(export(runs, scorer="none")) == 2
    table = winnow.candidates(scored, scorer="none").read_all()
    assert table.select(["score", "score_s"]).to_pydict() == {
        "score": [None] * 2,
        "score_s": [0, None],
    }


def test_carry_gives_each_imported_candidate_its_own_value(tmp_path, export):
    rows = [
        {
            "problem": problem,
            "answer": "1",
            "response": f"{model}\n#### 1",
            "model": model,
            "seed": seed,
        }
        for seed, model in enumerate(["small", "large"])
        for problem in "ab"
    ]
    run = winnow.score(rows, out=tmp_path / "run")
    found = [
        (r["messages"][1]["content"], r["model"], r["seed"])
        for r in export(run, carry=["model", "seed"])
    ]
    assert found == [("small\n#### 1", "small", 0), ("large\n#### 1", "large", 1)] * 2
    assert winnow.candidates(run, carry="seed").read_all()["seed"].to_pylist() == [0, 1, 0, 1]
    with pytest.raises(winnow.WinnowError, match="a candidate's column"):
        export(run, format="pass-rates", carry="seed")


def test_the_count_is_whole_and_the_table_agrees_under_any_settings(tmp_path, export):
    runs = [tmp_path / "fixed", tmp_path / "stopped"]
    scripted.job(runs[0], 8, n=8)
    scripted.job(runs[1], 10, n=8)
    scripted.job(runs[1], 10, n=8, until_correct=2)
    write_rows(tmp_path / "tests.csv", [{"problem": "What is 3 + 0?"}])
    options = {
        "keep": [1, 3],
        "prefer": ["shortest", "diverse"],
        "max_tokens": [60],
        "reject": ["Way 1"],
        "dedupe": ["equations"],
        "exclude": [tmp_path / "tests.csv"],
    }
    for seed in range(8):
        draw = random.Random(seed)
        settings = {
            name: draw.choice(some) for name, some in options.items() if draw.random() < 0.5
        }
        pool = draw.choice([runs, runs[1:]])
        export(pool, format="dpo", **settings)
        rows = export(pool, **settings)
        table = winnow.candidates(pool, **settings).read_all().to_pylist()
        assert (
            len(table) == export.done.candidates and export.done.left_out["past a stopping point"]
        )
        kept = sorted((one["problem_id"], one["index"]) for one in table if one["kept"])
        assert kept == sorted((row["problem_id"], row["index"]) for row in rows)
    for format in "best", "verl", "prompts", "critic":
        assert export(runs, format=format, exclude=tmp_path / "tests.csv")
        assert [match.problem_id for match in export.done.matches] == ["p3"]


def test_prompts_keep_the_inputs_columns(tmp_path, export):
    given = {"id": 7, "question": "What is 4 + 0?", "system": "Be brief.", "label": 4, "tag": "x"}
    scripted.job(run := tmp_path / "run", [given], lambda key: Candidate(*key, "4", tokens=1))
    turns = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "What is 4 + 0?"},
    ]
    ours = {"prompt": turns, "reference": "4", "problem_id": "7", "pass_rate": 1}
    assert export(run, format="prompts") == [ours | given]
    [row] = export(run, format="verl")
    assert row["prompt"] == turns and row | given == row
    truth, info = row["reward_model"]["ground_truth"], row["extra_info"]
    assert winnow.rewards.compute_score(row["data_source"], r"\boxed{4}", truth, info) == 1
    assert export(run, format="verl", filter=lambda row: row["tag"] == "y") == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"reject": "("}, "no regular expression"),
        ({"min_tokens": 5, "max_tokens": 4}, "--min-tokens is above --max-tokens"),
        ({"format": "verl", "prefer": "shortest"}, "--prefer does not apply to --format verl"),
        ({"filter": "absent.py:keep"}, "cannot be loaded"),
        ({"filter": lambda row: row["nope"]}, "failed on problem 'p': KeyError: 'nope'"),
        ({"push_to_hub": "me/data"}, "needs a folder"),
    ],
)
def test_bad_settings_write_nothing(tmp_path, export, settings, message):
    with pytest.raises(winnow.WinnowError, match=re.escape(message)):
        export(make_run(tmp_path / "run", TEXTS), **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
