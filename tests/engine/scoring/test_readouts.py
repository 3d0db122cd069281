"""Packed scores against transformers' unpacked ones."""

import math
import random
import statistics

import pytest
import torch
import transformers
from hypothesis import example, given, settings
from hypothesis import strategies as st

from scoring_oracle import AUTO_CLASSES, PROBLEM, REFERENCE, RESPONSES, Oracle, model_for
from tiny import FAMILIES, make_tokenizer, save_checkpoint
from winnow import Scorer
from winnow.errors import InputError

RUBRIC = "{problem}\nReference: {reference}\n{response}"


def values(scores):
    return [score.value for score in scores]


def close(expected):
    return pytest.approx(expected, abs=1e-4, rel=0)


@pytest.mark.parametrize("readout", AUTO_CLASSES)
@pytest.mark.parametrize("family", FAMILIES)
def test_each_readout_matches_transformers(tiny_model, family, readout, caplog):
    if (family, readout) == ("olmo3", "steps"):
        pytest.skip("transformers has no token classifier for OLMo 3")
    folder = model_for(tiny_model, family, readout)
    scorer = Scorer(folder, readout="logprob" if readout == "logprob" else None)
    oracle = getattr(Oracle(folder, AUTO_CLASSES[readout]), readout)
    assert scorer.readout == readout
    assert "runs on transformers" not in caplog.text
    expected = [oracle(PROBLEM, response) for response in RESPONSES]
    assert values(scorer.score(PROBLEM, RESPONSES)) == close(expected)
    assert statistics.stdev(expected) > 1e-2


def test_a_real_model_matches_transformers(smollm):
    oracle, responses = Oracle(smollm), RESPONSES[:2]
    for response, score in zip(
        responses, Scorer(smollm).score(PROBLEM, responses, 43), strict=True
    ):
        grades = oracle.grades(PROBLEM, response, REFERENCE)
        assert score.distribution == close((grades / grades.sum()).tolist())
        assert score.grade_mass == close(float(grades.sum()))
        assert score.value == close(float(grades @ torch.arange(1.0, 11).double() / grades.sum()))
    summed = Scorer(smollm, readout="logprob").score(PROBLEM, responses)
    assert values(summed) == close([oracle.logprob(PROBLEM, response) for response in responses])


