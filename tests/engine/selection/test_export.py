import json

import pytest

from winnow.config.export import ExportConfig
from winnow.config.job import PromptConfig
from winnow.errors import InputError
from winnow.records import Candidate, Check, Problem, Score
from winnow.reports.summary import summarise
from winnow.selection import similarity
from winnow.selection.export import export
from winnow.store import Run, RunWriter

# (text, finish reason, verdict, score)
GRADED = [
    ("wrong but loved", "stop", "incorrect", 9.9),
    ("cut off", "length", "correct", 9.8),
    ("2 + 2 = 4, good", "stop", "correct", 8.0),
    ("So 2+2=4, best", "stop", "correct", 9.0),
    ("So  2 + 2 = 4,\nbest", "stop", "correct", 8.5),
    ("right but clumsy", "stop", "correct", 6.0),
    ("unclear", "stop", "undecided", 1.0),
    ("wrong", "stop", "incorrect", 2.0),
    ("right, never scored", "stop", "correct", None),
    ("ran out", "length", "no_answer", 1.5),
]


def make_run(path, rows=GRADED, reference="4", readout="critic", prompt=None, reasoning=None):
    with RunWriter(path) as out:
        out.manifest.checker = "c"
        out.manifest.sampling = (prompt or PromptConfig()).stored()
        out.save_manifest()
        scorer = readout and out.register("scorers", "s", {"readout": readout})
        out.add_problems([Problem("p", "What is two plus two?", reference, {"level": 3})])
        for index, (text, finish, verdict, score) in enumerate(rows):
            candidate = Candidate("p", index, text, finish, 5, reasoning)
            out.add_candidates([candidate])
            check = Check(verdict if reference else None, answer_key=verdict)
            out.add_labels("check", "c", [(candidate.subject, check)])
            if scorer and score is not None:
                out.add_labels("score", scorer, [(candidate.subject, Score(score))])
    return path


def exported(run, **config):
    (out := run / "out.jsonl").unlink(missing_ok=True)
    export(run, out, ExportConfig(**config))
    return [json.loads(line) for line in out.read_text().splitlines()]


def indices(run, **config):
    return [row["index"] for row in exported(run, **config)]


def pairs(run, **config):
    rows = exported(run, format="dpo", **config)
    return [(row["chosen_index"], row["rejected_index"]) for row in rows]


def test_sft_keeps_the_best_distinct_correct_solutions_above_7(tmp_path):
    run = make_run(tmp_path)
    assert indices(run) == [3, 2]
    assert indices(run, keep=1) == [3]
    assert indices(run, min_score=1) == [3, 2, 5]
    assert indices(run, min_score=1, dedupe="equations") == [3, 5]
    assert indices(run, min_score=1, favour_hard=True) == [3, 2]
    assert summarise(Run(run)).kept == 2


def test_other_scorers_have_no_threshold_and_no_scores_means_verdicts(tmp_path):
    assert indices(make_run(tmp_path / "a", readout="outcome")) == [3, 2, 5, 8]
    unscored = make_run(tmp_path / "b", readout=None)
    assert indices(unscored) == [2, 3, 5, 8]
    assert pairs(unscored) == [(2, 0)]
    with pytest.raises(InputError, match="no scores"):
        indices(unscored, min_score=7)


def test_dpo_takes_the_widest_gap_and_rejects_only_finished_wrong_answers(tmp_path):
    run = make_run(tmp_path)
    assert pairs(run) == pairs(run, min_gap=7) == [(3, 7)]
    assert pairs(run, min_gap=7.1) == []
    assert pairs(run, keep=5, min_gap=0.1) == [(3, 7)]
    [row] = exported(run, format="dpo")
    assert row["prompt"] == [{"role": "user", "content": "What is two plus two?"}]
    assert row["rejected"] == [{"role": "assistant", "content": "wrong"}]


def test_without_a_reference_the_scores_decide(tmp_path):
    run = make_run(tmp_path, reference=None)
    assert indices(run) == [0, 3, 2]
    assert pairs(run) == [(0, 6)]
    assert summarise(Run(run)).pass_at_1 is None


def test_with_neither_reference_nor_scores_best_is_the_vote(tmp_path):
    run = make_run(tmp_path, reference=None, readout=None)
    assert indices(run, format="best") == [2]
    assert indices(run) == []


def test_best_has_no_threshold_but_is_never_wrong(tmp_path):
    [row] = exported(make_run(tmp_path / "a", [GRADED[0], GRADED[5]]), format="best")
    assert (row["response"], row["level"], row["reference"]) == ("right but clumsy", 3, "4")
    assert exported(make_run(tmp_path / "b", GRADED[:2]), format="best") == []


def test_exports_hold_the_prompt_as_sampled_and_the_thinking(tmp_path):
    prompt = PromptConfig(system="Be brief.", prompt="{problem} Use \\boxed{}.")
    run = make_run(tmp_path, prompt=prompt, reasoning="Hmm.")
    [row] = exported(run, keep=1, carry=["level"])
    assert row["level"] == 3
    assert [tuple(turn.values()) for turn in row["messages"]] == [
        ("system", "Be brief."),
        ("user", "What is two plus two? Use \\boxed{}."),
        ("assistant", "<think>\nHmm.\n</think>\n\nSo 2+2=4, best"),
    ]


def test_pass_rates_and_test_set_overlap(tmp_path):
    run = make_run(tmp_path / "run")
    [row] = exported(run, format="pass-rates")
    assert (row["correct"], row["samples"], row["pass_rate"]) == (6, 10, 0.6)
    (tmp_path / "test.csv").write_text("question\nwhat is TWO plus two\n")
    assert exported(run, exclude=[str(tmp_path / "test.csv")]) == []


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"carry": ["nope"]}, "has a column 'nope'"),
        ({"scorer": "nope"}, "no scorer or judge 'nope'"),
        ({"min_gap": 1}, "--min-gap does not apply to --format sft"),
    ],
)
def test_options_that_would_do_nothing_are_refused(tmp_path, config, message):
    with pytest.raises(InputError, match=message):
        exported(make_run(tmp_path), **config)


def test_equation_chains_ignore_words_and_notation():
    chain = similarity.equation_chain("She has 3 * 4 = <<3*4=12>>12 eggs. Then 1,200 - 12 = 1188.")
    assert chain == ("3*4=12", "1200-12=1188")
    assert similarity.equation_chain("First $3 \\times 4 = 12$, so\n\\[1200-12 = 1188\\]") == chain
    assert similarity.equation_chain("We get 4 * 3 = 12 and 1200 - 12 = 1188.") != chain
