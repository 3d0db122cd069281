"""Servers of the other kinds: the checker alone, and reward models."""

import shutil
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
import transformers

import winnow
from api_server import ApiServer, prompt_of
from endpoint import serving
from winnow.rewards import compute_remote_score

SLOW_CHECKER = """
import os, time
def check(reference, response):
    while response == "wait" and not os.path.exists(reference):
        time.sleep(0.02)
    return True
"""


def test_the_checker_alone():
    with serving() as server:
        body = {"reference": 0.5, "responses": ["\\boxed{\\frac12}", "\\boxed{3}", "no idea"]}
        verdicts = [
            (v["verdict"], v["correct"]) for v in server.call("/v1/verify", body)[1]["data"]
        ]
        assert verdicts == [("correct", True), ("incorrect", False), ("no_answer", False)]
        scored = server.call("/v1/score", body | {"problem": "Half?"})[1]
        assert ([item["score"] for item in scored["data"]], scored["best"]) == ([1, 0, 0], 0)

        prompt = "Is it \\boxed{4}? "  # the prompt's own answer must earn nothing
        queries = [prompt + end for end in ("\\boxed{4}</s>", "Who knows.</s>", "\\boxed{4}")]
        body = {"query": queries, "prompts": [prompt] * 3, "labels": [4, "4", None]}
        reply = server.call("/get_reward", body)[1]
        assert (reply["rewards"], reply["extra_logs"]["failed"]) == ([1, 0, None], [0, 0, 1])
        assert reply["scores"] == [1, 0, None]
        for opens in ("Q<think>", "<|im_start|>user\nQ<|im_end|><|im_start|>assistant\n<think>\n"):
            queries = [opens + "\\boxed{4}", opens + "hm</think>\\boxed{4}"]
            body = {"query": queries, "prompts": [opens] * 2, "labels": [4, 4]}
            assert server.call("/get_reward", body)[1]["rewards"] == [0, 1]

        lone = {"query": queries[1:], "prompts": [opens]}  # as OpenRLHF sends each sample
        assert server.call("/get_reward", lone | {"labels": [""]})[0] == 400
        assert server.call("/get_reward", lone | {"labels": [None]})[1]["rewards"] == [None]
        assert server.call("/reward", {"response": "\\boxed{4}"})[0] == 500
        for response, label, paid in [("1, 2", [2, 1], 1), ("0", 0, 1), ("3", "4", 0)]:
            body = {"prompt": prompt, "response": f"\\boxed{{{response}}}</s>", "label": label}
            assert server.call("/reward", body)[1] == paid
        assert compute_remote_score("math", "\\boxed{4}", 4, url=server.url) == 1
        assert compute_remote_score("math", "So it is 4.", 4, url=server.url) == 0  # unmarked
        for response, paid in ("\\boxed{17+25}", 0), ("\\boxed{42}", 1):  # no problem is sent
            assert compute_remote_score("math", response, 42, url=server.url) == paid
        body = {"prompt": "<|human|>2 + 2?<|bot|>", "response": "\\boxed{4}", "label": 4}
        assert server.call("/reward", body)[0] == 400

        body = {"reference": 4, "responses": ["The answer is 4"] * 2, "cut_off": [False, True]}
        checks = server.call("/v1/verify", body)[1]["data"]
        assert [check["verdict"] for check in checks] == ["correct", "no_answer"]
        assert server.call("/v1/verify", body | {"cut_off": [True]})[0] == 400

        assert server.call("/v1/score", {"problem": "p", "responses": ["1"]})[0] == 400
        assert server.call("/classify", {"input": "x"})[0] == 400
        assert server.call("/v1/models")[1]["data"] == []
        assert server.call("/v1/models", Host="elsewhere.example")[0] == 403


def test_a_verifier_is_asked_once_across_requests():
    replies = {"50/7": "[[yes]]", "7.141": "Who can say."}
    with (
        ApiServer(lambda body: replies[prompt_of(body).split()[0]], latency=lambda: 0.2) as api,
        serving(
            *("--in-process", "--verifier-model=v", f"--verifier-base-url={api.url}"),
            "--verifier-prompt={response} {reference}",
        ) as server,
        ThreadPoolExecutor(4) as threads,
    ):
        body = {"reference": "7.14", "responses": ["#### 50/7", "#### 7.14"]}
        for _, reply, _ in threads.map(lambda _: server.call("/v1/verify", body), range(8)):
            verdicts = [(item["correct"], item["decided_by"]) for item in reply["data"]]
            assert verdicts == [(True, "model"), (True, "rules")]
        assert len(api.arrivals) == 1
        body = {"query": ["Q #### 7.141"], "prompts": ["Q "], "labels": ["7.14"]}
        reply = server.call("/get_reward", body)[1]
        assert (reply["rewards"], reply["extra_logs"]["failed"]) == ([None], [1])
        replies["7.141"] = "[[yes]]"
        assert server.call("/get_reward", body)[1]["rewards"] == [1]
        replies["7.1402"] = "Equivalent: [[unsure]]"
        [item] = server.call("/v1/verify", {"reference": 7.14, "responses": "#### 7.1402"})[1][
            "data"
        ]
        assert (item["correct"], item["verdict"]) == (None, "undecided")


