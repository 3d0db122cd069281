"""What each family writes: a turn with thinking and a call, and then a turn with its answer.

`{T}` is the thinking, `{C}` the code, `{J}` the code as a JSON string, and `{A}` the answer. Each
begins where the family's prompt ends. `templates` is a pattern for the names of TRL's copies.
"""

from typing import NamedTuple


class Recorded(NamedTuple):
    model: str
    templates: str
    call: str
    answer: str
    switches: tuple[tuple[str, object], ...] = ()


_JSON = '<tool_call>\n{"name": "python", "arguments": {"code": {J}}}\n</tool_call><|im_end|>'
_XML = (
    "<tool_call>\n<function=python>\n<parameter=code>\n{C}\n</parameter>\n</function>\n</tool_call>"
)
_FENCED = "```python\n{C}\n```\n"
_END = "<｜end▁of▁sentence｜>"
_V3 = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>%s<｜tool▁call▁end｜><｜tool▁calls▁end｜>" + _END
_DSML = (
    '{T}</think>\n\n<｜DSML｜%s>\n<｜DSML｜%sinvoke name="python">\n'
    '<｜DSML｜%sparameter name="code" string="true">{C}</｜DSML｜%sparameter>\n'
    "</｜DSML｜%sinvoke>\n</｜DSML｜%s>" + _END
)
_QWEN3_5 = "{T}\n</think>\n\n" + _XML + "<|im_end|>", "{T}\n</think>\n\n{A}<|im_end|>"
_THOUGHT = "<|channel|>analysis<|message|>{T}<|end|><|start|>assistant"

RECORDED = {
    "qwen2.5-math": Recorded("Qwen/Qwen2.5-Math-7B-Instruct", "qwen2_5", _FENCED, "{A}<|im_end|>"),
    "deepseek-v4": Recorded(
        "deepseek-ai/DeepSeek-V4.1-Flash",
        "deepseekv4_1_flash(_1017)?",
        _DSML % (" calls", " ", " ", " ", " ", " calls"),
        "{T}</think>{A}" + _END,
    ),
    "deepseek-v3.2": Recorded(
        "deepseek-ai/DeepSeek-V3.2",
        "",  # it has only an encoder
        _DSML % ("function_calls", "", "", "", "", "function_calls"),
        "{T}</think>{A}" + _END,
    ),
    "deepseek-v3.1": Recorded(
        "deepseek-ai/DeepSeek-V3.1",
        "deepseekv3_v[56]",
        _V3 % 'python<｜tool▁sep｜>{"code": {J}}',
        "{A}" + _END,
    ),
    "deepseek-r1-0528": Recorded(
        "deepseek-ai/DeepSeek-R1-0528",
        "deepseekv3_v[24]",
        "<think>\n{T}\n</think>\n\n"
        + _V3 % 'function<｜tool▁sep｜>python\n```json\n{"code": {J}}\n```',
        "<think>\n{T}\n</think>\n\n{A}" + _END,
    ),
    "deepseek-r1": Recorded(
        "deepseek-ai/DeepSeek-R1-Distill-Qwen-7B",
        "deepseek_r1_distill|deepseekv3",
        "{T}\n" + _FENCED,
        "{T}\n</think>\n\n{A}" + _END,
    ),
    "smollm3": Recorded(
        "HuggingFaceTB/SmolLM3-3B",
        "",  # its template is in the model cache
        "<think>\n{T}\n</think>\n" + _JSON,
        "<think>\n{T}\n</think>\n{A}<|im_end|>",
    ),
    "nemotron": Recorded(
        "nvidia/NVIDIA-Nemotron-3-Nano-30B-A3B",
        "nemotron_3_(nano|super|ultra|5_lightning)",
        "{T}\n</think>\n" + _XML + "\n<|im_end|>",
        "{T}\n</think>\n{A}<|im_end|>",
    ),
    "qwen3.5": Recorded("Qwen/Qwen3.5-9B", r"qwen3_5_think|qwen3_[68](_v\d)?", *_QWEN3_5),
    "qwen3": Recorded(
        "Qwen/Qwen3-8B",
        r"qwen3(_v\d)?",
        "<think>\n{T}\n</think>\n\n" + _JSON,
        "<think>\n{T}\n</think>\n\n{A}<|im_end|>",
    ),
    "olmo3": Recorded(
        "allenai/Olmo-3-7B-Instruct",
        r"olmo3_instruct(_v\d)?",
        "<function_calls>python(code={J})</function_calls><|im_end|>",
        "{A}<|im_end|>",
    ),
    "gpt-oss": Recorded(
        "openai/gpt-oss-20b",
        "gptoss",
        _THOUGHT + "<|channel|>analysis to=python code<|message|>{C}<|call|>",
        _THOUGHT + "<|channel|>final<|message|>{A}<|return|>",
    ),
    "kimi-k2": Recorded(
        "moonshotai/Kimi-K2-Thinking",
        "",  # TRL has no copy
        "<think>{T}</think><|tool_calls_section_begin|><|tool_call_begin|>functions.python:0"
        '<|tool_call_argument_begin|>{"code": {J}}<|tool_call_end|><|tool_calls_section_end|>'
        "<|im_end|>",
        "<think>{T}</think>{A}<|im_end|>",
    ),
    "glm-4.5": Recorded(
        "zai-org/GLM-4.5",
        "glm4moe",
        "<think>{T}</think>\n<tool_call>python\n<arg_key>code</arg_key>\n<arg_value>{C}</arg_value>"
        "\n</tool_call><|observation|>",
        "<think>{T}</think>\n{A}<|user|>",
    ),
    "glm-4.7": Recorded(
        "zai-org/GLM-5",
        r"glm4_7|glm5(_\d)?",
        "{T}</think><tool_call>python<arg_key>code</arg_key><arg_value>{C}</arg_value></tool_call>"
        "<|observation|>",
        "{T}</think>{A}<|user|>",
    ),
    "gemma": Recorded(
        "google/gemma-4-31B-it",
        r"gemma4(_v[34789])?",
        '<|channel>thought\n{T}\n<channel|><|tool_call>call:python{code:<|"|>{C}<|"|>}<tool_call|>'
        "<|tool_response>",
        "<|channel>thought\n{T}\n<channel|>{A}<turn|>",
        (("enable_thinking", True),),
    ),
    "mistral": Recorded(
        "mistralai/Magistral-Small-2509",
        r"mistral_(large_4|medium_3_5)(_v\d)?",
        '[THINK]{T}[/THINK][TOOL_CALLS]python[ARGS]{"code": {J}}</s>',
        "[THINK]{T}[/THINK]{A}</s>",
    ),
}
