"""Whether a model knows when it is right: the mean probability of its answer's tokens."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from winnow.model.chat import Chat
from winnow.model.checkpoint import locate
from winnow.records import Candidate
from winnow.reports.statistics import Interval, auroc, bootstrap
from winnow.store import Run

Decode = Callable[[Sequence[int]], str]


@dataclass(frozen=True)
class Confidence:
    auroc: Interval | None  # None unless there are right answers and wrong ones
    mean: float
    answers: int
    tokens_of: str  # "answer", or "reply" behind an API, which gives no token ids


def answer_confidence(candidate: Candidate, answer: str, decode: Decode) -> float:
    """Of the tokens that spell the answer's last mention; of all, if it was put together."""
    ids, logprobs = candidate.token_ids or (), candidate.logprobs or ()
    start = decode(ids).rfind(answer)
    if start >= 0:

        def end_of(token: int) -> int:
            return len(decode(ids[: token + 1]))

        first = bisect_right(range(len(ids)), start, key=end_of)
        last = bisect_left(range(len(ids)), start + len(answer), key=end_of)
        logprobs = logprobs[first : last + 1]
    return sum(map(math.exp, logprobs)) / len(logprobs)


def measure(run: Run, outcomes: pa.Table, *, trust_remote_code: bool) -> Confidence | None:
    """Over the candidates that are right or wrong. None if none has log-probabilities."""
    decided = [verdict in ("correct", "incorrect") for verdict in outcomes["verdict"].to_pylist()]
    outcomes = outcomes.filter(pa.array(decided, pa.bool_()))
    model = (run.manifest.sampling or {}).get("model", {})
    local = "fingerprint" in model
    chat = Chat(locate(model["name"]), trust_remote_code=trust_remote_code) if local else None
    decode: Decode = chat.decode if chat else lambda _ids: ""
    found = []
    for batch in outcomes.to_batches(256):
        candidates = run.iter_candidates(np.asarray(batch["row"]))
        answers = run.view("checks").take(np.asarray(batch["check_row"]), ["answer"])["answer"]
        for row, candidate, answer in zip(batch.to_pylist(), candidates, answers, strict=True):
            if candidate.logprobs and answer.as_py():
                value = answer_confidence(candidate, answer.as_py(), decode)
                found.append((value, row["verdict"] == "correct", row["problem"]))
    if not found:
        return None
    values, correct, problems = map(np.array, zip(*found, strict=True))
    area = bootstrap(lambda rows: auroc(values[rows], correct[rows]), problems)
    return Confidence(area, float(values.mean()), len(found), "answer" if local else "reply")
