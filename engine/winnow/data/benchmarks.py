"""Where a test set is read from: a benchmark's name, NAME=SOURCE, or any source."""

import glob
import logging
import os
import re
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from winnow.config.data import DataConfig
from winnow.config.evaluation import BENCHMARKS
from winnow.data import hub
from winnow.data.problems import read_problems
from winnow.errors import InputError
from winnow.records import Problem

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "WINNOW_BENCHMARKS"  # a folder of local copies, each named for its benchmark


@dataclass(frozen=True)
class TestSource:
    name: str
    source: str

    @property
    def title(self) -> str:
        return BENCHMARKS[self.name].title if self.name in BENCHMARKS else self.name


def locate_tests(given: str) -> TestSource:
    """A file that is there goes before a benchmark of the same name."""
    path = Path(given).expanduser()
    if given in BENCHMARKS and not path.is_file():
        return TestSource(given, default_source(given))
    if (named := re.fullmatch(r"([\w.-]+)=(.+)", given)) and not path.exists():
        return TestSource(named[1], only_test_split(named[2]))
    if re.fullmatch(r"[\w-]+", given) and not path.exists():
        close = get_close_matches(given.lower(), BENCHMARKS, n=1)
        advice = f"did you mean {close[0]}?" if close else f"there are {', '.join(BENCHMARKS)}"
        raise InputError(f"{given} is neither a benchmark nor a file; {advice}")
    name = given.rpartition("/")[2].partition(":")[0] if hub.is_named(given) else path.name
    bare = re.sub(r"(\.[a-z]+\d?)+$", "", name) or name
    return TestSource(re.sub(r"[^\w.-]+", "-", bare).strip("-") or "tests", given)


def default_source(name: str) -> str:
    """A benchmark's local copy if there is one, and else its data set on the Hub."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        place = Path(folder).expanduser()
        for copy in sorted([*place.glob(name), *place.glob(f"{name}.*")]):
            return only_test_split(str(copy))
    log.info("reading %s from the Hugging Face Hub", BENCHMARKS[name].hub)
    return BENCHMARKS[name].hub


def only_test_split(source: str) -> str:
    """Of a folder that holds both splits, such as MATH's own, the test split."""
    for folder in (Path(source).expanduser(), Path(source).expanduser() / "MATH"):
        if any(folder.glob("train*")) and any(folder.glob("test*")):
            return f"{glob.escape(str(folder))}/test*"
    return source


def read_tests(source: str, config: DataConfig) -> list[Problem]:
    problems = list(read_problems(source, config))
    if any(problem.id.startswith("test/") for problem in problems):  # MATH's archive has both
        return [problem for problem in problems if not problem.id.startswith("train/")]
    return problems
