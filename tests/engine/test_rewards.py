import importlib.util
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer

from thinking_replies import REPLIES
from winnow import Check, WinnowError, rewards

RIGHT, WRONG = r"So \boxed{\frac12}.", r"So \boxed{2}."
TOO_LARGE = "\\boxed{" + "1+" * 20_000 + "1}"


def test_verl_calls_it_by_keyword_from_threads():
    def score(response):
        return rewards.compute_score(
            data_source="math", solution_str=response, ground_truth="0.5", extra_info={}, other=1
        )

    before = rewards.counts()
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(score, [RIGHT, WRONG, "", TOO_LARGE] * 25)) == [1, 0, 0, 0] * 25
    assert {verdict: n - before[verdict] for verdict, n in rewards.counts().items()} == {
        "correct": 25, "incorrect": 25, "no_answer": 25, "undecided": 25,
    }  # fmt: skip


def test_verl_loads_it_by_path():
    spec = importlib.util.spec_from_file_location("custom_module", rewards.__file__)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.compute_score("math", RIGHT, 0.5) == 1.0


def test_verl_options():
    assert rewards.compute_score("", "It is 2.", "2", strict=False) == 1
    assert rewards.compute_score("", WRONG, "1", on_failure=-1) == 0
    assert rewards.compute_score("", TOO_LARGE, "1", on_failure=-1, details=True) == {
        "score": -1, "acc": 0, "undecided": 1,
    }  # fmt: skip
    with pytest.raises(WinnowError, match="too large"):
        rewards.compute_score("", TOO_LARGE, "1", on_failure="raise")
    with pytest.raises(WinnowError, match="needs a number"):
        rewards.compute_score("", RIGHT, "1", on_failure=None)


def test_only_a_marked_answer_is_paid():
    marked = [r"\boxed{12}", "#### 12", "The answer is 12.", "<answer>12</answer>"]
    unmarked = [
        "So there are 12 eggs.",
        "There are **12** eggs.",
        "$$x = 12$$",
        "So it should be 12.",
    ]
    paid = [1] * 4 + [0] * 4
    assert [rewards.compute_score("", text, "12") for text in marked + unmarked] == paid
    assert rewards.accuracy_reward(completions=marked + unmarked, answer=["12"] * 8) == paid


def test_an_echo_of_the_prompt_is_not_paid():
    asked = {"question": "What is 17 + 25?"}
    paid = [rewards.compute_score("", rf"\boxed{{{one}}}", 42, asked) for one in ("17+25", "42")]
    assert paid == [0, 1]


def test_with_no_problem_to_compare_a_sum_that_is_left_undone_is_not_paid():
    answers = "17+25", r"6 \times 7", "50 - 8", "17+25=42", "42.0", r"\frac{84}{2}"
    paid = [rewards.compute_score("", rf"\boxed{{{one}}}", 42) for one in answers]
    assert paid == [0, 0, 0, 1, 1, 1]


def test_trl_gets_none_only_for_a_failed_check():
    logged = {}
    scores = rewards.accuracy_reward(
        prompts=["?"] * 4,
        completions=[RIGHT, WRONG, TOO_LARGE, RIGHT],
        completion_ids=[[1]] * 4,
        solution=[r"Halve it: $\boxed{0.5}$", "0.5", "0.5", None],
        trainer_state=None,
        log_metric=logged.__setitem__,
    )
    assert scores == [1.0, 0.0, None, None]
    assert logged == {"winnow/undecided": 0.5}


def test_what_the_rules_leave_open_pays_nothing_and_is_no_failure(monkeypatch):
    monkeypatch.setattr(
        rewards, "verify", lambda *_, problem, strict: Check("undecided", reason=problem)
    )
    paid = rewards.compute_score(
        "", RIGHT, "x", {"question": "?"}, on_failure="raise", details=True
    )
    assert paid == {"score": 0, "acc": 0, "undecided": 1}


def test_trl_messages_are_judged_by_the_last_assistant_turn():
    completions = [
        [{"role": "assistant", "content": RIGHT}],
        [{"role": "assistant", "content": [{"type": "text", "text": RIGHT}]}],
        [{"role": "assistant", "content": None}, {"role": "tool", "content": RIGHT}],
    ]
    assert rewards.accuracy_reward([], completions, [], answer=["0.5"] * 3) == [1.0, 1.0, 0.0]


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_only_what_follows_the_thinking_is_paid(reply):
    assert [rewards.compute_score("", reply, answer) for answer in ("42", "41")] == [1, 0]


