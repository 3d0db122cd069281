import sys
from pathlib import Path

import pytest

from api_server import ApiServer, error, prompt_of
from thinking_replies import ANSWER, REPLIES, THOUGHT
from winnow.config.job import Job
from winnow.config.models import SAMPLER
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import BudgetSpent, InputError
from winnow.plan.samplers import served_sampler
from winnow.records import Message
from winnow.sampling.custom import CustomSampler, is_custom
from winnow.sampling.support import unhonoured
from winnow.stages import Draw, Request

EXAMPLE = Path(__file__).parents[3] / "examples" / "do_nothing.py"
STREAM = {"stream": True, "stream_options": {"include_usage": True}}


def request(text, n=1, prefix="", **decoding):
    draws = [Draw(i, 100 + i) for i in range(n)]
    return Request(text, (Message("user", text),), draws, Decoding(**decoding), prefix)


def api(server, **settings):
    job = Job.from_values({"model": "m", "base_url": server.url} | settings)
    return served_sampler(job.spec(SAMPLER))


def sample(sampler, *requests):
    sampler.submit(requests)
    results = sampler.collect(60)
    sampler.close()
    assert len(results) == sum(len(one.draws) for one in requests)
    return {(result.problem_id, result.index): result for result in results}


def test_an_apis_replies_become_candidates_and_failures():
    replies = {
        "apart": {"content": "4", "reasoning_content": "2 + 2"},
        "inline": "<think>2 + 2</think>4",
        "cut": {"content": None, "reasoning": "2 +", "finish_reason": "length"},
        "refused": {"content": None, "refusal": "No."},
        "filtered": {"content": "", "finish_reason": "content_filter"},
        "long": error(400, "This model's maximum context length is 8 tokens"),
    }
    with ApiServer(lambda body: replies[prompt_of(body)]) as server:
        got = sample(api(server), *(request(name, reasoning_effort="low") for name in replies))
    for name in ("apart", "inline"):
        assert (got[name, 0].text, got[name, 0].reasoning) == ("4", "2 + 2")
    assert (got["cut", 0].finish_reason, got["cut", 0].text) == ("length", "")
    assert got["apart", 0].tokens == 3
    kinds = [got[name, 0].kind for name in ("refused", "filtered", "long")]
    assert kinds == ["refused", "filtered", "too_long"]
    for arrival in server.arrivals:
        assert arrival.body.keys() - STREAM.keys() == {"model", "messages", "reasoning_effort"}


def test_raw_prompts_and_reply_prefixes():
    raw = Request("raw", "2 + 2", [Draw(0, 1)], Decoding(), prefix=" =")
    with ApiServer(lambda _: " 4") as server:
        got = sample(api(server), raw, request("hint", prefix="First,", top_k=5))
    sent = {arrival.path: arrival.body for arrival in server.arrivals}
    assert (
        sent["/v1/completions"] == {"model": "m", "prompt": "2 + 2 =", "max_tokens": 2048} | STREAM
    )
    chat = sent["/v1/chat/completions"]
    assert chat["messages"][-1] == {"role": "assistant", "content": "First,"}
    assert chat["continue_final_message"] and chat["top_k"] == 5
    assert got["raw", 0].text == " 4"


def test_cancelled_draws_come_back_once():
    with ApiServer(latency=lambda: 3600) as server:
        sampler = api(server, concurrency=1)
        sampler.submit([request("p", 5)])
        sampler.cancel([("p", i) for i in range(9)])
        results = sampler.collect(60)
        assert sampler.collect(0) == []
        sampler.close()
    assert sorted((r.index, r.finish_reason) for r in results) == [
        (i, "cancelled") for i in range(5)
    ]


def test_what_was_paid_for_is_returned_before_the_budget_error():
    with ApiServer() as server:
        sampler = api(server, max_total_tokens=2300)
        sampler.submit([request("p", 100)])
        assert 0 < len(sampler.collect(60)) == len(server.arrivals) < 100
        with pytest.raises(BudgetSpent):
            sampler.collect(60)
        sampler.close()
    assert server.arrivals[0].body["max_completion_tokens"] == 2048


def test_penalties_a_budget_and_extra_fields_are_sent():
    settings = {"presence_penalty": 1.5, "repetition_penalty": 1.1, "thinking_token_budget": 9}
    extra = {"thinking": {"type": "enabled"}, "stream": False}
    with ApiServer() as server:
        sample(api(server), request("p", **settings, extra_body=extra))
    body = server.arrivals[0].body
    assert body == {"model": "m", "messages": body["messages"], **settings, **extra}
    with pytest.raises(InputError, match="use --max-tokens"):
        Decoding(extra_body={"max_tokens": 5})


