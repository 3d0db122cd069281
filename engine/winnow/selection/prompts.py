"""The prompt that a problem is asked with, the same for sampling and for the exports."""

from winnow.config.job import PromptConfig
from winnow.records import Message, Problem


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
