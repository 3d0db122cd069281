"""Trainers against real servers. verl's and OpenRLHF's own code runs with the manual's settings."""

import json
import os
import re
import shlex
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import winnow
from endpoint import serving
from manual import blocks
from thinking_replies import ANSWER, REPLIES, THOUGHT
from winnow.rewards import compute_remote_score

ROOT = Path(__file__).parents[2]
PEERS = ROOT / ".venv-trainers"
PROBLEM = "What is 6 * 7?"
ASK = [{"role": "user", "content": PROBLEM}]
RESPONSES = [REPLIES["think"], "It is \\boxed{41}.", f"<think>{ANSWER}"]
SHOWN = [ANSWER, RESPONSES[1], ""]
TOO_LONG = "7 " * 5000


@pytest.fixture(scope="module")
def servers(tiny_model):
    flags = "--critic", tiny_model(), "--no-chat", "--dtype=float32", "--in-process"
    with serving(*flags, wait=False) as critic, serving("--in-process", key="k") as checker:
        yield critic, checker


@pytest.fixture(scope="module")
def grades(tiny_model):
    scorer = winnow.Scorer(tiny_model(), dtype="float32")

    def grades(responses, reference="42"):
        scores = scorer.score(PROBLEM, responses, reference)
        return pytest.approx([score.value for score in scores], abs=1e-4)

    return grades


def remote(server, response, about=None, **options):
    about = {"question": PROBLEM} if about is None else about
    return compute_remote_score("math", response, "42", about, url=server.url, **options)


def test_verls_function_waits_for_the_server_and_gets_the_critics_grades(servers, grades):
    critic, _ = servers
    with ThreadPoolExecutor(3) as threads:
        paid = list(threads.map(lambda one: remote(critic, one), RESPONSES))
    assert paid == grades(SHOWN)
    assert [1 + 9 * remote(critic, ANSWER, {"prompt": ASK}, use_activation=True)] == grades(
        [ANSWER]
    )
    opened = [f"{THOUGHT}</think>{ANSWER}", THOUGHT]
    assert [remote(critic, one, starts_in_thinking=True) for one in opened] == grades([ANSWER, ""])


def test_a_response_that_cannot_be_scored_is_a_failure(servers):
    critic, _ = servers
    assert remote(critic, TOO_LONG, details=True, on_failure=1) == {"score": 1, "failed": 1}
    assert remote(critic, TOO_LONG, on_failure=-1) == -1
    assert remote(critic, ANSWER, details=True, on_failure="raise")["failed"] == 0
    with pytest.raises(winnow.WinnowError, match="tokens"):
        remote(critic, TOO_LONG)
    ranked = critic.call("/v1/rerank", {"query": PROBLEM, "documents": [TOO_LONG, ANSWER]})[1]
    assert [(one["index"], one["relevance_score"] is None) for one in ranked["results"]] == [
        (1, False), (0, True),
    ]  # fmt: skip


def test_a_wrong_set_up_is_an_error_and_never_a_reward(servers, monkeypatch):
    critic, checker = servers
    with pytest.raises(winnow.WinnowError, match="extra_info"):
        remote(critic, ANSWER, {"index": 0})
    with pytest.raises(winnow.WinnowError, match="401"):
        remote(checker, ANSWER, api_key="wrong")
    with pytest.raises(winnow.WinnowError, match="give it to winnow serve"):
        remote(checker, ANSWER, strict=True)
    for url in None, "ftp://127.0.0.1", "127.0.0.1:port", f"{critic.url}/get_reward":
        with pytest.raises(winnow.WinnowError, match=r"url|404"):
            compute_remote_score("math", ANSWER, "42", {"problem": PROBLEM}, url=url)
    monkeypatch.setenv("WINNOW_API_KEY", "k")
    for url in f"{checker.url}/v1/", checker.url.removeprefix("http://"):
        assert compute_remote_score("math", ANSWER, 42, url=url) == 1


def test_a_server_that_hangs_up_is_asked_again_and_then_is_an_error():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        hang_up = threading.Thread(target=lambda: [listener.accept()[0].close() for _ in "12"])
        listener.settimeout(60)
        hang_up.start()
        url = f"127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(winnow.WinnowError, match="no reward in 2 s"):
            compute_remote_score("math", ANSWER, "42", url=url, timeout=2, on_failure=0)
        hang_up.join(5)
        assert not hang_up.is_alive()


