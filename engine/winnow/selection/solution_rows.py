"""Rows that are solutions, or pairs of them."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from winnow.config.export import PROBLEM_FORMATS, ExportConfig, Thinking
from winnow.errors import InputError
from winnow.selection import examples
from winnow.selection.examples import Row
from winnow.selection.overlap.instructions import SOURCE
from winnow.selection.pool import Member, Pool, Pooled, Solution
from winnow.selection.problem_rows import TRL_COLUMNS, with_columns

_OF_EVERY_PROBLEM = {"problem", "reference", "pass_rate"}
_OF_EVERY_CANDIDATE = {"model", "tokens"}


class Carried:
    """The columns that --carry adds, and the source where there are several.

    A file's own column goes before one of ours.
    """

    def __init__(self, pool: Pool, config: ExportConfig) -> None:
        self._pool = pool
        self._of_problem: list[str] = []
        self._of_candidate: list[str] = []
        self.uses_pass_rate = False
        has_sources = any(member.names_sources for member in pool.members)
        self.names = list(dict.fromkeys([*config.carry, *([SOURCE] if has_sources else [])]))
        for name in self.names:
            of_problems = any(one.has_column("problems", name) for one in pool.members)
            own = any(one.has_column("candidates", name) for one in pool.members)
            own |= name in _OF_EVERY_CANDIDATE and not of_problems
            if name in TRL_COLUMNS and config.format != "candidates":
                raise InputError(f"--carry {name} would change the format that TRL sees")
            if own and config.format not in PROBLEM_FORMATS:
                self._of_candidate.append(name)
            elif of_problems or name in _OF_EVERY_PROBLEM:
                self._of_problem.append(name)
                self.uses_pass_rate |= name == "pass_rate" and not of_problems
            elif own:
                raise InputError(
                    f"--carry {name} is a candidate's column, but this format has one row for "
                    "each problem"
                )
            else:
                raise InputError(
                    f"--carry: no problem or candidate of {pool} has a column {name!r}"
                )

    @property
    def has_problems_model(self) -> bool:
        """Whether the user asked for a column of the problems that is named `model`."""
        return "model" in self._of_problem

    def type_of(self, name: str) -> pa.DataType:
        """Text, where the runs do not agree on one."""
        schemas = [
            member.run.table(table, [name]).schema
            for member in self._pool.members
            for table in ("problems", "candidates")
            if member.has_column(table, name)
        ]
        if not schemas:
            return pa.float64()  # the pass rate
        try:
            # A problem may hold the whole list of which each candidate has an item.
            own = schemas[-1:] if name in self._of_candidate and not self._pool.several else schemas
            return pa.unify_schemas(own, promote_options="permissive").field(0).type
        except pa.ArrowException:
            return pa.string()

    def of_problem(self, pooled: Pooled) -> Row:
        if not self._of_problem:
            return {}
        rate = {"pass_rate": self._pool.pass_rate(pooled)} if self.uses_pass_rate else {}
        problem, others = pooled.problem, (pooled.answered or {}).values()
        own = {name: value for other in others for name, value in other.extra.items()}
        own |= {**problem.extra, **rate, "problem": problem.text, "reference": problem.reference}
        return {name: own.get(name) for name in self._of_problem}

    def of_candidate(self, pooled: Pooled, solution: Solution, lead: str = "") -> Row:
        if not self._of_candidate:
            return {}
        outcome, candidate = solution
        own = {**pooled.problem.extra, **candidate.extra}
        model = self._pool.model_name(candidate.model) if candidate.model else own.get("model")
        own = {"tokens": outcome.tokens} | own | {"model": model}
        return {lead + name: own.get(name) for name in self._of_candidate}


class SolutionRows:
    def __init__(
        self, pool: Pool, thinking: Thinking, carried: Carried, parquet: bool = False
    ) -> None:
        self._pool, self._thinking, self._carried = pool, thinking, carried
        tops = any((one.run.manifest.sampling or {}).get("top_logprobs") for one in pool.members)
        self._has_tokens = tops and parquet and thinking != "none"  # the tokens hold the thinking
        self._scored = pool.scored
        # Rows say who gave their verdicts where that is not always the rules.
        self._marked = any(member.deciders - {"rules"} for member in pool.members)
        self._named = pool.several or (_names_models(pool) and not carried.has_problems_model)

    @property
    def has_calls(self) -> bool:
        return any(map(_has_calls, self._pool.members))

    def sft(self, pooled: Pooled, kept: list[Solution]) -> Iterator[Row]:
        for solution in kept:
            member = self._pool.member_of(solution[0])
            problem = pooled.problem_of(solution[0])
            row = examples.example(member, problem, solution[1], self._thinking)
            yield row | self._facts(pooled, solution) | {"problem_id": problem.id}

    def best(self, pooled: Pooled, kept: list[Solution]) -> Iterator[Row]:
        for (outcome, candidate), example in zip(kept, self.sft(pooled, kept), strict=True):
            problem = pooled.problem_of(outcome)
            row = {"problem": problem.text, "reference": problem.reference}
            row |= examples.response(problem, candidate, self._thinking) | example
            yield with_columns(row, {**problem.extra, **candidate.extra})

    def dpo(self, pooled: Pooled, pairs: list[tuple[Solution, Solution]]) -> Iterator[Row]:
        """The prompt is the one that the chosen half was drawn with."""
        for chosen, rejected in pairs:
            member = self._pool.member_of(chosen[0])
            problem, halves = pooled.problem_of(chosen[0]), {"chosen": chosen, "rejected": rejected}
            row: Row = {"prompt": examples.asked(member, problem)}
            for name, (_, candidate) in halves.items():
                row[name] = examples.reply(member, problem, candidate, self._thinking)
                if self._thinking == "field" and member.prompt.raw_prompt:
                    row[f"{name}_reasoning"] = examples.thoughts(problem, candidate)
            row |= examples.tools(member, chosen[1], rejected[1])
            for name, half in halves.items():
                row |= self._facts(pooled, half, f"{name}_")
            yield row | {"problem_id": problem.id}

    def model_of(self, solution: Solution) -> str:
        """An imported candidate that names no model goes by its run."""
        outcome, candidate = solution
        if candidate.model:
            return self._pool.model_name(candidate.model)
        return self._pool.member_of(outcome).name

    def tokens(self, solution: Solution, lead: str = "") -> Row:
        """For distillation: the tokens as they were drawn, with the likeliest at each position."""
        if not self._has_tokens:
            return {}
        member = self._pool.member_of(solution[0])
        columns = member.run.tokens(solution[0].row - member.start)
        return {lead + name: values for name, values in columns.items()}

    def _facts(self, pooled: Pooled, solution: Solution, lead: str = "") -> Row:
        outcome = solution[0]
        row: Row = {lead + "index": outcome.index}
        if self._scored:
            row[lead + "score"] = outcome.score
        if self._marked:
            row[lead + "decided_by"] = outcome.decided_by
        if self._named:
            row[lead + "model"] = self.model_of(solution)
        if self._pool.several:
            row[lead + "run"] = self._pool.member_of(outcome).name
        row |= self.tokens(solution, lead)
        carried = self._carried.of_candidate(pooled, solution, lead)
        return with_columns(row, carried) if carried else row


def _has_calls(member: Member) -> bool:
    """Of a run on raw prompts, the calls are exported as text."""
    if (sampling := member.run.manifest.sampling) is not None:
        return bool(sampling.get("tools")) and not member.prompt.raw_prompt
    batches = member.run.view("candidates").batches(["turns"])
    return any(len(rows[0].flatten()) for rows in batches)


def _names_models(pool: Pool) -> bool:
    run = pool.members[0].run
    batches = run.view("candidates").batches(["model"])
    return bool(run.manifest.model) or any(pc.count(rows[0]).as_py() for rows in batches)
