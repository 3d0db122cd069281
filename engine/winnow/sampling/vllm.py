"""Sampling on vLLM, whose engine runs in a process of its own and never waits for us."""

import itertools
import os
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.errors import EngineDied, InputError, WinnowError
from winnow.model.checkpoint import locate
from winnow.records import Candidate, Failure, Key
from winnow.sampling.text import Prompt, Prompts, Reply
from winnow.sampling.vllm_tuning import engine_arguments
from winnow.stages import Request, SamplerInfo

# Unless the user says otherwise: no reports, no way off this machine, and nothing on stdout.
_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",
    # A forked engine cannot use a card that this process has so much as asked about.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    # Seeded requests never use it, but the engine would compile it as it starts, with nvcc.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
}


class VllmSampler:
    """Each draw is a request of its own: with `n`, vLLM would derive the seeds, and hold every
    sample back for the slowest. The prefix cache still computes their prompt once."""

    def __init__(self, engine: EngineConfig, precision: Precision, *, memory: float) -> None:
        folder = locate(str(engine.model))
        self._prompts = Prompts(folder, engine)
        self._engine, arguments = _start(engine, precision, memory)
        config = self._engine.vllm_config
        # vLLM shortens the context to what its cache can hold.
        self._prompts.context = min(self._prompts.context, config.model_config.max_model_len)
        used = {name: value for name, value in arguments.items() if name != "model"} | {
            "dtype": str(config.model_config.dtype).removeprefix("torch."),
            "max_model_len": self._prompts.context,
        }
        self.info = SamplerInfo("vllm", config.scheduler_config.max_num_seqs, used)
        self._names = map(str, itertools.count())
        self._replies: dict[str, Reply] = {}  # by our name for the request
        self._tickets: dict[Key, tuple[str, str]] = {}  # our name, and vLLM's
        self._done: list[Candidate | Failure] = []

    def submit(self, requests: Sequence[Request]) -> None:
        with _alive():
            for request in requests:
                prompt = self._prompts.prepare(request)
                if not isinstance(prompt, Prompt):
                    self._done += prompt
                    continue
                for draw in request.draws:
                    self._add(Reply(prompt, draw))

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        deadline = time.monotonic() + timeout
        with _alive():
            while self._replies:
                if self._await_step(deadline):
                    self._take(self._engine.step())
                if time.monotonic() >= deadline:
                    break
            # Steps that ran while we were away; there are more only if we keep away longer.
            for _ in range(self._steps_ready()):
                self._take(self._engine.step())
        done, self._done = self._done, []
        return done

    def cancel(self, keys: Collection[Key]) -> None:
        tickets = [self._tickets[key] for key in set(keys) if key in self._tickets]
        for name, internal in tickets:
            reply = self._replies[name]
            # vLLM says nothing of an aborted request, but its tokens were paid for.
            state = self._engine.output_processor.request_states.get(internal)
            if state is not None and not reply.prompt.request.decoding.logprobs:
                reply.ids = list(state.detokenizer.output_token_ids)
            self._finish(name, reply.candidate())
        with _alive():
            self._engine.abort_request([name for name, _ in tickets])

    def so_far(self) -> list[Candidate]:
        return [r.so_far() for r in self._replies.values() if r.ids and r.prompt.request.stream]

    def close(self) -> None:
        self._engine.engine_core.shutdown()

    def _add(self, reply: Reply) -> None:
        from vllm import SamplingParams
        from vllm.exceptions import VLLMValidationError
        from vllm.sampling_params import RequestOutputKind as Kind

        prompt, draw, name = reply.prompt, reply.draw, next(self._names)
        sampling = prompt.sampling
        try:
            params = SamplingParams(
                temperature=sampling.temperature,
                top_p=sampling.top_p,
                top_k=sampling.top_k,
                min_p=sampling.min_p,
                seed=draw.seed,
                max_tokens=prompt.limit(draw),
                ignore_eos=True,
                stop_token_ids=[] if draw.length else sorted(self._prompts.end_tokens),
                logprobs=0 if prompt.request.decoding.logprobs else None,
                detokenize=False,
                output_kind=Kind.DELTA if prompt.watched else Kind.FINAL_ONLY,
            )
            tokens = {"type": "token", "prompt_token_ids": prompt.ids}
            internal = self._engine.add_request(name, tokens, params)
        except (ValueError, VLLMValidationError) as error:
            self._done.append(Failure("refused", f"vLLM: {error}", *reply.key))
            return
        self._replies[name], self._tickets[reply.key] = reply, (name, internal)

    def _await_step(self, deadline: float) -> bool:
        """vLLM's own wait would last for ever if its engine were killed."""
        client = self._engine.engine_core
        if not hasattr(client, "outputs_queue"):  # the engine is in this process
            return True
        while not self._steps_ready():
            client.ensure_alive()
            time.sleep(0.002)
            if time.monotonic() >= deadline:
                return False
        return True

    def _steps_ready(self) -> int:
        steps = getattr(self._engine.engine_core, "outputs_queue", None)
        return 0 if steps is None else int(steps.qsize())

    def _take(self, outputs: Sequence[Any]) -> None:
        ended_early = []
        for output in outputs:
            name, new = output.request_id, output.outputs[0]
            reply = self._replies[name]
            tops = zip(new.token_ids, new.logprobs or (), strict=False)
            if reply.extend(new.token_ids, [top[token].logprob for token, top in tops]):
                self._finish(name, reply.candidate())
                if not output.finished:
                    ended_early.append(name)
            elif output.finished:
                message = f"vLLM ended the sample early ({new.finish_reason})"
                self._finish(name, Failure("error", message, *reply.key))
        if ended_early:
            self._engine.abort_request(ended_early)

    def _finish(self, name: str, result: Candidate | Failure) -> None:
        del self._tickets[self._replies.pop(name).key]
        self._done.append(result)


@contextmanager
def _alive() -> Iterator[None]:
    from vllm.v1.engine.exceptions import EngineDeadError

    try:
        yield
    except EngineDeadError:
        raise EngineDied("vLLM's engine died") from None


def set_environment() -> None:
    """To be called before vLLM is imported."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"
    if not (shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)):
        os.environ.setdefault("VLLM_USE_DEEP_GEMM", "0")  # older releases try it without nvcc too


def _start(engine: EngineConfig, precision: Precision, memory: float) -> tuple[Any, dict[str, Any]]:
    set_environment()
    from vllm import EngineArgs, LLMEngine
    from vllm.platforms import current_platform as platform

    gpu_bytes = None if platform.is_cpu() else platform.get_device_total_memory()
    arguments = engine_arguments(engine, precision, memory=memory, gpu_bytes=gpu_bytes)
    try:
        return LLMEngine.from_engine_args(EngineArgs(**arguments)), arguments
    except (TypeError, ValueError) as error:
        raise InputError(f"vLLM refuses these settings: {' '.join(str(error).split())}") from None
    except RuntimeError as error:
        raise WinnowError(f"vLLM did not start (WINNOW_DEBUG=1 shows its log): {error}") from None
