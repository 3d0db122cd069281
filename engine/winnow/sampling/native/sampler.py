"""The sampler: requests in, and text read from the decoder while the device runs."""

import logging
import time
from collections.abc import Collection, Sequence, Set
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from winnow.config.models import Precision
from winnow.config.sampling import Decoding, DraftMode, EngineConfig
from winnow.errors import BackendFailed, InputError
from winnow.model import selftest
from winnow.model.backbone import Backbone
from winnow.model.checkpoint import locate
from winnow.model.fp8_cache import check_fp8_cache, probe_text
from winnow.model.shape import Shape
from winnow.model.weights import default_device
from winnow.records import Candidate, Failure, Key
from winnow.sampling.native import unsupported
from winnow.sampling.native.admission import AdmissionLimit
from winnow.sampling.native.capacity import Capacity, fit
from winnow.sampling.native.decoder import Decoder
from winnow.sampling.native.pages import Ints
from winnow.sampling.native.runner import Drafters, Runner
from winnow.sampling.native.slots import Floats, Sample
from winnow.sampling.text import Prompt, Prompts, Reply, resolve
from winnow.stages import Request, SamplerInfo
from winnow_kernels.fp8 import supports_fp8
from winnow_kernels.switches import has_kernels

_log = logging.getLogger(__name__)

_FEW_SAMPLES = 256  # with a cache that is full at fewer, a GPU's step is spent reading it
_LONG_SAMPLE_VIEWS = 4  # a sample is long at so many times the tokens that a draft pass reads


