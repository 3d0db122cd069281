"""The filters that the user asks for. `keeping` says what is good; these only narrow that."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from winnow.answers.worker import load_function
from winnow.config.export import PROBLEM_FORMATS, ExportConfig
from winnow.config.functions import Function
from winnow.errors import InputError
from winnow.records import Candidate
from winnow.selection.examples import Row
from winnow.selection.exclusion import OVERLAPS, Exclusion
from winnow.selection.keeping import Outcome
from winnow.selection.language import strays
from winnow.selection.listing import Listing
from winnow.selection.pool import Pool, Pooled
from winnow.urls import Place

DISPUTED = "of problems that come with different references"
FILTERED = "refused by --filter"


class Filters:
    """Each method says why something is left out, if it is."""

    def __init__(self, pool: Pool, config: ExportConfig, reviews: Sequence[Place] = ()) -> None:
        self._pool, self._config, self._listing = pool, config, Listing(pool)
        self._required = [re.compile(pattern) for pattern in config.require]
        self._rejected = [re.compile(pattern) for pattern in config.reject]
        self._function = _loaded(config.filter)
        self.bounds_tokens = config.min_tokens is not None or config.max_tokens is not None
        self.reads_text = bool(
            config.require or config.reject or config.one_language or config.filter
        )
        tables = (member.marked[0] for member in pool.members)
        if self.bounds_tokens and all(t["tokens"].null_count == len(t) for t in tables):
            raise InputError(
                f"no candidate of {pool} has a token count for --min-tokens or --max-tokens. "
                "A --filter can go by the length of the text"
            )
        runs = [member.run for member in pool.members]
        self.exclusion = Exclusion(config, config.encoding, runs, reviews)
        for run in runs:
            self.exclusion.search(run.problems())
        self.exclusion.apply_listed(runs)

    def of_problem(self, pooled: Pooled) -> str | None:
        config = self._config
        twins = pooled.answered.values() if pooled.answered else [pooled.problem]
        if any(map(self.exclusion.excludes, twins)):
            return OVERLAPS
        if pooled.disputed:
            return DISPUTED
        if config.bounds_pass_rate:
            if (rate := self._pool.pass_rate(pooled)) is None:
                return "of problems with no pass rate"
            if rate < (config.min_pass_rate or 0):
                return "of problems below --min-pass-rate"
            if config.max_pass_rate is not None and rate > config.max_pass_rate:
                return "of problems above --max-pass-rate"
        if self._function and config.format in PROBLEM_FORMATS:
            return self._asked({**pooled.problem.extra, **self._listing.problem_row(pooled)})
        return None

    def of_length(self, outcome: Outcome) -> str | None:
        least, most = self._config.min_tokens or 0, self._config.max_tokens
        if outcome.tokens is None:
            return "with no token count" if self.bounds_tokens else None
        if most is not None and outcome.tokens > most:
            return "above --max-tokens"
        return "below --min-tokens" if outcome.tokens < least else None

    def of_text(self, pooled: Pooled, outcome: Outcome, one: Candidate, text: str) -> str | None:
        """`text` is the candidate as it will be exported."""
        if not all(pattern.search(text) for pattern in self._required):
            return "without a --require pattern"
        if any(pattern.search(text) for pattern in self._rejected):
            return "with a --reject pattern"
        if self._config.one_language and strays(pooled.problem.text, text):
            return "in mixed languages"
        if self._function is None:
            return None
        own = {**pooled.problem.extra, **one.extra}
        return self._asked(own | self._listing.row(pooled, outcome, one))

    def _asked(self, row: Row) -> str | None:
        assert self._function
        where = f"problem {row['problem_id']!r}"
        try:
            answer = self._function(row)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(
                f"--filter {self._config.filter} failed on {where}: {cause}"
            ) from error
        return None if answer else FILTERED


def _loaded(name: str | None) -> Callable[[Row], Any] | None:
    if name is None or isinstance(name, Function):
        return None if name is None else name.call
    if ":" not in name:
        raise InputError(f"--filter must be module:function or file.py:function, not {name!r}")
    try:
        return load_function(name)[0]
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"--filter {name} cannot be loaded: {cause}") from None