def test_thinking_that_the_prompt_opened_must_be_closed():
    prompt, both = "<|im_start|>assistant\n<think>\n", [RIGHT, f"hm</think>{RIGHT}"]
    messages, answers = [{"role": "user", "content": "Half of 1?"}], ["0.5"] * 2
    begun = [*messages, {"role": "assistant", "content": "<think>"}]
    told = rewards.make_accuracy_reward(starts_in_thinking=True)
    for reward, asked in [
        (rewards.accuracy_reward, prompt),
        (rewards.accuracy_reward, begun),
        (told, messages),
    ]:
        assert reward([asked] * 2, both, answer=answers) == [0, 1]
    with pytest.raises(WinnowError, match="starts_in_thinking"):
        rewards.accuracy_reward([messages] * 2, both, answer=answers)
    with pytest.raises(WinnowError, match="starts_in_thinking"):
        rewards.compute_score("", both[1], "0.5", {"question": "Half of 1?"})
    assert rewards.compute_score("", both[1], "0.5", starts_in_thinking=False) == 1
    parsed = [{"role": "assistant", "reasoning_content": "hm", "content": RIGHT}]
    assert told([messages], [parsed], answer=["0.5"]) == [1]
    for how in ({"starts_in_thinking": True}, {"extra_info": {"question": "?", "prompt": prompt}}):
        assert [rewards.compute_score("", text, "0.5", **how) for text in both] == [0, 1]


@pytest.mark.parametrize("marker", ["[/THINK]", "</seed:think>", "assistantfinal", "<channel|>"])
def test_another_familys_marker_ends_no_thinking(marker):
    response = f"hm {marker} {RIGHT}"
    assert rewards.compute_score("", "<think>" + response, "0.5") == 0
    prompt = "<|im_start|>assistant\n<think>\n"
    assert rewards.accuracy_reward([prompt], [response], answer=["0.5"]) == [0]


def test_with_no_problem_to_read_an_operation_left_undone_is_not_paid():
    answers = ["12^2", r"\sqrt{20736}", "200 - 56", "144.0", r"1.44 \times 10^2", "288/2"]
    paid = [rewards.compute_score("", rf"\boxed{{{one}}}", "144") for one in answers]
    assert paid == [0, 0, 0, 1, 1, 1]


@pytest.mark.parametrize(("opening", "paid"), [("<think>\n", [0, 1]), ("", [1, 1])])
def test_the_tokenizer_shows_whether_the_prompt_opens_the_thinking(tiny_model, opening, paid):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model())
    tokenizer.chat_template = "{{ messages[-1].content }}<|im_start|>assistant\n" + opening
    prompts, both = [[{"role": "user", "content": "Half of 1?"}]] * 2, [RIGHT, f"hm</think>{RIGHT}"]
    reward = rewards.make_accuracy_reward(tokenizer=tokenizer)
    ids = tokenizer(both, add_special_tokens=False).input_ids
    assert reward(prompts, both, ids, answer=["0.5"] * 2) == paid
    assert rewards.accuracy_reward(prompts, both, answer=["0.5"] * 2, tokenizer=tokenizer) == paid
    assert [rewards.compute_score("", text, "0.5", tokenizer=tokenizer) for text in both] == paid


def test_a_trl_function_with_settings_survives_pickling():
    made = rewards.make_accuracy_reward(reference_column="gold", on_failure=0.25)
    reward = pickle.loads(pickle.dumps(made))
    assert reward.__name__ == "accuracy_reward"
    assert reward(completions=[RIGHT, "It is 0.5.", TOO_LARGE], gold=[0.5] * 3) == [1, 0, 0.25]


@pytest.mark.parametrize(
    "columns",
    [
        {"a": [{"b": {"c": "0.5"}}, {"b": {"c": "2"}}, None]},
        {"a": ['{"b": {"c": 0.5}}', '{"b": {"c": 2}}', "{"]},
        {"a.b": [{"c": "0.5"}, {"c": "2"}, {}]},
        {"a.b.c": ["0.5", "2", None], "a": [{"b": {"c": "7"}}] * 3},
    ],
)
def test_a_dot_reaches_into_a_column(columns):
    reward = rewards.make_accuracy_reward(reference_column="a.b.c")
    assert reward(completions=[RIGHT] * 3, **columns) == [1, 0, None]
    with pytest.raises(WinnowError, match=r"a\.b\.d"):
        rewards.make_accuracy_reward(reference_column="a.b.d")(completions=[RIGHT] * 3, **columns)


def test_trl_finds_the_reference_of_a_verl_file():
    assert rewards.accuracy_reward([], [RIGHT], reward_model=[{"ground_truth": "0.5"}]) == [1]


@pytest.mark.parametrize("settings", [{"stricct": True}, {"units": "x"}, {"on_failure": "zero"}])
def test_bad_settings_are_refused_before_training(settings):
    with pytest.raises(WinnowError):
        rewards.make_accuracy_reward(**settings)


@pytest.mark.parametrize("columns", [{"label": ["1"]}, {"answer": ["1", "2"]}])
def test_missing_references_are_an_error(columns):
    with pytest.raises(WinnowError, match="answer"):
        rewards.accuracy_reward(completions=[RIGHT], **columns)
