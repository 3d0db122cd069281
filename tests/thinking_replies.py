"""One reply in each family's format. Its thinking holds a wrong answer."""

THOUGHT, ANSWER = "Maybe \\boxed{41}? No.", "It is \\boxed{42}."
_SHAPES = {
    "think": "<think>\n{T}\n</think>\n\n{A}",
    "glm": "\n<think>{T}</think>\n{A}",
    "hunyuan": "<think:opensource>{T}</think:opensource>{A}",
    "ernie": "<think>\n{T}\n</think>\n\n<response>\n{A}\n</response>\n",
    "gpt-oss": "<|channel|>analysis<|message|>{T}<|end|>"
    "<|start|>assistant<|channel|>final<|message|>{A}<|return|>",
    "gpt-oss, decoded": "analysis{T}assistantfinal{A}",
    "mistral": "[THINK]{T}[/THINK]{A}",
    "gemma": "<|channel>thought\n{T}\n<channel|>{A}",
    "seed": "<seed:think>{T}</seed:think>{A}",
    "kimi": "◁think▷{T}◁/think▷{A}",
    "kimi-k3": "<|open|>think<|sep|>{T}<|close|>think<|sep|>"
    "<|open|>response<|sep|>{A}<|close|>response<|sep|><|close|>message<|sep|>",
    "minimax-m3": "<mm:think>{T}</mm:think>{A}",
    "k2-horizon": "<ifm|think>{T}</ifm|think>{A}",
    "k2-horizon, fast": "<ifm|think_fast>{T}</ifm|think_fast>{A}",
    "k2-horizon, faster": "<ifm|think_faster>{T}</ifm|think_faster>{A}",
    "exaone": "<thought>\n{T}\n</thought>\n\n{A}",
    "cohere": "<|START_THINKING|>{T}<|END_THINKING|><|START_RESPONSE|>{A}<|END_RESPONSE|>",
    "plamo": "<|plamo:begin_think:plamo|>{T}<|plamo:end_think:plamo|>{A}",
    "muse": " to=self<|message|>{T}<|eom|><|start|>assistant to=user<|message|>{A}<|eot|>",
    "inkling": "<|content_thinking|>{T}<|end_message|>"
    "<|message_model|><|content_text|>{A}<|end_message|><|content_model_end_sampling|>",
    "granite": "Here is my thought process:\n{T}\nHere is my response:\n{A}",
}
REPLIES = {name: shape.format(T=THOUGHT, A=ANSWER) for name, shape in _SHAPES.items()}
