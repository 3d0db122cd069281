import importlib.util
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

from winnow import WinnowError, rewards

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
    assert rewards.compute_score("", "It is 2.", "2") == 1
    assert rewards.compute_score("", "It is 2.", "2", strict=True) == 0
    assert rewards.compute_score("", WRONG, "1", on_failure=-1) == 0
    assert rewards.compute_score("", TOO_LARGE, "1", on_failure=-1, details=True) == {
        "score": -1, "acc": 0, "undecided": 1,
    }  # fmt: skip
    with pytest.raises(WinnowError, match="too large"):
        rewards.compute_score("", TOO_LARGE, "1", on_failure="raise")
    with pytest.raises(WinnowError, match="needs a number"):
        rewards.compute_score("", RIGHT, "1", on_failure=None)


def test_trl_gets_none_for_what_is_undecided():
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


def test_trl_messages_are_judged_by_the_last_assistant_turn():
    completions = [
        [{"role": "assistant", "content": RIGHT}],
        [{"role": "assistant", "content": [{"type": "text", "text": RIGHT}]}],
        [{"role": "assistant", "content": None}, {"role": "tool", "content": RIGHT}],
    ]
    assert rewards.accuracy_reward([], completions, [], answer=["0.5"] * 3) == [1.0, 1.0, 0.0]


def test_a_trl_function_with_settings_survives_pickling():
    made = rewards.make_accuracy_reward(reference_column="gold", on_failure=0.25, strict=True)
    reward = pickle.loads(pickle.dumps(made))
    assert reward.__name__ == "accuracy_reward"
    assert reward(completions=[RIGHT, "It is 0.5.", TOO_LARGE], gold=[0.5] * 3) == [1, 0, 0.25]


@pytest.mark.parametrize("settings", [{"stricct": True}, {"units": "x"}, {"on_failure": "zero"}])
def test_bad_settings_are_refused_before_training(settings):
    with pytest.raises(WinnowError):
        rewards.make_accuracy_reward(**settings)


@pytest.mark.parametrize("columns", [{"label": ["1"]}, {"answer": ["1", "2"]}])
def test_missing_references_are_an_error(columns):
    with pytest.raises(WinnowError, match="answer"):
        rewards.accuracy_reward(completions=[RIGHT], **columns)
