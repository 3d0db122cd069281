"""Every family, through its real template: render, sample, parse, and render again."""

import ast
import json
import re
import shutil
import sys
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache
from hypothesis import given, settings
from hypothesis import strategies as st

from family_replies import RECORDED
from scripted_turns import ASK, draw, sample
from tiny import make_tokenizer
from winnow.config.sampling import EngineConfig
from winnow.errors import InputError, WinnowError
from winnow.families import FAMILIES, FORMATS, THINK, TURNS, family_of
from winnow.model.chat import Chat
from winnow.sampling.defaults import default_max_tokens, makers_settings
from winnow.thinking import opened_by
from winnow.tools.syntax import Fenced, Harmony, Templated, syntax_of
from winnow.tools.transcript import as_messages

ROOT = Path(__file__).parents[3]
TRL = Path(find_spec("trl").origin).parent / "chat_templates"
TOKEN = re.compile(r"<\|[\w\"]+\|?>|<\w+\|>|<｜[\w▁]+｜>|\[/?[A-Z_]{4,}\]|</s>")
# It has Kimi's markers, in an order that its makers document.
KIMI = (
    "{% if tools %}<|im_system|>tool_declare<|im_middle|>{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}{% if m.role == 'tool' %}<|im_system|>{{ m.name }}<|im_middle|>"
    "## Return of {{ m.tool_call_id }}\n{{ '' }}"
    "{% else %}<|im_{{ m.role }}|>{{ m.role }}<|im_middle|>"
    "{% endif %}{{ m.content }}{% if m.tool_calls %}<|tool_calls_section_begin|>"
    "{% for c in m.tool_calls %}<|tool_call_begin|>{{ c.id }}<|tool_call_argument_begin|>"
    "{{ c.function.arguments | tojson }}<|tool_call_end|>{% endfor %}<|tool_calls_section_end|>"
    "{% endif %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_assistant|>assistant<|im_middle|>{% endif %}"
)


def _cases():
    for family, recorded in RECORDED.items():
        names = [path.stem for path in TRL.glob("*.jinja")]
        yield from (
            (family, name) for name in sorted(names) if re.fullmatch(recorded.templates, name)
        )
    yield from (("smollm3", "cached"), ("kimi-k2", "made-up"))
    for family, kind in ("deepseek-v3.2", "DeepseekV32"), ("deepseek-v4", "DeepseekV4"):
        yield pytest.param(family, f"{kind}ForCausalLM", marks=pytest.mark.vllm)


def template_of(name):
    if name == "cached":
        path = try_to_load_from_cache(RECORDED["smollm3"].model, "chat_template.jinja")
        if not isinstance(path, str):
            pytest.skip("needs SmolLM3's template in the model cache")
        return Path(path).read_text()
    if name.endswith("ForCausalLM"):
        return ""
    return KIMI if name == "made-up" else (TRL / f"{name}.jinja").read_text()


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """A tokenizer with the family's tokens. Its config names no end of turn, as a base model's."""

    @cache
    def make(family, name):
        recorded, template = RECORDED[family], template_of(name)
        folder = tmp_path_factory.mktemp("model") / recorded.model.partition("/")[2]
        spelt = f"{template} {recorded.call} {recorded.answer} <｜User｜> <｜Assistant｜>"
        tokens = sorted(set(TOKEN.findall(spelt)))
        plain = [token for token in tokens if token.startswith("<｜tool")]  # as DeepSeek has them
        tokenizer = make_tokenizer([token for token in tokens if token not in plain])
        tokenizer.add_tokens(plain)
        tokenizer.add_tokens([THINK.open, THINK.close] * (THINK.close in spelt))
        tokenizer.eos_token = "</s>" if "</s>" in recorded.answer else "<|endoftext|>"
        tokenizer.bos_token, tokenizer.chat_template = "<|endoftext|>", template or None
        tokenizer.save_pretrained(folder)
        (folder / "config.json").write_text(json.dumps({"architectures": [name]}))
        (folder / "model.safetensors").touch()
        return folder

    return make


def filled(shape, thought, code, answer):
    values = {"T": thought, "C": code, "J": json.dumps(code, ensure_ascii=False), "A": answer}
    return re.sub(r"\{([TCJA])\}", lambda found: values[found[1]], shape)


_PARTS = ["x", "7", " ", "\n", '"', "'", "\\", "{", "}", "(", ")", ", ", "=", " < ", "π", "[1]"]
texts = st.lists(st.sampled_from(_PARTS), max_size=8).map(lambda parts: f"a{''.join(parts)}b")


def test_each_family_that_calls_tools_has_a_recorded_reply_and_is_known_by_name():
    assert {name for name, family in FAMILIES.items() if family.calls} == set(RECORDED)
    assert [family_of(recorded.model).name for recorded in RECORDED.values()] == list(RECORDED)


