"""Every read-out on real vLLM, against the same scorer on transformers."""

import json

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from real_vllm import DTYPE, SHAPE, SHARE, TOLERANCE, starting_quickly
from scoring_oracle import PROBLEM, REFERENCE, RESPONSES
from tiny import save_checkpoint
from winnow.model.vllm.engine import Engine
from winnow.scoring import ModelScorer

pytestmark = pytest.mark.vllm

LONGEST = 512
RUBRIC = "Grade it.\n{problem}\n{reference}\n{response}"
SMALL = SHAPE | {"max_position_embeddings": LONGEST}


@pytest.fixture
def one_engine(monkeypatch):
    """A test's scorers share one eager engine, as each start takes most of a minute."""
    engines = []

    def shared(arguments):
        if not engines:
            engines.append(Engine(arguments | {"enforce_eager": True}))
        return engines[0]

    monkeypatch.setattr("winnow.scoring.vllm.Engine", shared)
    with starting_quickly():
        yield
        for engine in engines:
            engine.close()


def check(folder, tolerance=TOLERANCE, dtype=DTYPE, **settings):
    plain = ModelScorer(folder, **settings | {"critic_backend": "transformers", "dtype": "float32"})
    scorer = ModelScorer(folder, memory=SHARE, dtype=dtype, batch_tokens=100, **settings)
    assert json.loads(json.dumps(scorer.used))["backend"] == "vllm"
    expected = plain.score(PROBLEM, RESPONSES, REFERENCE)
    assert len({round(score.value, 3) for score in expected}) > 3
    for _ in range(2):  # the second time, from the prefix cache
        scores = scorer.score(PROBLEM, RESPONSES, REFERENCE)
        for ours, theirs in zip(scores, expected, strict=True):
            for part in ("value", "steps", "distribution", "grade_mass", "tokens"):
                if (wanted := getattr(theirs, part)) is not None:
                    wanted = pytest.approx(wanted, abs=tolerance, rel=tolerance / 10)
                assert getattr(ours, part) == wanted, part
    return scorer


def add_head(folder, architecture, prefix, head):
    """As public reward models come: under a class of their own, whose code must never run."""
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    tensors |= {f"{prefix}.{name}": tensor for name, tensor in head.state_dict().items()}
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": [architecture], "auto_map": {"AutoModel": f"own.{architecture}"}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text("raise SystemExit('remote code was run')")


def test_yarns_attn_factor_reaches_vllm(tmp_path, one_engine):
    """tests/engine/model/test_published_weights.py holds transformers to the right gain."""
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": LONGEST // 4}
    rotary = yarn | {"attn_factor": 0.5, "rope_theta": 1e4}
    folder = save_checkpoint(tmp_path, "qwen3", rope_parameters=rotary, **SMALL)
    check(folder, readout="logprob", critic_backend="vllm")


def test_a_language_models_read_outs(tiny_model, one_engine):
    folder = tiny_model("granite", logits_scaling=0.5, attention_multiplier=0.125, **SMALL)
    check(folder, readout="logprob")
    check(folder, readout="steps", step_marker=" ки")
    check(folder, preset="rlhflow-orm")
    scorer = check(folder, rubric=RUBRIC, hide_reference=True)
    room = LONGEST - scorer.score(PROBLEM, ["1"])[0].tokens
    longest, too_long = scorer.score(PROBLEM, ["1" * room, "1" * (room + 1)])
    assert (longest.tokens, too_long.kind) == (LONGEST - 1, "too_long")


def test_a_sequence_classifier(tiny_model, one_engine):
    check(
        tiny_model("phi3", auto_class="AutoModelForSequenceClassification", num_labels=1, **SMALL),
        critic_backend="vllm",
    )


def test_a_token_classifier(tiny_model, one_engine):
    folder = tiny_model("phi3", auto_class="AutoModelForTokenClassification", **SMALL)
    check(folder, critic_backend="vllm")
    check(folder, readout="outcome", critic_backend="vllm")


def test_qwens_two_layer_head(tmp_path, one_engine):
    save_checkpoint(tmp_path, "qwen2", special=["<extra_0>"], **SMALL)
    layers = torch.nn.Linear(256, 256), torch.nn.ReLU(), torch.nn.Linear(256, 2)
    add_head(tmp_path, "Qwen2ForProcessRewardModel", "score", torch.nn.Sequential(*layers))
    check(tmp_path, critic_backend="vllm")
    check(tmp_path, critic_backend="vllm", readout="outcome")


def test_a_value_head(tmp_path, one_engine):
    save_checkpoint(tmp_path, "qwen2", **SMALL)
    add_head(tmp_path, "Qwen2ForRewardModel", "v_head.summary", torch.nn.Linear(256, 1))
    check(tmp_path, critic_backend="vllm")
    check(tmp_path, critic_backend="vllm", readout="outcome")


def test_a_model_that_vllm_lacks_runs_on_transformers_with_one_notice(tiny_model, caplog):
    folder = tiny_model("openai-gpt", n_positions=LONGEST, architectures=None)
    with ModelScorer(folder, memory=SHARE, readout="logprob") as scorer:
        assert scorer.used["backend"] == "transformers"
        assert scorer.score(PROBLEM, ["43"])[0].value < 0
    [notice] = [r.getMessage() for r in caplog.records if r.name.startswith("winnow")]
    assert "runs on transformers" in notice and "OpenAIGPTLMHeadModel" in notice


@pytest.mark.gpu
def test_a_critic_in_cuda_graphs_is_freed_by_close(tiny_model):
    before = set(psutil.Process().children())
    scorer = check(
        tiny_model("phi3", **SMALL), 0.15, "bfloat16", rubric=RUBRIC, critic_backend="vllm"
    )
    assert [child for child in set(psutil.Process().children()) - before if is_engine(child)]
    scorer.close()
    assert not [child for child in set(psutil.Process().children()) - before if is_engine(child)]


def is_engine(process):
    return "EngineCor" in process.name()
