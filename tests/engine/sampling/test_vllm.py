"""The sampler on real vLLM: what it does beyond the contract in test_backends.py."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from real_vllm import DTYPE, ON_GPU, SHAPE, SHARE, TOLERANCE, starting_quickly
from tiny import make_tokenizer, save_checkpoint
from winnow import Run
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import BackendFailed, InputError
from winnow.records import Message
from winnow.sampling.transformers import TransformersSampler
from winnow.sampling.vllm import VllmSampler
from winnow.stages import Draw, Request

pytestmark = pytest.mark.vllm

EAGER = {"enforce_eager": True}
REPETITIVE = "1 2 3 4 5 6 " * 4


def start(folder, precision=None, **settings):
    engine = EngineConfig(model=folder, **{"engine_args": EAGER} | settings)
    return VllmSampler(engine, precision or Precision(dtype=DTYPE), memory=SHARE)


def plain(folder):
    return TransformersSampler(EngineConfig(model=folder), Precision(dtype="float32"))


def ask(prompt=REPETITIVE, draws=None, prefix="", **decoding):
    decoding = Decoding(**{"temperature": 0, "max_tokens": 16, "logprobs": True} | decoding)
    return Request("p", (Message("user", prompt),), draws or [Draw(0, 0)], decoding, prefix)


def draw(sampler, request):
    sampler.submit([request])
    results = []
    while len(results) < len(request.draws):
        results += sampler.collect(0.05)
    return sorted(results, key=lambda result: result.index)


def check_greedy(sampler, reference, request, tolerance=TOLERANCE):
    """In 16 bits a near tie may go either way, so a GPU need only agree up to there."""
    [ours], [theirs] = draw(sampler, request), draw(reference, request)
    pairs = enumerate(zip(ours.token_ids, theirs.token_ids, strict=False))
    same = next((at + 1 for at, (a, b) in pairs if a != b), None)
    assert ours.logprobs[:same] == pytest.approx(theirs.logprobs[:same], abs=tolerance)
    assert ON_GPU or replace(ours, logprobs=None) == replace(theirs, logprobs=None)
    return ours


def notices(caplog, when="call"):
    records = caplog.get_records(when)
    return [r.getMessage() for r in records if r.name.startswith("winnow") and r.levelno > 20]


def test_a_start_that_fails_for_good_gives_the_engines_own_cause(tmp_path):
    weights = save_checkpoint(tmp_path, "llama", **SHAPE) / "model.safetensors"
    kept = {
        name: t.clone() for name, t in load_file(weights).items() if name != "model.norm.weight"
    }
    save_file(kept, weights)
    cause = r"not initialized.*model\.norm\.weight"
    with starting_quickly(own_process=True), pytest.raises(BackendFailed, match=cause) as raised:
        start(str(tmp_path))
    log = Path(re.search(r"its log is (\S+)\)", str(raised.value))[1])
    assert "Traceback" in log.read_text()
    log.unlink()


_UNGUARDED_SCRIPT = """
import json, logging, sys
import winnow
logging.basicConfig(format="notice: %(message)s")
model, problems, out, dtype, share = sys.argv[1:]
print("began", flush=True)
winnow.run(
    problems, out=out, model=model, n=2, max_tokens=8, backend="vllm", in_process=True, dtype=dtype,
    gpu_memory_utilization=float(share), max_model_len=512,
    engine_args={"enforce_eager": True, "kv_cache_memory_bytes": 1 << 44},
)
"""


def test_a_job_survives_a_refusal_with_one_notice(tiny_model, tmp_path):
    """No machine has 16 TiB for the cache, which vLLM finds out only in its own process."""
    (tmp_path / "job.py").write_text(_UNGUARDED_SCRIPT)
    (tmp_path / "problems.jsonl").write_text('{"problem": "What is 1 + 1?", "answer": "2"}\n')
    paths = tiny_model(**SHAPE), tmp_path / "problems.jsonl", tmp_path / "run"
    command = [sys.executable, tmp_path / "job.py", *paths, DTYPE, str(SHARE)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "began\n"), done.stderr
    [notice] = re.findall("notice: vLLM.*", done.stderr)
    assert re.search(r"refused its first settings.*kv_cache_memory_bytes.*Error: .*memory", notice)
    assert "Traceback" not in done.stderr
    assert len(Run(tmp_path / "run").table("candidates")) == 2


def test_an_unknown_engine_argument_is_the_users_error(tiny_model):
    with pytest.raises(InputError, match="no_such"):
        start(tiny_model(**SHAPE), engine_args={"no-such": 1})


@pytest.mark.skipif(
    not torch.cuda.is_available() and torch.backends.cpu.get_cpu_capability() != "AVX512",
    reason="on a CPU, vLLM's FP8 cache needs AVX-512",
)
def test_an_fp8_cache_moves_the_probabilities_a_little(tiny_model):
    folder = tiny_model(**SHAPE)
    with starting_quickly():
        sampler = start(folder, Precision(dtype="bfloat16"), kv_cache_dtype="fp8")
    try:
        assert sampler.info.used["kv_cache_dtype"] == "fp8"
        check_greedy_loosely(sampler, folder)
    finally:
        sampler.close()


def test_seeded_prompts_that_overflow_one_step_are_all_sampled(tiny_model):
    with starting_quickly():
        sampler = start(tiny_model(**SHAPE))
    try:
        asked = [ask(str(digit) * 1500, temperature=1, max_tokens=2) for digit in range(8)]
        sampler.submit([replace(one, problem_id=str(i)) for i, one in enumerate(asked)])
        done = []
        while len(done) < len(asked):
            done += sampler.collect(0.05)
    finally:
        sampler.close()
    assert all(one.tokens and one.prompt_tokens > 1500 for one in done)


def check_greedy_loosely(sampler, folder):
    [ours], [theirs] = draw(sampler, ask()), draw(plain(folder), ask())
    assert ours.tokens == 16
    assert ours.logprobs[0] == pytest.approx(theirs.logprobs[0], abs=0.3)


@pytest.mark.gpu
def test_fp8_weights_and_drafts_in_cuda_graphs(tiny_model, caplog):
    folder = tiny_model(**SHAPE)
    settings = {"draft": "on", "max_num_seqs": 8, "max_model_len": 512, "engine_args": {}}
    sampler = start(folder, Precision(dtype="bfloat16", quantization="fp8"), **settings)
    try:
        assert (notices(caplog), sampler.info.used["draft"]) == ([], "ngram_gpu")
        check_greedy_loosely(sampler, folder)
    finally:
        sampler.close()


def save_olmo_hybrid(folder):
    heads = {"linear_num_key_heads": 64, "linear_num_value_heads": 64, "num_key_value_heads": 4}
    heads |= {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
    return str(save_checkpoint(folder, "olmo_hybrid", num_hidden_layers=4, **SHAPE | heads))


def save_qwen3_5(folder):
    pytest.importorskip("torchvision")  # for its vision encoder
    tokenizer = make_tokenizer()
    text = SHAPE | {"vocab_size": len(tokenizer), "max_position_embeddings": 4096}
    text |= {"num_hidden_layers": 4, "num_attention_heads": 4, "num_key_value_heads": 2}
    text |= {"head_dim": 256, "linear_num_value_heads": 64, "mamba_ssm_dtype": "float32"}
    rotary = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
    text["rope_parameters"] = rotary | {"mrope_section": [11, 11, 10], "mrope_interleaved": True}
    vision = {"depth": 1, "hidden_size": 128, "num_heads": 2, "intermediate_size": 128}
    config = transformers.AutoConfig.for_model(
        "qwen3_5", text_config=text, vision_config=vision | {"out_hidden_size": 256}
    )
    transformers.set_seed(0)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.mark.gpu
@pytest.mark.parametrize("save", [save_olmo_hybrid, save_qwen3_5])
def test_a_hybrid_starts_on_its_first_settings(save, tmp_path, caplog):
    """Each sequence's state takes 6 MiB or more, so a tenth of a GPU has no room for 1,024."""
    folder = save(tmp_path)
    sampler = start(folder, Precision(dtype="bfloat16"))
    try:
        assert (notices(caplog), 8 < sampler.info.slots < 1024) == ([], True)
        check_greedy_loosely(sampler, folder)
    finally:
        sampler.close()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinker")
    return str(save_checkpoint(folder, "qwen3", special=["<think>", "</think>"], **SHAPE))


