"""A job that gets SIGTERM, or is killed, goes on from the tokens that its samples had."""

import shutil
import signal
import time
from pathlib import Path

import pandas as pd
import pytest

import replay
import winnow
from api_server import ApiServer
from scripted import rows
from scripted_turns import ASK
from tool_replies import calling, outputs
from winnow.config.job import Job
from winnow.config.sampling import EngineConfig
from winnow.pipeline import loop
from winnow.pipeline.run import run_job
from winnow.records import Candidate
from winnow.runtime import sigterm
from winnow.sampling.native import NativeSampler
from winnow.sampling.text import Prompts, Reply
from winnow.sampling.transformers import TransformersSampler
from winnow.stages import SamplerInfo
from winnow.store.partial import PartialSamples
from winnow.tools.exchanges import ByTokens
from winnow.tools.syntax import syntax_of
from winnow.tools.turns import TurnSampler

PROBLEMS = [{"problem": ASK[0].content, "answer": "42"}]


class Terminated(BaseException):
    pass


@pytest.fixture(autouse=True)
def sigterm_raises():
    def handler(*_):
        raise Terminated

    usual = signal.signal(signal.SIGTERM, handler)
    yield
    assert signal.signal(signal.SIGTERM, usual) is handler


def terminate():
    signal.raise_signal(signal.SIGTERM)


def saved(out):
    return pd.read_parquet(out / "partial" / "candidates")


class Steps:
    """Has a backend take one step a call, and counts them. At the step `at`, it calls `harm`."""

    def __init__(self, monkeypatch, backend):
        self.count, self.at, self.harm, collect = 0, None, terminate, backend.collect

        def one_step(sampler, _timeout):
            self.count += 1
            if self.count == self.at:
                self.harm()
            return collect(sampler, 0)

        monkeypatch.setattr(backend, "collect", one_step)


def assert_same(out, expected):
    found, wanted = (
        pd.read_parquet(o / "candidates").sort_values("index") for o in (out, expected)
    )
    for name in "text", "reasoning", "tokens", "finish_reason", "origin", "text_hash":
        assert found[name].fillna("").tolist() == wanted[name].fillna("").tolist()
    for ours, theirs in zip(found.itertuples(), wanted.itertuples(), strict=True):
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=1e-4)
        assert list(map(len, ours.top_logprobs)) == list(map(len, theirs.top_logprobs))
    assert not (out / "partial").exists()


@pytest.fixture
def local(tiny_model):
    settings = {"model": tiny_model(), "n": 2, "max_tokens": 40, "top_logprobs": 2, "draft": "off"}
    settings |= {"top_k": 4, "in_process": True}
    return lambda out, **more: winnow.run(PROBLEMS, out=out, **settings | more)


@pytest.mark.parametrize("backend", [NativeSampler, TransformersSampler])
def test_samples_end_with_the_text_that_they_would_have_had(local, tmp_path, monkeypatch, backend):
    steps, name = Steps(monkeypatch, backend), backend.__name__.removesuffix("Sampler").lower()
    local(tmp_path / "whole", backend=name)
    unbroken, steps.count, out = steps.count, 0, tmp_path / "run"
    for steps.at in 10, 25:
        with pytest.raises(Terminated):
            local(out, backend=name)
        assert rows(out) == [] and sorted(saved(out)["index"]) == [0, 1]
    assert saved(out)["tokens"].min() > 20
    run = local(out, backend=name)
    assert_same(out, tmp_path / "whole")
    assert steps.count <= unbroken + 6 and run.status().tokens == 80


def test_a_job_that_is_killed_goes_on_from_its_last_save(local, tmp_path, monkeypatch):
    def kill():
        raise Terminated

    steps = Steps(monkeypatch, NativeSampler)
    local(tmp_path / "whole", max_tokens=50)
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    local(tmp_path / "run", max_tokens=10)
    steps.count, steps.at, steps.harm = 0, 20, kill
    with pytest.raises(Terminated):
        local(tmp_path / "run", max_tokens=50)
    assert [row["tokens"] for row in rows(tmp_path / "run")] == [10, 10]
    local(tmp_path / "run", max_tokens=50)
    assert steps.count < 50
    found, wanted = (
        sorted(row["token_ids"] for row in rows(tmp_path / name)) for name in ("run", "whole")
    )
    assert found == wanted


def test_what_was_saved_outlasts_weights_that_move(local, tiny_model, tmp_path, monkeypatch):
    steps, out = Steps(monkeypatch, NativeSampler), tmp_path / "run"
    local(tmp_path / "whole")
    unbroken, steps.count = steps.count, 0
    for steps.at in 10, 25:
        moved = shutil.copytree(tiny_model(), tmp_path / f"weights-{steps.at}")
        with pytest.raises(Terminated):
            local(out, model=moved)
    local(out)
    assert steps.count <= unbroken + 6
    assert_same(out, tmp_path / "whole")


@pytest.mark.parametrize("change", [{"seed": 5}, {"max_tokens": 8}, {"system": "Be brief."}])
def test_what_was_saved_under_other_settings_is_not_used(local, tmp_path, monkeypatch, change):
    Steps(monkeypatch, NativeSampler).at = 15
    with pytest.raises(Terminated):
        local(tmp_path / "run")
    local(tmp_path / "run", **change)
    local(tmp_path / "whole", **change)
    assert_same(tmp_path / "run", tmp_path / "whole")


