"""A tiny model that has learnt to think in three formats, and to make one tool call."""

import json
import shutil
from contextlib import closing, nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
import transformers

from real_vllm import DTYPE, SHARE, TOLERANCE, starting_quickly
from thinking_replies import ANSWER, REPLIES, THOUGHT
from tiny import save_checkpoint
from winnow import Run
from winnow.config.job import Job
from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.model.chat import Chat
from winnow.pipeline.run import run_job
from winnow.plan.samplers import SamplerPlan
from winnow.plan.tools import with_tools
from winnow.records import Message
from winnow.runtime.placement import Needs
from winnow.sampling.choose import make_sampler
from winnow.sampling.defaults import default_max_tokens, makers_settings, thinks
from winnow.sampling.support import unhonoured
from winnow.stages import Draw, Request

ASK = (Message("user", "sum?"),)
MARKERS = (
    "<think> </think> <|start|> <|channel|> <|message|> <|end|> [INST] [/INST] [THINK] [/THINK]"
)
TEMPLATES = {
    "think": "<|im_start|>user\n{{ messages[0].content }}<|im_end|><|im_start|>assistant"
    "{{ '\n<think>\n' }}",
    "gpt-oss": "<|start|>user<|message|>{{ messages[0].content }}<|end|><|start|>assistant"
    "{# <|channel|> #}",
    "mistral": "[INST]{{ messages[0].content }}[/INST]{# [THINK] #}",
}
LEARNT = {
    name: REPLIES[name].removeprefix("<think>\n").removesuffix("<|return|>") for name in TEMPLATES
}
WITH_TOOLS = (
    "{% if tools %}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls %}<tool_call>{{ c.function | tojson }}</tool_call>{% endfor %}"
    "<|im_end|>{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant"
    "{{ '?' if messages[-1].role == 'user' else '!' }}{% endif %}{% endif %}"
)
CALLED = (
    '<think>Run it.</think><tool_call>{"arguments": {"code": "6*7"}}</tool_call><|im_end|>'
    "<|im_start|>tool\n42<|im_end|><|im_start|>assistant!\\boxed{42}"
)


