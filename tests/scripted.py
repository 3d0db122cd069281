"""Models whose every sample is known beforehand, for tests of the job around them."""

import random
import time
from pathlib import Path

import replay
from winnow.config.job import Job
from winnow.pipeline.run import run_job
from winnow.records import Candidate, Problem
from winnow.store import Run, is_run

MODEL = f"{Path(__file__).with_name('scripted_model.py')}:Model"


def problems(count):
    return [Problem(f"p{number}", f"What is {number} + 0?", str(number)) for number in range(count)]


def sample(key):
    """Problem pK is right K times in 5, modulo 5. Wrong samples are the short ones."""
    number, rng = int(key[0][1:]), random.Random(repr(key))
    right = rng.random() < (number % 5) / 5
    answer = number if right else number + rng.randint(1, 3)
    tokens = rng.randint(30, 90) if right else rng.randint(1, 40)
    return Candidate(*key, f"Way {rng.randint(1, 12)}: \\boxed{{{answer}}}", "stop", tokens)


def job(out, count=10, source=sample, slots=16, **settings):
    """Runs the job in this process. Returns its summary and its sampler."""
    sampler = replay.SlotSampler(source, slots)
    settings = Job.from_values({"in_process": True, "max_tokens": 90} | settings)
    asked = problems(count) if isinstance(count, int) else count
    return run_job(asked, out, settings, sampler=replay.plan(lambda _: sampler)), sampler


def keys(out, table="candidates"):
    """Of every row in the files, so that a doubled one shows."""
    rows = Run(out).view(table).read(["problem_id", "index"])
    return sorted(zip(*rows.to_pydict().values(), strict=True))


def all_keys(count, n):
    return sorted((problem.id, index) for problem in problems(count) for index in range(n))


def rows(out, table="candidates"):
    return Run(out).view(table).read().to_pylist() if is_run(out) else []


def wait_for(condition, process):
    """Fails if the process ends first."""
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)


def wait_for_candidates(out, count, process):
    wait_for(lambda: is_run(out) and len(Run(out).view("candidates")) >= count, process)
