"""Sampling on vLLM."""

import itertools
import logging
import time
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from winnow.config.models import Precision
from winnow.config.sampling import Decoding, EngineConfig
from winnow.errors import InputError
from winnow.model.checkpoint import locate
from winnow.model.vllm.engine import Engine, local_gpu
from winnow.records import Candidate, Failure, Key, digest
from winnow.sampling.text import Prompt, Prompts, Reply, resolve
from winnow.sampling.vllm_tuning import size_engine, user_arguments
from winnow.stages import Request, SamplerInfo
from winnow.top_logprobs import pack

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Running:
    reply: Reply
    own_name: str  # vLLM's name for the request
    streamed: bool  # its tokens come as they are drawn


class VllmSampler:
    """Each draw is a request of its own: with `n`, vLLM would derive the seeds, and hold every
    sample back for the slowest. The prefix cache still computes their prompt once.

    `decoding` is what most requests will ask for. The engine is sized by it.
    """

    def __init__(
        self,
        engine: EngineConfig,
        precision: Precision,
        *,
        memory: float,
        decoding: Decoding | None = None,
    ) -> None:
        decoding, gpu = decoding or Decoding(), local_gpu()
        self._prompts = Prompts(locate(str(engine.model)), engine)
        sizing = size_engine(engine, precision, decoding, memory, gpu)
        trust = {"trust_remote_code": True} if engine.trust_remote_code else {}
        tops = {"max_logprobs": decoding.top_logprobs} if decoding.top_logprobs else {}
        self._engine = Engine(sizing.arguments | trust | tops, user_arguments(engine))
        self._fit_context(resolve(decoding).max_tokens)
        used = {"kv_cache_dtype": "auto"} | self._engine.used
        used["max_model_len"] = self._prompts.context
        used["draft"] = (self._engine.arguments.get("speculative_config") or {}).get(
            "method", "off"
        )
        if sizing.cache_bound and used["kv_cache_dtype"] == "auto":
            _log.info(
                "the KV cache limits this job: --kv-cache-dtype fp8 would hold more samples at "
                "once, and change them a little"
            )
        slots = self._engine.sequences
        # So many samples fit in the cache with room to spare, and hardly slow each other.
        cheap = min(slots // 3, slots if sizing.held is None else sizing.held * 2 // 3)
        self.info = SamplerInfo("vllm", slots, used, max(1, cheap), self._count_tokens)
        self._names = map(str, itertools.count())
        self._running: dict[str, _Running] = {}  # by our name for the request
        self._named: dict[Key, str] = {}
        self._done: list[Candidate | Failure] = []
        self._warned_of_penalties = False

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            prompt = self._prompts.prepare(request)
            if not isinstance(prompt, Prompt):
                self._done += prompt
                continue
            for draw in request.draws:
                self._add(Reply(prompt, draw))

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        deadline = time.monotonic() + timeout
        while self._running:
            self._take(self._engine.outputs(deadline))
            if time.monotonic() >= deadline:
                break
        done, self._done = self._done, []
        return done

    def cancel(self, keys: Collection[Key]) -> None:
        names = [self._named[key] for key in set(keys) if key in self._named]
        for running in map(self._remove, names):
            running.reply.ids += self._unreported(running)  # they were paid for
            self._done.append(running.reply.candidate())
        self._engine.abort(names)

    def so_far(self) -> list[Candidate]:
        replies = (running.reply for running in self._running.values())
        return [reply.so_far() for reply in replies if reply.ids and reply.prompt.request.stream]

    def unfinished(self, keys: Set[Key]) -> list[Candidate]:
        found = []
        for running in (one for one in self._running.values() if one.reply.key in keys):
            if ids := (*running.reply.ids, *self._unreported(running)):
                found.append(replace(running.reply.unfinished(), token_ids=ids, tokens=len(ids)))
        return found

    def close(self) -> None:
        self._engine.close()

    def _unreported(self, running: _Running) -> Sequence[int]:
        return () if running.streamed else self._engine.tokens_drawn(running.own_name)

    def _count_tokens(self) -> int:
        return sum(
            len(one.reply.ids) + len(self._unreported(one)) for one in self._running.values()
        )

    def _fit_context(self, max_tokens: int) -> None:
        """Without --max-model-len, vLLM shortens the context to what its cache can hold."""
        held, whole = self._engine.context, self._prompts.context
        if held < whole:
            self._prompts.context = held
            cuts = ", so samples will be cut off before --max-tokens" if held <= max_tokens else ""
            _log.warning(
                "vLLM has room for a context of %d tokens, not the model's %d%s. "
                "--kv-cache-dtype fp8 or --tensor-parallel-size makes more room",
                *(held, whole, cuts),
            )

    def _add(self, reply: Reply) -> None:
        """Draw the rest of a reply, which may have tokens already."""
        if reply.force(reply.forced()):
            self._done.append(reply.candidate())
            return
        prompt, name = reply.prompt, next(self._names)
        budgeted = len(reply.ids) < (prompt.thinking_limit or 0)
        streamed = prompt.watched or budgeted or prompt.request.decoding.logprobs
        if reply.ids:
            self._warn_of_penalties(prompt)
        try:
            own_name = self._engine.add(name, prompt.ids + reply.ids, _params(reply, streamed))
        except InputError as error:
            self._done.append(Failure("refused", str(error), *reply.key))
            return
        self._running[name], self._named[reply.key] = _Running(reply, own_name, streamed), name

    def _warn_of_penalties(self, prompt: Prompt) -> None:
        counts_reply = prompt.sampling.presence_penalty or prompt.sampling.frequency_penalty
        if counts_reply and not self._warned_of_penalties:
            self._warned_of_penalties = True
            _log.warning(
                "on vLLM, --presence-penalty and --frequency-penalty start counting again when a "
                "sample is continued or reaches its thinking budget"
            )

    def _take(self, outputs: Sequence[Any]) -> None:
        unwanted = []
        for output in outputs:
            name, new = output.request_id, output.outputs[0]
            if name not in self._running:  # it ended in an earlier one of these steps
                continue
            reply = self._running[name].reply
            interrupted = _extend(reply, new.token_ids, list(new.logprobs or ()))
            if not (interrupted or reply.finish_reason or output.finished):
                continue
            self._remove(name)
            if not output.finished:
                unwanted.append(name)
            if interrupted:
                self._add(reply)
            elif reply.finish_reason:
                self._done.append(reply.candidate())
            else:
                message = f"vLLM ended the sample early ({new.finish_reason})"
                self._done.append(Failure("error", message, *reply.key))
        if unwanted:
            self._engine.abort(unwanted)

    def _remove(self, name: str) -> _Running:
        running = self._running.pop(name)
        del self._named[running.reply.key]
        return running


def _extend(reply: Reply, ids: Sequence[int], logprobs: Sequence[Any]) -> bool:
    """True if the reply has spent its thinking budget. The tokens drawn past it are dropped."""
    left = (reply.prompt.thinking_limit or 0) - len(reply.ids)
    if 0 < left <= len(ids):
        _append(reply, ids[:left], logprobs[:left])
        if reply.forced():
            return True
        ids, logprobs = ids[left:], logprobs[left:]
    _append(reply, ids, logprobs)
    return False


def _append(reply: Reply, ids: Sequence[int], logprobs: Sequence[Any]) -> None:
    """At each position vLLM gives the likeliest tokens by id, and the drawn one among them."""
    drawn, tops = [], []
    for token, position in zip(ids, logprobs, strict=False):
        drawn.append(position[token].logprob)
        pairs = ((id, one.logprob) for id, one in position.items())
        tops += sorted(pairs, key=lambda pair: -pair[1])[: reply.top_count]
    reply.extend(ids, drawn, pack(tops))


def _params(reply: Reply, streamed: bool) -> Any:
    from vllm import SamplingParams
    from vllm.sampling_params import RequestOutputKind as Kind

    prompt, draw, sampling = reply.prompt, reply.draw, reply.prompt.sampling
    # With its old seed, a continued sample could get the same random numbers a second time.
    seed = int(digest(str(draw.seed), str(len(reply.ids))), 16) >> 1 if reply.ids else draw.seed
    return SamplingParams(
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=sampling.top_k,
        min_p=sampling.min_p,
        presence_penalty=sampling.presence_penalty,
        frequency_penalty=sampling.frequency_penalty,
        repetition_penalty=sampling.repetition_penalty,
        seed=seed,
        max_tokens=prompt.limit(draw) - len(reply.ids),
        ignore_eos=True,
        stop_token_ids=[] if draw.length else sorted(prompt.maker.end_tokens),
        logprobs=reply.top_count if prompt.request.decoding.logprobs else None,
        flat_logprobs=True,  # vLLM keeps them all until the sample ends, and so in less memory
        detokenize=False,
        output_kind=Kind.DELTA if streamed else Kind.FINAL_ONLY,
    )
