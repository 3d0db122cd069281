"""The scorer and the native sampler on a make-believe H100.

Its tensors are torch's fake ones: a device, a type and a shape, but no values. So the branches that
only a GPU takes do run, with torch's own checks of devices and of the FP8 product, and any read of
a value, which would stall the GPU or break a graph, raises. No kernel computes anything.
"""

import ctypes
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily

from scoring_oracle import PROBLEM, RESPONSES, model_for
from winnow.config.models import Precision
from winnow.config.scoring import ScoringConfig
from winnow.model.backbone import Backbone
from winnow.model.weights import Weights
from winnow.records import Problem
from winnow.sampling.native.capacity import Capacity, DraftView
from winnow.sampling.native.draft_policy import StepPlan
from winnow.sampling.native.runner import Runner
from winnow.sampling.native.scheduler import Prefill
from winnow.sampling.native.slots import STATE
from winnow.scoring.encoder import Encoder
from winnow.scoring.formats import Solution
from winnow.scoring.packed import PackedModel
from winnow.scoring.plan import make_plan
from winnow.scoring.readouts import make_readout
from winnow_kernels import _flash, _race, fp8, switches

pytestmark = pytest.mark.skipif(
    os.environ.get("TRITON_INTERPRET") != "1", reason="where there is a GPU, it does the work"
)
GPU = torch.device("cuda", 0)


def checking_flash(version, calls):
    """The checks that vLLM's flash_attn_varlen_func makes of its arguments."""

    def varlen(q, k, v, max_seqlen_q, cu_seqlens_q, max_seqlen_k, **options):
        calls.append("flash")
        rows, table = len(cu_seqlens_q) - 1, options.get("block_table")
        keys = options["cu_seqlens_k" if table is None else "seqused_k"]
        assert type(max_seqlen_q) is type(max_seqlen_k) is int
        assert version == 3 or q.element_size() == 2
        assert q.dtype == k.dtype == v.dtype != torch.float32
        assert all(x.is_cuda and x.stride(-1) == 1 for x in (q, k, v))
        for counts in (cu_seqlens_q, keys, *[table] * (table is not None)):
            assert (counts.is_cuda, counts.dtype, counts.stride(-1)) == (True, torch.int32, 1)
        if table is None:
            assert (k.dim(), len(keys)) == (3, rows + 1)
        else:
            assert (k.dim(), len(keys), len(table)) == (4, rows, rows)
            assert version == 3 or k.shape[1] % 16 == 0
        assert version == 3 or options.get("num_splits", 0) <= 1
        return q.new_empty(q.shape)

    return _flash.Flash(varlen, version, paged=True)


def read_unfaked(weights, name, *_, dtype=None):
    with unset_fake_temporarily():
        shape = weights._readers[name]().shape
    return torch.empty(shape, dtype=dtype or weights.dtype, device=weights._device)


@pytest.fixture
def device_guard():
    """Indexing first switches to the tensor's device, which a CPU build of torch cannot do for a
    GPU. Lend it the CPU's switch, which does nothing."""
    try:
        library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
        guards = (ctypes.c_void_p * 2).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    except (OSError, ValueError):
        pytest.skip("this build of torch keeps its device guards elsewhere")
    own, guards[1] = guards[1], guards[0]
    yield
    guards[1] = own


