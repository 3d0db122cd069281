"""Where a test set is read from: a benchmark's name, NAME=SOURCE, or any source."""

import glob
import hashlib
import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from http.client import HTTPException
from pathlib import Path

from winnow.atomic import replacing
from winnow.config.data import DataConfig
from winnow.config.evaluation import BENCHMARKS, Benchmark
from winnow.data import hub
from winnow.data.problems import read_problems
from winnow.errors import InputError
from winnow.records import Problem, digest
from winnow.urls import Url, place_of

log = logging.getLogger(__name__)

FOLDER_VARIABLE = "WINNOW_BENCHMARKS"  # a folder of local copies, each named for its benchmark
_DOWNLOAD_SECONDS = 60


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
    on_hub = hub.is_named(given)
    name = given.rpartition("/")[2].partition(":")[0] if on_hub else place_of(given).name
    bare = re.sub(r"(\.[a-z]+\d?)+$", "", name) or name
    return TestSource(re.sub(r"[^\w.-]+", "-", bare).strip("-") or "tests", given)


def default_source(name: str) -> str:
    """A benchmark's local copy if there is one, and else the one that its publishers serve."""
    if folder := os.environ.get(FOLDER_VARIABLE):
        place = Path(folder).expanduser()
        for copy in sorted([*place.glob(name), *place.glob(f"{name}.*")]):
            return only_test_split(str(copy))
    benchmark = BENCHMARKS[name]
    if not hub.is_named(benchmark.source):
        return str(_downloaded(name, benchmark))
    log.info("reading %s from the Hugging Face Hub", benchmark.source)
    return benchmark.source


def _downloaded(name: str, benchmark: Benchmark) -> Path:
    """The benchmark's file, which is fetched once into the Hugging Face cache."""
    from urllib.request import urlopen

    from huggingface_hub import cached_assets_path, constants

    folder = cached_assets_path(
        "winnow", name, str(benchmark.sha256)[:16], assets_dir=constants.HF_ASSETS_CACHE
    )
    path = folder / benchmark.source.rpartition("/")[2]
    if path.exists():
        return path
    advice = f"To use a copy of your own, put it in ${FOLDER_VARIABLE} as {name}{path.suffix}"
    if constants.HF_HUB_OFFLINE:
        raise InputError(f"{name} is not in the cache, and HF_HUB_OFFLINE is set. {advice}")
    log.info("downloading %s", benchmark.source)
    try:
        with urlopen(benchmark.source, timeout=_DOWNLOAD_SECONDS) as reply:
            content = reply.read()
    except (OSError, HTTPException) as error:
        raise InputError(f"cannot download {benchmark.source}: {error}. {advice}") from None
    if hashlib.sha256(content).hexdigest() != benchmark.sha256:
        raise InputError(f"{benchmark.source} is not the file that was published. {advice}")
    with replacing(path) as file:
        file.write(content)
    return path


def check_version(name: str, source: str, problems: Sequence[Problem]) -> None:
    """Refuse a whole copy of a benchmark that is not the version which its name stands for."""
    benchmark = BENCHMARKS.get(name)
    if not benchmark or not benchmark.fingerprint or len(problems) != benchmark.size:
        return
    if fingerprint(problems) != benchmark.fingerprint:
        raise InputError(
            f"{source} differs from {benchmark.title}, which is at {benchmark.source}. "
            "To evaluate on it under another name, use `winnow eval table --benchmark NAME=FILE`"
        )


def fingerprint(problems: Iterable[Problem]) -> str:
    """Of the texts and references, whatever their order and white space."""
    return digest(*sorted("".join(f"{one.text}|{one.reference}".split()) for one in problems))


def only_test_split(source: str) -> str:
    """Of a folder that holds both splits, such as MATH's own, the test split."""
    if hub.is_named(source):
        return source
    for folder in (place_of(source), place_of(source) / "MATH"):
        if any(folder.glob("train*")) and any(folder.glob("test*")):
            options = f"?{folder.options}" if isinstance(folder, Url) else ""
            return f"{glob.escape(str(folder))}/test*{options}"
    return source


def read_tests(source: str, config: DataConfig) -> list[Problem]:
    problems = list(read_problems(source, config))
    if any(problem.id.startswith("test/") for problem in problems):  # MATH's archive has both
        return [problem for problem in problems if not problem.id.startswith("train/")]
    return problems
