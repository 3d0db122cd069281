"""Step-level beam search: a sampler that grows solutions a paragraph at a time.

A request's draws are its beams. In each round every beam writes one step. Those that have ended
keep their solution; the others are scored, and all go on from the best few.
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from winnow.config.sampling import SearchConfig
from winnow.errors import InputError
from winnow.records import Candidate, Failure, FinishReason, Group, Key, Problem, Score, digest
from winnow.replies import read
from winnow.sampling.loops import first_loop
from winnow.sampling.text import STEP_END, StepRequest, resolve
from winnow.stages import Draw, GroupScorer, Request, Sampler, SamplerInfo
from winnow.top_logprobs import TopLogprobs, joined


@dataclass(frozen=True, slots=True)
class _Partial:
    text: str = ""
    tokens: int = 0
    token_ids: tuple[int, ...] = ()
    logprobs: tuple[float, ...] = ()
    top_logprobs: TopLogprobs | None = field(default=None, compare=False)


@dataclass(slots=True)
class _Beam:
    draw: Draw
    partial: _Partial = _Partial()
    spent: int = 0  # tokens that it wrote, in steps kept or not: what the search really cost


@dataclass(eq=False)
class _Search:
    request: Request
    beams: dict[int, _Beam]  # those still growing, by index
    steps: int = 0
    writing: set[int] = field(default_factory=set)
    cancelled: set[int] = field(default_factory=set)
    # Held back to the end, so that a job that is killed redoes the whole search, the same way.
    ended: list[Candidate | Failure] = field(default_factory=list)
    thinking: bool = False
    prompt_tokens: int | None = None


class BeamSampler:
    def __init__(self, sampler: Sampler, scorer: GroupScorer, config: SearchConfig) -> None:
        if sampler.info.backend in ("openai", "custom"):
            raise InputError("--search beam needs a local model, which can continue a reply")
        self._sampler, self._scorer, self._config = sampler, scorer, config
        self._searches: dict[Key, _Search] = {}  # by each growing beam's key
        self._done: list[Candidate | Failure] = []

    @property
    def info(self) -> SamplerInfo:
        return self._sampler.info

    def submit(self, requests: Sequence[Request]) -> None:
        for request in requests:
            search = _Search(request, {draw.index: _Beam(draw) for draw in request.draws})
            self._searches |= {(request.problem_id, index): search for index in search.beams}
            self._grow(search)

    def collect(self, timeout: float) -> list[Candidate | Failure]:
        deadline = time.monotonic() + timeout
        while self._searches:
            steps = self._sampler.collect(min(0.05, max(0.0, deadline - time.monotonic())))
            touched = dict.fromkeys([self._take(step) for step in steps])
            self._next_round([search for search in touched if not search.writing])
            if time.monotonic() >= deadline:
                break
        done, self._done = self._done, []
        return done

    def cancel(self, keys: Collection[Key]) -> None:
        for key in keys:
            if search := self._searches.get(key):
                if key[1] in search.writing:
                    search.cancelled.add(key[1])
                else:
                    self._end(search, key[1], "cancelled")
        self._sampler.cancel(keys)

    def close(self) -> None:
        self._sampler.close()

    def _grow(self, search: _Search) -> None:
        """Ask for each beam's next step. Beams with one parent share a request, so its prompt."""
        request, families = search.request, dict[_Partial, list[Draw]]()
        for index, beam in search.beams.items():
            seed = int(digest(str(beam.draw.seed), str(search.steps)), 16) >> 1
            families.setdefault(beam.partial, []).append(Draw(index, seed))
        search.steps += 1
        search.writing = set(search.beams)
        decoding, to_end = request.decoding, search.steps >= self._config.max_steps
        self._sampler.submit(
            [
                StepRequest(
                    request.problem_id,
                    request.prompt,
                    draws,
                    replace(
                        decoding,
                        max_tokens=resolve(decoding).max_tokens - parent.tokens,
                        stop=decoding.stop if to_end else (),  # `_take` reads across steps
                        logprobs=decoding.logprobs or decoding.stop_loops,  # for the token ids
                    ),
                    prefix=request.prefix + parent.text,
                    template_kwargs=request.template_kwargs,
                    to_end=to_end,
                )
                for parent, draws in families.items()
            ]
        )

    def _take(self, step: Candidate | Failure) -> _Search:
        search = self._searches[step.problem_id, step.index]
        search.writing.remove(step.index)
        if isinstance(step, Failure):
            full = step.kind == "too_long" and search.steps > 1
            self._end(search, step.index, "length" if full else step)
            return search
        if search.steps == 1:
            search.thinking, search.prompt_tokens = step.reasoning is not None, step.prompt_tokens
        beam, decoding = search.beams[step.index], search.request.decoding
        old, tokens = beam.partial, step.tokens or 0
        text = old.text + step.text
        cut = min((at for stop in decoding.stop if (at := text.find(stop)) >= 0), default=None)
        beam.spent += tokens
        beam.partial = new = _Partial(
            text[:cut],
            old.tokens + tokens,
            (*old.token_ids, *(step.token_ids or ())),
            (*old.logprobs, *(step.logprobs or ())),
            joined(old.top_logprobs, step.top_logprobs),
        )
        paused = step.finish_reason == "stop" and step.text.lstrip().endswith(STEP_END)
        if step.index in search.cancelled:
            self._end(search, step.index, "cancelled")
        elif cut is not None:
            self._end(search, step.index, "stop")
        elif not paused or search.steps >= self._config.max_steps:
            self._end(search, step.index, step.finish_reason)
        elif decoding.stop_loops and first_loop(new.token_ids, old.tokens):
            self._end(search, step.index, "loop")
        elif new.tokens >= resolve(decoding).max_tokens:
            self._end(search, step.index, "length")
        return search

    def _next_round(self, searches: list[_Search]) -> None:
        """One call scores every search that is ready; the scorer packs shared steps once."""
        going = [search for search in searches if search.beams]
        choices = [
            list({b.partial.text: b.partial for b in s.beams.values()}.values()) for s in going
        ]
        groups = list(map(_group, going, choices))
        scored = self._scorer.score_groups(groups) if groups else []
        for search, partials, scores in zip(going, choices, scored, strict=True):
            self._prune(search, partials, scores)
            if search.beams:
                self._grow(search)
        for search in searches:
            if not search.beams:
                self._done += search.ended

    def _prune(
        self, search: _Search, partials: list[_Partial], scores: Sequence[Score | Failure]
    ) -> None:
        values = {at: score.value for at, score in enumerate(scores) if isinstance(score, Score)}
        if not values and isinstance(failure := scores[0], Failure):
            for index in list(search.beams):
                self._end(search, index, replace(failure, message=f"scoring: {failure.message}"))
            return
        wanted = -(-len(search.beams) // self._config.beam_width)
        best = sorted(values, key=lambda at: -values[at])[:wanted]
        for place, beam in enumerate(search.beams.values()):
            beam.partial = partials[best[place % len(best)]]

    def _end(self, search: _Search, index: int, outcome: FinishReason | Failure) -> None:
        request, beam = search.request, search.beams.pop(index)
        del self._searches[request.problem_id, index]
        if isinstance(outcome, Failure):
            search.ended.append(replace(outcome, problem_id=request.problem_id, index=index))
            return
        text, reasoning, reason, name, _ = read(beam.partial.text, None, search.thinking, outcome)
        kept = request.decoding.logprobs
        candidate = Candidate(
            request.problem_id,
            index,
            text,
            reason,
            tokens=beam.spent,
            reasoning=reasoning,
            prompt_tokens=search.prompt_tokens,
            token_ids=beam.partial.token_ids if kept else None,
            logprobs=beam.partial.logprobs if kept else None,
            thinking_format=name,
            top_logprobs=beam.partial.top_logprobs,
        )
        (self._done if outcome == "cancelled" else search.ended).append(candidate)


def _group(search: _Search, partials: list[_Partial]) -> Group:
    request = search.request
    asked = request.prompt if isinstance(request.prompt, str) else request.prompt[-1].content
    texts = [(request.prefix + partial.text).strip() for partial in partials]
    return Group(Problem(request.problem_id, asked), texts)
