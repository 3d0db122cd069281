"""The defaults that suit a reasoning model: room to think, and its makers' sampling settings."""

from typing import Any

from winnow.config.sampling import (
    DEFAULT_MAX_TOKENS,
    MOST_THINKING_TOKENS,
    PENALTIES,
    Decoding,
    EngineConfig,
)
from winnow.errors import InputError
from winnow.families import SWITCHES, family_of, known_to_think, name_says_it_thinks
from winnow.model.chat import Chat
from winnow.model.checkpoint import locate, read_config
from winnow.records import Message
from winnow.sampling.text import context_length, generation_config
from winnow.thinking import answer, formats_in, opened_by

SAMPLING = ("temperature", "top_p", "top_k", "min_p", *PENALTIES)
_USUAL = {"temperature": 0.6, "top_p": 0.95}  # what most makers advise
_TEMPLATE_FILES = ("chat_template.jinja", "tokenizer_config.json")


def thinks(engine: EngineConfig, *, local: bool, raw_prompt: str | None = None) -> bool:
    """Whether the model will think before it answers. Behind an API this is a guess from its
    name: `sampling.openai.replies_think` asks the model itself.

    `raw_prompt` is the prompt's template, where the chat template is left out.
    """
    if raw_prompt is not None:
        return opened_by(raw_prompt) is not None
    name = str(engine.model)
    if not local:
        switched = [engine.chat_template_kwargs.get(switch) for switch in SWITCHES]
        return False not in switched and (known_to_think(name) or True in switched)
    folder, named = locate(name), name_says_it_thinks(name)
    files = [folder / file for file in _TEMPLATE_FILES if (folder / file).exists()]
    texts = [engine.chat_template or "", *(file.read_text("utf-8", "replace") for file in files)]
    encoded = family_of("", architectures=read_config(folder).get("architectures") or ())
    if not (encoded or formats_in("".join(texts))):
        return named  # known without the seconds that it takes to import transformers
    return _template_thinks(Chat.of(engine), named)


def default_max_tokens(engine: EngineConfig, raw_prompt: str | None = None) -> int:
    """For a local model."""
    if not thinks(engine, local=True, raw_prompt=raw_prompt):
        return DEFAULT_MAX_TOKENS
    context = context_length(locate(str(engine.model)), engine.max_model_len)
    return min(context, MOST_THINKING_TOKENS)


def makers_settings(engine: EngineConfig) -> tuple[dict[str, Any], str]:
    """How a local reasoning model is meant to be sampled, and where that comes from."""
    folder = locate(str(engine.model))
    config = generation_config(folder)
    if not (config.get("do_sample") or config.get("temperature")):
        family = Chat.of(engine).family
        if family and family.decoding:
            return dict(family.decoding), f"what the makers of {family.name} advise"
        why = "the usual settings for reasoning models, as this one gives none of its own"
        return dict(_USUAL), why
    # In that file, 0 turns a filter off.
    settings = {"temperature": 1.0} | {name: config[name] for name in SAMPLING if config.get(name)}
    settings = {name: v for name, v in settings.items() if (name, v) != ("top_k", -1)}
    try:
        Decoding.pick(settings)
    except InputError as error:
        raise InputError(f"{folder / 'generation_config.json'}: {error}") from None
    return settings, "from its generation_config.json"


def _template_thinks(chat: Chat, named: bool) -> bool:
    def prompt(**switches: bool) -> str:
        try:
            return chat.render([Message("user", "?")], template_kwargs=switches)
        except InputError:
            return ""

    asked = prompt()
    if opened_by(asked):
        return True
    on, off = (prompt(**dict.fromkeys(SWITCHES, value)) for value in (True, False))
    closed = asked and not (answer(asked) or "").strip()  # the template writes an empty block
    if closed or asked == off != on:
        return False
    return named or bool(formats_in(chat.template))
