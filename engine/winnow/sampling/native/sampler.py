"""The loop: look at what the device drew, set it going again, and read text while it runs."""

import time
from collections.abc import Collection, Sequence

import numpy as np
import torch

from winnow.config.models import Precision
from winnow.config.sampling import EngineConfig
from winnow.errors import InputError
from winnow.model.backbone import Backbone
from winnow.model.checkpoint import locate
from winnow.model.shape import Shape
from winnow.model.weights import default_device
from winnow.records import Candidate, Failure, Key
from winnow.sampling.native import unsupported
from winnow.sampling.native.capacity import Capacity, fit
from winnow.sampling.native.pages import PAGE, Ints
from winnow.sampling.native.runner import Runner
from winnow.sampling.native.scheduler import Prefill, Scheduler
from winnow.sampling.native.slots import Floats, Index, Sample
from winnow.sampling.text import Prompt, Prompts, Reply
from winnow.stages import Request, SamplerInfo
from winnow_kernels.paths import has_kernels


class NativeSampler:
    """`memory` is its share of the card. A `capacity` replaces the one that fits that share."""

    def __init__(
        self,
        engine: EngineConfig,
        precision: Precision,
        *,
        memory: float = 0.9,
        capacity: Capacity | None = None,
    ) -> None:
        if why := unsupported(engine, precision):
            raise InputError(f"--backend native cannot run {engine.model}: {why}")
        folder, device = locate(engine.model or ""), default_device()
        if device.type == "cuda" and not has_kernels(device):
            raise InputError("--backend native needs a working Triton and a card from Ampere on")
        self._prompts = prompts = Prompts(folder, engine)
        if prompts.context > (most := Shape.read(folder).max_positions):
            raise InputError(
                f"--max-model-len is {prompts.context}, but the model takes only {most}"
            )
        try:
            backbone = Backbone(folder, precision, device, decodes=True)
            self._vocabulary = len(backbone.lm_head)  # loaded now, before the cache takes the rest
            room = capacity or fit(backbone, prompts.context, memory, engine.max_num_seqs)
            self._runner = Runner(backbone, room, prompts.context, prompts.end_tokens)
        except torch.OutOfMemoryError:
            raise InputError(
                f"{engine.model} does not fit in the card's free memory: lower --max-num-seqs, "
                "or use --quantization fp8, or --backend vllm on several cards"
            ) from None
        self._capacity = room
        self._scheduler = Scheduler(room.slots, room.pages, room.steps, room.prefill_tokens)
        self._in_flight: tuple[Index, int] | None = None  # slots, steps
        self._ended: list[Sample] = []  # out of their slots, and not yet turned into text
        self._results: list[Candidate | Failure] = []
        dtype = str(backbone.dtype).removeprefix("torch.")
        used = {"dtype": dtype, "max_model_len": prompts.context, "max_num_seqs": room.slots}
        self.info = SamplerInfo("native", room.slots, used)

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            prompt = self._prompts.prepare(request)
            if not isinstance(prompt, Prompt):
                self._results += prompt
                continue
            key = np.array(prompt.ids, np.int32).tobytes()
            samples = [Sample(Reply(prompt, draw), key) for draw in request.draws]
            if max(prompt.ids) < self._vocabulary:
                self._scheduler.waiting += samples
            else:
                self._fail(samples, "refused", "the prompt has a token that the model lacks")

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        deadline = time.monotonic() + timeout
        while True:
            self._look()
            self._launch(deadline)
            self._read()
            if self._in_flight is None or time.monotonic() >= deadline:
                break
        # The last steps are still running: the card does not wait for our caller either.
        results, self._results = self._results, []
        return results

    def so_far(self) -> list[Candidate]:
        samples = (*self._scheduler.slots.samples.values(), *self._scheduler.waiting)
        streams = [sample.reply for sample in samples if sample.reply.prompt.request.stream]
        return [reply.so_far() for reply in streams if reply.ids and not reply.finish_reason]

    def cancel(self, keys: Collection[Key]) -> None:
        if unwanted := set(keys):
            self._look()
            self._ended += self._scheduler.remove(lambda sample: sample.reply.key in unwanted)

    def close(self) -> None:
        if hasattr(self, "_runner"):
            self._look()
            del self._runner
            torch.cuda.empty_cache()

    def _look(self) -> None:
        if self._in_flight is not None:
            (running, steps), self._in_flight = self._in_flight, None
            self._scheduler.slots.record(running, *self._runner.finish(len(running), steps))
            self._ended += self._scheduler.retire()

    def _launch(self, deadline: float) -> None:
        scheduler, slots = self._scheduler, self._scheduler.slots
        scheduler.grow()
        for work in scheduler.refill():
            self._prefill(work)
            if time.monotonic() >= deadline:  # on a CPU, a queue of long prompts takes minutes
                break
        if scheduler.too_long:
            room = f"the {scheduler.pages.count * PAGE} tokens that there is memory for"
            self._fail(scheduler.too_long, "too_long", f"the prompt and the sample outgrew {room}")
            scheduler.too_long.clear()
        if len(running := slots.running()):
            state = slots.state[running]
            steps = min(self._capacity.steps, int((state["end"] - state["position"]).max()))
            self._runner.start(state, slots.table[running, : state["pages"].max()], steps)
            self._in_flight = running, steps

    def _prefill(self, work: Prefill) -> None:
        try:
            self._runner.prefill(work)
        except torch.OutOfMemoryError:  # one prompt far longer than a prefill is meant to be
            lost = self._scheduler.remove(set(work.samples).__contains__)
            self._fail(lost, "too_long", f"no memory to compute {len(work.ids)} tokens at once")

    def _read(self) -> None:
        """All the work on text. The device is busy meanwhile, with the steps just launched."""
        slots = self._scheduler.slots
        for slot in np.flatnonzero(slots.state["taken"] & slots.state["watched"]).tolist():
            drawn = slots.state["drawn"][slot]
            reply = slots.samples[slot].reply
            if _extend(reply, slots.tokens[slot, :drawn], slots.logprobs[slot, :drawn]):
                slots.state["alive"][slot] = False
        for sample in self._ended:
            _extend(sample.reply, sample.tokens, sample.logprobs)
            if np.isnan(sample.logprobs[: len(sample.reply.ids)]).any():
                self._fail([sample], "error", "the model's logits are NaN; try another --dtype")
            else:
                self._results.append(sample.reply.candidate())
        self._ended.clear()

    def _fail(self, samples: Sequence[Sample], kind: str, message: str) -> None:
        self._results += [Failure(kind, message, *sample.reply.key) for sample in samples]


def _extend(reply: Reply, tokens: Ints, logprobs: Floats) -> bool:
    new = slice(len(reply.ids), None)
    kept = logprobs[new].tolist() if reply.prompt.request.decoding.logprobs else ()
    return reply.extend(tokens[new].tolist(), kept)