def test_ten_as_one_token(tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.add_tokens(["10"])
    save_checkpoint(tmp_path, "llama", vocab_size=len(tokenizer))
    tokenizer.save_pretrained(tmp_path)
    (score,) = Scorer(tmp_path, rubric=RUBRIC).score(PROBLEM, ["43"])
    grades = Oracle(tmp_path).grades(PROBLEM, "43", rubric=RUBRIC)
    assert score.distribution == close((grades / grades.sum()).tolist())
    assert score.distribution[-1] > 0.01


def test_the_reference_is_shown_unless_hidden(tiny_model):
    folder, oracle = tiny_model(), Oracle(tiny_model())
    (shown,) = Scorer(folder, rubric=RUBRIC).score(PROBLEM, ["43"], REFERENCE)
    (hidden,) = Scorer(folder, rubric=RUBRIC, hide_reference=True).score(PROBLEM, ["43"], REFERENCE)
    assert shown.value == close(oracle.critic(PROBLEM, "43", REFERENCE, RUBRIC))
    assert hidden.value == close(oracle.critic(PROBLEM, "43", None, RUBRIC))
    assert hidden.value != close(shown.value)


@pytest.mark.parametrize(
    ("how", "combine"),
    [("min", min), ("product", math.prod), ("mean", statistics.mean), ("last", lambda s: s[-1])],
)
def test_step_scores_are_kept_and_combined(tiny_model, how, combine):
    folder = model_for(tiny_model, "llama", "steps")
    oracle = Oracle(folder, AUTO_CLASSES["steps"])
    scores = Scorer(folder, combine_steps=how).score(PROBLEM, RESPONSES[:3])
    for response, score in zip(RESPONSES, scores, strict=False):
        expected = oracle.step_scores(PROBLEM, response)
        assert (score.steps, score.value) == (close(expected), close(combine(expected)))


def test_a_classifier_whose_padding_token_ends_the_turn(tmp_path):
    save_checkpoint(tmp_path, "llama", AUTO_CLASSES["outcome"], num_labels=1, pad_token_id=2)
    template = tmp_path / "chat_template.jinja"
    template.write_text(template.read_text().replace("<|im_end|>\n", "<|im_end|>"))
    expected = Oracle(tmp_path, AUTO_CLASSES["outcome"]).outcome(PROBLEM, "43")
    assert Scorer(tmp_path).score(PROBLEM, ["43"])[0].value == close(expected)


@pytest.fixture(scope="module")
def summing(tiny_model):
    return Scorer(tiny_model(), readout="logprob", batch_tokens=60), Oracle(tiny_model())


@settings(max_examples=20)
@given(st.lists(st.text("12+", max_size=6), max_size=8))
@example(["", "1", "1", "12", "12+", ""])
def test_a_score_does_not_depend_on_its_neighbours(summing, responses):
    scorer, oracle = summing
    expected = [oracle.logprob(PROBLEM, response) for response in responses]
    assert values(scorer.score(PROBLEM, responses)) == close(expected)


def test_a_group_of_1024_is_split_over_batches(tiny_model):
    responses = [str(number) for number in range(1024)]
    scores = Scorer(tiny_model(), rubric=RUBRIC, batch_tokens=4000).score(PROBLEM, responses)
    oracle = Oracle(tiny_model())
    for index in [0, 1, 10, 102, 1023, *random.Random(0).sample(range(1024), 15)]:
        assert scores[index].value == close(oracle.critic(PROBLEM, responses[index], None, RUBRIC))


@pytest.mark.parametrize("readout", AUTO_CLASSES)
def test_another_architecture_falls_back_with_a_notice(tiny_model, readout, caplog, monkeypatch):
    monkeypatch.setattr("winnow.scoring.plan.find_spec", lambda name: None)  # no vLLM
    # Gemma 2 caps its logits, so reading its hidden states would not do.
    folder = model_for(tiny_model, "gemma2", readout, final_logit_softcapping=1.0)
    scores = Scorer(folder, readout=readout).score(PROBLEM, RESPONSES[:2])
    oracle = getattr(Oracle(folder, AUTO_CLASSES[readout]), readout)
    assert values(scores) == close([oracle(PROBLEM, response) for response in RESPONSES[:2]])
    assert "runs on transformers" in caplog.text
    with pytest.raises(InputError, match="FP8"):
        Scorer(folder, readout=readout, quantization="fp8")


def test_a_model_with_no_chat_template(tmp_path):
    save_checkpoint(tmp_path, "llama")
    (tmp_path / "chat_template.jinja").unlink()
    oracle = Oracle(tmp_path)
    assert not transformers.AutoTokenizer.from_pretrained(tmp_path).chat_template
    ids, start = oracle.ids("1 + 1\n\n2<|im_end|>"), len(oracle.ids("1 + 1\n\n"))
    each = oracle.logits(ids).log_softmax(-1)
    expected = sum(float(each[place - 1, ids[place]]) for place in range(start, len(ids)))
    assert Scorer(tmp_path, readout="logprob").score("1 + 1", ["2"])[0].value == close(expected)


@pytest.mark.parametrize("settings", [{"dtype": "bfloat16"}, {"quantization": "fp8"}], ids=str)
def test_lower_precision_is_near_but_not_equal(tiny_model, settings):
    exact = values(Scorer(tiny_model(), readout="logprob").score(PROBLEM, RESPONSES))
    rough = values(Scorer(tiny_model(), readout="logprob", **settings).score(PROBLEM, RESPONSES))
    assert rough == pytest.approx(exact, rel=0.03)
    assert rough != close(exact)
