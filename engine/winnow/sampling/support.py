"""Which decoding settings each backend can honour. None is ever dropped in silence."""

from winnow.config.base import flag
from winnow.config.sampling import PENALTIES, Decoding, EngineConfig
from winnow.model.chat import Chat
from winnow.sampling.custom import keywords_taken
from winnow.sampling.vllm_tuning import can_draft

_FOR_AN_API = ("extra_body",)
_LACKS: dict[str, tuple[str, ...]] = {
    "native": (*PENALTIES, *_FOR_AN_API),
    "vllm": _FOR_AN_API,
    "transformers": _FOR_AN_API,
    "openai": (),  # the server refuses what it lacks
    # Unless `generate` takes them. It returns only text, so it never has top log-probabilities.
    "custom": (*PENALTIES, "thinking_token_budget", "top_logprobs", *_FOR_AN_API),
    # Each step is a request of its own, in which the earlier steps count as prompt.
    "beam": ("presence_penalty", "frequency_penalty", "thinking_token_budget"),
}


def unhonoured(backend: str, engine: EngineConfig, decoding: Decoding) -> str | None:
    """Why this backend, or "beam", cannot draw with these settings. None if it can."""
    lacking = [name for name in _LACKS[backend] if name in decoding.in_effect]
    if lacking and backend == "custom":
        taken = keywords_taken(str(engine.model), lacking)
        lacking = [name for name in lacking if name not in taken or name == "top_logprobs"]
    if lacking:
        return f"it has no {', '.join(map(flag, lacking))}"
    if engine.draft == "self" and backend in ("vllm", "transformers"):
        return "only the native backend has --draft self"
    if backend == "vllm" and engine.draft == "on" and not can_draft(decoding):
        return "before version 0.35 it has no --min-p with --draft on"
    local = backend not in ("openai", "custom")
    budgeted = decoding.thinking_token_budget is not None
    if local and budgeted and not Chat.of(engine).thinking:
        return "--thinking-token-budget needs a model whose template or tokenizer marks thinking"
    return None