@pytest.fixture(scope="module")
def learnt(tmp_path_factory):
    """Its template takes `family`, so that one engine serves all three."""
    folder = tmp_path_factory.mktemp("learnt")
    special = [*MARKERS.split(), "<tool_call>", "</tool_call>"]
    save_checkpoint(folder, "llama", special=special, head_dim=64, initializer_range=0.02)
    cases = (
        f"{{% if family == '{name}' %}}{text}{{% endif %}}" for name, text in TEMPLATES.items()
    )
    (folder / "chat_template.jinja").write_text("".join(cases) + WITH_TOOLS)
    chat, model = Chat(folder), transformers.AutoModelForCausalLM.from_pretrained(folder)
    prompts = {name: chat.render(ASK, template_kwargs={"family": name}) for name in TEMPLATES}
    texts = [f"{prompts[name]}{reply}<|im_end|>" for name, reply in LEARNT.items()]
    texts.append(f"{chat.render(ASK, template_kwargs={'tools': [{}]})}{CALLED}<|im_end|>")
    ids = chat.tokenizer(texts, padding=True, return_tensors="pt")["input_ids"]
    labels = ids.masked_fill(ids == chat.tokenizer.pad_token_id, -100)
    optimizer = torch.optim.Adam(model.parameters(), lr=5e-3, betas=(0.9, 0.95))
    for _ in range(70):
        model(ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    return folder


def with_template(folder, copy, template):
    shutil.copytree(folder, copy)
    (copy / "chat_template.jinja").write_text(template)
    return EngineConfig(model=copy)


def draw(sampler, family, token_ids=(), **decoding):
    decoding = Decoding(temperature=0, **{"max_tokens": 80} | decoding)
    draws = [Draw(0, 0, token_ids=token_ids)]
    sampler.submit([Request("p", ASK, draws, decoding, template_kwargs={"family": family})])
    while not (results := sampler.collect(1)):
        pass
    return results[0]


@pytest.fixture(
    scope="module", params=["native", "transformers", pytest.param("vllm", marks=pytest.mark.vllm)]
)
def sampler(learnt, request):
    engine = EngineConfig(model=learnt, max_model_len=256, max_num_seqs=2)
    with starting_quickly() if request.param == "vllm" else nullcontext():
        sampler = make_sampler(request.param, engine, Precision(dtype=DTYPE), memory=SHARE)
    with closing(sampler):
        yield sampler


def test_thinking_is_kept_apart_whole_cut_off_and_continued(learnt, sampler):
    for family in TEMPLATES:
        whole = draw(sampler, family)
        assert (whole.text, whole.reasoning, whole.finish_reason) == (ANSWER, THOUGHT, "stop")
        assert (whole.thinking_format or "think") == family
        [ids] = Chat(learnt).encode([LEARNT[family].partition(" No.")[0]])
        cut = draw(sampler, family, max_tokens=len(ids))
        assert (cut.text, cut.finish_reason) == ("", "length")
        assert cut.reasoning == "Maybe \\boxed{41}?"
        assert draw(sampler, family, cut.token_ids) == whole


def test_a_job_runs_the_models_call_and_gives_it_the_result(
    learnt, sampler, isolation, tmp_path, monkeypatch
):
    monkeypatch.setattr(sampler, "close", lambda: None)
    settings = {"n": 3, "temperature": 0, "max_tokens": 80, "logprobs": True, "in_process": True}
    job = Job.from_values({"model": learnt, "tools": "python", **settings})
    plan, _ = with_tools(SamplerPlan(lambda _: sampler, {}, "own", "", Needs("model")), job)
    summary = run_job([{"problem": "sum?", "answer": "42"}], tmp_path, job, sampler=plan)
    assert summary.complete and summary.pass_at_1 == 1

    chat, run = Chat(learnt), Run(tmp_path)
    [ids] = chat.encode([f"{CALLED}<|im_end|>"])
    [prompt] = chat.encode([chat.render(ASK, template_kwargs={"tools": [{}]})])
    model = transformers.AutoModelForCausalLM.from_pretrained(learnt)
    logits = model(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1]
    expected = logits.log_softmax(-1)[range(len(ids)), ids].detach()
    for one in run.candidates(run.index.rows):
        call, result = one.turns
        assert (call.reasoning, call.tool_calls[0].code, result.content) == ("Run it.", "6*7", "42")
        assert (one.text, one.token_ids) == ("\\boxed{42}", ids)
        assert one.tokens == len(ids) - result.tokens
        expected[call.tokens : call.tokens + result.tokens] = 0
        assert one.logprobs == pytest.approx(expected.tolist(), abs=TOLERANCE)


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_budget_closes_the_thinking_in_the_models_own_format(learnt, tmp_path, family):
    engine = with_template(learnt, tmp_path / "model", TEMPLATES[family])
    assert unhonoured("transformers", engine, Decoding(thinking_token_budget=4)) is None
    sampler = make_sampler("transformers", engine, Precision())
    done, chat = draw(sampler, family, thinking_token_budget=4, logprobs=True), Chat(engine.model)
    opener = LEARNT[family].partition(THOUGHT)[0]
    assert chat.decode(done.token_ids).startswith(f"{opener}Mayb{chat.thinking.closing}")


def test_a_budget_needs_a_model_that_marks_its_thinking(tiny_model):
    engine, decoding = EngineConfig(model=tiny_model()), Decoding(thinking_token_budget=4)
    assert "marks thinking" in unhonoured("transformers", engine, decoding)


@pytest.mark.parametrize(
    ("template", "switches", "limit"),
    [
        ("qwen3", {}, 4096),
        ("qwen3", {"enable_thinking": False}, 2048),
        ("qwen3_instruct_2507", {}, 2048),
        ("qwen3_5_nothink", {}, 2048),
        ("deepseek_r1_distill", {}, 4096),
        ("gptoss", {}, 4096),
        ("gemma4", {}, 2048),
        ("gemma4", {"enable_thinking": True}, 4096),
        ("llama3", {}, 2048),
    ],
)
def test_a_model_that_will_think_gets_its_context(tiny_model, tmp_path, template, switches, limit):
    path = Path(find_spec("trl").origin).parent / "chat_templates" / f"{template}.jinja"
    if not path.exists():
        pytest.skip("needs a TRL that ships this template")
    engine = with_template(tiny_model(), tmp_path / "model", path.read_text())
    engine = replace(engine, chat_template_kwargs=switches)
    assert default_max_tokens(engine) == limit
    assert default_max_tokens(engine, raw_prompt="{problem}") == 2048
    assert default_max_tokens(engine, raw_prompt="{problem}\n<think>") == 4096


def test_behind_an_api_the_name_tells():
    names = ["deepseek-reasoner", "Qwen/Qwen3-8B", "openai/gpt-oss-20b", "o4-mini", "DeepSeek-R1"]
    others = ["gpt-4o", "Qwen3-4B-Instruct-2507", "deepseek-chat", "grok-non-reasoning", "m"]
    assert [n for n in names + others if thinks(EngineConfig(model=n), local=False)] == names


def test_the_makers_settings(tiny_model, tmp_path):
    engine = with_template(tiny_model(), tmp_path / "model", "")
    assert makers_settings(engine)[0] == {"temperature": 0.6, "top_p": 0.95}
    told = {"do_sample": True, "top_k": 20, "min_p": 0, "presence_penalty": 1.5}
    (tmp_path / "model/generation_config.json").write_text(json.dumps(told))
    assert makers_settings(engine)[0] == {"temperature": 1, "top_k": 20, "presence_penalty": 1.5}
