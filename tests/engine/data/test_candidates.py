import pytest

from thinking_replies import ANSWER, REPLIES, THOUGHT
from winnow.config.data import CandidatesConfig, DataConfig
from winnow.data import read_candidates, write_rows
from winnow.errors import InputError
from winnow.records import Score

A, B = {"problem": "a", "answer": "1"}, {"problem": "b", "answer": "2"}


@pytest.fixture
def read(tmp_path):
    def run(*rows, suffix="jsonl", **settings):
        write_rows(path := tmp_path / f"rows.{suffix}", rows)
        return list(
            read_candidates(path, DataConfig.pick(settings), CandidatesConfig.pick(settings))
        )

    return run


def listed(imported):
    return [(one.problem.text, c.index, c.text) for one in imported for c in one.candidates]


def turn(role, content):
    return {"role": role, "content": content}


LAYOUTS = {
    "lists": [A | {"completions": ["x", "y"]}],
    "rows": [A | {"Response": "x"}, A | {"Response": "y"}],
    "numbered rows": [A | {"id": 1, "output": "x"}, A | {"id": 2, "output": "y"}],
    "objects": [A | {"candidates": [{"text": "x"}, {"text": "y"}]}],
    "replies": [A | {"completion": [turn("assistant", text)]} for text in "xy"],
    "chats": [{"messages": [turn("user", "a"), turn("assistant", t)], "answer": 1} for t in "xy"],
    "answers": [{"question": "a", "reference": "1", "answer": text} for text in "xy"],
    "systems": [A | {"small": {"solution": "x", "ok": False}, "large": {"solution": "y"}}],
    "a failed draw": [A | {"responses": ["x", None, "y"]}],
}


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_agree(read, layout, suffix):
    (imported,) = read(*LAYOUTS[layout], suffix=suffix)
    assert listed([imported]) == [("a", 0, "x"), ("a", 1, "y")]
    assert imported.problem.reference == "1" and imported.scores is None


def test_indices_go_on_when_a_problem_comes_again_even_past_the_limit(read):
    rows = [A | {"response": "x"}, B | {"response": "[1, 2]"}, A | {"response": ""}]
    assert listed(read(*rows)) == [("a", 0, "x"), ("b", 0, "[1, 2]"), ("a", 1, "")]
    assert listed(read(*rows, limit=1)) == [("a", 0, "x"), ("a", 1, "")]


def test_thinking_tokens_and_finish_reasons(read):
    texts = ["<think>\nhm\n</think>\n\n1", "hm</think>1", "<think>hm", "1"]
    row = {"completion_tokens": [5, "1,200", 7.0, None], "finish_reason": [None] * 3 + ["length"]}
    (imported,) = read(A | row | {"completions": texts})
    assert [(c.text, c.reasoning, c.tokens, c.finish_reason) for c in imported.candidates] == [
        ("1", "hm", 5, "stop"),
        ("1", "hm", 1200, "stop"),
        ("", "hm", 7, "length"),
        ("1", None, None, "length"),
    ]


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize(
    ("columns", "scores"),
    [
        ({"score": [True, False], "pred_score": [[3.5], [-1]]}, [Score(3.5), Score(-1)]),
        ({"score": [True, False]}, None),
        ({"reward": [1.0, 0.0]}, None),
        ({"reward": [1, 0], "score": [0.5, None]}, [Score(0.5), None]),
        ({"scores": [[0.5, 0.75], [1]]}, [Score(0.5, steps=(0.5, 0.75)), Score(1, steps=(1,))]),
        (
            {"scores": [[0.5, 0.75], []], "agg_scores": [0.75, None]},
            [Score(0.75, steps=(0.5, 0.75)), None],
        ),
        ({"score": 0.5}, None),  # of the problem, not of a candidate
    ],
)
def test_scores_are_found_and_flags_are_not_taken_for_them(read, columns, scores, suffix):
    (imported,) = read(A | {"responses": ["x", "y"]} | columns, suffix=suffix)
    assert imported.scores == scores


def test_a_named_column_of_zeros_and_ones_is_taken(read):
    row = A | {"responses": ["x", "y"], "mine": [1, 0], "score": [0.2, 0.3]}
    assert read(row, score_column="mine")[0].scores == [Score(1), Score(0)]
    assert read(row, score_column="none")[0].scores is None


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([A], {}, "no column of candidates.*--response-column"),
        ([A | {"response": "x"}, A | {"solution": "s"}], {}, "line 2: no column of candidates"),
        ([A | {"response": "x", "ok": True}], {"score_column": "ok"}, "correctness flags"),
        ([A | {"response": "x"}], {"score_column": "rm"}, "no column 'rm'"),
        (
            [A | {"outputs": ["x"], "score": [0.5]}, B | {"outputs": ["x", "y"], "score": [0.5]}],
            {},
            "line 2: .* for each",
        ),
        ([A | {"response": "x", "score": s} for s in (0.5, "high")], {}, "line 2: .* not a number"),
        ([p | {"id": 1, "response": "x"} for p in (A, B)], {}, "line 2: .* another problem"),
        ([A | {"responses": []}], {}, "no candidates"),
    ],
)
def test_bad_candidates_are_refused(read, rows, settings, message):
    with pytest.raises(InputError, match=message):
        read(*rows, **settings)


@pytest.mark.parametrize(
    ("name", "problems", "each", "reference", "tokens", "score"),
    [
        ("gsm8k_gpt3_4_systems", 1319, 4, "18", None, None),
        ("math_qwen_n8_rm", 100, 8, "420", None, 3.546875),
        ("math500_llama32_3b_n16", 100, 16, "\\left( 3,", 279, None),
        ("math500_llama31_8b_n32", 100, 32, "\\left( 3,", 310, None),
        ("math500_llama32_3b_n256", 10, 256, "\\left( 3,", 322, None),
        ("math500_llama32_1b_n256_prm", 3, 256, "\\left( 3,", None, 1.0),
    ],
)
def test_public_pools(shared_data, name, problems, each, reference, tokens, score):
    imported = list(read_candidates(shared_data / "candidates" / f"{name}.jsonl.gz"))
    assert [len(one.candidates) for one in imported] == [each] * problems
    first = imported[0]
    assert first.problem.reference.startswith(reference) and first.candidates[0].tokens == tokens
    assert (first.scores and first.scores[0].value) == score


def test_thinking_in_any_format_is_set_apart(read):
    rows = [A | {"response": reply} for reply in REPLIES.values()]
    for candidate in read(*rows)[0].candidates:
        assert (candidate.text.strip(), candidate.reasoning) == (ANSWER, THOUGHT)
    thought = turn("assistant", "4") | {"thinking": "hm"}
    [[candidate]] = [one.candidates for one in read({"messages": [turn("user", "a"), thought]})]
    assert (candidate.text, candidate.reasoning) == ("4", "hm")


def test_what_never_stopped_thinking_is_cut_off(read):
    rows = [
        {"response": "<|channel|>analysis<|message|>\\boxed{1}"},
        {"response": "", "reasoning": "\\boxed{1}"},
        {"response": "\\boxed{1}", "finish_reason": "aborted"},
    ]
    got = read(*(A | row for row in rows))[0].candidates
    assert [candidate.finish_reason for candidate in got] == ["length"] * 3
    assert got[0].thinking_format == "gpt-oss"


def test_template_tokens_are_removed_with_a_notice(read, caplog):
    caplog.set_level("INFO")
    assert listed(read(A | {"response": "1<|im_end|>\n<|endoftext|>"})) == [("a", 0, "1")]
    assert "template tokens were removed: 1" in caplog.text