@pytest.fixture(scope="module")
def server(tiny_model, tmp_path_factory):
    """A step model, and a checker that can be held up. Its last test stops it."""
    (checker := tmp_path_factory.mktemp("checker") / "slow.py").write_text(SLOW_CHECKER)
    flags = [f"--checker={checker}:check", "--check-timeout=300", "--drain-timeout=300"]
    flags += ["--critic", tiny_model(), "--readout=steps", "--dtype=float32", "--max-queue=3"]
    with serving(*flags) as endpoint:
        yield endpoint


def test_step_scores_are_served(server, tiny_model):
    response = "One.\n\nTwo.\n\nThree."
    [item] = server.call("/v1/score", {"problem": "p", "responses": [response]})[1]["data"]
    [score] = winnow.Scorer(tiny_model(), readout="steps", dtype="float32").score("p", [response])
    assert len(item["steps"]) == 3
    assert item["steps"] == pytest.approx(score.steps, abs=1e-4)


def test_a_full_queue_refuses_and_sigterm_drains_it(server, tmp_path):
    body = {"reference": str(tmp_path / "go"), "responses": ["wait"]}
    with ThreadPoolExecutor(3) as threads:
        held = [threads.submit(server.call, "/v1/verify", body) for _ in range(3)]
        try:
            while server.metric("winnow_queued") < 3:
                time.sleep(0.05)
            status, reply, headers = server.call("/v1/verify", body | {"responses": ["x" * 2**23]})
            assert (status, reply["error"]["code"]) == (503, "overloaded")
            assert headers["Retry-After"] == "1"
            assert server.call("/health")[0] == 200
            family = psutil.Process(server.process.pid).children(recursive=True)
            server.process.terminate()
            with pytest.raises(OSError):
                while server.call("/health"):
                    time.sleep(0.05)
        finally:
            (tmp_path / "go").touch()
        assert [call.result()[1]["data"][0]["correct"] for call in held] == [True] * 3
        assert server.process.wait(120) == 0
        assert psutil.wait_procs(family, timeout=60)[1] == []


def test_verl_gets_the_reward_models_own_output(tiny_model):
    folder = tiny_model(auto_class="AutoModelForSequenceClassification", num_labels=1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    turns = [("system", "Be brief."), ("user", "2 + 3?"), ("assistant", "It is 5.\n")]
    messages = [{"role": role, "content": content} for role, content in turns]
    text = tokenizer.apply_chat_template(messages, tokenize=False)
    with serving("--critic", folder, "--replicas=2", "--dtype=float32", wait=False) as server:
        assert server.call("/health")[:2] == (503, {"status": "loading"})
        assert server.call("/classify", {"input": text})[0] == 503
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        with torch.no_grad():
            logit = model(**tokenizer(text, return_tensors="pt")).logits[0, 0]
        server.wait_until_ready()

        def reward(**body):
            reply = server.call("/classify", {"model": "/any/path"} | body)[1]
            return pytest.approx(reply["data"][-1]["probs"][-1], abs=1e-4)

        assert reward(input=text, use_activation=False) == logit.item()
        assert reward(input=text, activation=False) == logit.item()
        assert reward(messages=messages) == logit.sigmoid().item()
        unread = server.call("/classify", {"input": [text, "no template"]})[1]["data"][-1]
        assert (unread["probs"], unread["error"]["kind"]) == ([None], "refused")
        while server.metric('winnow_replicas{pool="scorer"}') < 2:
            time.sleep(0.2)


def test_bad_settings_stop_it_before_anything_loads(cli):
    # Refused before any socket is bound.
    assert "--allow-unauthenticated" in cli("serve", "--host=0.0.0.0", code=2).stderr
    assert "no such folder" in cli("serve", "--port=0", "--critic=/no/such/model", code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli("serve", "--port", taken.getsockname()[1], code=2).stderr


def test_a_model_that_thinks_may_fill_its_context(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model(num_hidden_layers=1), tmp_path / "model")
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}<think>")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.lm_head.weight.data[
        transformers.AutoTokenizer.from_pretrained(folder).all_special_ids
    ] = 0
    model.save_pretrained(folder)  # greedy decoding now never ends a turn
    with serving("--in-process", f"--model={folder}", "--max-model-len=2100") as server:
        body = {"model": str(folder), "messages": [{"role": "user", "content": "1"}]}
        free, limited = (
            server.call("/v1/chat/completions", body | {"temperature": 0} | limit)[1]["usage"]
            for limit in ({}, {"max_tokens": 5})
        )
    assert (free["total_tokens"], limited["completion_tokens"]) == (2100, 5)