def test_a_server_with_no_reasoning_parser():
    replies = {}
    for name, whole in REPLIES.items():
        cut = {"content": whole[: whole.index(THOUGHT)] + THOUGHT, "finish_reason": "length"}
        replies |= {name: whole + "<|im_end|>", f"cut {name}": cut}
    with ApiServer(lambda body: replies[prompt_of(body)], chunk_size=3) as server:
        got = sample(api(server, rpm=1e6), *map(request, replies))
    for (name, _), candidate in got.items():
        answer = "" if name.startswith("cut") else ANSWER
        assert (candidate.text.strip(), candidate.reasoning) == (answer, THOUGHT), name


def test_a_template_that_opens_the_thinking_is_learnt_from_a_whole_reply():
    replies = [f"{THOUGHT}</think>{ANSWER}", {"content": THOUGHT, "finish_reason": "length"}]
    with ApiServer(lambda _: replies.pop(0)) as server:
        got = sample(api(server, concurrency=1), request("p", 2))
    assert [(c.text, c.reasoning) for c in got.values()] == [(ANSWER, THOUGHT), ("", THOUGHT)]


@pytest.mark.parametrize(("context", "least", "most"), [(None, 32768, 32768), (9000, 8000, 8999)])
def test_under_a_budget_a_model_that_thinks_gets_room_for_it(context, least, most):
    def reply(body):
        if body["max_completion_tokens"] < 5000:
            return {"reasoning": "hm", "finish_reason": "length"}
        return {"reasoning": "hm", "content": "4"}

    listed = {"id": "m", "owned_by": "vllm", "max_model_len": context}
    with ApiServer(reply, listed=listed) as server:
        got = sample(api(server, max_total_tokens=10**6, concurrency=1), request("p", 2))
    assert [candidate.text for candidate in got.values()] == ["4", "4"]
    assert least <= server.arrivals[-1].body["max_completion_tokens"] <= most
    assert server.arrivals[-1].body["skip_special_tokens"] is False


def test_a_class_is_given_the_settings_that_it_takes_and_refuses_the_rest(tmp_path):
    (tmp_path / "penalised.py").write_text(
        "class Model:\n"
        "    def generate(self, messages, presence_penalty=0):\n"
        "        return f'[THINK]hm[/THINK]{presence_penalty}'\n"
    )
    engine = EngineConfig(model=f"{tmp_path}/penalised.py:Model")
    got = sample(CustomSampler(engine), request("p", presence_penalty=1.5))["p", 0]
    assert (got.text, got.reasoning) == ("1.5", "hm")
    both = Decoding(presence_penalty=1, frequency_penalty=1)
    assert unhonoured("custom", engine, both) == "it has no --frequency-penalty"


def test_the_example_class_is_a_model():
    got = sample(CustomSampler(EngineConfig(model=f"{EXAMPLE}:DoNothing")), request("p", 2))
    assert {candidate.text for candidate in got.values()} == {"I have not tried to solve this."}


def test_a_class_of_the_original_tool_gets_its_workers_and_its_sample(tmp_path, monkeypatch):
    (tmp_path / "original_plug_in.py").write_text(
        "import threading\n"
        "class plug_in:\n"
        "    def __init__(self, workers):\n"
        "        self.together, self.seen = threading.Barrier(workers), set()\n"
        "    def get_api_result(self, sample):\n"
        "        question = sample['question']\n"
        "        if question not in self.seen:\n"
        "            self.seen.add(question)\n"
        "            self.together.wait(30)\n"
        "            raise OSError('not yet')\n"
        "        return None if question == 'never' else f\"{question} {sample['temperature']}\"\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    sampler = CustomSampler(EngineConfig(model="original_plug_in:plug_in", max_num_seqs=2))
    got = sample(sampler, request("p", temperature=0.5), request("never"))
    assert got["p", 0].text == "p 0.5"
    assert got["never", 0].kind == "error" and "NoneType" in got["never", 0].message


@pytest.mark.parametrize("model", ["no_such_module:Model", "json:Missing", "json:JSONDecoder"])
def test_a_class_that_cannot_be_used_is_bad_input(model):
    assert is_custom(model) and not is_custom("Qwen/Qwen2.5-7B")
    with pytest.raises(InputError, match=model):
        CustomSampler(EngineConfig(model=model))
