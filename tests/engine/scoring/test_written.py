"""Written critiques, with a tiny critic that has learnt a few replies by heart."""

import pytest
import torch

import winnow
from api_server import ApiServer
from scoring_oracle import Oracle
from tiny import save_checkpoint
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.sampling.choose import make_sampler
from winnow.scoring import ModelScorer
from winnow.scoring.rubric import critic_messages, one_pass_reply, written_reply

RUBRIC = "{problem}{response}"
# A response's one-pass grade, and its written critique: on reflection, b is worse than it looks.
REPLIES = {
    "a": (9, written_reply("right", 10)),
    "b": (9, written_reply("wrong", 4)),
    "c": (2, written_reply("wrong", 1)),
    "d": (9, "Analysis: step"),
}


@pytest.fixture(scope="module")
def critic(tmp_path_factory):
    folder = save_checkpoint(tmp_path_factory.mktemp("critic"), "llama", initializer_range=0.02)
    oracle = Oracle(folder)
    texts = [
        oracle.chat(critic_messages("?", response, None, RUBRIC)[0].content, reply)
        for response, (grade, critique) in REPLIES.items()
        for reply in (one_pass_reply(grade), critique)
    ]
    ids = oracle.tokenizer(texts, padding=True, return_tensors="pt").input_ids
    optimizer = torch.optim.Adam(oracle.model.parameters(), lr=3e-3)
    for _ in range(200):
        oracle.model(ids, labels=ids).loss.backward()
        torch.nn.utils.clip_grad_norm_(oracle.model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
    oracle.model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def sampler(critic):
    made = make_sampler("transformers", EngineConfig(model=critic), Precision())
    yield made
    made.close()


def test_a_written_critique_is_kept_with_its_grade(critic, sampler):
    scorer = ModelScorer(
        critic, critique="written", sampler=sampler, rubric=RUBRIC, critic_max_len=200
    )
    right, wrong, mute, long, again = scorer.score("?", ["a", "b", "d", "1" * 300, "a"])
    assert (right.value, right.critique) == (10, REPLIES["a"][1])
    assert (wrong.value, again) == (4, right)
    assert (mute.kind, mute.reply, mute.value) == ("unreadable", "Analysis: step", None)
    assert long.kind == "too_long"


def test_a_critique_that_is_cut_off_is_a_failure(critic, sampler):
    scorer = ModelScorer(
        critic, critique="written", sampler=sampler, rubric=RUBRIC, critique_tokens=2
    )
    assert scorer.score("?", ["a"])[0].kind == "cut_off"


def test_a_long_response_is_truncated_to_leave_room_for_its_critique(critic, sampler):
    empty = ModelScorer(critic, rubric=RUBRIC).score("?", [""])[0].tokens
    limits = {"critique_tokens": empty, "critic_max_len": 2 * empty + 1}
    scorer = ModelScorer(
        critic, critique="written", sampler=sampler, rubric=RUBRIC, truncate="end", **limits
    )
    (score,) = scorer.score("?", ["a" + "1" * 300])
    assert (score.value, score.truncated) == (10, True)


ROWS = [{"problem": "?", "responses": ["a", "b", "a", "d"]}]


def test_a_job_writes_each_distinct_critique_once(critic, tmp_path):
    flags = {"critique": "written", "rubric": RUBRIC, "critic_backend": "transformers"}
    run = winnow.score(ROWS, out=tmp_path, critic=critic, in_process=True, **flags)
    assert run.table("scores")["score"].to_pylist() == [10, 4, 10]
    assert run.table("failures")["kind"].to_pylist() == ["unreadable"]


def test_a_server_can_write_the_critiques(critic, tmp_path):
    with ApiServer(lambda _: written_reply("right", 10).removeprefix("Analysis:")) as server:
        flags = {"critique": "written", "critic_base_url": server.url, "critic_top_p": 0.5}
        run = winnow.score(ROWS, out=tmp_path, critic=critic, **flags)
    assert run.table("scores")["score"].to_pylist() == [10] * 4
    assert [(one.body["top_p"], one.body["temperature"]) for one in server.arrivals] == [
        (0.5, 0)
    ] * 3
