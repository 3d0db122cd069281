"""A long sample shows as progress while it is still being drawn."""

from dataclasses import replace

import pytest

from api_server import ApiServer
from native_runs import native, request
from winnow.config.job import Job
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.pipeline.run import run_job
from winnow.sampling.transformers import TransformersSampler
from winnow_serving.cli.progress import describe


@pytest.mark.parametrize("backend", ["native", "transformers"])
def test_a_local_sampler_counts_the_tokens_of_its_unfinished_samples(tiny_model, backend):
    if backend == "native":
        sampler = native(tiny_model())
    else:
        sampler = TransformersSampler(EngineConfig(model=tiny_model()), Precision())
    sampler.submit([request("p", "1 + 1", 3, temperature=0, max_tokens=30)])
    counts, done = [], []
    while len(done) < 3:
        counts.append(sampler.info.count_tokens_in_flight())
        done += sampler.collect(0)
    assert counts == sorted(counts) and 3 * 20 < counts[-1] < 3 * 30
    assert sampler.info.count_tokens_in_flight() == 0


def test_a_served_job_shows_tokens_before_its_first_sample_ends(tmp_path):
    seen = []
    with ApiServer(lambda _: "Hm. " * 40 + "\\boxed{2}", chunk_size=4, chunk_gap=0.04) as server:
        job = Job.from_values({"model": "m", "base_url": server.url, "in_process": True})
        problems = [{"problem": "1 + 1?", "answer": "2"}]
        run_job(problems, tmp_path / "run", job, lambda s: seen.append(replace(s, done={**s.done})))
    early = [status for status in seen if not status.done["sample"] and status.tokens_in_flight]
    assert early[-1].tokens_per_second > 0
    assert f"{early[-1].tokens_in_flight} tokens in flight" in describe(early[-1])
    assert "in flight" not in describe(seen[-1])
