import http.server
import json
import math
import threading
from dataclasses import replace
from pathlib import Path

import huggingface_hub.constants
import pytest
import torch
import transformers
from huggingface_hub.utils import _telemetry
from safetensors.torch import load_file

import winnow
from winnow.config.training import CriticConfig, DpoConfig, LaunchConfig, SftConfig, TrainConfig
from winnow.data import write_rows
from winnow.errors import InputError, WinnowError
from winnow.training import fit, launch
from winnow.training.train import Training, train_critic, train_dpo, train_sft

PAIRS = [("1+1", "It is 2.", "3"), ("2+2", "4", "It is 5, I think."), ("3+4", "So 7", "8")]
LOCAL = {"backend": "transformers", "in_process": True, "temperature": 0, "max_tokens": 40}


def turn(role, content):
    return [{"role": role, "content": content}]


@pytest.fixture(scope="module")
def chats(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "chats.jsonl"
    replies = {f"{i}+{i}": f"\\boxed{{{2 * i}}}" for i in range(4)}
    write_rows(
        path, ({"messages": turn("user", q) + turn("assistant", a)} for q, a in replies.items())
    )
    return str(path)


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "pairs.jsonl"
    rows = (
        {
            "prompt": turn("user", q),
            "chosen": turn("assistant", a),
            "rejected": turn("assistant", b),
        }
        for q, a, b in PAIRS
    )
    write_rows(path, rows)
    return str(path)


@pytest.fixture
def training(tiny_model, tmp_path):
    def make(name, **settings):
        usual = {"learning_rate": 3e-3, "batch_size": 4, "warmup": 0, "max_steps": 2}
        return Training(tiny_model(), tmp_path / name, TrainConfig(**usual | settings))

    return make


def sft(training, source):
    return train_sft(training, [(source, 1.0)], SftConfig())


def weights(folder):
    return load_file(Path(folder) / "model.safetensors")


def reply_logprobs(folder, problem, reply):
    """By transformers alone: the log-probability of each token of the reply and its end."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(turn("user", problem), add_generation_prompt=True)
    start = len(prompt["input_ids"])
    ids = torch.tensor(prompt["input_ids"] + tokenizer.encode(reply) + [tokenizer.eos_token_id])
    with torch.no_grad():
        logits = transformers.AutoModelForCausalLM.from_pretrained(folder)(ids[None]).logits[0]
    return logits[start - 1 : -1].log_softmax(-1).gather(1, ids[start:, None])[:, 0].tolist()


@pytest.mark.parametrize("lora_rank", [None, 4])
def test_the_dpo_loss_is_the_formulas(training, pairs, tiny_model, lora_rank):
    """Step 2's loss is that of the model after one step, against the starting model."""
    beta, weight, reference = 0.3, 0.7, tiny_model()
    settings = {"batch_size": 3, "lr_schedule": "constant", "lora_rank": lora_rank}
    settings["learning_rate"] = 2e-4
    once, twice = training("once", max_steps=1, **settings), training("twice", **settings)
    train_dpo(once, [pairs], DpoConfig(beta=beta, sft_weight=weight))
    trained = train_dpo(twice, [pairs], DpoConfig(beta=beta, sft_weight=weight))

    preferences, chosen_tokens = [], []
    for problem, *replies in PAIRS:
        now, before = (
            [reply_logprobs(m, problem, r) for r in replies] for m in (once.out, reference)
        )
        chosen, rejected = (sum(a) - sum(b) for a, b in zip(now, before, strict=True))
        preferences.append(-math.log(1 / (1 + math.exp(-beta * (chosen - rejected)))))
        chosen_tokens += now[0]
    preference, cross_entropy = sum(preferences) / 3, -sum(chosen_tokens) / len(chosen_tokens)
    assert preference < math.log(2) - 0.01  # or beta and the reference would go untested
    assert trained.losses[-1] == [2, pytest.approx(preference + weight * cross_entropy, abs=1e-4)]


def test_the_sft_loss_is_the_mean_over_the_replies_tokens(training, chats, tiny_model):
    in_halves = replace(training("out", max_steps=1), launch=LaunchConfig(micro_batch_size=2))
    each = [
        p for i in range(4) for p in reply_logprobs(tiny_model(), f"{i}+{i}", f"\\boxed{{{2 * i}}}")
    ]
    assert sft(in_halves, chats).losses == [[1, pytest.approx(-sum(each) / len(each), abs=1e-4)]]


def test_bf16_on_a_cpu_rounds_the_loss_and_keeps_the_weights_type(training, chats):
    exact = sft(training("exact"), chats).losses[0][1]
    halved = replace(training("halved"), launch=LaunchConfig(mixed_precision="bf16"))
    assert 0 < abs(sft(halved, chats).losses[0][1] - exact) < 0.05
    assert {weight.dtype for weight in weights(halved.out).values()} == {torch.float32}


def test_a_trained_folder_runs_and_has_learnt(training, chats, tmp_path):
    done = training("out", max_steps=70, learning_rate=1e-2)
    sft(done, chats)
    problems = [{"problem": f"{i}+{i}", "answer": 2 * i} for i in range(4)]
    run = winnow.run(problems, out=tmp_path / "run", model=done.out, **LOCAL)
    assert run.table("checks")["verdict"].to_pylist() == ["correct"] * 4
    assert run.table("candidates")["finish_reason"].to_pylist() == ["stop"] * 4
    assert json.loads((done.out / "config.json").read_text())["use_cache"]
    assert not (done.out / ".work").exists()


def test_lora_is_merged_into_the_linear_layers_alone(training, chats, tiny_model):
    sft(done := training("out", lora_rank=2), chats)
    before, after = weights(tiny_model()), weights(done.out)
    assert before.keys() == after.keys()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "_proj" in name}
    assert (done.out / "adapter" / "adapter_model.safetensors").exists()


