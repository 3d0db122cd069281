"""The end of a job: what fills the idle slots."""

import dataclasses

import pytest

import replay
import scripted
from scripted import keys
from winnow.config.job import Job
from winnow.pipeline.run import run_job
from winnow.plan import graders
from winnow.records import Candidate, Score
from winnow.runtime.adapters import BatchWorker
from winnow.stages import SamplerInfo


@dataclasses.dataclass
class Engine(replay.SlotSampler):
    cheap_slots: int | None = None
    told_slots: int | None = None  # from its first result on

    @property
    def info(self):
        slots = self.told_slots if self.told_slots and self.step else self.slots
        return SamplerInfo("replay", slots, {}, self.cheap_slots)


def run(out, engine, count, **settings):
    config = Job.from_values({"in_process": True} | settings)
    return run_job(scripted.problems(count), out, config, sampler=replay.plan(lambda _: engine))


def test_spare_samples_are_drawn_only_while_they_are_cheap(tmp_path):
    def right(key):
        return Candidate(*key, f"Way {key[1]}: \\boxed{{{key[0][1:]}}}", "stop", 50)

    free, dear = Engine(right, 200), Engine(right, 200, cheap_slots=8)
    for name, engine in (("free", free), ("dear", dear)):
        assert run(tmp_path / name, engine, 5, n=32, until_correct=4).kept == 20
    assert max(dear.busy) == 20 < 40 < max(free.busy)


def test_a_sampler_that_learns_its_lengths_is_given_more(tmp_path):
    engine = Engine(scripted.sample, 4, told_slots=40)
    engine.submit = lambda requests, submit=engine.submit: (
        submit(requests),
        held.append(len(engine._waiting)),
    )
    held = []
    run(tmp_path, engine, 20, n=8)
    assert held[0] <= 8 and max(held) > 40


@pytest.mark.parametrize("grade", [9.0, 2.0])
def test_grades_that_could_meet_the_rule_do_not_wait_for_spare_samples(
    tmp_path, tiny_model, monkeypatch, grade
):
    def source(key):
        return Candidate(*key, f"Way {key[1]}: \\boxed{{0}}", "stop", 5 if key[1] < 2 else 900)

    def scorer(*_):
        return BatchWorker(lambda groups: [[Score(grade)] * len(g.responses) for g in groups])

    monkeypatch.setattr(graders, "_score_worker", scorer)
    engine = Engine(source, 64)
    summary = run(tmp_path, engine, 1, n=8, until_correct=2, critic=tiny_model())
    assert summary.complete
    assert len(keys(tmp_path, "scores")) == (2 if grade > 7 else 8)
    assert (engine.step < 900) == (grade > 7)
