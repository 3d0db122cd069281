"""Which of a run's candidates are a fair sample, and what to tell the user about the rest."""

from dataclasses import dataclass

import numpy as np

from winnow.config.base import flag
from winnow.config.job import StoppingConfig
from winnow.reports.arrays import CandidateArrays
from winnow.selection.outcomes import stopping_of
from winnow.selection.rules import Stopping
from winnow.store import Run

_RULES = ("until_correct", "until_pair", "until_score", "until_agree", "token_budget")
_NEED_A_CORRECT_ONE = {"until_correct", "until_pair", "until_score"}


@dataclass(frozen=True)
class Scope:
    fair: CandidateArrays  # independent samples, drawn whatever became of the others
    drawn: CandidateArrays  # all that the job would export from
    adaptive: bool  # the two differ by design
    saw_verdicts: bool  # the drawing followed the verdicts, which flatters any vote over `drawn`
    pass_up_to: int  # the N up to which it is known whether any of the first N is correct
    partial: frozenset[str]  # scorers that were shown only some kinds of candidate
    notes: list[str]


def scope_of(run: Run, arrays: CandidateArrays) -> Scope:
    stopping, status, notes = stopping_of(run.manifest), run.status(), []
    config = stopping.config
    rules = [name for name in _RULES if getattr(config, name) != getattr(StoppingConfig, name)]
    unfinished = status is not None and status.state in ("running", "interrupted")
    if unfinished:
        # Short samples come back first. Taking them in index order does not favour them.
        arrays = arrays.where(arrays.in_order)
        notes.append("The job has not finished: these figures cover the samples drawn so far.")
    if "n" in run.manifest.job and not rules and _uneven_past(config.n, arrays):
        arrays = arrays.where(arrays.index < config.n)
        notes.append(
            f"Samples past the latest job's -n {config.n} are left out, because only some "
            "problems have them."
        )
    drawn = arrays.where(arrays.counted)
    certain = 0 if run.manifest.job.get("search") == "beam" else _certain_samples(stopping)
    ends_on_correct = _NEED_A_CORRECT_ONE.intersection(rules) and not config.token_budget
    pass_up_to = config.n if ends_on_correct and not unfinished else 0
    if certain is not None:
        notes.append(_why_missing(rules, certain, pass_up_to))
    partial = [name for name in arrays.scores if _is_partial(name, drawn, run)]
    notes += [_why_partial(name, drawn, run) for name in partial]
    return Scope(
        fair=drawn if certain is None else drawn.where(drawn.index < certain),
        drawn=drawn,
        adaptive=certain is not None,
        saw_verdicts=any(rule != "until_agree" for rule in rules),
        pass_up_to=pass_up_to,
        partial=frozenset(partial),
        notes=notes,
    )


def _uneven_past(n: int, arrays: CandidateArrays) -> bool:
    """Whether an earlier job, perhaps an adaptive one, left more than n samples for only some."""
    return bool(arrays.index.max(initial=0) >= n and np.ptp(arrays.count(arrays.index >= n)))


def _certain_samples(stopping: Stopping) -> int | None:
    """How many samples a problem gets before anything can stop it. None: all of them."""
    if stopping.config.token_budget is not None:
        return 1
    return max((max(1, rule.needed()) for rule in stopping.rules()), default=None)


def _why_missing(rules: list[str], certain: int, pass_up_to: int) -> str:
    if not certain:
        return (
            "Beam search (--search beam) kept what the scorer liked, so its solutions are not "
            "independent samples. pass@k, the figures against N, calibration and agreement are "
            "left out. The accuracy given is that of the search as it ran."
        )
    first = "first sample" if certain == 1 else f"first {certain} samples"
    missing = "Votes and best-of-N" if pass_up_to else "pass@k, votes and best-of-N"
    text = (
        f"This run is adaptive ({', '.join(map(flag, rules))}): how many samples a problem got "
        f"depended on how they turned out, which biases a mean over them. {missing} above "
        f"N={certain} are left out. Accuracy, calibration, agreement and lengths use only each "
        f"problem's {first}, drawn before any rule could stop it."
    )
    if pass_up_to > certain:
        text += (
            f" Above N={certain}, pass@N is the share of problems with a correct sample among "
            "their first N. Stopping after a correct sample does not change that share."
        )
    return text


def _is_partial(name: str, arrays: CandidateArrays, run: Run) -> bool:
    tried = arrays.scores[name].tried
    if tried.all() or not tried.any():
        return False
    if _skipped_incorrect(name, arrays, run):
        return True
    # A scorer that is behind has left few problems half done. One that picked has left most.
    seen, drawn = arrays.count(tried), arrays.count()
    return bool(np.sum((seen > 0) & (seen < drawn)) > np.sum((seen > 0) & (seen == drawn)))


def _skipped_incorrect(name: str, arrays: CandidateArrays, run: Run) -> bool:
    tried, wrong = arrays.scores[name].tried, arrays.graded & ~arrays.correct
    if run.manifest.job.get("score_only") == "correct" and name in run.manifest.scorers:
        return bool((wrong & ~tried).any())
    # The setting is only that of the latest job. An earlier one's shows in what it left.
    return bool(wrong.any() and not tried[wrong].any())


def _why_partial(name: str, arrays: CandidateArrays, run: Run) -> str:
    scored = f"{arrays.scores[name].known.sum():,} of {len(arrays.index):,} candidates"
    if _skipped_incorrect(name, arrays, run):
        cause = f"{name} scored only correct candidates (as --score-only correct does): {scored}."
        remedy = " `winnow score` with --score-only all scores the rest."
    else:
        cause = f"{name} scored only some candidates of each problem, {scored}."
        remedy = ""
    return (
        f"{cause} Its best-of-N, weighted vote and calibration need the others too, and are left "
        f"out. Any agreement with it holds only for the candidates that it scored.{remedy}"
    )
