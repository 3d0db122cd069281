"""The calls that a GPU gets, with the Triton kernels run by Triton's interpreter."""

import pytest

from scoring_oracle import PROBLEM, RESPONSES, model_for
from winnow import Scorer
from winnow.model import selftest


@pytest.mark.parametrize(
    ("family", "readout", "settings", "tolerance"),
    [
        ("qwen3", "critic", {"rubric": "{problem}{response}", "dtype": "float16"}, 3e-3),
        ("mistral", "logprob", {"dtype": "float16"}, 3e-3),
        ("qwen2", "steps", {}, 1e-5),
        ("llama", "outcome", {"quantization": "fp8"}, 0.2),  # the interpreter rounds otherwise
    ],
)
def test_kernels_score_as_their_twins_do(
    tiny_model, take_the_kernels, family, readout, settings, tolerance
):
    window = {"sliding_window": 12} if family == "mistral" else {}
    scorer = Scorer(model_for(tiny_model, family, readout, **window), readout=readout, **settings)
    twins = [score.value for score in scorer.score(PROBLEM, RESPONSES[1:3])]

    launched = take_the_kernels()
    kernels = [score.value for score in scorer.score(PROBLEM, RESPONSES[1:3])]
    assert kernels == pytest.approx(twins, rel=tolerance, abs=tolerance)
    assert {"_norm_kernel", "_rotary_kernel", "_tree_kernel"} <= set(launched)


def test_a_scorer_that_failed_its_self_test_runs_no_kernel(
    tiny_model, take_the_kernels, monkeypatch
):
    monkeypatch.setattr(selftest, "prove", lambda *_: selftest.SelfTest(wrong="it is off"))
    scorer = Scorer(model_for(tiny_model, "qwen2", "steps"), readout="steps")
    launched = take_the_kernels()
    assert scorer.score(PROBLEM, RESPONSES[1:2])[0].steps
    assert not launched
