"""A critic is served the very tokens that a job sends it, and that it was trained on."""

import shutil
from dataclasses import asdict
from functools import cache
from pathlib import Path

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tiny import CHAT_TEMPLATE
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.training import CriticConfig, TrainConfig
from winnow.data import write_rows
from winnow.records import Failure, Group, Problem
from winnow.runtime.worker import Call
from winnow.sampling.text import Prompts
from winnow.scoring import ModelScorer
from winnow.scoring.plan import make_plan
from winnow.scoring.rubric import NO_THINKING
from winnow.stages import Draw, SamplerInfo
from winnow.training.critic_examples import critic_examples
from winnow.training.tokens import ExampleEncoder
from winnow_serving.http.workers import Critic, CritiqueRequest, WriterWorker

RUBRIC = "Grade it.\n{problem}\nReference: {reference}\n{response}"
OPENINGS = {
    "plain": "",
    "switch": "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",  # Qwen3's
    "always": "<think>\n",  # DeepSeek-R1's
}
TEXTS = st.lists(st.sampled_from(["7 ", "the sum ", "\n", "<|im_end|>", "{response}", "é"]))


class Recorder:
    """A sampler that makes each prompt as every local backend does, and draws nothing."""

    info = SamplerInfo("recorder", 8)

    def __init__(self, folder):
        self._prompts, self._owed, self.seen = Prompts(folder, EngineConfig()), [], []

    def submit(self, requests):
        for request in requests:
            prompt = self._prompts.prepare(request)
            self.seen.append((prompt.ids, bool(prompt.thinking), request.decoding))
            self._owed.append(Failure("error", "", request.problem_id, request.draws[0].index))

    def collect(self, timeout):
        owed, self._owed = self._owed, []
        return owed


@pytest.fixture(scope="module", params=OPENINGS)
def folder(request, tiny_model, tmp_path_factory):
    copy = Path(shutil.copytree(tiny_model(), tmp_path_factory.mktemp("critic") / "model"))
    template = CHAT_TEMPLATE.replace("assistant\n", f"assistant\n{OPENINGS[request.param]}")
    (copy / "chat_template.jinja").write_text(template)
    return copy


@cache
def ways(folder, truncate, hide):
    flags = {"critic": folder, "rubric": RUBRIC, "critique": "written", "critique_tokens": 20}
    config = ScoringConfig(**flags, truncate=truncate, hide_reference=hide, critic_max_len=120)
    in_job, served = Recorder(folder), Recorder(folder)
    critic = Critic(make_plan(config, Precision()), config)
    worker = WriterWorker(EngineConfig(model=folder), critic, lambda _: served, 1)
    settings = asdict(config)
    return ModelScorer(settings.pop("critic"), sampler=in_job, **settings), in_job, worker, served


@cache
def trainer(folder):
    return ExampleEncoder(folder, TrainConfig(chat_template_kwargs=NO_THINKING))


@settings(max_examples=25, phases=[Phase.generate])
@given(
    words=TEXTS,
    times=st.sampled_from([1, 30]),
    reference=st.sampled_from([None, "42"]),
    way=st.sampled_from([(None, False), ("middle", False), ("start", True)]),
)
def test_the_endpoint_the_job_and_training_agree(folder, words, times, reference, way):
    scorer, in_job, worker, served = ways(folder, *way)
    problem, response = Problem("", "What is the sum?", reference), "So " + "".join(words) * times
    in_job.seen, served.seen = [], []
    [[scored]] = scorer.score_groups([Group(problem, [response])])
    asked = CritiqueRequest("0", "", [Draw(5, 0)], Decoding(), problem=problem, response=response)
    [(_, written)] = worker.step(Call([(0, asked)])).finished
    assert served.seen == in_job.seen and written.kind == scored.kind
    assert scored.kind == "error" or not way[0]  # only what may not be cut is too long

    row = {"problem": problem.text, "reference": reference, "response": response, "grade": 9}
    write_rows(data := folder.parent / "row.jsonl", [row])
    forms = CriticConfig(critic_forms="written", critic_references="hidden" if way[1] else "shown")
    [(trained, labels)] = trainer(folder).rows(critic_examples([str(data)], forms, RUBRIC))
    for ids, thinking, _ in served.seen:
        assert not thinking
        if labels.count(-100) < 80:
            assert ids == trained[: len(ids)]
        else:
            assert len(ids) <= 120
