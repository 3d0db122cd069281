import json

import pytest
from click.testing import CliRunner

import winnow
from winnow.config.job import Job
from winnow.sampling import choose as choosing
from winnow.sampling.tuned import Contender, Tuned
from winnow.tuning import race
from winnow.tuning.workload import workload
from winnow_serving.cli.tune import command

H100 = 80 << 30


@pytest.fixture(autouse=True)
def own_memory(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def settings(**values):
    job = Job.from_values({"max_tokens": 2048} | values)
    return job.engine, job.decoding, job.precision


def choose(gpu_bytes=H100, last=None, **values):
    return choosing.choose(*settings(**values), gpu_bytes=gpu_bytes, last_backend=last)


def test_later_jobs_take_the_winner_unless_told_otherwise(tiny_model, monkeypatch):
    monkeypatch.setattr(choosing, "find_spec", lambda name: True)
    model = tiny_model()
    Tuned(*settings(model=model), H100).keep(Contender("vllm", 2, "on"))
    won = choose(model=model)
    assert (won.backend, won.replicas_per_gpu, won.draft) == ("vllm", 2, "on")
    told = choose(model=model, replicas_per_gpu=3, draft="off")
    assert (told.replicas_per_gpu, told.draft) == (3, None)
    assert choose(model=model, backend="native").backend == "native"
    assert choose(last="native", model=model).backend == "native"
    assert choose(model=model, max_tokens=30_000).backend == "native"
    assert choose(H100 // 2, model=model).backend == "native"
    assert choose(model=tiny_model(intermediate_size=128)).backend == "native"


def test_the_field_varies_only_what_the_user_has_not_set(tiny_model, monkeypatch):
    def field(**values):
        return list(map(str, choosing.contenders(*settings(model=tiny_model(), **values), H100)))

    monkeypatch.setattr(choosing, "find_spec", lambda name: True)
    assert field() == [
        "--backend native",
        "--backend vllm --replicas-per-gpu 4 --draft off",
        "--backend vllm --replicas-per-gpu 2 --draft off",
        "--backend vllm --draft off",
        "--backend vllm --draft on",
    ]
    assert field(replicas_per_gpu=2, draft="on") == [
        "--backend vllm --replicas-per-gpu 2 --draft on"
    ]


def test_a_race_is_run_and_a_contender_that_fails_loses(tiny_model, monkeypatch):
    model = tiny_model()
    monkeypatch.setattr(race, "contenders", lambda *_: [Contender("openai"), Contender("native")])
    arguments = ["--model", model, "--seconds", "0.3", "--max-num-seqs", "8", "--json"]
    failed, won = json.loads(CliRunner().invoke(command, arguments, catch_exceptions=False).stdout)
    assert (failed["won"], failed["tokens_per_second"], bool(failed["failure"])) == (
        False,
        None,
        True,
    )
    assert won["won"] and won["tokens_per_second"] > 0
    assert choose(race.gpu_bytes(), model=model).why == "it won `winnow tune`"


def test_long_samples_start_part_way_through_an_earlier_runs(tiny_model, tmp_path):
    model = tiny_model(max_position_embeddings=8192)
    earlier = winnow.run(
        ["1 + 1", "2 + 2"], out=tmp_path / "run", model=model, n=3, max_tokens=40, in_process=True
    )
    job = Job.from_values({"model": model, "max_tokens": 5000, "max_num_seqs": 4})
    work = workload(str(earlier.path), job)
    request = next(work.requests(0))
    assert len(request.draws) == 3
    assert all(draw.length > 4000 > len(draw.token_ids) for draw in request.draws)
    assert any(draw.token_ids for draw in request.draws)
    sampler = choosing.make_sampler("native", job.engine, job.precision)
    assert race._Feeder(sampler, work, 0, None).rate(0.1) > 0
    assert sampler.collect(0) == []
