"""The check stage again, with a majority's answer for the reference that a problem lacks."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from winnow.pipeline.stages.check import CheckStage
from winnow.pipeline.state import Sample
from winnow.plan.build import Plan
from winnow.records import Check, Failure, Group
from winnow.selection.verdicts import Bools
from winnow.store import Run, RunWriter


class MajorityStage(CheckStage):
    """`stand_ins` are by problem position. A problem that has lost its own loses its verdicts."""

    def __init__(self, plan: Plan, run: Run, stand_ins: Mapping[int, str]) -> None:
        super().__init__(plan, run)
        self._stand_ins = stand_ins

    def labelled(self, run: Run, outcomes: pa.Table) -> Bools:
        positions = np.asarray(outcomes["problem"])
        by_rules, by_majority = (
            np.asarray(pc.equal(outcomes["decided_by"], who).fill_null(False), np.bool_)
            for who in ("rules", "majority")
        )
        outdated = by_rules & np.isin(positions, list(self._stand_ins))
        rows = np.asarray(outcomes["check_row"].filter(by_majority))
        seen = run.view("checks").take(rows, ["reference"])[0].to_pylist()
        wanted = map(self._stand_ins.get, positions[by_majority].tolist())
        outdated[by_majority] = [was != now for was, now in zip(seen, wanted, strict=True)]
        return ~outdated

    def pack(self, samples: list[Sample]) -> Group:
        group, stand_in = super().pack(samples), self._stand_ins.get(samples[0].state.position)
        return replace(group, problem=replace(group.problem, reference=stand_in))

    def write(self, writer: RunWriter, results: list[tuple[Sample, Check | Failure]]) -> None:
        marked = []
        for sample, check in results:
            if isinstance(check, Check) and check.reference is not None and sample.outcome:
                # A reference can change a key, and the vote must not depend on its own result.
                check = replace(check, decided_by="majority", answer_key=sample.outcome.answer_key)
            marked.append((sample, check))
        self._write_users(writer, marked)
        writer.replace_labels("check", self.maker, [(one.subject, check) for one, check in marked])