def test_one_critic_serves_both_forms_with_and_without_the_reference(training, tmp_path):
    rubric, data = "{problem}\n={reference}\n{response}", tmp_path / "critic.jsonl"
    rows = [
        {"problem": "1+1", "reference": "2", "response": "2", "grade": 10, "critique": "right"},
        {"problem": "1+1", "reference": "2", "response": "3", "grade": 3, "critique": "wrong"},
    ]
    write_rows(data, rows)
    done = training("critic", max_steps=120, learning_rate=5e-3, batch_size=8)
    done = replace(done, launch=LaunchConfig(micro_batch_size=8))
    assert train_critic(done, [str(data)], CriticConfig(), rubric).examples == 8

    for critique in ("one-pass", "written"):
        with winnow.Scorer(done.out, rubric=rubric, critique=critique) as scorer:
            for reference in ("2", None):
                good, bad = scorer.score("1+1", ["2", "3"], reference)
                assert (good.value, bad.value) == pytest.approx((10, 3), abs=0.7)
                assert critique == "one-pass" or "wrong" in bad.critique


@pytest.mark.parametrize(("kind", "lora_rank"), [("sft", 2), ("dpo", None)])
def test_an_interrupted_training_ends_as_an_unbroken_one(
    training, chats, pairs, monkeypatch, kind, lora_rank
):
    def train(name, **changes):
        one = training(name, max_steps=6, batch_size=2, lora_rank=lora_rank, **changes)
        one = replace(one, launch=LaunchConfig(save_steps=2))
        sft(one, chats) if kind == "sft" else train_dpo(one, [pairs], DpoConfig())
        return one.out

    whole, steps, marking = train("whole"), [], fit._Watch.on_save

    def die_in_the_second_checkpoint(self, args, state, control, **_):
        steps.append(state.global_step)
        if steps == [2, 4]:
            (Path(args.output_dir) / "checkpoint-4" / "optimizer.pt").write_bytes(b"torn")
            raise KeyboardInterrupt
        marking(self, args, state, control)

    monkeypatch.setattr(fit._Watch, "on_save", die_in_the_second_checkpoint)
    with pytest.raises(KeyboardInterrupt):
        train("broken")
    with pytest.raises(InputError, match=r"learning_rate: 0\.003 in the run, 0\.1 now"):
        train("broken", learning_rate=0.1)
    resumed = train("broken")
    train("broken")
    assert steps == [2, 4, 4, 6]
    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=1e-7)


def test_two_processes_through_accelerate_train_as_one_does(
    training, chats, tiny_model, command, tmp_path
):
    alone = sft(training("alone"), chats)
    printed = command(
        *("train", "sft", chats, "--model", tiny_model(), "--out", tmp_path / "two", "--json"),
        *("--lr", 3e-3, "--batch-size", 4, "--warmup", 0, "--max-steps", 2),
        *("--num-processes", 1 if torch.cuda.device_count() == 1 else 2),
    )
    torch.testing.assert_close(json.loads(printed)["losses"], alone.losses, rtol=0, atol=0.02)
    assert (tmp_path / "two" / "config.json").exists()


def test_nothing_is_reported_to_the_hub(training, chats, monkeypatch):
    seen = []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.append(self.path)
            self.send_response(200)
            self.end_headers()

        do_GET = do_POST = do_HEAD

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
        monkeypatch.delenv("CI", raising=False)  # TRL is silent there anyway
        sft(training("out", lora_rank=2), chats)
        _telemetry._TELEMETRY_QUEUE.join()
        server.shutdown()
    assert seen == []


def test_a_diverged_training_gives_no_model(training, chats):
    with pytest.raises(WinnowError, match="lower the learning rate"):
        sft(done := training("out", learning_rate=1e30, max_steps=4), chats)
    assert not (done.out / "config.json").exists()
    assert sft(training("out"), chats).steps == 2


def test_bad_input_is_refused_and_nothing_is_overwritten(training, chats, tiny_model):
    with pytest.raises(InputError, match="holds something else"):
        sft(replace(training("out"), out=Path(tiny_model())), chats)
    with pytest.raises(InputError, match="every example is longer than 5 tokens"):
        sft(training("out", max_length=5), chats)
    with pytest.raises(InputError, match="does not divide among 3"):
        launch.split_batch(4, 3, LaunchConfig())
    reward_model = tiny_model(auto_class="AutoModelForSequenceClassification")
    with pytest.raises(InputError, match="not a language model"):
        sft(replace(training("out"), model=reward_model), chats)