def test_a_file_goes_once_none_of_its_samples_is_wanted(tmp_path):
    def save(*indices, tokens):
        partial.save([(Candidate("p", i, "", "cancelled", tokens), "s") for i in indices])
        return sorted(zip(saved(tmp_path)["index"], saved(tmp_path)["tokens"], strict=True))

    partial = PartialSamples(tmp_path)
    save(0, 1, tokens=1)
    assert save(0, tokens=2) == [(0, 1), (0, 2), (1, 1)]
    partial.forget([("p", 1)])
    assert save(2, tokens=3) == [(0, 2), (2, 3)]
    assert (partial.get(("p", 0), "s").tokens, ("p", 1) in partial) == (2, False)
    assert PartialSamples(tmp_path).get(("p", 2), "s").tokens == 3


def test_a_save_that_hangs_does_not_keep_the_job_alive(monkeypatch):
    monkeypatch.setattr(sigterm, "_GRACE_SECONDS", 0.2)
    with pytest.raises(Terminated), sigterm.holding_sigterm(lambda: True) as arrivals:
        terminate()
        terminate()  # as from a script that signals both its child and its group
        time.sleep(60)
    assert len(arrivals) == 3


class Caller:
    """A local model that writes a token a step: two cells, and then their result."""

    TURNS = ("So:\n```python\nx = 6\n```\n", "And:\n```python\nx * 7\n```\n", "It is 42.<|im_end|>")
    info = SamplerInfo("caller", 1)

    def __init__(self, prompts):
        self._prompts, self._reply = prompts, None

    def submit(self, requests):
        [request] = requests
        self._reply = Reply(self._prompts.prepare(request), request.draws[0])

    def collect(self, _timeout):
        if not (reply := self._reply):
            return []
        [script] = self._prompts.chat.encode([self.TURNS[len(reply.draw.turns) // 2]])
        token = script[len(reply.ids) - reply.draw.start]
        if reply.extend([token], [-1.0]):
            self._reply = None
            return [reply.candidate()]
        return []

    def unfinished(self, keys):
        return [self._reply.unfinished()] if keys else []

    def cancel(self, keys):
        pass

    def close(self):
        pass


def test_a_sample_with_calls_goes_on_within_a_turn_or_between_two(
    tiny_model, isolation, tmp_path, monkeypatch
):
    prompts = Prompts(Path(tiny_model()), EngineConfig())
    exchange = ByTokens(prompts, syntax_of(prompts.chat, "fenced", raw=False))
    plan = replay.plan(lambda _: TurnSampler(Caller(prompts), exchange, 9))
    settings = {"tools": "python", "logprobs": True, "max_tokens": 200, "in_process": True}
    job, steps = Job.from_values(settings), Steps(monkeypatch, Caller)
    run_job(PROBLEMS, tmp_path / "whole", job, sampler=plan)
    [whole], turns = rows(tmp_path / "whole"), []
    first, second = (turn["tokens"] for turn in whole["turns"][::2])
    for steps.at in 3, first - 5, second - 4, 2:
        steps.count = 0
        with pytest.raises(Terminated):
            run_job(PROBLEMS, tmp_path / "run", job, sampler=plan)
        turns.append(len(saved(tmp_path / "run")["turns"][0] if turns else ()))
    steps.at = None
    run_job(PROBLEMS, tmp_path / "run", job, sampler=plan)
    [ours] = rows(tmp_path / "run")
    assert turns == [0, 1, 2, 3] and ours["turns"][-1]["content"] == "42"
    for name in "text_hash", "token_ids", "logprobs", "tokens", "extra":
        assert ours[name] == whole[name]


def serve(server, out, stop_when=lambda status: False, **settings):
    def watch(status):
        if stop_when(status):
            terminate()

    job = Job.from_values({"model": "m", "base_url": server.url} | settings)
    run_job(PROBLEMS, out, job, watch)


def test_a_served_sample_keeps_its_whole_turns(isolation, tmp_path):
    def reply(body):
        server.latency = lambda: 60 if outputs(body) and stalls else 0
        return calling("x = 6", "x * 7")(body)

    with ApiServer(reply) as server:
        stalls = True
        with pytest.raises(Terminated):
            serve(server, tmp_path, lambda _: len(server.arrivals) == 2, tools="python")
        stalls = False
        serve(server, tmp_path, tools="python")
    assert [len(outputs(one.body)) for one in server.arrivals] == [0, 1, 1, 2]
    assert server.arrivals[1].body == server.arrivals[2].body
    assert [row["text"] for row in rows(tmp_path)] == ["So \\boxed{42}"]


@pytest.mark.parametrize("engine", ["vllm", "openai"])
def test_a_stream_is_continued_where_the_server_can_also_after_an_outage(tmp_path, engine, caplog):
    prompt, written = "<|im_start|>assistant\n<think>\n", "Hm. " * 20 + "\n</think>\n\n\\boxed{42}"

    def reply(body):
        so_far = bytes(body["prompt"]).decode() if "prompt" in body else prompt
        rest = (prompt + written).removeprefix(so_far)
        return {"content": rest, "usage": {"completion_tokens": len(rest)}}

    def come_back(_status):
        if "is down" in caplog.text:
            server.gateway_status = None

    listed = {"id": "m", "owned_by": engine, "max_model_len": 999}
    with ApiServer(reply, listed=listed, template=prompt, chunk_size=1, chunk_gap=0.03) as server:
        with pytest.raises(Terminated):
            serve(server, tmp_path, lambda status: status.tokens_in_flight)
        assert rows(tmp_path) == []
        server.chunk_gap, server.gateway_status = 0, 502 if engine == "vllm" else None
        serve(server, tmp_path, come_back)
    [row], last = rows(tmp_path), server.arrivals[-1].body
    assert (len(last.get("prompt", ())) > len(prompt)) == (engine == "vllm")
    assert (row["reasoning"], row["text"]) == (("Hm. " * 20).strip(), "\\boxed{42}")
    assert (row["tokens"], row["origin"]) == (len(written), "drawn")
