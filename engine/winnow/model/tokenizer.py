"""Loading a model's tokenizer, and refusing one that would garble text without raising."""

import logging
from contextlib import suppress
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from winnow.errors import InputError, WinnowError

_log = logging.getLogger(__name__)

NEEDS_TRUST = (
    "it comes with its own code, which winnow never runs to score or train. "
    "To sample or export with it, give --trust-remote-code"
)

_WORDS = "the sum is right"
_SOLUTION = "The sum is right.\n\nStep 2:  so \\boxed{x + 10}"


def load_tokenizer(folder: Path | str, *, trust_remote_code: bool = False) -> Any:
    """The transformers tokenizer in a local folder. Code in the folder runs only if trusted."""
    from transformers import AutoTokenizer

    tekken = Path(folder) / "tekken.json"
    # Beside vLLM, transformers would choose Mistral's own class, which takes no chat template.
    keywords = {"mistral_format": False} if tekken.exists() else {}
    try:
        tokenizer = AutoTokenizer.from_pretrained(
            folder, trust_remote_code=trust_remote_code, local_files_only=True, **keywords
        )
        if not hasattr(tokenizer, "backend_tokenizer"):
            tokenizer = _from_tiktoken(tokenizer)
    except Exception as error:  # tokenizers raises bare Exceptions
        cause = str(error).partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = NEEDS_TRUST
        raise InputError(f"{folder}: the tokenizer cannot be loaded: {cause}") from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"{folder}: the model needs a tokenizer.json")
    # Even an encoder, which may fold case and white space, keeps these words apart.
    if _can_spell(tokenizer, _WORDS) and _round_trip(tokenizer, _WORDS).split() != _WORDS.split():
        raise _garbles(folder, tokenizer, _WORDS)
    _check_against_sentencepiece(Path(folder), tokenizer)
    if tekken.exists() and not tokenizer.chat_template:
        tokenizer.chat_template = _mistral_template(tekken)
    return tokenizer


def vllm_encoder(module: str, tokenizer: Any) -> Any:
    """The tokenizer with its makers' chat encoder, which vLLM carries, in place of a template."""
    try:
        wrap = getattr(import_module(f"vllm.tokenizers.{module}"), f"get_{module}_tokenizer")
    except (ImportError, AttributeError):
        raise WinnowError(
            f"this model has no chat template, and needs vLLM's {module} encoder: install a vLLM "
            "that has it, or give a template with --chat-template FILE"
        ) from None
    return wrap(tokenizer)


def _from_tiktoken(slow: Any) -> Any:
    """A fast copy of a tokenizer whose own code wraps tiktoken. Any other comes back as it is."""
    from tokenizers import AddedToken
    from transformers import PreTrainedTokenizerFast
    from transformers.convert_slow_tokenizer import TikTokenConverter

    encoding = next((one for one in vars(slow).values() if hasattr(one, "_mergeable_ranks")), None)
    if encoding is None:
        return slow
    converter: Any = TikTokenConverter
    converter = converter(pattern=encoding._pat_str, extra_special_tokens=[])
    converter.load_tiktoken_bpe = lambda _file: encoding._mergeable_ranks
    core = converter.converted()
    for text in sorted(encoding._special_tokens, key=encoding._special_tokens.get):
        core.add_special_tokens([AddedToken(text, normalized=False)])
    names = ("bos_token", "eos_token", "pad_token", "chat_template")
    wrapper: Any = PreTrainedTokenizerFast
    fast = wrapper(tokenizer_object=core, **{name: getattr(slow, name) for name in names})
    probe = _SOLUTION + " 答案是 12345, isn't it?" + "".join(encoding._special_tokens)
    if fast.encode(probe, add_special_tokens=False) != encoding.encode(
        probe, allowed_special="all"
    ):
        raise ValueError("its tiktoken vocabulary gives other tokens once it is converted")
    return fast


def check_exact(folder: Path | str, tokenizer: Any) -> None:
    """A model that writes must get back the case and the white space too."""
    if _can_spell(tokenizer, _SOLUTION) and _round_trip(tokenizer, _SOLUTION).lstrip() != _SOLUTION:
        raise _garbles(folder, tokenizer, _SOLUTION)


def _can_spell(tokenizer: Any, text: str) -> bool:
    """A toy vocabulary, made for one task, lacks these words and is none the worse for it."""
    fast = tokenizer.backend_tokenizer
    unknown = getattr(fast.model, "unk_token", None)
    return all(unknown not in fast.encode(word).tokens for word in text.split())


def _round_trip(tokenizer: Any, text: str) -> str:
    fast = tokenizer.backend_tokenizer
    return str(fast.decode(fast.encode(text, add_special_tokens=False).ids, False))


def _garbles(folder: Path | str, tokenizer: Any, text: str) -> InputError:
    got = _round_trip(tokenizer, text)
    loss = "loses white space" if "".join(got.split()) == "".join(text.split()) else "changes text"
    cause = "look at the normalizer, pre_tokenizer and decoder in its tokenizer.json"
    if _file_gives_back(Path(folder) / "tokenizer.json", text):
        cause = f"its tokenizer.json is right, but {_blame(tokenizer)}"
    return InputError(f"{folder}: the tokenizer {loss} ({text!r} comes back as {got!r}): {cause}")


def _file_gives_back(path: Path, text: str) -> bool:
    from tokenizers import Tokenizer

    if not path.exists():
        return False
    plain = Tokenizer.from_file(str(path))
    return bool(plain.decode(plain.encode(text, add_special_tokens=False).ids).strip() == text)


def _check_against_sentencepiece(folder: Path, tokenizer: Any) -> None:
    """A conversion that drops the first space gives the text back, but in other tokens."""
    model = folder / "tokenizer.model"
    converted = model.exists() and not (folder / "tokenizer.json").exists()
    if not converted or tokenizer.init_kwargs.get("add_prefix_space") is False:
        return
    from sentencepiece import SentencePieceProcessor

    with suppress(RuntimeError, OSError):  # Llama 3's file of that name is tiktoken's
        pieces = SentencePieceProcessor(model_file=str(model)).encode(_WORDS, out_type=str)
        if (got := tokenizer.tokenize(_WORDS)) != pieces:
            raise InputError(
                f"{folder}: the tokenizer gives {got} where tokenizer.model gives {pieces}: "
                + _blame(tokenizer)
            )


def _blame(tokenizer: Any) -> str:
    loader = f"transformers {version('transformers')} loads it as {type(tokenizer).__name__}"
    return f"{loader}, wrongly; use transformers 5.25 or later"


def _mistral_template(tekken: Path) -> str:
    """Mistral's chat models keep their template in its library, and not in their folder."""
    try:
        templates = import_module("mistral_common.integrations.chat_templates.chat_templates")
        return str(
            templates.convert_tokenizer_to_chat_template(tekken, use_special_token_variables=False)
        )
    except Exception:  # no such library, an old one, or a base model's file
        _log.warning(
            "%s has no chat template: install a current mistral_common, or add a "
            "chat_template.jinja, unless it is a base model",
            tekken.parent,
        )
        return ""
