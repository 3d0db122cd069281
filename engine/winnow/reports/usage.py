"""What a run holds and what it took: counts, lengths, failures and cost."""

from collections import Counter
from collections.abc import Iterator
from itertools import product, starmap

import numpy as np
import pyarrow as pa

from winnow.config.export import NO_SCORER
from winnow.data.candidates import FINISH_COLUMNS
from winnow.remote.ledger import read_spend
from winnow.reports.arrays import VERDICTS, CandidateArrays, floats
from winnow.reports.figures import ApiSpend, Cost, Counts, Failures, Lengths, Usage
from winnow.selection.pool import Member
from winnow.store import Run


def counts(run: Run, arrays: CandidateArrays, failed: list[Failures]) -> Counts:
    by_verdict = np.bincount(arrays.verdict, minlength=len(VERDICTS)).tolist()
    return Counts(
        problems=arrays.problems,
        candidates=len(arrays.index),
        **dict(zip(VERDICTS, by_verdict, strict=True)),
        failed_to_draw=sum(one.count for one in failed if one.stage == "sample"),
        cut_off=int(arrays.cut_off.sum()) or (0 if _knows_endings(run) else None),
        looped=int(arrays.looped.sum()),
        malformed=int(arrays.malformed.sum()),
    )


def _knows_endings(run: Run) -> bool:
    """An imported candidate is stored as whole unless something shows that it is not."""
    if run.manifest.sampling is not None:
        return True
    member = Member(run, "", NO_SCORER)
    return any(starmap(member.has_column, product(["problems", "candidates"], FINISH_COLUMNS)))


def lengths(arrays: CandidateArrays) -> list[Lengths]:
    known, found = ~np.isnan(arrays.tokens), []
    for kind, chosen in arrays.kinds.items():
        if len(tokens := arrays.tokens[known & chosen]):
            median, p95 = np.quantile(tokens, [0.5, 0.95]).tolist()
            mean, longest = float(tokens.mean()), int(tokens.max())
            found.append(Lengths(kind, len(tokens), mean, median, p95, longest))
    return found


def failures(rows: pa.Table) -> list[Failures]:
    groups = rows.group_by(["stage", "maker", "kind"], use_threads=False).aggregate(
        [([], "count_all"), ("message", "first")]
    )
    return [
        Failures(one["stage"], one["maker"], one["kind"], one["count_all"], one["message_first"])
        for one in groups.sort_by([("count_all", "descending")]).to_pylist()
    ]


def cost(run: Run) -> Cost:
    sessions = run.manifest.sessions
    gpu_seconds = sum(one["seconds"]["all"] * one.get("gpus", 0) for one in sessions)
    return Cost(
        usage=list(_usage(run)),
        cancelled_tokens=sum(one.get("cancelled_tokens", 0) for one in sessions),
        seconds=sum(one["seconds"]["all"] for one in sessions) if sessions else None,
        gpu_hours=gpu_seconds / 3600 if gpu_seconds else None,
        api=[
            ApiSpend(name, spend.calls, spend.cost, spend.unconfirmed_calls)
            for name, spend in read_spend(run.path).items()
        ],
    )


def _usage(run: Run) -> Iterator[Usage]:
    drawn = run.view("candidates").read(["prompt_tokens", "tokens"]).take(run.index.rows)
    yield Usage("sample", run.manifest.model or "imported", len(drawn), *map(_total, drawn.columns))
    if run.manifest.verifiers:
        settled = Counter(_labels(run, "checks", run.manifest.checker, ["verifier"])[0].to_pylist())
        for name in filter(settled.get, run.manifest.verifiers):
            yield Usage("verify", name, settled[name], None, None)
    for name in run.manifest.scorers:
        scores = _labels(run, "scores", name, ["tokens"])
        yield Usage("score", name, scores.num_rows, _total(scores[0]), None)
    for name in run.manifest.judges:
        calls = _labels(run, "judgments", name, ["prompt_tokens", "completion_tokens"])
        yield Usage("judge", name, calls.num_rows, _total(calls[0]), _total(calls[1]))


def _labels(run: Run, table: str, maker: str | None, columns: list[str]) -> pa.Table:
    rows = run.index.label_rows(table, maker)
    return run.view(table).read(columns).take(rows[rows >= 0])


def _total(column: pa.ChunkedArray) -> int | None:
    return None if column.null_count else int(floats(column).sum())
