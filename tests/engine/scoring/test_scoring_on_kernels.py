"""The calls that a card gets, with the Triton kernels run by Triton's interpreter."""

import os
import sys

import pytest

from scoring_oracle import PROBLEM, RESPONSES, model_for
from winnow import Scorer

pytestmark = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") != "1", reason="the interpreter is off where there is a card"
)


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
    tiny_model, monkeypatch, family, readout, settings, tolerance
):
    pytest.importorskip("triton")
    window = {"sliding_window": 12} if family == "mistral" else {}
    scorer = Scorer(model_for(tiny_model, family, readout, **window), readout=readout, **settings)
    twins = [score.value for score in scorer.score(PROBLEM, RESPONSES[1:3])]

    def first_kernel(_, ways):
        return next(
            way for way in ways.values() if "triton" in getattr(way, "func", way).__name__
        )()

    for name, module in list(sys.modules.items()):
        if name.startswith("winnow_kernels."):
            monkeypatch.setattr(module, "runs_kernels", lambda _: True, raising=False)
            monkeypatch.setattr(module, "fastest", first_kernel, raising=False)
    kernels = [score.value for score in scorer.score(PROBLEM, RESPONSES[1:3])]
    assert kernels == pytest.approx(twins, rel=tolerance, abs=tolerance)
    assert kernels != twins
