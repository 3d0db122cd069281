"""Training data from a run, streamed a problem at a time."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from winnow.config.base import flag
from winnow.config.export import DEFAULT_KEEP, ExportConfig
from winnow.config.job import PromptConfig
from winnow.config.training import CriticDataConfig
from winnow.data import write_rows
from winnow.errors import InputError
from winnow.records import Candidate, Problem
from winnow.selection.critic import critic_rows
from winnow.selection.exclusion import Exclusion
from winnow.selection.keeping import (
    Bar,
    Outcome,
    default_threshold,
    flaw_before_scoring,
)
from winnow.selection.majority import stand_ins
from winnow.selection.outcomes import by_problem, counted, stopping_of
from winnow.selection.prompts import prompt_for, reply_prefix
from winnow.selection.similarity import equation_chain
from winnow.selection.voting import by_votes
from winnow.store import Run
from winnow.thinking import format_named, joined, opened_by, split
from winnow.tools import fenced
from winnow.tools.transcript import as_messages, schema, schemas_of

log = logging.getLogger(__name__)

Row = dict[str, Any]

_CHOOSING = {"keep", "min_score", "dedupe", "favour_hard"}
_USED_BY = {
    "sft": {*_CHOOSING, "carry"},
    "dpo": {*_CHOOSING, "carry", "min_gap"},
    "best": {"min_score", "carry"},
    "pass-rates": {"carry"},
    "critic": set(),
}
# TRL tells a data set's format by these columns, so a problem's own must not take their names.
_FORMAT_COLUMNS = {"messages", "prompt", "completion", "chosen", "rejected", "label"}


@dataclass
class Exported:
    rows: int = 0
    problems: int = 0  # that gave a row
    excluded: int = 0  # problems that overlap a test set
    min_score: float | None = None
    left_out: Counter[str] = field(default_factory=Counter)  # candidates, by their flaw


def export(
    run: Run | str | Path,
    out: str | Path,
    config: ExportConfig,
    critic_data: CriticDataConfig | None = None,
) -> Exported:
    run = run if isinstance(run, Run) else Run(run)
    exporter = _Exporter(run, config)
    status = run.status()
    if status and status.state in ("running", "interrupted"):
        log.warning("%s is not finished (%s): exporting what it holds", run.path, status.state)
    if config.format == "critic":
        rows = exporter.critic_rows(critic_data or CriticDataConfig())
    elif critic_data in (None, CriticDataConfig()):
        rows = exporter.rows()
    else:
        raise InputError("--labels and --test-share are for --format critic")
    write_rows(Path(out), rows)
    return exporter.result


def default_keep(run: Run) -> int:
    return int(run.manifest.job.get("until_correct") or DEFAULT_KEEP)


class _Exporter:
    def __init__(self, run: Run, config: ExportConfig) -> None:
        self._run, self._config = run, config
        self._scorer = run.scorer(config.scorer)
        self._check()
        threshold = config.min_score
        if threshold is None and config.format != "best":
            threshold = default_threshold(run.manifest, self._scorer)
        self._bar = Bar(threshold, config.min_gap)
        self._keep = config.keep or (1 if config.format == "dpo" else default_keep(run))
        self._prompt = PromptConfig.pick(run.manifest.sampling or {})
        self._tests = Exclusion(config, config.encoding)
        self.result = Exported(min_score=threshold)
        # Rows say who gave their verdicts, in a run where that is not always the rules.
        self._marks = bool(set(run.outcomes()["decided_by"].unique().to_pylist()) - {"rules", None})
        self._stand_ins = stand_ins(run) if self._marks else {}

    def _check(self) -> None:
        config, run = self._config, self._run
        for name in sorted(_USED_BY["dpo"] - _USED_BY[config.format]):
            if getattr(config, name) != getattr(ExportConfig(), name):
                raise InputError(f"{flag(name)} does not apply to --format {config.format}")
        if self._scorer is None and (config.min_score is not None or config.min_gap):
            raise InputError(f"{run.path} has no scores for --min-score or --min-gap to act on")
        if config.format == "pass-rates" and stopping_of(run.manifest).config.adaptive:
            raise InputError(
                f"{run.path} stopped each problem by its results, which biases its pass rate: "
                "repeat the run's command without the rule or budget to draw the rest"
            )
        missing = set(config.carry)
        for problem in run.problems() if missing else ():
            if not (missing := missing - {*problem.extra, "problem", "reference"}):
                break
        if missing:
            raise InputError(f"--carry: no problem of {run.path} has a column {min(missing)!r}")
        if clashes := _FORMAT_COLUMNS.intersection(config.carry):
            raise InputError(f"--carry {min(clashes)} would change the format that TRL sees")

    def rows(self) -> Iterator[Row]:
        make = {"sft": self._sft, "dpo": self._dpo, "best": self._best, "pass-rates": self._rate}
        table = counted(self._run, self._scorer)
        problems = self._run.problems(table["problem"].unique().to_numpy())
        for problem, (position, outcomes) in zip(problems, by_problem(table), strict=True):
            if self._tests.excludes(problem):
                self.result.excluded += 1
                continue
            self.result.left_out.update(filter(None, map(self._bar.flaw, outcomes)))
            rows = list(make[self._config.format](problem, outcomes))
            self.result.rows += len(rows)
            self.result.problems += bool(rows)
            own = {**problem.extra, "problem": problem.text, "reference": problem.reference}
            carried = {name: own.get(name) for name in self._config.carry}
            ours: Row = {"problem_id": problem.id}
            if self._stand_ins:
                ours["majority_reference"] = self._stand_ins.get(position, "")
            yield from (_joined(row | ours, carried) for row in rows)

    def critic_rows(self, config: CriticDataConfig) -> Iterator[Row]:
        excluded = {p.id for p in self._run.problems() if self._tests.excludes(p)}
        self.result.excluded, problems = len(excluded), set()
        ids = self._run.index.problem_ids
        stood_in = {ids[position].as_py(): answer for position, answer in self._stand_ins.items()}
        for row in critic_rows(self._run, config, self._config.scorer, self._config.encoding):
            if stood_in:
                row["majority_reference"] = stood_in.get(row["problem_id"], "")
            if row["problem_id"] not in excluded:
                problems.add(row["problem_id"])
                self.result.rows, self.result.problems = self.result.rows + 1, len(problems)
                yield row

    def _sft(self, problem: Problem, outcomes: list[Outcome]) -> Iterator[Row]:
        for outcome, candidate in self._kept(problem, outcomes):
            yield self._example(problem, candidate) | self._facts(outcome)

    def _dpo(self, problem: Problem, outcomes: list[Outcome]) -> Iterator[Row]:
        """The best with the worst, the second best with the second worst, and so on."""
        halves = zip(self._kept(problem, outcomes), self._bar.worst(outcomes), strict=False)
        for (chosen, candidate), rejected in halves:
            if self._bar.apart(chosen, rejected):
                [worse] = self._candidates([rejected])
                yield {
                    "prompt": self._asked(problem),
                    "chosen": self._reply(problem, candidate),
                    "rejected": self._reply(problem, worse),
                    **self._tools(candidate, worse),
                    **self._facts(chosen, "chosen_"),
                    **self._facts(rejected, "rejected_"),
                }

    def _best(self, problem: Problem, outcomes: list[Outcome]) -> Iterator[Row]:
        best = next(iter(self._bar.best(outcomes)), None)
        if self._scorer is None and outcomes[0].verdict is None:
            ranked = (one for voters in by_votes(outcomes) for one in voters)
            best = next((one for one in ranked if not flaw_before_scoring(one)), None)
        if best:
            [candidate] = self._candidates([best])
            text = reply_prefix(problem) + candidate.full_text
            row = {"problem": problem.text, "reference": problem.reference, "response": text}
            yield _joined(
                row | self._example(problem, candidate) | self._facts(best), problem.extra
            )

    def _rate(self, problem: Problem, outcomes: list[Outcome]) -> Iterator[Row]:
        if outcomes := [outcome for outcome in outcomes if outcome.measured]:
            correct = sum(outcome.verdict == "correct" for outcome in outcomes)
            row: Row = {"problem": problem.text, "reference": problem.reference, "correct": correct}
            row |= {"samples": len(outcomes), "pass_rate": correct / len(outcomes)}
            yield _joined(row, problem.extra)

    def _kept(
        self, problem: Problem, outcomes: list[Outcome]
    ) -> Iterator[tuple[Outcome, Candidate]]:
        room = self._keep
        if self._config.favour_hard:
            passed = sum(
                o.verdict == "correct" if o.verdict else self._bar.keeps(o) for o in outcomes
            )
            room = max(1, math.ceil(room * (len(outcomes) - passed) / len(outcomes)))
        chains = set()
        best = self._bar.best(outcomes)[: room if self._config.dedupe == "text" else None]
        for outcome, candidate in zip(best, self._candidates(best), strict=True):
            by_chain = self._config.dedupe == "equations"
            chain = equation_chain(reply_prefix(problem) + candidate.full_text) if by_chain else ()
            if not chain or chain not in chains:
                chains.add(chain)
                yield outcome, candidate
                if not (room := room - 1):
                    return

    def _candidates(self, outcomes: list[Outcome]) -> list[Candidate]:
        return self._run.candidates([one.row for one in outcomes]) if outcomes else []

    def _asked(self, problem: Problem) -> list[Row] | str:
        prompt = prompt_for(problem, self._prompt)
        if isinstance(prompt, str):
            return prompt
        return [{"role": turn.role, "content": turn.content} for turn in prompt]

    def _reply(self, problem: Problem, candidate: Candidate) -> list[Row] | str:
        """With the thinking where the family's chat template looks for it."""
        first, *turns = candidate.whole_turns
        text, reasoning, family = first.content, first.reasoning, candidate.thinking_format
        prefix = reply_prefix(problem)
        if reasoning is not None and opened_by("", prefix):  # the prefix began the thinking
            reasoning, prefix = f"{split(prefix).reasoning} {reasoning}".strip(), ""
        said = replace(first, content=prefix + text, reasoning=reasoning)
        if self._prompt.raw_prompt:
            whole = joined(said.content, reasoning, family)
            if turns:
                whole = fenced.written([said, *turns], format_named(family))
            opened = opened_by(self._prompt.prompt)
            return whole.removeprefix(opened.open).lstrip("\n") if opened else whole
        return list(as_messages([said, *turns], family))

    def _example(self, problem: Problem, candidate: Candidate) -> Row:
        asked, reply = self._asked(problem), self._reply(problem, candidate)
        if isinstance(asked, str) or isinstance(reply, str):  # a base model's run has no turns
            return {"prompt": asked, "completion": reply}
        return {"messages": [*asked, *reply], **self._tools(candidate)}

    def _tools(self, *candidates: Candidate) -> Row:
        """TRL's column of the tools on offer, if there were any."""
        if self._prompt.raw_prompt:
            return {}
        if (self._run.manifest.sampling or {}).get("tools"):
            return {"tools": [schema()]}
        offered = schemas_of([turn for one in candidates for turn in one.turns])
        return {"tools": offered} if offered else {}

    def _facts(self, outcome: Outcome, lead: str = "") -> Row:
        scored = {f"{lead}score": outcome.score} if self._scorer else {}
        marked = {f"{lead}decided_by": outcome.decided_by} if self._marks else {}
        return {f"{lead}index": outcome.index, **scored, **marked}


def _joined(row: Row, columns: Any) -> Row:
    """`row`, then those of a problem's columns whose names are free."""
    free = (name for name in columns if name not in row and name not in _FORMAT_COLUMNS)
    return row | {name: columns[name] for name in free}
