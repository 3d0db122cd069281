import base64
import io
import json
import shutil

import pytest
import sentencepiece
import transformers
from tokenizers import Tokenizer, normalizers, pre_tokenizers

from tiny import CORPUS
from winnow.config.sampling import EngineConfig
from winnow.errors import InputError
from winnow.model.chat import Chat
from winnow.model.tokenizer import load_tokenizer
from winnow.records import Message
from winnow.sampling.text import Prompts


@pytest.fixture
def folder(tiny_model, tmp_path):
    return shutil.copytree(tiny_model("mistral"), tmp_path / "model")


def change(folder, **parts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.save(str(folder / "tokenizer.json"))


def test_a_file_that_loses_white_space_is_refused(folder):
    change(folder, pre_tokenizer=pre_tokenizers.Whitespace())
    with pytest.raises(InputError, match=r"loses white space .*'thesumisright'.*pre_tokenizer"):
        load_tokenizer(folder)


def test_one_that_changes_case_may_score_but_not_write(folder):
    change(folder, normalizer=normalizers.Lowercase())
    load_tokenizer(folder)
    with pytest.raises(InputError, match="changes text"):
        Prompts(folder, EngineConfig())


def test_a_sound_file_that_transformers_loads_wrongly(folder, monkeypatch):
    """As 5.9 loads DeepSeek-R1-Distill-Llama's."""
    loaded = load_tokenizer(folder)
    loaded.backend_tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: loaded)
    with pytest.raises(InputError, match=r"tokenizer.json is right, but transformers .* 5\.25"):
        load_tokenizer(folder)


def test_a_conversion_must_agree_with_sentencepiece(tmp_path, monkeypatch):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([CORPUS]), model_writer=model, vocab_size=320, model_type="bpe",
        byte_fallback=True, normalization_rule_name="identity", minloglevel=2,
    )  # fmt: skip
    (tmp_path / "tokenizer.model").write_bytes(model.getvalue())
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    loaded = load_tokenizer(tmp_path)
    loaded.backend_tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="never")
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: loaded)
    with pytest.raises(InputError, match=r"where tokenizer\.model gives"):
        load_tokenizer(tmp_path)


@pytest.mark.vllm
def test_mistrals_loads_beside_vllm(folder):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    special = [dict(token) for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    sizes = {"default_vocab_size": 256 + len(special), "default_num_special_tokens": len(special)}
    letters = [base64.b64encode(bytes([byte])).decode() for byte in range(256)]
    tekken = {
        "config": {"pattern": r"\s?\S+|\s+", "num_vocab_tokens": 256, "version": "v7", **sizes},
        "vocab": [{"rank": i, "token_bytes": b, "token_str": None} for i, b in enumerate(letters)],
        "special_tokens": special,
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
    assert Chat(folder).render([Message("user", "Hi")]).startswith("<|im_start|>user")
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        (folder / name).unlink()
    chat = Chat(folder)
    assert chat.encode([chat.render([Message("user", "H")])]) == [[1, 3, len(special) + 72, 4]]


OWN_CODE = """
import tiktoken
from transformers import PreTrainedTokenizer


class Own(PreTrainedTokenizer):
    def __init__(self, **keywords):
        ranks = {bytes([n]): n for n in range(256)} | {b"su": 256, b"sum": 257, b" sum": 258}
        self.model = tiktoken.Encoding(
            "own",
            pat_str=r"[\\p{Han}]+| ?[\\p{L}&&[^\\p{Han}]]+|\\p{N}{1,3}|\\s+|.",
            mergeable_ranks=ranks,
            special_tokens={"[EOS]": 259, "<|im_end|>": 260},
        )
        super().__init__(**keywords)

    vocab_size = 261

    def get_vocab(self):
        return dict(self.model._special_tokens)
"""


def test_a_tokenizers_own_code_runs_only_when_it_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    (tmp_path / "own.py").write_text(OWN_CODE)
    config = {"auto_map": {"AutoTokenizer": ["own.Own", None]}, "tokenizer_class": "Own"}
    config |= {"eos_token": "[EOS]", "chat_template": "{{ messages[0].content }}<|im_end|>"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="--trust-remote-code"):
        Chat(tmp_path)
    chat = Chat(tmp_path, trust_remote_code=True)
    assert chat.encode([chat.render([Message("user", "a sum")])]) == [[97, 258, 260]]
    assert chat.tokenizer.eos_token_id == 259