@pytest.mark.parametrize(("family", "name"), list(_cases()))
def test_a_sample_is_read_back_and_written_again_as_the_model_saw_it(checkpoint, family, name):
    recorded, folder = RECORDED[family], checkpoint(family, name)
    engine = EngineConfig(model=folder, chat_template_kwargs=dict(recorded.switches))
    chat = Chat.of(engine)
    syntax = syntax_of(chat, "auto", raw=False)
    assert chat.family.name == family or (family, name) == ("qwen2.5-math", "qwen2_5")
    assert isinstance(syntax, Fenced) == (FAMILIES[family].calls == "fenced")
    shape = recorded.call
    if name == "DeepseekV4ForCausalLM":
        shape = shape.replace("｜ calls", "｜tool_calls").replace("｜ ", "｜")

    @settings(max_examples=5, deadline=None, derandomize=True)
    @given(texts, texts, texts, texts)
    def survives(thought, code, output, answer):
        turns = [filled(one, thought, code, answer) for one in (shape, recorded.answer)]
        one, seen = sample(engine, turns, output)
        call, result = one.turns
        thinks = thought if "{T}" in shape else None
        assert [(c.name, c.code) for c in call.tool_calls] == [("python", code)]
        assert (call.reasoning, call.content, result.content) == (thinks, "", output)
        assert (one.reasoning, one.text, one.finish_reason) == (thinks, answer, "stop")
        assert "winnow-" not in seen and seen.count(ASK[0].content) == 1

        prompt = chat.render(syntax.offered(ASK), template_kwargs=syntax.template_kwargs)
        said = (chat.thinking or THINK).write("", call.reasoning)
        if isinstance(syntax, Harmony | Fenced):
            said = call.reasoning or ""
        elif opened_by(prompt):
            said = said.removeprefix(chat.thinking.opening)
        assert re.search(FAMILIES[family].turns.opening, prompt)
        again = syntax.write(said, call.tool_calls, str)
        again += syntax.results(call.tool_calls, [output])
        assert seen == prompt + again + turns[1]
        if isinstance(syntax, Templated) and family != "smollm3":  # whose template renders no call
            assert _rendered_whole(chat, syntax, one.turns).endswith(again[again.index("python") :])

    survives()


def _rendered_whole(chat, syntax, turns):
    """The stored turns through the template in one piece, as a server would render them."""
    messages = [{"role": "user", "content": "sum?"}, *as_messages(turns, in_field=True)]
    [call] = messages[1]["tool_calls"]
    if chat.family.calls.startswith("deepseek"):
        call["function"]["arguments"] = turns[0].tool_calls[0].arguments
    return chat.apply(messages, True, **syntax.template_kwargs)


def with_template(folder, name, template):
    copy = shutil.copytree(folder, folder.parent / name, dirs_exist_ok=True)
    return EngineConfig(model=copy, chat_template=template)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("olmo3_think", "does not offer the model its tools"),
        ("smollm2", "does not offer the model its tools"),
        ("lfm2_v2", "renders no call in a format that winnow knows"),
    ],
)
def test_a_template_that_loses_calls_gets_fenced_blocks_or_a_cause(checkpoint, template, cause):
    engine = with_template(checkpoint("qwen3", "qwen3"), "own", TRL / f"{template}.jinja")
    chat = Chat.of(engine)
    assert isinstance(syntax_of(chat, "auto", raw=False), Fenced)
    with pytest.raises(InputError, match=cause):
        syntax_of(chat, "native", raw=False)


def test_a_template_that_loses_results_is_not_used(checkpoint):
    template = template_of("qwen3").replace('message.role == "tool"', "false")
    chat = Chat.of(with_template(checkpoint("qwen3", "qwen3"), "own", template))
    with pytest.raises(InputError, match="does not show each call's result once"):
        syntax_of(chat, "native", raw=False)


def test_a_template_that_loses_the_problem_stops_the_job(checkpoint):
    engine = with_template(checkpoint("qwen3", "qwen3"), "own", "{{ messages[0].text }}Answer:")
    with pytest.raises(InputError, match="leaves the problem out"):
        draw(engine, "42")


def test_a_model_trained_on_fences_is_asked_for_them(checkpoint):
    turns = ["```python\n6 * 7\n```\n```output\n41\n```", "42<|im_end|>"]
    one, seen = sample(checkpoint("qwen2.5-math", "qwen2_5"), turns)
    assert "with programs" in seen and "<tool_call>" not in seen and "41" not in seen
    assert [turn.content for turn in one.whole_turns] == ["", "42", "42"]


@pytest.mark.parametrize(
    ("template", "written"),
    [
        ("qwen2_5_base", "42<|im_end|>\n<|im_start|>user\nAnd 2 + 2?"),
        ("llama3", "42<|eot_id|><|start_header_id|>user"),  # this tokenizer has no such token
    ],
)
def test_the_templates_end_of_turn_stops_a_base_model(checkpoint, template, written):
    engine = with_template(checkpoint("qwen3", "qwen3"), "base", TRL / f"{template}.jinja")
    one = draw(engine, written)
    assert (one.text, one.finish_reason) == ("42", "stop") and one.tokens < 14


