"""--top-logprobs: the values are transformers', and each list stays with its token."""

import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from aiohttp import web

import replay
import scripted
import winnow
from api_server import ApiServer
from native_runs import drain, log_softmax_after, native, request
from real_vllm import SHAPE, SHARE, starting_quickly
from winnow.config.job import Job
from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.errors import InputError, WinnowError
from winnow.ingest.merge import merge
from winnow.pipeline.run import run_job
from winnow.records import Candidate
from winnow.remote.calls import read_reply
from winnow.remote.stream import Stream
from winnow.sampling.choose import make_sampler
from winnow.sampling.native.capacity import Capacity, DraftView
from winnow.stages import Draw
from winnow.top_logprobs import PACKED, unpack

K = 5
DIGITS = "".join(str(n * n) for n in range(200))
THINKING = ("<think>", "</think>")


def assert_transformers_agrees(folder, prompt, ids, tops, k=K):
    """Returns the positions that have no list."""
    expected = log_softmax_after(folder, prompt, ids[:-1])
    assert len(tops) == len(ids)
    for top, logprobs in zip(tops, expected, strict=True):
        if len(top):
            found = [one["logprob"] for one in top]
            assert found == pytest.approx(logprobs.topk(k).values.tolist(), abs=2e-4)
            own = logprobs[[one["token_id"] for one in top]]
            assert found == pytest.approx(own.tolist(), abs=2e-4)
    return [at for at, top in enumerate(tops) if not len(top)]


@pytest.mark.parametrize(("draft", "pages"), [("off", 12), ("on", 400), ("self", 14)])
def test_native_values_survive_drafts_and_preemption(tiny_model, draft, pages):
    folder, prompt = tiny_model(), DIGITS[:100]
    capacity = Capacity(8, pages, 1, 2048, (4, 8), DraftView(3, 1))
    stop = ("never",) if draft == "self" else ()  # so that tokens are read as they come
    asked = [request("p", prompt, 2, temperature=0.1, top_k=3, max_tokens=60, stop=stop)]
    plain = drain(native(folder, capacity), asked)
    sampler = native(folder, replace(capacity, top_logprobs=K), draft=draft)
    asked = [replace(one, decoding=replace(one.decoding, top_logprobs=K)) for one in asked]
    for key, one in drain(sampler, asked).items():
        assert one.token_ids == plain[key].token_ids
        tops = one.top_logprobs.to_pylist()
        assert not assert_transformers_agrees(folder, prompt, one.token_ids, tops)
    tokens, reads = sampler.info.tokens_and_reads
    assert (tokens > reads) == (draft != "off")
    assert (sampler._decoder.scheduler.preemptions > 0) == (pages < 400)


@pytest.mark.parametrize(
    "backend", ["native", "transformers", pytest.param("vllm", marks=pytest.mark.vllm)]
)
def test_values_stay_in_place_through_a_budget_and_a_continuation(tiny_model, backend):
    folder, prompt, k = tiny_model("qwen3", special=THINKING, **SHAPE), "12 + 30 <think>", 24
    asked = request("p", prompt, max_tokens=14, thinking_token_budget=3, top_logprobs=k)
    engine = EngineConfig(model=folder, max_model_len=256, max_num_seqs=4)
    settings = {"precision": Precision(dtype="float32"), "decoding": asked.decoding}
    if backend == "vllm":
        with starting_quickly():
            eager = replace(engine, engine_args={"enforce_eager": True})
            sampler = make_sampler(backend, eager, memory=SHARE, **settings)
    else:
        sampler = make_sampler(backend, engine, **settings)
    sampler.submit([asked])
    [cut] = sampler.collect(60)
    again = Draw(0, 0, None, cut.token_ids, cut.logprobs, top_logprobs=cut.top_logprobs)
    sampler.submit([replace(asked, draws=[again], decoding=replace(asked.decoding, max_tokens=20))])
    [one] = sampler.collect(60)
    sampler.close()
    forced = assert_transformers_agrees(
        folder, prompt, one.token_ids, one.top_logprobs.to_pylist(), k
    )
    assert one.tokens == 20 and forced[0] == 3
    assert forced == [at for at, logprob in enumerate(one.logprobs) if logprob == 0]


def test_a_real_models_values_reach_the_run_and_a_parquet_export(smollm, tmp_path):
    prompt, out = "Q: What is 2 + 3?\nA:", tmp_path / "run"
    settings = {"model": smollm, "raw_prompt": True, "prompt": "{problem}", "in_process": True}
    winnow.run([{"problem": prompt}], out=out, n=2, max_tokens=3, top_logprobs=K, **settings)
    shutil.copytree(out, merged := tmp_path / "merged")
    winnow.run([{"problem": prompt}], out=out, max_tokens=6, in_process=True)
    shutil.copy(out / "manifest.json", merged)  # as if its own job had been killed at the start
    merge([out], merged)
    winnow.export(out, out=tmp_path / "a.parquet", format="candidates")
    for place in out / "candidates", merged / "candidates", tmp_path / "a.parquet":
        rows = pd.read_parquet(place)
        assert rows["tokens"].tolist() == [6, 6]
        for ids, tops in zip(rows["token_ids"], rows["top_logprobs"], strict=True):
            assert not assert_transformers_agrees(smollm, prompt, ids.tolist(), tops)


def long_trace(key, tokens=16_000, k=20):
    entries = np.zeros((tokens, k), PACKED)
    entries["token_id"] = key[1]
    tops = unpack(entries.tobytes(), k)
    text = f"Way {key[1]}: \\boxed{{{key[0][1:]}}}"
    return Candidate(*key, text, "stop", tokens, token_ids=range(tokens), top_logprobs=tops)


