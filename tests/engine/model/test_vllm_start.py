"""How a refusal is read and answered. The refusals are in vLLM's own words."""

import os
import subprocess
import sys

import pytest

from winnow.model.vllm.engine import set_environment
from winnow.model.vllm.log import last_exception
from winnow.model.vllm.settings import GIB, after_refusal

OURS = {"max_model_len": 9000, "max_num_seqs": 1024, "max_num_batched_tokens": 8192}
OURS |= {"gpu_memory_utilization": 0.9}
SHARED = OURS | {"gpu_memory_utilization": 0.5, "kv_cache_memory_bytes": 20 * GIB}
OUT_OF_MEMORY = "OutOfMemoryError: CUDA out of memory. Tried to allocate 594.00 MiB."


def changes(refused, cause, ours=None):
    retry = after_refusal(refused, ours or refused, cause)
    return retry and {n: retry.get(n) for n in retry | refused if retry.get(n) != refused.get(n)}


def test_running_out_of_memory_shrinks_the_batch_and_the_cache_but_never_the_context():
    halved = {"max_num_seqs": 512, "max_num_batched_tokens": 4096}
    assert changes(OURS, OUT_OF_MEMORY) == halved | {"gpu_memory_utilization": 0.85}
    assert changes(SHARED, OUT_OF_MEMORY) == halved | {"kv_cache_memory_bytes": 16 * GIB}
    assert changes(SHARED, "ValueError: No available memory for the cache blocks.") == halved
    too_long = "ValueError: To serve at least one request, more than the KV cache memory is needed"
    assert (changes(OURS, too_long), changes(SHARED, too_long)) == (halved, None)


def test_a_users_sizes_give_way_to_ours():
    greedy = {"kv_cache_memory_bytes": 1 << 44, "max_num_batched_tokens": 1 << 20}
    assert after_refusal(SHARED | greedy, SHARED, OUT_OF_MEMORY) == after_refusal(
        SHARED, SHARED, OUT_OF_MEMORY
    )
    assert "kv_cache_memory_bytes" not in after_refusal(OURS | greedy, OURS, OUT_OF_MEMORY)


def test_a_hybrid_gets_the_sequences_that_vllm_names():
    cause = (
        "ValueError: max_num_seqs (1024) exceeds available Mamba cache blocks (370). "
        "Please lower max_num_seqs to at most 370 or increase gpu_memory_utilization."
    )
    assert changes(OURS, cause) == {"max_num_seqs": 370, "max_num_batched_tokens": 4096}


def test_a_gpu_that_others_use_is_taken_as_far_as_it_is_free():
    cause = "ValueError: Free memory on device cuda:0 ({}/80.0 GiB) on startup is less than desired"
    assert changes(OURS, cause.format(33.6)) == {"gpu_memory_utilization": 0.4}
    left = changes(SHARED, cause.format(33.6))["kv_cache_memory_bytes"]
    assert left == pytest.approx(12 * GIB)
    assert changes(SHARED, cause.format(10)) is changes(OURS, cause.format(1)) is None


def test_another_cause_drops_the_drafts_then_the_compiler_and_then_stands():
    cause = "RuntimeError: Failed to find C compiler."
    drafting = OURS | {"speculative_config": {"method": "mtp"}}
    assert after_refusal(drafting, drafting, cause) == OURS
    eager = after_refusal(OURS, OURS, cause)
    assert (eager["enforce_eager"], after_refusal(eager, OURS, cause)) == (True, None)


def test_the_cause_is_the_workers_and_not_what_relays_it():
    worker, core = "\x1b[0;36m(Worker_TP1 pid=7)\x1b[0m ", "(EngineCore pid=5) "
    error, warning = "ERROR 01-02 03:04:05 [a.py:6] ", "WARNING 01-02 03:04:05 [a.py:6] "
    lines = [
        f"{worker}{error}Traceback (most recent call last):",
        f"{worker}{error}    raise ValueError(message)",
        f"{worker}{error}torch.{OUT_OF_MEMORY}",
        f"{worker}{warning}ImportError: an optional library is missing",
        f"{core}Exception: WorkerProc initialization failed. See stack trace for root cause.",
    ]
    assert last_exception("\n".join(lines)) == OUT_OF_MEMORY
    assert last_exception("\n".join(lines[3:])) is None
    assert last_exception(f"{core}AssertionError\n") == "AssertionError"


@pytest.mark.parametrize("has_nvcc", [False, True])
def test_vllm_needs_no_nvcc_and_the_users_variables_stand(monkeypatch, tmp_path, has_nvcc):
    if has_nvcc:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin" / "nvcc").touch(0o755)
    own = {"PATH": str(tmp_path), "CUDA_HOME": str(tmp_path), "VLLM_LOGGING_LEVEL": "INFO"}
    monkeypatch.setattr(os, "environ", own)
    set_environment()
    assert (own["VLLM_USE_FLASHINFER_SAMPLER"], own["VLLM_LOGGING_LEVEL"]) == ("0", "INFO")
    assert own.get("VLLM_USE_DEEP_GEMM") == (None if has_nvcc else "0")


_UNGUARDED_SCRIPT = """
import multiprocessing, os, pathlib, sys, time
from winnow.model.vllm.engine import _spawning_into

log = pathlib.Path(sys.argv[1])
work = "import time; print('started', flush=True); time.sleep(100)"
child = multiprocessing.get_context("spawn").Process(target=exec, args=[work])
with _spawning_into(log):
    child.start()
while not log.read_text():
    time.sleep(0.02)
os.kill(os.getpid(), 9)
"""


def test_a_spawned_process_writes_to_the_log_and_ends_with_its_parent(tmp_path):
    script, log = tmp_path / "script.py", tmp_path / "log"
    script.write_text(_UNGUARDED_SCRIPT)
    log.touch()
    # multiprocessing's resource tracker holds the pipes, so this returns once the child has ended.
    done = subprocess.run([sys.executable, script, log], capture_output=True, timeout=60)
    assert (log.read_text(), done.stdout, done.returncode) == ("started\n", b"", -9)
