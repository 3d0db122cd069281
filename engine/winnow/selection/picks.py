"""What a judge that compares is shown of a problem, and which of its stored picks still hold."""

from collections.abc import Iterable, Sequence
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.records import digest
from winnow.selection.keeping import BLANK, Outcome
from winnow.selection.verdicts import Bools
from winnow.store import Run
from winnow.store.index import or_null


def answer_of(outcome: Outcome) -> str | None:
    """Where no check names its answer, a whole solution is an answer of its own."""
    is_whole = outcome.finish_reason == "stop" and outcome.solution_hash != BLANK
    may_answer = is_whole and outcome.check != "no_answer"
    return outcome.answer_key or (outcome.solution_hash if may_answer else None)


def contenders(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """One candidate for each distinct answer: a whole one if there is any, and else by chance."""
    order = Random("".join(one.solution_hash for one in outcomes)).sample(outcomes, len(outcomes))
    order.sort(key=lambda one: one.finish_reason == "stop")  # the last of each answer stays
    return list({answer: one for one in order if (answer := answer_of(one))}.values())


def set_hash(text_hashes: Iterable[str]) -> str:
    """The name of a set of samples. It is stored, so it must never change."""
    return digest(*sorted(text_hashes))


def current_picks(run: Run, judge: str | None, counts: Bools) -> tuple[Bools, Bools]:
    """For each candidate, whether the judge has compared it with just those of its problem's
    samples that count now, and whether it was then picked."""
    rows = run.view("judgments").read(["among", "picked"])
    rows = rows.take(or_null(run.index.label_rows("judgments", judge))).filter(counts)
    problems, hashes = run.index.slots[counts] >> 32, run.index.hashes.filter(counts)
    _, firsts, sizes = np.unique(problems, return_index=True, return_counts=True)
    spans = zip(firsts.tolist(), sizes.tolist(), strict=True)
    names = [set_hash(hashes.slice(*span).to_pylist()) for span in spans]
    expected = pa.array(names, pa.string()).take(np.repeat(np.arange(len(names)), sizes))
    same = np.asarray(pc.equal(rows["among"], expected).fill_null(False), np.bool_)
    compared, picked = np.zeros((2, len(counts)), np.bool_)
    compared[counts] = ~np.isin(problems, problems[~same])
    picked[counts] = rows["picked"].fill_null(False)
    return compared, compared & picked
