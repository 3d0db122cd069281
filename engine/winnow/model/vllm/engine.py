"""vLLM's engine, which runs in a process of its own and never waits for us.

vLLM has no public way to wait with a time limit, to see an aborted request's tokens, or to shut an
`LLMEngine` down. `Engine` holds every private name that we use for those.
"""

import logging
import os
import shutil
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from winnow.errors import BackendFailed, EngineDied, InputError
from winnow.model.vllm.log import PATH_VARIABLE, EngineLog, debugging, one_line
from winnow.model.vllm.settings import Arguments, GpuTraits, after_refusal, is_about_memory

_log = logging.getLogger(__name__)

_MOST_STARTS = 4
_SPARE_BLOCKS = 2
_POLL_SECONDS = 0.002
_starting = threading.Lock()  # a start changes this process's environment and main module

# Unless the user says otherwise: no reports, no way off this machine, and nothing on stdout.
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    # A forked engine cannot use a GPU that this process has so much as asked about.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
}


def set_environment(*, seeded: bool = True) -> None:
    """To be called before vLLM is imported. Our own requests are all `seeded`."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "INFO" if debugging() else "ERROR")
    if seeded or not _has_nvcc():
        # Seeded requests never use it, but the engine would compile it as it starts, with nvcc.
        os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")
    if not _has_nvcc():
        os.environ.setdefault("VLLM_USE_DEEP_GEMM", "0")  # older releases try it without nvcc too


def local_gpu() -> GpuTraits | None:
    """The GPU that vLLM will use; None for its CPU build.

    CUDA is asked, since NVML describes the whole GPU for a MIG slice, and nothing where the GPU
    shares the host's memory.
    """
    set_environment()
    try:
        import torch
        from vllm.platforms import current_platform

        if current_platform.is_cpu():
            return None
        device = torch.cuda.get_device_properties(0)
    except Exception as error:  # a build for another torch or CUDA fails in many ways
        raise BackendFailed(f"vLLM cannot run here: {_described(error)}") from None
    return GpuTraits(
        device.total_memory, device.major, _has_nvcc() and bool(find_spec("flashinfer"))
    )


class Engine:
    def __init__(self, ours: Arguments, users: Arguments | None = None) -> None:
        """Start on our arguments with the user's laid over them, or on smaller ones if it must."""
        set_environment()
        users = dict(users or {})
        if "hf_overrides" in ours and isinstance(users.get("hf_overrides"), dict):
            users["hf_overrides"] = ours["hf_overrides"] | users["hf_overrides"]
        first = self.arguments = ours | users
        refusals: list[str] = []
        while (refusal := self._start(users)) is not None:
            retry = after_refusal(self.arguments, ours, refusal)
            futile = refusal in refusals and not is_about_memory(refusal)
            refusals.append(refusal)
            if retry is None or futile or len(refusals) == _MOST_STARTS:
                raise BackendFailed(
                    f"vLLM did not start (its log is {self._output.path}): {refusal}"
                )
            self._output.path.unlink()
            self.arguments = retry
        if refusals:
            changes = _changes(first, self.arguments)
            _log.warning(
                "vLLM refused its first settings, and runs with %s: %s", changes, refusals[0]
            )

        import vllm

        config = self._engine.vllm_config
        self.context: int = config.model_config.max_model_len
        if self.context < self._whole_context:
            # vLLM 0.26 counts a block that no request can have, and drafts need room too. A request
            # that wanted the last token would wait for ever.
            self.context -= min(_SPARE_BLOCKS * config.cache_config.block_size, self.context // 2)
        self.vocabulary: int = config.model_config.get_vocab_size()
        self.sequences: int = config.scheduler_config.max_num_seqs
        self.used = {name: value for name, value in self.arguments.items() if name != "model"} | {
            "version": vllm.__version__,
            "dtype": str(config.model_config.dtype).removeprefix("torch."),
            "max_model_len": self.context,
        }

    def add(self, name: str, ids: Sequence[int], params: Any) -> str:
        """Queue a request; vLLM's own name for it. Raises `InputError` if vLLM refuses it."""
        from vllm.exceptions import VLLMValidationError

        try:
            with self._alive():
                tokens = {"type": "token", "prompt_token_ids": list(ids)}
                return str(self._engine.add_request(name, tokens, params))
        except (ValueError, VLLMValidationError) as error:
            raise InputError(f"vLLM: {one_line(str(error))}") from None

    def outputs(self, deadline: float) -> list[Any]:
        """Of the steps made so far, or else of the next, if it ends by that `time.monotonic()`."""
        self._output.relay()
        client = self._engine.engine_core
        with self._alive():
            if not hasattr(client, "outputs_queue"):  # the user keeps the engine in this process
                return list(self._engine.step())
            # vLLM's own wait would last for ever if its engine were killed.
            while not (steps := client.outputs_queue.qsize()):
                client.ensure_alive()
                time.sleep(_POLL_SECONDS)
                if time.monotonic() >= deadline:
                    break
            return [output for _ in range(steps) for output in self._engine.step()]

    def tokens_drawn(self, own_name: str) -> Sequence[int]:
        """By an unfinished request. vLLM reports nothing of one that is aborted."""
        state = self._engine.output_processor.request_states.get(own_name)
        return [] if state is None else state.detokenizer.output_token_ids

    def abort(self, names: Sequence[str]) -> None:
        with self._alive():
            self._engine.abort_request(list(names))

    def close(self) -> None:
        self._engine.engine_core.shutdown()
        self._output.close()

    def _start(self, users: Arguments) -> str | None:
        """None once it runs; else why it does not."""
        from vllm import EngineArgs, LLMEngine

        self._output = log = EngineLog()
        try:
            with log.recording():  # on a copy, as vLLM writes into its arguments
                config = EngineArgs(**deepcopy(_completed(self.arguments))).create_engine_config()
        except Exception as error:
            cause = log.cause() or _described(error)
            log.close()
            if "speculative_config" in self.arguments.keys() - users.keys():
                return cause
            log.path.unlink()
            kind = InputError if users else BackendFailed
            raise kind(f"vLLM refuses these settings: {cause}") from None
        self._whole_context = config.model_config.max_model_len  # before the cache is known
        try:
            with _spawning_into(log.path), log.recording():
                self._engine = LLMEngine.from_vllm_config(config, disable_log_stats=True)
        except Exception as error:
            cause = log.cause() or _described(error)
            log.close()
            return cause
        log.path.unlink()  # it stays readable while open, and no crash can leave it behind
        return None

    @contextmanager
    def _alive(self) -> Iterator[None]:
        from vllm.v1.engine.exceptions import EngineDeadError

        try:
            yield
        except EngineDeadError:
            cause = self._output.cause() or "it left no message, so it was probably killed"
            raise EngineDied(f"vLLM's engine died: {cause}") from None


def _completed(arguments: Arguments) -> Arguments:
    """For this release of vLLM, with CUDA graphs for every batch: its own stop at 512 tokens."""
    from vllm import EngineArgs

    if not hasattr(EngineArgs, "mamba_cache_mode"):  # later releases have only the mode that we set
        arguments = {name: v for name, v in arguments.items() if name != "mamba_cache_mode"}
    if arguments.get("enforce_eager") or "compilation_config" in arguments:
        return arguments
    drafted = (arguments.get("speculative_config") or {}).get("num_speculative_tokens") or 0
    tokens = min(arguments["max_num_seqs"] * (1 + drafted), 1024)
    return {"max_cudagraph_capture_size": tokens} | arguments


@contextmanager
def _spawning_into(log: Path) -> Iterator[None]:
    """A spawned process first imports its parent's main module. With ours in that place, its
    output goes to the log, and a script with no `if __name__ == "__main__"` does not run again."""
    main = sys.modules["__main__"]
    with _starting:
        spec, main.__spec__ = getattr(main, "__spec__", None), find_spec("winnow.model.vllm.child")
        os.environ[PATH_VARIABLE] = str(log)
        try:
            yield
        finally:
            main.__spec__ = spec
            del os.environ[PATH_VARIABLE]


def _changes(first: Arguments, last: Arguments) -> str:
    changed = [name for name in first | last if first.get(name) != last.get(name)]
    return ", ".join(f"{name}={last[name]}" if name in last else f"no {name}" for name in changed)


def _described(error: Exception) -> str:
    message = str(error).partition(" [type=")[0]  # pydantic goes on to list every argument
    return one_line(f"{type(error).__name__}: {message}")


def _has_nvcc() -> bool:
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"
    return bool(shutil.which("nvcc") or shutil.which("nvcc", path=toolkit))
