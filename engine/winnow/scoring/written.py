"""Written critiques: the critic analyses a solution on a sampler, and then grades it."""

from dataclasses import replace
from functools import partial

from winnow.config.sampling import Decoding
from winnow.config.scoring import ScoringConfig
from winnow.errors import InputError
from winnow.grading import GradeRequest
from winnow.records import Candidate, Failure, Message, Problem, Score
from winnow.scoring.encoder import Encoder, too_long
from winnow.scoring.formats import Solution
from winnow.scoring.plan import ScorerSpec
from winnow.scoring.rubric import ANALYSIS_CUE, NO_THINKING, critic_messages, read_grade
from winnow.stages import Draw, Request
from winnow.thinking import opened_by


class CritiquePrompts:
    """What a critic is asked for a written critique, in a job and at the endpoint alike."""

    def __init__(
        self,
        plan: ScorerSpec,
        config: ScoringConfig,
        encoder: Encoder,
        decoding: Decoding | None = None,
    ) -> None:
        self._encoder, self._rubric = encoder, plan.rubric
        self._truncate, self._hide_reference = config.truncate, config.hide_reference
        self._decoding = decoding or Decoding(temperature=0, max_tokens=config.critique_tokens)
        # Thinking that the template opens whatever it is told is closed, as it is in training.
        chat, probe = encoder.chat, [Message("user", "?")]
        opened = opened_by(chat.render(probe)) if chat.has_template else None
        self._cue = f"\n{opened.close}\n\n{ANALYSIS_CUE}" if opened else ANALYSIS_CUE
        self._limit = plan.max_len
        # A response is cut far enough to leave the critique its room, or half of the context.
        self._cut_to = plan.max_len - min(config.critique_tokens, plan.max_len // 2)

    def request(self, name: str, problem: Problem, response: str) -> tuple[Request, bool] | Failure:
        """With whether the response was cut to fit."""
        if self._hide_reference:
            problem = replace(problem, reference=None)
        fitted = self._fitted(whole := Solution(problem, response))
        if isinstance(fitted, Failure):
            return fitted
        prompt = critic_messages(problem, fitted.response, problem.reference, self._rubric)
        request = Request(
            name, prompt, [Draw(0, 0)], self._decoding, self._cue, template_kwargs=NO_THINKING
        )
        return request, fitted is not whole

    def ask(self, name: str, problem: Problem, response: str) -> GradeRequest[Score] | Failure:
        made = self.request(name, problem, response)
        if isinstance(made, Failure):
            return made
        return GradeRequest(made[0], partial(_graded, truncated=made[1]))

    def _fitted(self, item: Solution) -> Solution | Failure:
        try:
            tokens = len(self._encoder.format.encode([item])[0].ids)
        except InputError as error:
            return Failure("refused", str(error))
        if self._truncate and tokens > self._cut_to:
            short = self._encoder.shortened(item, self._cut_to)
            return short or too_long(tokens, self._cut_to, self._truncate)
        return item if tokens < self._limit else too_long(tokens, self._limit, self._truncate)


def _graded(done: Candidate, truncated: bool) -> Score | Failure:
    critique = f"{ANALYSIS_CUE} {done.text.strip()}"
    if done.finish_reason != "stop":  # a grade in it may be a quotation, or a first thought
        return Failure("cut_off", "the critique did not end: see --critique-tokens", reply=critique)
    if (grade := read_grade(critique)) is None:
        return Failure("unreadable", "the critique has no grade from 1 to 10", reply=critique)
    return Score(grade, critique=critique, tokens=done.prompt_tokens, truncated=truncated)
