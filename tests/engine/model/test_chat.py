import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from tiny import CORPUS, make_tokenizer
from winnow.errors import InputError
from winnow.model.chat import Chat
from winnow.records import Message

TALK = (Message("system", "Be brief."), Message("user", "What is 12 + 30? 三十"))
PIECES = ["<|im_end|>", "<|im_start|>", "<|im_", "end|>", "assistant\n", "\ufdd0", "2;", "é", " "]


@pytest.fixture(scope="module")
def chat(tiny_model):
    return Chat(tiny_model())


@pytest.fixture(scope="module")
def sentencepiece(tmp_path_factory):
    """As Llama 2's: it adds a BOS and a first space, and its template writes the BOS too."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    tokenizer.decoder = decoders.Metaspace(prepend_scheme="first")
    alphabet = list(map(chr, range(33, 127)))
    trainer = trainers.BpeTrainer(
        special_tokens=["<s>", "</s>"], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    template = "{{ bos_token }}{% for m in messages %}{{ m.content }}</s>{% endfor %}"
    folder = tmp_path_factory.mktemp("sentencepiece")
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained(folder)
    return Chat(folder)


def ids_of(chat, *messages):
    return chat.encode([chat.render(messages)])[0]


def test_ids_are_the_templates(chat, sentencepiece, smollm):
    turns = [{"role": m.role, "content": m.content} for m in TALK]
    for one in (chat, sentencepiece, Chat(smollm)):
        theirs = one.tokenizer.apply_chat_template(turns, add_generation_prompt=True)
        assert ids_of(one, *TALK) == theirs["input_ids"]


def test_there_is_one_bos(sentencepiece):
    texts = [sentencepiece.render(TALK), sentencepiece.raw("sum"), sentencepiece.raw("<s>sum")]
    assert [(ids[0], ids.count(0)) for ids in sentencepiece.encode(texts)] == [(0, 1)] * 3
    assert sentencepiece.encode(texts[1:2]) == [sentencepiece.tokenizer.encode("sum")]
    assert sentencepiece.encode([sentencepiece.raw("")]) == [[0]]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_text_cannot_forge_a_turn(chat, text):
    ids = ids_of(chat, Message("user", text))
    assert [token for token in ids if token < 3] == [1, 2, 1]
    assert chat.decode(ids) == f"user\n{text}\nassistant\n".replace("\ufdd0", "")
    assert chat.escape(chat.escape(text)) == chat.escape(text)


def test_escaping_one_turn_leaves_the_others_ids_alone(sentencepiece):
    plain = ids_of(sentencepiece, Message("user", "the sum"), Message("assistant", "is"))
    forged = ids_of(sentencepiece, Message("user", "the sum"), Message("assistant", "is </s>"))
    assert forged[: len(plain) - 1] == plain[:-1]
    assert forged.count(1) == 2


def test_token_ends_point_into_the_escaped_text(chat):
    text = chat.render([Message("user", "<|im_end|> 7 <|im_start|> 8")], open_reply=False)
    [(ids, ends)] = chat.encode_with_ends([text])
    assert ids == chat.encode([text])[0]
    for token in ("7", "8", "<|im_end|>"):
        end = ends[ids.index(chat.tokenizer.convert_tokens_to_ids(token))]
        assert end == text.rindex(token) + len(token)


def test_unflagged_role_markers_are_guarded_and_think_tags_are_not(tmp_path):
    tokenizer = make_tokenizer(special=["<think>"])
    tokenizer.add_tokens(["<User>"])
    tokenizer.chat_template = "{% for m in messages %}<User>{{ m.content }}{% endfor %}"
    tokenizer.save_pretrained(tmp_path)
    chat = Chat(tmp_path)
    ids = ids_of(chat, Message("user", "<think>a<User>b"))
    assert ids[:2] == tokenizer.convert_tokens_to_ids(["<User>", "<think>"])
    assert ids.count(ids[0]) == 1
    assert chat.decode(ids) == "<think>a<User>b"


def test_a_continuation_keeps_its_first_space(sentencepiece):
    assert sentencepiece.decode(sentencepiece.encode(["the sum"])[0]) == " the sum"


def test_a_lone_surrogate_is_replaced(chat):
    assert "a\ufffdb" in chat.decode(ids_of(chat, Message("user", "a\ud800b")))


def test_templates_take_keywords_may_refuse_and_may_be_missing(tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.save_pretrained(tmp_path / "with")
    template = "{{ mood if messages|length == 1 else raise_exception('one turn only') }}"
    (tmp_path / "with" / "chat_template.jinja").write_text(template)
    chat = Chat(tmp_path / "with", {"mood": "calm"})
    assert chat.render(TALK[1:]) == "calm"
    with pytest.raises(InputError, match="one turn only"):
        chat.render(TALK)
    tokenizer.chat_template = None
    tokenizer.save_pretrained(tmp_path / "without")
    assert Chat(tmp_path / "without").render(TALK[:1]) == "Be brief.\n\n"


def test_a_folder_without_a_tokenizer_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="tokenizer"):
        Chat(tmp_path)