@pytest.fixture
def calls(request, monkeypatch, tiny_model, device_guard):
    """Sets up a GPU with that version of FlashAttention, and lists what is launched on it."""
    pytest.importorskip("triton")
    tiny_model()  # transformers must be imported while torch.cuda is still itself
    calls = []
    flash = request.param and checking_flash(request.param, calls)

    def launch(executor, *arguments, **_):
        calls.append(executor.fn.__name__)
        tensors = [getattr(argument, "base", argument) for argument in arguments]
        assert all(x.is_cuda for x in tensors if isinstance(x, torch.Tensor)), calls[-1]
        assert not any(isinstance(x, np.generic) for x in (*arguments, *executor.grid)), calls[-1]
        assert all(size > 0 for size in executor.grid), calls[-1]

    monkeypatch.setattr("triton.runtime.interpreter.GridExecutor.__call__", launch)
    monkeypatch.setattr(Weights, "read", read_unfaked)
    monkeypatch.setattr(Weights, "read_fp8", lambda *_: None)
    monkeypatch.setattr(fp8, "_multiplies_fp8", lambda _: True)
    monkeypatch.setattr(_race, "_winners", {})
    monkeypatch.setattr(_race, "_race", lambda _, ways: {n: len([w()]) for n, w in ways.items()})
    monkeypatch.setattr(_race, "_can_time", lambda: True)
    monkeypatch.setattr(switches, "_triton_starts", lambda _: True)
    for name, module in list(sys.modules.items()):
        if name.startswith("winnow_kernels."):
            monkeypatch.setattr(
                module, "find_flash", lambda *_: [flash] * bool(flash), raising=False
            )
    answers = {
        "get_device_capability": (9, 0),
        "get_device_properties": SimpleNamespace(major=9, multi_processor_count=132),
        "Event": Mock(elapsed_time=lambda _: 1.0),
        "memory_allocated": 0,
        "graph_pool_handle": (0, 0),
        "graph": nullcontext(),
        "CUDAGraph": Mock(replay=lambda: calls.append("replay")),
    }
    for name, answer in answers.items():
        monkeypatch.setattr(torch.cuda, name, Mock(return_value=answer))
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    yield calls
    assert ("flash" in calls) == bool(flash)


@pytest.mark.parametrize(
    ("calls", "family", "readout", "quantization"),
    [
        (3, "qwen3", "critic", None),
        (3, "qwen2", "steps", "fp8"),
        (2, "llama", "outcome", None),
        (None, "mistral", "logprob", None),
    ],
    indirect=["calls"],
)
def test_the_scorer(tiny_model, calls, family, readout, quantization):
    folder, precision = model_for(tiny_model, family, readout), Precision(quantization=quantization)
    plan = make_plan(ScoringConfig(critic=folder, readout=readout), precision)
    encoder = Encoder(plan, ScoringConfig().truncate)
    inputs = encoder.encode([Solution(Problem("", PROBLEM, "1"), r * 9) for r in RESPONSES[1:3]])
    with FakeTensorMode(allow_non_fake_inputs=True), torch.inference_mode():
        rows = PackedModel(plan, precision, GPU).run(inputs)
        values = make_readout(plan, encoder, GPU).read(rows, inputs)
    assert (values.device, values.dtype) == (GPU, torch.float32)
    assert {"_tree_kernel", "_swiglu_fp8_kernel" if quantization else "_persistent_kernel"} <= {
        *calls
    }


@pytest.mark.parametrize(
    ("calls", "quantization"), [(3, None), (2, "fp8"), (None, None)], indirect=["calls"]
)
def test_the_native_sampler(tiny_model, calls, quantization):
    folder = Path(tiny_model("qwen2"))
    work, state = Prefill(copies=[(2, 3)]), np.zeros(3, STATE)
    work.add([6] * 4, np.array([2], np.int32), work.add([5] * 16, np.array([1], np.int32), -1))
    with FakeTensorMode(allow_non_fake_inputs=True):
        backbone = Backbone(folder, Precision(quantization=quantization), GPU)
        runner = Runner(
            backbone,
            Capacity(3, 99, 8, 2048, (3,), DraftView(2, 1)),
            256,
            [2],
            drafts="both",
            fp8_cache=bool(quantization),
        )
        assert {"_cutoffs_kernel", "_sample_kernel", "_pick_kernel", "_propose_kernel"} <= {*calls}
        runner.prefill(work)
        before = len(calls)
        runner.start(state, np.ones((3, 2), np.int32), 8, StepPlan(16, 0.1))
        runner.start(state, np.ones((3, 2), np.int32), 8, StepPlan(32, 0.1, 5, 8))
    assert calls[before:] == ["replay"] * (8 + 8 * (1 + 5 + 1))