class NativeSampler:
    """`memory` is its share of the GPU. A `capacity` replaces the one that fits that share.

    `decoding` is what most requests will ask for, which says how long samples may get. All
    of them must ask for its `top_logprobs`, which the CUDA graphs hold.
    """

    def __init__(
        self,
        engine: EngineConfig,
        precision: Precision,
        *,
        memory: float = 0.9,
        capacity: Capacity | None = None,
        decoding: Decoding | None = None,
    ) -> None:
        if why := unsupported(engine, precision):
            raise InputError(f"--backend native cannot run {engine.model}: {why}")
        folder, device = locate(engine.model or ""), default_device()
        self._prompts = prompts = Prompts(folder, engine)
        if prompts.context > (most := Shape.read(folder).max_positions):
            raise InputError(
                f"--max-model-len is {prompts.context}, but the model takes only {most}"
            )
        fp8_cache = engine.kv_cache_dtype == "fp8"
        decoding = decoding or Decoding()
        longest = min(resolve(decoding).max_tokens, prompts.context)
        paths = _prove(folder, engine, precision, device)
        try:
            backbone = Backbone(folder, precision, device, decodes=True)
            self._vocabulary = len(backbone.lm_head)  # loaded now, before the cache takes the rest
            if fp8_cache:
                ids = prompts.chat.encode([probe_text()])[0][: prompts.context]
                kl = check_fp8_cache(backbone, str(engine.model), ids)
                paths["FP8 cache"] = f"a mean KL divergence of {kl:.2g} over {len(ids)} tokens"
            tops = decoding.top_logprobs or 0
            room = capacity or fit(
                backbone, prompts.context, memory, engine.max_num_seqs, fp8_cache, tops
            )
            runner = Runner(
                backbone,
                room,
                prompts.context,
                prompts.end_tokens,
                drafts=_drafters(engine.draft, longest, room),
                fp8_cache=fp8_cache,
            )
        except torch.OutOfMemoryError:
            raise BackendFailed(
                f"{engine.model} does not fit in the GPU's free memory: lower --max-num-seqs, "
                "or use --quantization fp8, or --tensor-parallel-size on several GPUs"
            ) from None
        self._short_context = backbone.shape.short_context
        self._decoder = Decoder(runner, room, engine.draft)
        self._replies: dict[Sample, Reply] = {}
        self._results: list[Candidate | Failure] = []
        self._suggests_fp8 = device.type == "cuda" and not fp8_cache and supports_fp8(device)
        self._used = {
            "dtype": str(backbone.dtype).removeprefix("torch."),
            "max_model_len": prompts.context,
            "max_num_seqs": room.slots,
            "draft": engine.draft,
            "kv_cache_dtype": engine.kv_cache_dtype,
            "paths": paths,
        }
        self._admission = AdmissionLimit(room, runner.costs, longest)

    @property
    def info(self) -> SamplerInfo:
        return SamplerInfo(
            "native",
            self._admission.slots,
            self._used,
            self._admission.cheap_slots,
            self._decoder.scheduler.count_tokens,
            (self._decoder.tokens, self._decoder.full_reads),
        )

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            assert (request.decoding.top_logprobs or 0) == self._decoder.top_logprobs
            prompt = self._prompts.prepare(request)
            if not isinstance(prompt, Prompt):
                self._results += prompt
                continue
            key, highest = _prompt_key(prompt), max(prompt.ids)
            for reply in (Reply(prompt, draw) for draw in request.draws):
                if max(highest, max(reply.ids, default=0)) >= self._vocabulary:
                    message = "the prompt has a token that the model lacks"
                    self._results.append(Failure("refused", message, *reply.key))
                elif sample := self._go_on(reply, key):
                    waiting = self._decoder.scheduler.waiting
                    # A later turn goes first, while its pages are still there.
                    (waiting.appendleft if reply.draw.start else waiting.append)(sample)

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        deadline, decoder = time.monotonic() + timeout, self._decoder
        while True:
            decoder.poll()
            decoder.launch(deadline)
            self._read()
            if not self._replies or time.monotonic() >= deadline:
                break
        self._suggest_fp8()
        self._admission.update(decoder.scheduler.slots)
        # The last steps are still running: the GPU does not wait for our caller either.
        results, self._results = self._results, []
        return results

    def so_far(self) -> list[Candidate]:
        streams = [reply for reply in self._replies.values() if reply.prompt.request.stream]
        return [reply.so_far() for reply in streams if reply.ids and not reply.finish_reason]

    def unfinished(self, keys: Set[Key]) -> list[Candidate]:
        """As of the last poll, so the device runs on."""
        scheduler = self._decoder.scheduler
        self._read_slots(scheduler.slots.state["taken"])
        for sample in scheduler.waiting:  # some were preempted
            _extend(self._replies[sample], sample, sample.tokens, sample.logprobs)
        replies = (reply for reply in self._replies.values() if reply.key in keys)
        return [reply.unfinished() for reply in replies if reply.ids and not reply.finish_reason]

    def cancel(self, keys: Collection[Key]) -> None:
        unwanted = set(keys)
        for key in unwanted:
            self._decoder.scheduler.unpark(key)
        if unwanted and any(reply.key in unwanted for reply in self._replies.values()):
            removed = self._decoder.remove(lambda sample: self._replies[sample].key in unwanted)
            for sample in removed:
                self._results.append(self._result(sample))

    def close(self) -> None:
        if hasattr(self, "_decoder"):
            self._decoder.poll()
            del self._decoder
            torch.cuda.empty_cache()

    def _go_on(self, reply: Reply, prompt_key: bytes) -> Sample | None:
        """The sample that extends the reply, up to its end or to the end of its thinking budget."""
        prompt, draw = reply.prompt, reply.draw
        if reply.force(reply.forced()):
            self._results.append(reply.candidate())
            return None
        limit, budget = prompt.limit(draw), prompt.thinking_limit
        if budget is not None and len(reply.ids) < budget:
            limit = min(limit, budget)
        # With LongRoPE, a sample stops at the end of the short context. It is then computed again,
        # at the long context's speeds, and shares no pages with those that are still short.
        short = self._short_context
        is_long = short is not None and len(prompt.ids) + len(reply.ids) > short
        if is_long:
            prompt_key = _prompt_key(prompt) + b"long"
        elif short is not None:
            limit = min(limit, short + 1 - len(prompt.ids))
        sample = Sample(
            prompt.ids,
            prompt_key,
            draw.seed,
            prompt.sampling,
            limit,
            not draw.length,
            prompt.watched,
            is_long=is_long,
        )
        sample.name = reply.key if prompt.request.resumable else None
        sample.tokens = np.array(reply.ids, np.int32)
        sample.logprobs = np.zeros(len(reply.ids), np.float32)  # the reply has the real ones
        self._replies[sample] = reply
        return sample

    def _read(self) -> None:
        """All the work on text. The device is busy meanwhile, with the steps just launched."""
        decoder, state = self._decoder, self._decoder.scheduler.slots.state
        self._read_slots(state["taken"] & state["watched"])
        for sample in decoder.ended:
            self._admission.ended(sample)
            reply = self._replies[sample]
            ended = _extend(reply, sample, sample.tokens, sample.logprobs)
            if ended or np.isnan(sample.logprobs).any():
                self._results.append(self._result(sample))
            elif longer := self._go_on(self._replies.pop(sample), sample.prompt_key):
                decoder.scheduler.waiting.appendleft(longer)
        for sample, why in decoder.unfit:
            self._results.append(Failure("too_long", why, *self._replies.pop(sample).key))
        decoder.ended.clear()
        decoder.unfit.clear()

    def _read_slots(self, chosen: NDArray[np.bool_]) -> None:
        slots = self._decoder.scheduler.slots
        for slot in np.flatnonzero(chosen).tolist():
            sample, drawn = slots.samples[slot], slots.state["drawn"][slot]
            tokens, logprobs = slots.tokens[slot, :drawn], slots.logprobs[slot, :drawn]
            if _extend(self._replies[sample], sample, tokens, logprobs):
                slots.state["alive"][slot] = False

    def _result(self, sample: Sample) -> Candidate | Failure:
        reply = self._replies.pop(sample)
        _extend(reply, sample, sample.tokens, sample.logprobs)
        if np.isnan(sample.logprobs[: len(reply.ids)]).any():
            return Failure("error", "the model's logits are NaN; try another --dtype", *reply.key)
        return reply.candidate()

    def _suggest_fp8(self) -> None:
        scheduler = self._decoder.scheduler
        full = scheduler.pages.free < scheduler.pages.count // 10 and scheduler.preemptions
        if self._suggests_fp8 and full and len(scheduler.slots.samples) < _FEW_SAMPLES:
            self._suggests_fp8 = False
            _log.info(
                "the KV cache limits this job: --kv-cache-dtype fp8 would hold twice as many "
                "samples at once, and change them a little"
            )


