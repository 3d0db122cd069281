import random

import numpy as np
import pytest
import torch

from scoring_oracle import AUTO_CLASSES, PROBLEM, Oracle, model_for
from tiny import FAMILIES
from winnow import Scorer
from winnow.records import Problem
from winnow.scoring.formats import Solution

pytestmark = pytest.mark.gpu

SHAPE = {"hidden_size": 256, "intermediate_size": 512, "head_dim": 64, "initializer_range": 0.05}
_draw = random.Random(0)
TEXTS = [
    "\n\n".join(str(_draw.getrandbits(_draw.randrange(8, 400))) for _ in range(3))
    for _ in range(64)
]


def ours(folder, readout, **settings):
    with Scorer(folder, readout=readout, batch_tokens=4096, **settings) as scorer:
        return np.array([score.value for score in scorer.score(PROBLEM, TEXTS)])


def theirs(folder, readout, dtype):
    oracle = getattr(Oracle(folder, AUTO_CLASSES[readout], dtype, "cuda"), readout)
    return np.array([oracle(PROBLEM, text) for text in TEXTS])


@pytest.mark.parametrize("readout", AUTO_CLASSES)
@pytest.mark.parametrize("family", FAMILIES)
def test_bfloat16_errs_at_most_twice_as_much_as_transformers(tiny_model, family, readout):
    window = {"sliding_window": 100} if family == "mistral" else {}
    folder = model_for(tiny_model, family, readout, **SHAPE, **window)
    exact = theirs(folder, readout, "float32")
    assert ours(folder, readout, dtype="float32") == pytest.approx(exact, abs=1e-3, rel=1e-5)
    allowed = 2 * np.abs(theirs(folder, readout, "bfloat16") - exact).mean()
    assert np.abs(ours(folder, readout, dtype="bfloat16") - exact).mean() <= allowed


def test_fp8_ranks_as_bfloat16_does(tiny_model):
    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs a GPU with FP8")
    folder = model_for(tiny_model, "qwen2", "outcome", **SHAPE)
    both = ours(folder, "outcome"), ours(folder, "outcome", quantization="fp8")
    assert np.corrcoef([values.argsort().argsort() for values in both])[0, 1] > 0.9


@pytest.mark.parametrize("readout", AUTO_CLASSES)
def test_a_batch_is_queued_without_waiting_for_the_gpu(tiny_model, readout):
    scorer = Scorer(model_for(tiny_model, "qwen2", readout, **SHAPE), readout=readout)
    scorer.score(PROBLEM, TEXTS)  # kernels are compiled and timed on first use
    loop = scorer._one_pass
    batch = dict(loop._inputs([Solution(Problem("", PROBLEM), text) for text in TEXTS], {}))
    torch.cuda.set_sync_debug_mode("error")
    try:
        with torch.inference_mode():
            running = loop._queue(batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    running.done.synchronize()
    assert running.values.isfinite().all()


def test_close_gives_the_memory_back(tiny_model):
    folder = tiny_model("qwen2", **SHAPE)
    ours(folder, "critic")  # cuBLAS keeps a workspace from its first use on
    before = torch.cuda.memory_allocated()
    with Scorer(folder) as scorer:
        scorer.score(PROBLEM, TEXTS)
        assert torch.cuda.memory_allocated() > before
    assert torch.cuda.memory_allocated() == before
