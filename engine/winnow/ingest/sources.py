"""A job's sources: what each is called, how its ids are told apart, and which flags it takes."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePath
from typing import Any

from winnow.config.base import declared, flag
from winnow.config.data import DataConfig
from winnow.data import Row, hub, source_identity
from winnow.data.columns import find
from winnow.data.problems import has_hash_id, problems_in
from winnow.data.sources import scan_rows
from winnow.errors import InputError
from winnow.records import Problem
from winnow.selection.overlap.instructions import SOURCE
from winnow.store.manifest import Identity
from winnow.urls import plain_name

_LABELLED = re.compile(r"([\w.-]+)=(.+)")
_SUFFIXES = re.compile(r"(\.[a-zA-Z]+\d?)+$")
_NAMES_A_FILE = re.compile(
    r"\A(hf|s3|gs|file):/|\.(jsonl?|ndjson|[ct]sv|parquet|arrow|xlsx|gz|zst|zip)\Z", re.I
)


@dataclass(frozen=True)
class ProblemFile:
    path: str
    fingerprint: str | None
    label: str | None  # its problems' `data_source`; a run's only source needs none
    prefix: str  # of its rows' ids, which may clash with those of other sources

    def entry(self) -> Identity:
        """For the manifest, from which a later job gives the source the same label and ids."""
        named = {"label": self.label, "prefix": self.prefix} if self.label else {}
        return {"name": plain_name(self.path), "fingerprint": self.fingerprint, **named}

    def labelled(self, problem: Problem) -> Problem:
        """A row that names its own source keeps it."""
        if self.label is None:
            return problem
        extra = {**problem.extra, SOURCE: problem.extra.get(SOURCE) or self.label}
        name = problem.id if has_hash_id(problem.id) else self.prefix + problem.id
        return Problem(name, problem.text, problem.reference, extra, problem.history)


def paths_in(source: object) -> list[str]:
    """The sources that a job was given. Empty if it was given the problems themselves."""
    items: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    if isinstance(source, str) or any(map(_is_path, items[:100])):
        if not all(isinstance(item, str | os.PathLike) for item in items):
            raise InputError("give either sources or problems, not a list of both")
        return [re.sub(r"\b((?:hf|s3|gs):/)/*", r"\1/", os.fspath(item)) for item in items]
    return []


def _is_path(item: object) -> bool:
    if isinstance(item, str):
        return bool(_NAMES_A_FILE.search(item)) and (" " not in item or os.path.exists(item))  # noqa: PTH110
    return isinstance(item, os.PathLike)


def problem_files(given: Sequence[str], earlier: Sequence[Identity]) -> list[ProblemFile]:
    """`earlier` are the run's sources so far. One that is given again keeps its ids."""
    labels, paths = zip(*map(_label_and_path, given), strict=True)
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"{repeated[0]} is given twice")
    fingerprints = [source_identity(path)["fingerprint"] for path in paths]
    known = {Path(entry["name"]).absolute(): entry for entry in earlier}
    places = {path: Path(plain_name(path)).absolute() for path in paths}
    gone = (entry for at, entry in known.items() if at not in places.values())
    moved = {entry["fingerprint"]: entry for entry in gone if entry["fingerprint"]}
    several = len(given) > 1 or any("label" in entry for entry in earlier)
    files = []
    for path, label, found, default in zip(
        paths, labels, fingerprints, _labels(paths), strict=True
    ):
        entry = known.get(places[path]) or moved.pop(found, {})
        label = label or entry.get("label") or (default if several else None)
        prefix = entry.get("prefix", "") if entry else f"{label}/" if several else ""
        files.append(ProblemFile(path, found, label, prefix))
    for label, count in Counter(file.label for file in files).items():
        if count > 1:
            raise InputError(f"two sources are called {label}: name each, as in NAME=SOURCE")
    return files


def _label_and_path(given: str) -> tuple[str | None, str]:
    named = None if Path(given).expanduser().exists() else _LABELLED.fullmatch(given)
    is_glob = named and "*" in given and Path(given.partition("/")[0]).exists()  # as in split=a/*
    return (named[1], named[2]) if named and not is_glob else (None, given)


def _labels(paths: Sequence[str]) -> list[str]:
    """Each source's shortest name that no other has: `test`, `gsm8k-test`, or `test.jsonl`."""
    choices = list(map(_names, paths))
    counts = Counter(name for names in choices for name in set(names))
    return [next((name for name in names if counts[name] == 1), names[0]) for names in choices]


def _names(path: str) -> list[str]:
    if hub.is_named(path):
        parts = re.split(r"[/:]", re.sub(r"^hf:/+(datasets/)?|@[\w.-]+", "", path))
        names = [*parts[1:2], "-".join(parts[1:]), "-".join(parts)]
    else:
        place = PurePath(os.path.abspath(re.split(r"[*?\[]", path)[0]))  # noqa: PTH100
        stem = _SUFFIXES.sub("", place.name) or place.name
        names = [stem, f"{place.parent.name}-{stem}", place.name]
    return [re.sub(r"[^\w.-]+", "-", name).strip("-") or "source" for name in names]


def read_several(files: Sequence[ProblemFile], config: DataConfig) -> Iterator[Problem]:
    """A column flag holds for the sources that have the column. It may list names with commas."""
    flags = {one.name: getattr(config, one.name) for one in declared(DataConfig)}
    flags = {name: value for name, value in flags.items() if value and name.endswith("_column")}
    unused = set(flags)
    for file in files:
        rows = scan_rows(file.path, config.encoding)
        head = []
        for row in rows:
            head.append(row)
            if isinstance(row, Row):
                break
        first = head[-1] if head and isinstance(head[-1], Row) else Row({}, file.path)
        own: dict[str, Any] = {name: _present(first, value) for name, value in flags.items()}
        unused -= {name for name, value in own.items() if value}
        problems = problems_in(chain(head, rows), file.path, replace(config, **own))
        yield from map(file.labelled, problems)
    if name := min(unused, default=None):
        raise InputError(f"no source has the column {flags[name]!r} for {flag(name)}")


def _present(row: Row, named: str | tuple[str, ...]) -> str | tuple[str, ...] | None:
    if isinstance(named, tuple):
        return tuple(name for one in named if isinstance(name := _present(row, one), str))
    names = [named, *map(str.strip, named.split(","))]
    return next((name for name in names if name.lower() == "none" or find(row, [name])), None)
