"""Rows that are problems: prompts for RL, and pass rates."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from winnow.selection.examples import Row, asked
from winnow.selection.pool import Member, Pool, Pooled

# TRL tells a data set's format by these columns, so a problem's own must not take their names.
TRL_COLUMNS = {"messages", "prompt", "completion", "chosen", "rejected", "label"}
# A prompt may keep its `label`, which is OpenRLHF's usual name for the reference.
_NOT_BESIDE_A_PROMPT = TRL_COLUMNS - {"label"}


def with_columns(row: Row, columns: Any, reserved: set[str] = TRL_COLUMNS) -> Row:
    """`row`, then those of the `columns` whose names are free."""
    return row | {n: v for n, v in columns.items() if n not in row and n not in reserved}


class ProblemRows:
    """Each method gives None for a problem that cannot have such a row."""

    def __init__(self, pool: Pool) -> None:
        self._pool, self._count = pool, 0

    def types(self) -> pa.Schema | None:
        """Those of the input's columns, where all of it was one kind of Parquet file."""
        first, *others = (member.columns for member in self._pool.members)
        types = first.types if all(one.schema == first.schema for one in others) else None
        if types is None or "reward_model" in types.names:
            return types
        return pa.schema(field for field in types if field.name != "extra_info")  # it gains keys

    def pass_rate(self, pooled: Pooled) -> Row | None:
        problem, verdicts = pooled.problem, [o.verdict for o in pooled.outcomes if o.measured]
        if not verdicts:
            return None
        row: Row = {"problem": problem.text, "reference": problem.reference}
        row |= {"correct": verdicts.count("correct"), "samples": len(verdicts)}
        row = with_columns(row | {"pass_rate": self._pool.pass_rate(pooled)}, problem.extra)
        return row | {"problem_id": problem.id}

    def prompt(self, pooled: Pooled) -> Row | None:
        """For TRL and OpenRLHF."""
        if not _rewardable(pooled):
            return None
        row: Row = {"prompt": asked(pooled.member, pooled.problem), "reference": _truth(pooled)}
        own = pooled.member.columns.row(pooled.problem)
        return with_columns(row | self._facts(pooled), own, _NOT_BESIDE_A_PROMPT)

    def verl(self, pooled: Pooled) -> Row | None:
        """A row that came in verl's format goes out as it came."""
        if not _rewardable(pooled):
            return None
        problem, member = pooled.problem, pooled.member
        own, prompt = member.columns.row(problem), asked(member, problem)
        turns = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if isinstance(reward := own.get("reward_model"), dict):
            stood_in = {"ground_truth": pooled.stand_in} if pooled.stand_in else {}
            return own | {"prompt": turns, "reward_model": reward | stood_in}
        info = {"index": self._count, "problem": problem.text, **self._facts(pooled)}
        self._count += 1
        given = own.get("extra_info")
        row = {
            "data_source": own.get("data_source") or _source_name(member),
            "prompt": turns,
            "ability": own.get("ability") or "math",
            "reward_model": {"style": "rule", "ground_truth": _truth(pooled)},
            "extra_info": info | (given if isinstance(given, dict) else {}),
        }
        return with_columns(row, own, set())

    def _facts(self, pooled: Pooled) -> Row:
        rate = {} if self._pool.why_no_pass_rates else {"pass_rate": self._pool.pass_rate(pooled)}
        return {"problem_id": pooled.problem.id, **rate}


def _truth(pooled: Pooled) -> str | None:
    return pooled.problem.reference or pooled.stand_in


def _rewardable(pooled: Pooled) -> bool:
    """The user's own checker may need no reference."""
    return _truth(pooled) is not None or any(one.measured for one in pooled.outcomes)


def _source_name(member: Member) -> str:
    sources = member.run.manifest.sources
    return Path(sources[-1]["name"]).name.partition(".")[0] if sources else member.name