def test_long_traces_never_become_python_objects(tmp_path):
    scripted.job(tmp_path / "warm", 1, n=1)
    winnow.export(tmp_path / "warm", out=tmp_path / "warm.parquet", format="candidates")
    assert "top_logprobs" not in pq.read_schema(tmp_path / "warm.parquet").names
    made = {("p0", index): long_trace(("p0", index)) for index in range(3)}
    plan = replay.plan(lambda _: replay.SlotSampler(made.get, 3, steps_a_call=20_000))
    plan = replace(plan, identity=plan.identity | {"top_logprobs": 20})
    job = Job.from_values({"n": 3, "in_process": True})
    tracemalloc.start()
    try:
        run_job(scripted.problems(1), tmp_path / "run", job, sampler=plan)
        winnow.export(tmp_path / "run", out=tmp_path / "sft.parquet")
        winnow.export(tmp_path / "run", out=tmp_path / "sft.jsonl")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 50 << 20  # one of them takes 80 MB as dictionaries
    exported = pq.read_table(tmp_path / "sft.parquet")
    for index, tops in zip(exported["index"].to_pylist(), exported["top_logprobs"], strict=True):
        assert tops.values == made["p0", index].top_logprobs
    assert len(exported) == 3 and "top_logprobs" not in (tmp_path / "sft.jsonl").read_text()


def chat_position(spell, at):
    top = [{"token": spell(at + rank), "logprob": -0.5 - rank} for rank in (1, 0)]
    return {"token": spell(at), "logprob": -0.5, "top_logprobs": top}


def test_a_stream_is_packed_as_it_comes():
    stream, event = Stream(), 'data: {"choices": [{"delta": {"content": "a"}, "logprobs": %s}]}\n'
    for at in range(150):
        logprobs = str({"content": [chat_position(str, at)]}).replace("'", '"')
        stream.feed((event % logprobs).encode())
    stream.feed(b"data: [DONE]\n")
    tops = read_reply(stream.body()).top_logprobs.to_pylist()
    assert [[one["token"] for one in top] for top in tops] == [
        [str(at), str(at + 1)] for at in range(150)
    ]


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("owner", ["vllm", "openai"])
def test_a_server_gives_ids_if_it_can_and_else_text(tmp_path, owner, raw):
    def reply(body):
        assert body["logprobs" if raw else "top_logprobs"] == 2
        spell = "token_id:{}".format if body.get("return_tokens_as_token_ids") else "t{}".format
        logprobs = {"content": [chat_position(spell, at) for at in (7, 9)]}
        if raw:  # which adds a drawn token that is not among the likeliest
            tops = [{spell(0): -9.0, spell(at): -0.5, spell(at + 1): -1.5} for at in (7, 9)]
            logprobs = {"tokens": [spell(7), spell(9)], "token_logprobs": [-0.5, -0.5]}
            logprobs["top_logprobs"] = tops
        return web.json_response({"choices": [{"text": "42", "logprobs": logprobs}]})

    with ApiServer(reply, listed={"id": "m", "owned_by": owner}) as server:
        settings = {"model": "m", "base_url": server.url, "raw_prompt": raw, "max_tokens": 9}
        winnow.run([{"problem": "?"}], out=tmp_path, n=1, top_logprobs=2, **settings)
    [row], by_id = scripted.rows(tmp_path), owner == "vllm"
    tokens = [[one["token_id" if by_id else "token"] for one in t] for t in row["top_logprobs"]]
    assert tokens == ([[7, 8], [9, 10]] if by_id else [["t7", "t8"], ["t9", "t10"]])
    assert [one["logprob"] for one in row["top_logprobs"][1]] == [-0.5, -1.5]
    assert (row["token_ids"], row["logprobs"]) == ([7, 9] if by_id else None, [-0.5, -0.5])


@pytest.mark.parametrize("asked", [{}, {"logprobs": True}, {"top_logprobs": 2}])
def test_a_served_sample_goes_on_from_its_last_whole_character(tmp_path, asked):
    def reply(body):
        had = bytes(body.get("prompt", b"Q")).decode().removeprefix("Q").encode()
        new = whole[len(had) :][: body.get("max_tokens") or body["max_completion_tokens"]]
        choice = {"text": new.decode(errors="replace"), "finish_reason": "length"}
        spell = "token_id:{}".format if body.get("return_tokens_as_token_ids") else chr
        if asked:
            choice["logprobs"] = {"content": [chat_position(spell, byte) for byte in new]}
        return web.json_response({"choices": [choice], "usage": {"completion_tokens": len(new)}})

    whole = "x ≤ 42".encode()
    with ApiServer(reply, listed={"id": "m", "owned_by": "vllm"}, template="Q") as server:
        settings = {"model": "m", "base_url": server.url, **asked}
        for limit in 4, 20, 30:  # the last adds no token
            winnow.run([{"problem": "?"}], out=tmp_path, max_tokens=limit, **settings)
    [row] = scripted.rows(tmp_path)
    assert (row["text"], row["origin"]) == ("x ≤ 42", "continued")
    assert row["tokens"] >= len(whole)
    if asked:
        assert row["token_ids"] == [*whole] and len(row["logprobs"]) == len(whole)
    if "top_logprobs" in asked:
        assert [top[0]["token_id"] for top in row["top_logprobs"]] == [*whole]


def test_a_model_that_cannot_give_them_is_refused(tmp_path):
    settings = {"out": tmp_path, "top_logprobs": 2}
    with pytest.raises(InputError, match="no --top-logprobs"):
        winnow.run([{"problem": "?"}], model=scripted.MODEL, **settings)
    with ApiServer() as server, pytest.raises(WinnowError, match="ignores --top-logprobs"):
        winnow.run([{"problem": "?"}], model="m", base_url=server.url, **settings)
    assert scripted.rows(tmp_path) == []