def _prove(
    folder: Path, engine: EngineConfig, precision: Precision, device: torch.device
) -> dict[str, str]:
    """Run the self-test, unless its result is known, and give the path of each op."""
    if device.type == "cuda" and not has_kernels(device):
        raise BackendFailed("the native sampler needs a working Triton and an Ampere or newer GPU")
    fp8_cache = engine.kv_cache_dtype == "fp8"
    if fp8_cache and device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 9):
        raise BackendFailed("the native sampler's FP8 cache needs an Ada or newer GPU")
    report = selftest.prove("sampler", folder, precision, device, fp8_cache=fp8_cache)
    if report.wrong:
        raise BackendFailed(f"the native sampler failed its self-test: {report.wrong}")
    if report.slow and engine.backend != "native":
        raise BackendFailed(f"the native sampler is slow on this GPU: {report.slow}")
    return report.paths


def _drafters(mode: DraftMode, longest: int, capacity: Capacity) -> Drafters:
    """Graphs take seconds to capture, so short samples get none for the model's own drafts."""
    if mode == "off":
        return "none"
    is_long = longest > _LONG_SAMPLE_VIEWS * capacity.draft_view.tokens
    return "both" if mode == "self" or (mode == "auto" and is_long) else "n-grams"


def _prompt_key(prompt: Prompt) -> bytes:
    return np.array(prompt.ids, np.int32).tobytes()


def _extend(reply: Reply, sample: Sample, tokens: Ints, logprobs: Floats) -> bool:
    new = slice(len(reply.ids), None)
    kept = logprobs[new].tolist() if reply.prompt.request.decoding.logprobs else ()
    tops = bytes(sample.tops)
    sample.tops.clear()
    return reply.extend(tokens[new].tolist(), kept, tops)
