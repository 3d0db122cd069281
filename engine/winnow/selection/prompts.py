"""The prompt that a problem is asked with, the same for sampling and for the exports."""

from winnow.config.job import PromptConfig
from winnow.records import Candidate, Message, Problem


def prompt_for(problem: Problem, config: PromptConfig) -> tuple[Message, ...] | str:
    text = config.prompt.replace("{problem}", problem.text)  # other braces are LaTeX's
    if config.raw_prompt:
        return "\n\n".join([*(turn.content for turn in problem.history), text])
    history = problem.history
    if config.system is not None:
        history = (Message("system", config.system), *(t for t in history if t.role != "system"))
    return (*history, Message("user", text))


def reply_prefix(problem: Problem) -> str:
    """The start of the reply, where the problem's `reply_prefix` column gives one."""
    return str(problem.extra.get("reply_prefix") or "")


def checked_text(problem: Problem, candidate: Candidate) -> str:
    """Only the last turn can hold the answer. The reply's prefix began the first."""
    return candidate.text if candidate.turns else reply_prefix(problem) + candidate.text
