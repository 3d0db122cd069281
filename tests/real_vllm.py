"""What the tests on real vLLM share. They run on its CPU build, or on a tenth of a GPU."""

from contextlib import contextmanager

import pytest
import torch

from winnow.model.vllm.engine import set_environment

ON_GPU = torch.cuda.is_available()
SHARE = 0.1
DTYPE = "float16" if ON_GPU else "float32"  # FlashAttention has no float32
TOLERANCE = 2e-2 if ON_GPU else 2e-4
# vLLM's attention takes no smaller head, and its FP8 products no narrower matrix.
SHAPE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "initializer_range": 0.05}


@contextmanager
def starting_quickly(own_process=ON_GPU):
    """vLLM inspects a model in one new process, and its CPU build runs it in two more. Importing
    vLLM in each takes most of a start, so within this they are the test's own process.

    A CPU engine that drafts needs `own_process`: no other can start in the process after it.
    """
    set_environment()
    from vllm import envs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("vllm.model_executor.models.registry._run_in_subprocess", lambda run: run())
        if not own_process:
            patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        yield
    envs.disable_envs_cache()  # an engine freezes them for its process