def test_a_second_turn_is_malformed_and_shows_its_marker(checkpoint):
    written = "<think>\nSo</think>\n<|im_start|>assistant\n42<|im_end|>"
    one = draw(EngineConfig(model=checkpoint("qwen3", "qwen3")), written)
    assert (one.text, one.finish_reason) == ("<|im_start|>assistant\n42", "extra_turn")


def test_a_result_that_the_model_made_up_is_no_transcript(checkpoint):
    call = filled(RECORDED["qwen3"].call, "Run it.", "6 * 7", "")
    made_up = call.replace("<|im_end|>", "\n<tool_response>41</tool_response>So 41.<|im_end|>")
    one, _ = sample(checkpoint("qwen3", "qwen3"), [made_up])
    assert (one.finish_reason, one.turns) == ("extra_turn", ())


@pytest.mark.parametrize(
    ("family", "template", "closing"),
    [
        ("smollm3", "cached", FAMILIES["smollm3"].wrap_up + "\n</think>\n"),
        ("qwen3", "qwen3", "\n</think>\n\n"),
        ("glm-4.5", "glm4moe", "</think>\n"),
    ],
)
def test_a_budget_closes_with_the_familys_white_space(checkpoint, family, template, closing):
    engine = EngineConfig(model=checkpoint(family, template))
    one = draw(engine, "<think>" + "1" * 99, thinking_token_budget=3, logprobs=True)
    assert Chat.of(engine).decode(one.token_ids).startswith(f"<think>111{closing}1")


def test_a_model_with_only_an_encoder_needs_vllm_or_a_template(checkpoint, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "vllm.tokenizers.deepseek_v32", None)
    folder = checkpoint("deepseek-v3.2", "DeepseekV32ForCausalLM")
    with pytest.raises(WinnowError, match="--chat-template FILE"):
        default_max_tokens(EngineConfig(model=folder))
    (tmp_path / "own.jinja").write_text("\ufeff" + template_of("deepseek_r1_distill"))
    engine = EngineConfig(model=folder, chat_template=tmp_path / "own.jinja")
    assert engine.chat_template == template_of("deepseek_r1_distill")
    assert default_max_tokens(engine) > 2048
    for name, cause in ("missing.jinja", "No such file"), (folder / "config.json", "not a Jinja"):
        with pytest.raises(InputError, match=cause):
            EngineConfig(chat_template=name)


@pytest.mark.vllm
@pytest.mark.parametrize("kind", ["DeepseekV32ForCausalLM", "DeepseekV4ForCausalLM"])
def test_a_model_with_only_an_encoder_thinks(checkpoint, kind):
    engine = EngineConfig(model=checkpoint("deepseek-v3.2", kind))
    assert Chat.of(engine).render(ASK).endswith("<｜User｜>sum?<｜Assistant｜><think>")
    assert default_max_tokens(engine) > 2048
    assert default_max_tokens(replace(engine, chat_template_kwargs={"thinking": False})) == 2048


def test_the_table_has_the_makers_decoding_where_a_checkpoint_has_none(checkpoint):
    settings, source = makers_settings(EngineConfig(model=checkpoint("gemma", "gemma4")))
    assert settings == {"temperature": 1.0, "top_p": 0.95, "top_k": 64} and "gemma" in source


_MARKERS = [
    *(m for one in FORMATS.values() if not one.decoded_from for m in (one.open, one.close)),
    *(ending for one in TURNS.values() for ending in one.endings),
    *("<|im_start|>", "start_header_id", "start_of_turn", "tool_call>", "tool_response>", "INST"),
]
_NAMES = re.compile(r"qwen|deepseek|gpt-oss|kimi|glm|nemotron|smollm|olmo|gemma|stral\b", re.I)
# These name a checkpoint's architecture, a published scorer or a library, and not a way to chat.
_NOT_ABOUT_CHAT = re.compile(r"winnow/(model/(?!chat)|scoring/vllm|trials/|families/)")


def test_no_marker_or_name_of_a_family_is_spelt_outside_the_table():
    spelt = []
    for path in (*ROOT.glob("engine/**/*.py"), *ROOT.glob("serving/**/*.py")):
        source = path.read_text().replace("\\", "")
        if not (_NAMES.search(source) or any(one in source for one in _MARKERS)):
            continue
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and id(node) not in docstrings:
                text = str(node.value).replace("\\", "")
                named = _NAMES.search(text) and not _NOT_ABOUT_CHAT.search(str(path))
                if named or any(marker in text for marker in _MARKERS):
                    spelt.append(f"{path.relative_to(ROOT)}:{node.lineno}")
    assert spelt == []