def test_slime_gets_a_number(servers, grades):
    critic, _ = servers
    critic.wait_until_ready()
    gpt_oss = f"<|start|>user<|message|>{PROBLEM}<|end|><|start|>assistant"
    gemma = f"<bos><|turn>user\n{PROBLEM}<turn|>\n<|turn>model\n"
    samples = [(PROBLEM, ANSWER), (ASK, REPLIES["think"] + "<|im_end|>")]
    samples += [(gpt_oss, REPLIES["gpt-oss"]), (gemma, REPLIES["gemma"] + "<turn|>")]
    paid = [
        critic.call("/reward", {"prompt": p, "response": r, "label": 42})[1] for p, r in samples
    ]
    assert paid == grades([ANSWER] * 4)


def from_the_manual(word):
    """The trainer's arguments that hold this word."""
    [code] = [code for _, code in blocks(ROOT / "docs/endpoint.md") if word in code]
    return code


@pytest.fixture(scope="module")
def peers(request, tiny_model, tmp_path_factory):
    if not (PEERS / "verl").is_dir():
        pytest.skip("needs verl and OpenRLHF: run `make trainers`")
    critic, _ = request.getfixturevalue("servers")
    critic.wait_until_ready()
    model, out = tiny_model(), tmp_path_factory.mktemp("peers") / "results.json"
    row = {"data_source": "math", "raw_prompt": ASK, "reward_model": {"ground_truth": "42"}}
    rows = [row | {"extra_info": {"question": PROBLEM}, "response": one} for one in RESPONSES]

    def settings(word):
        return shlex.split(from_the_manual(word).replace("http://127.0.0.1:8000", critic.url))

    remotely = settings("compute_remote_score")
    own_model = ["reward.reward_model.enable=True", f"reward.reward_model.model_path={model}"]
    own_model += ["reward.reward_model.rollout.name=vllm"]
    url = settings("--reward.remote_url")[1]
    group = {"problem": PROBLEM, "reference": "42", "responses": RESPONSES}
    with serving("--in-process") as checker:
        groups = [group | {"problem": f"{n}?", "responses": [ANSWER] * n} for n in (1, 2)]
        groups[0]["reference"] = "41"  # one is all wrong, and one all right
        calls = {
            "verl checker": [model, settings("compute_score"), rows],
            "verl remote": [model, remotely, rows],
            "verl dapo": [model, [*remotely, "reward.reward_manager.name=dapo"], rows],
            "verl classify": [model, own_model, rows, critic.url.removeprefix("http://")],
            "openrlhf critic": [model, url, [group]],
            "openrlhf checker": [model, url.replace(critic.url, checker.url), [*groups, group]],
        }
        path = os.pathsep.join(filter(None, [str(PEERS), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, ROOT / "tests/trainer_peers.py", out]
        environment = os.environ | {"PYTHONPATH": path}
        subprocess.run(command, input=json.dumps(calls), text=True, env=environment, check=True)
    return json.loads(out.read_text())


def test_verl_loads_the_checker(peers):
    assert [one["reward_score"] for one in peers["verl checker"]] == [1, 0, 0]
    assert peers["verl checker"][0]["reward_extra_info"] == {"score": 1, "acc": 1, "undecided": 0}


@pytest.mark.parametrize("way", ["remote", "dapo", "classify"])
def test_verl_gets_the_critics_grades(peers, grades, way):
    reference = None if way == "classify" else "42"
    assert [one["reward_score"] for one in peers[f"verl {way}"]] == grades(SHOWN, reference)


def test_openrlhfs_filter_keeps_a_critics_group(peers, grades):
    assert peers["openrlhf critic"] == {"rewards": grades(SHOWN), "failed": [0, 0, 0]}


def test_openrlhfs_filter_keeps_only_the_mixed_group_of_the_checker(peers):
    assert peers["openrlhf checker"]["rewards"] == [1, 0, 0]


def test_openrlhf_has_the_manuals_flags(peers):
    flags = re.findall(r"--[a-z]+\.[a-z_]+", (ROOT / "docs/endpoint.md").read_text())
    source = (PEERS / "openrlhf/cli/train_ppo_ray.py").read_text()  # it parses only as __main__
    assert len(flags) >= 3 and [flag for flag in flags if f'"{flag}"' not in source] == []
