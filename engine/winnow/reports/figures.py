"""What a report holds. `dataclasses.asdict` of it is the output of `--json`."""

from dataclasses import dataclass
from typing import Literal

from winnow.reports.statistics import Calibration, Interval

Rule = Literal["pass", "vote", "weighted_vote", "best_of_n", "select"]


@dataclass(frozen=True)
class Method:
    """A way to take one answer from N candidates. "pass" takes a correct one if there is one."""

    rule: Rule
    scorer: str | None = None

    @property
    def label(self) -> str:
        names = {"pass": "pass@N", "weighted_vote": "weighted vote", "best_of_n": "best-of-N"}
        names["select"] = "judge's pick"
        return names.get(self.rule, self.rule) + (f" ({self.scorer})" if self.scorer else "")


@dataclass(frozen=True)
class Point:
    method: Method
    n: int | None  # None: all that the job drew for each problem, however many
    accuracy: Interval  # in a comparison, the difference in accuracy
    problems: int
    tokens: float | None = None  # generated for each problem


@dataclass(frozen=True)
class Split:
    column: str
    value: str | None
    problems: int
    accuracy: list[Point]


@dataclass(frozen=True)
class Finding:
    """Whether a scorer beats the plain vote."""

    scorer: str
    sentence: str
    beats_vote_from: int | None
    gains: list[Point]  # over the vote, paired by problem


@dataclass(frozen=True)
class ScorerQuality:
    """A scorer or judge against the checker's verdicts."""

    scorer: str
    candidates: int
    mean: float
    threshold: float
    passing: float  # the share at or above the threshold
    accuracy: float | None  # the share on the side of the threshold that their verdict is on
    auroc: float | None
    calibration: Calibration


@dataclass(frozen=True)
class Agreement:
    scorers: tuple[str, str]
    thresholds: tuple[float, float]
    candidates: int  # scored by both
    pearson: float | None
    spearman: float | None
    kendall: float | None
    accuracy: float  # the share that both pass or both fail


@dataclass(frozen=True)
class Counts:
    """All that the run holds, whatever the other figures leave out."""

    problems: int
    candidates: int
    correct: int
    incorrect: int
    no_answer: int
    undecided: int
    no_reference: int
    unchecked: int
    failed_to_draw: int
    cut_off: int | None  # None for imported candidates whose file does not say how they ended
    looped: int
    malformed: int


@dataclass(frozen=True)
class Decided:
    """The verdicts that the rules, a majority, a model or the user gave."""

    decided_by: str
    correct: int
    incorrect: int
    no_answer: int
    undecided: int


@dataclass(frozen=True)
class SuspectReference:
    """A problem whose samples nearly all give one answer, which is not accepted."""

    problem_id: str
    reference: str
    answer: str | None
    verdict: str  # of that answer
    votes: int
    samples: int


@dataclass(frozen=True)
class StandIn:
    """A majority's answer that stands in for a missing reference."""

    problem_id: str
    answer: str
    accepted: int
    samples: int


@dataclass(frozen=True)
class Lengths:
    """Generated tokens of one kind of candidate."""

    candidates: str
    count: int
    mean: float
    median: float
    p95: float
    longest: int


@dataclass(frozen=True)
class ToolUse:
    """The calls of one kind of candidate."""

    candidates: str
    count: int
    with_calls: int
    at_limit: int  # ended by --max-tool-calls
    calls: int
    most_calls: int  # in one candidate
    errors: dict[str, int] | None  # by kind. None, as are the seconds, for imported calls.
    seconds: float | None

    @property
    def all_errors(self) -> int | None:
        return None if self.errors is None else sum(self.errors.values())


@dataclass(frozen=True)
class Failures:
    stage: str
    maker: str
    kind: str
    count: int
    example: str


@dataclass(frozen=True)
class Usage:
    """What one model read and wrote for the results in the run. None is unknown."""

    stage: str
    maker: str
    results: int
    input_tokens: int | None
    output_tokens: int | None


@dataclass(frozen=True)
class ApiSpend:
    maker: str  # "sampling", a judge or a verifier
    calls: int
    cost: float | None  # in the currency of the user's prices; None without them
    unconfirmed_calls: int  # sent, with no reply to say what they cost


@dataclass(frozen=True)
class Cost:
    usage: list[Usage]
    cancelled_tokens: int  # generated for samples that were stopped, and never stored
    seconds: float | None
    gpu_hours: float | None
    api: list[ApiSpend]


@dataclass(frozen=True)
class RunReport:
    run: str
    model: str | None
    notes: list[str]  # which figures are missing or partial, and why
    findings: list[Finding]
    accuracy: list[Point]
    splits: list[Split]
    scorers: list[ScorerQuality]
    agreement: list[Agreement]
    counts: Counts
    decided: list[Decided]
    suspect_references: list[SuspectReference]
    stand_ins: list[StandIn]
    lengths: list[Lengths]
    failures: list[Failures]
    cost: Cost
    tools: list[ToolUse]  # empty for a run that has none


@dataclass(frozen=True)
class Comparison:
    """A run less the baseline, paired over the problems that both hold."""

    run: str
    baseline: str
    sentence: str
    differences: list[Point]
    shared: int  # problems that both hold


@dataclass(frozen=True)
class Report:
    runs: list[RunReport]
    comparisons: list[Comparison]
