"""Settings of the judge stage, and of MathUserEval."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from winnow.config.base import Settings, setting
from winnow.config.data import FileConfig
from winnow.config.files import read_settings_file, refuse_unknown
from winnow.errors import InputError

_log = logging.getLogger(__name__)

STEPS = ("answers", "judge", "report")
DIMENSIONS = ("事实正确性", "满足用户需求", "逻辑连贯性", "完备性")


@dataclass(frozen=True, kw_only=True)
class JudgeConfig(Settings):
    """What the judge is asked. Its model is a `ModelSpec`."""

    judge_rubric: str | None = setting(
        None,
        "critique, mathusereval, select (to pick the best answer to each problem), or a file. "
        "[default: mathusereval for that benchmark's answers, else critique]",
    )
    top: int | None = setting(None, "Judge only each problem's best K candidates.", least=1)
    scorer: str | None = setting(None, "The scorer that ranks them. [default: the latest]")
    batch: bool = setting(False, "Use the Batch API: cheaper, and up to a day slower.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scorer is not None and self.top is None:
            raise InputError("--scorer ranks the candidates for --top, which is not given")


@dataclass(frozen=True, kw_only=True)
class MathUserEvalConfig(FileConfig):
    data: str | None = setting(
        None, "The question file.", aliases=("--question-file", "--ques-file")
    )
    out: str = setting("runs/mathusereval", "The folder for all models' runs, files and workbook.")
    step: tuple[str, ...] = setting(
        (), "answers, judge or report. May be repeated. [default: all that the flags allow]"
    )
    limit: int | None = setting(
        None, "Use only the first N questions.", least=1, aliases=("--first-n",)
    )
    model_name: str | None = setting(
        None, "The model's name in files and in the workbook. [default: from --model]"
    )
    temperature_config_file: str | None = setting(
        None, "JSON of a temperature for each category. [default: 0 for all]"
    )
    answers: str | None = setting(None, "An answer file to judge, in place of a model's answers.")
    judgments: tuple[str, ...] = setting(
        (),
        "A judgment file, a folder of them or a run, to report. May be repeated. "
        "[default: --judgment-dir]",
        aliases=("--input-dir",),
    )
    answer_dir: str | None = setting(
        None, "Where answer files are. [default: OUT/model_answer]", aliases=("--save-dir",)
    )
    judgment_dir: str | None = setting(None, "Where judgment files are. [default: OUT/judgment]")
    workbook: str | None = setting(
        None, "The Excel file. [default: OUT/results.xlsx]", aliases=("--save-file",)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for step in self.step:
            if step not in STEPS:
                raise InputError(f"--step must be one of {', '.join(STEPS)}, not {step!r}")
        if self.workbook and not self.workbook.lower().endswith(".xlsx"):
            raise InputError("--workbook must end in .xlsx")


_ORIGINAL_KEYS: dict[str, dict[str, str | None]] = {
    "OpenAI": {"api_key": "judge_api_key", "api_url": "judge_base_url"},
    "Paths": {
        "model_answer_dir": "answer_dir",
        "model_judgement_dir": "judgment_dir",
        # A rubric file stands for these three.
        "dimension_set_filepath": None,
        "dimension_def_filepath": None,
        "subcategory_mapping": None,
    },
}


def from_original_config(values: Mapping[str, Any], origin: Path) -> dict[str, Any]:
    """A config file's values, with the original MathUserEval tool's sections as our settings."""
    ours = {key: value for key, value in values.items() if key not in _ORIGINAL_KEYS}
    for section, names in _ORIGINAL_KEYS.items():
        given = values.get(section, {})
        if not isinstance(given, dict) or not all(isinstance(v, str) for v in given.values()):
            raise InputError(f"{origin}: {section} must be an object whose values are text")
        refuse_unknown(map(str, given), names, f"{origin}: unknown key in {section}:")
        ours |= {name: value for key, value in given.items() if (name := names[key]) and value}
    sets = Path(values.get("Paths", {}).get("dimension_set_filepath", ""))
    if sets.is_file() and any(s != list(DIMENSIONS) for s in read_settings_file(sets).values()):
        _log.warning("%s names other dimensions, which count only if --rubric asks for them", sets)
    return ours
