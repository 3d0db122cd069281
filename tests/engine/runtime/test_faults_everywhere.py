"""One series of faults on real Ray, through the job, the judge and the endpoint."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest

from scripted import MODEL
from winnow.config.job import Job
from winnow.config.sampling import Decoding, EngineConfig
from winnow.config.scoring import ScoringConfig
from winnow.config.serving import ServeConfig
from winnow.pipeline.judge import judge_run
from winnow.pipeline.run import run_job
from winnow.plan.build import build_plan
from winnow.records import Candidate, Problem
from winnow.runtime.machines import open_machines
from winnow.runtime.ray_start import ray_session
from winnow.stages import Draw, Request
from winnow.store import Run, RunWriter
from winnow_serving.http.layout import lay_out
from winnow_serving.http.service import Service
from winnow_serving.http.workers import WriterWorker

STALL_TIMEOUT = 5
TEXTS = ["crash once", "a", "b", "c", "stall once", "d", "e", "f", "g", "always crash"]
PROBLEMS = [Problem(str(number), text) for number, text in enumerate(TEXTS)]


def stored(out, table):
    """As written, so that a doubled row would show."""
    done = Run(out).view(table).read(["problem_id"])[0].to_pylist()
    failed = Run(out).table("failures", ["problem_id", "kind"]).to_pydict().values()
    return sorted([*((name, "done") for name in done), *zip(*failed, strict=True)])


def job(out):
    run_job(PROBLEMS, out, Job.from_values({"model": MODEL, "stall_timeout": STALL_TIMEOUT}))
    return stored(out, "candidates")


def judge(out):
    with RunWriter(out) as writer:
        writer.add_problems(PROBLEMS)
        writer.add_candidates([Candidate(problem.id, 0, "4") for problem in PROBLEMS])
    judge_run(out, Job({"judge_model": MODEL, "stall_timeout": STALL_TIMEOUT}))
    return stored(out, "judgments")


def endpoint(out):
    config, scoring = ServeConfig(stall_timeout=STALL_TIMEOUT), ScoringConfig()
    layout = lay_out(config, build_plan("serve", Job(), out, None))
    plan = build_plan("run", Job({"model": MODEL}), out, None).sampler
    writers = {MODEL: plan.backends(partial(WriterWorker, EngineConfig(model=MODEL), None))}
    layout = replace(layout, writers=writers, model_writer=MODEL)

    async def ask(service):
        workers = asyncio.create_task(service.run())
        while not service.started and not workers.done():
            await asyncio.sleep(0.05)
        requests = [Request("", text, [Draw(0, 0)], Decoding()) for text in TEXTS]
        with service.generate(service.model, requests) as generation:
            results = await generation.finished()
        workers.cancel()
        with suppress(asyncio.CancelledError):
            await workers
        return [(str(at), getattr(one, "kind", "done")) for at, one in enumerate(results)]

    with open_machines(config) as machines:
        return asyncio.run(ask(Service(config, scoring, layout, machines.host(isolated=True))))


@pytest.fixture(scope="module")
def ray():
    with ray_session():
        yield


@pytest.mark.parametrize("client", [job, judge, endpoint])
def test_a_failed_start_a_kill_a_freeze_and_a_fatal_item(
    ray, client, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("SCRIPTED_FLAGS", str(tmp_path))
    (bad_start := tmp_path / "die at the start").touch()
    results = client(tmp_path / "run")
    assert results == [(str(number), "done") for number in range(9)] + [("9", "crashed")]
    assert not bad_start.exists()
    assert f"silent for {STALL_TIMEOUT} s" in caplog.text and "its process ended" in caplog.text