@pytest.fixture(scope="module")
def sampler(folder):
    """It drafts, and its cache holds less than the model's context."""
    two_mib = EAGER | {"kv_cache_memory_bytes": 2 << 20}
    with starting_quickly(own_process=True):
        made = start(folder, draft="on", max_num_seqs=8, engine_args=two_mib)
    yield made
    made.close()


def test_a_shortened_context_is_announced_and_kept_to(sampler, caplog):
    context = sampler.info.used["max_model_len"]
    [notice] = notices(caplog, "setup")
    assert f"a context of {context} tokens, not the model's 4096" in notice
    request = ask("1" * (context - 30), [Draw(0, 0, length=100)])
    [cut] = draw(sampler, request)
    assert cut.prompt_tokens + cut.tokens == context
    assert draw(sampler, ask("1" * context))[0].kind == "too_long"


def test_drafts_change_no_greedy_token(sampler, folder):
    assert json.loads(json.dumps(sampler.info.used))["draft"].startswith("ngram")
    check_greedy(sampler, plain(folder), ask(max_tokens=60))


def test_it_offers_a_third_of_its_slots_as_cheap(sampler):
    assert (sampler.info.slots, sampler.info.cheap_slots) == (8, 2)


@pytest.mark.parametrize("penalty", ["presence", "frequency", "repetition"])
def test_a_penalty_means_what_it_does_on_transformers(sampler, folder, penalty):
    request = ask(max_tokens=40, **{f"{penalty}_penalty": 1.5})
    penalised = check_greedy(sampler, plain(folder), request)
    assert penalised.token_ids != draw(sampler, ask(max_tokens=40))[0].token_ids


def test_a_cut_off_sample_goes_on_from_its_tokens(sampler, folder):
    [cut] = draw(sampler, ask(max_tokens=5, temperature=1))
    again = [Draw(0, 0, None, cut.token_ids, cut.logprobs)]
    longer = check_greedy(sampler, plain(folder), ask(draws=again))
    assert (longer.token_ids[:5], longer.tokens) == (cut.token_ids, 16)
    assert draw(sampler, ask(draws=again, max_tokens=5)) == [cut]


@pytest.mark.parametrize("budget", [0, 7])
def test_thinking_is_closed_at_its_budget(sampler, folder, budget):
    request = ask(prefix="<think>", thinking_token_budget=budget)
    closed = check_greedy(sampler, plain(folder), request)
    assert closed.logprobs[budget] == 0 and closed.text


def test_a_budget_changes_no_sample_that_does_not_think(sampler):
    free, budgeted = (
        draw(sampler, ask(temperature=1, thinking_token_budget=budget))[0].token_ids
        for budget in (None, 3)
    )
    assert free == budgeted
