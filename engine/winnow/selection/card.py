"""A published folder's data card: what is in it, what made it, and who made its labels."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import Any

import pyarrow.compute as pc

from winnow import __version__
from winnow.config.base import flag
from winnow.config.export import PROBLEM_FORMATS, ExportConfig
from winnow.data.dataset import Dataset
from winnow.data.markup import markdown_table, markdown_text
from winnow.selection.exclusion import Match
from winnow.selection.exported import Exported
from winnow.selection.names import public_name
from winnow.selection.pool import Member, Pool

_ROWS = {
    "sft": "A row is a problem with one solution.",
    "dpo": "A row is a problem with a chosen and a rejected solution.",
    "best": "A row is a problem with its best solution.",
    "candidates": "A row is a candidate solution with its labels, whether kept or not.",
    "verl": "A row is a prompt, in verl's format.",
    "prompts": "A row is a prompt with its reference answer.",
    "pass-rates": "A row is a problem, with how often it was solved.",
    "critic": "A row is a solution with its grade.",
}
_DECIDERS = {
    "rules": "a program, which compared the final answer with the reference",
    "majority": "a program, against the answer of most samples, since there was no reference",
    "model": "a model",
    "user": "the publisher, who overrode the checker",
}
_NOT_FILTERS = {
    *("format", "trainer", "student", "trust_remote_code", "carry", "encoding"),
    *("shard_size", "license", "push_to_hub", "public"),
    *("exclude", "exclude_threshold"),  # the test sets have a section of their own
}
_ALWAYS_SHOWN = ("temperature", "max_tokens")
_TEXTS = {"prompt", "system", "stop", "require", "reject", "chat_template"}  # never paths
_NOT_SHOWN = {"model", "extra_body"}  # a request's further fields may be private


def data_card(pool: Pool, config: ExportConfig, done: Exported, dataset: Dataset) -> str:
    """As Markdown. A local file or model goes by its last name, so that no path is published."""
    name = config.push_to_hub or dataset.path.resolve().name
    sections = {
        "Models and settings": _models(pool, done),
        "Sources": _sources(pool),
        "Filters": _filters(config, done),
        "Test sets": _test_sets(pool, config, done),
        "Counts": _counts(config, done),
        "Labels": _labels(pool, config, done),
    }
    parts = [
        f"# {markdown_text(name)}",
        f"{done.rows:,} rows from {done.problems:,} problems. {_ROWS[config.format]} "
        f"Made with winnow {__version__}.",
        f"    datasets.load_dataset({json.dumps(name, ensure_ascii=False)})",
        f"The columns are {markdown_text(', '.join(dataset.columns))}.",
    ]
    if done.max_length:
        parts.append(markdown_text(done.about_student()))
    for title, paragraphs in sections.items():
        parts += [f"## {title}", *paragraphs]
    return "\n\n".join(parts) + "\n"


def _models(pool: Pool, done: Exported) -> Iterator[str]:
    if done.models:
        rows = [(model, f"{count:,}") for model, count in done.models.most_common()]
        yield markdown_table(["model", "kept solutions"], rows)
    settings = [_settings(pool, member) for member in pool.members]
    names = dict.fromkeys(name for one in settings for name in one)
    rows_of = [[name, *(_shown(one.get(name)) for one in settings)] for name in names]
    yield markdown_table(["run", *(member.name for member in pool.members)], rows_of)


def _settings(pool: Pool, member: Member) -> dict[str, Any]:
    manifest = member.run.manifest
    if manifest.sampling is None:
        return {"sampling": "imported, with settings that are not known"}
    model = {"model": pool.model_name(manifest.model or "unknown")}
    model |= {"fingerprint": manifest.sampling.get("model", {}).get("fingerprint")}
    given = {name: value for name, value in manifest.sampling.items() if name not in _NOT_SHOWN}
    given |= {name: "default" for name in _ALWAYS_SHOWN if given.get(name) is None}
    rule = {name: v for name, v in manifest.job.items() if name == "n" or "until" in name}
    budget = {"token_budget": manifest.job.get("token_budget")}
    values = model | rule | budget | _public("sampling", given)
    return {n: v for n, v in values.items() if v is not False and v not in (None, [], {})}


def _sources(pool: Pool) -> Iterator[str]:
    rows = []
    for member in pool.members:
        manifest = member.run.manifest
        latest = {source["name"]: source["fingerprint"] for source in manifest.sources}
        run = member.name, f"{len(member.run.index.problem_ids):,}", len(manifest.dropped)
        sources = latest or {"rows given in Python": None}
        rows += [(*run, public_name(name), hashed or "") for name, hashed in sources.items()]
    yield markdown_table(["run", "problems in the run", "dropped", "source", "fingerprint"], rows)


def _filters(config: ExportConfig, done: Exported) -> Iterator[str]:
    if config.format in ("sft", "dpo", "best", "candidates"):
        bar = "" if done.min_score is None else f" Its score is {done.min_score:g} or more."
        yield f"A kept solution is whole, and is correct where its problem is graded.{bar}"
    changed = {n: value for n, value in config.changed().items() if n not in _NOT_FILTERS}
    if changed := _public("filters", changed):
        yield markdown_table(["flag", "value"], [(flag(n), _shown(v)) for n, v in changed.items()])


def _test_sets(pool: Pool, config: ExportConfig, done: Exported) -> Iterator[str]:
    if done.test_sets:
        yield "Every problem was checked against these test sets."
        rows = [
            (one["title"], f"{one['problems']:,}", one["fingerprint"], one["threshold"])
            for one in done.test_sets
        ]
        yield markdown_table(["test set", "problems", "fingerprint", "threshold"], rows)
    else:
        yield "This export was not checked against any test set."
    # A job lists what it never sampled, and the export what its runs hold.
    listed = [Match(**one) for member in pool.members for one in member.run.manifest.excluded]
    matches = dict.fromkeys(map(astuple, [*done.matches, *listed]))
    held = {astuple(one) for one in done.matches}
    left_out = [one for one in matches if one[0] not in done.matched_ids_written]
    header = ["problem", "test set", "its problem", "overlap"]
    if left_out:
        yield f"Problems left out, as they overlap a test set: {len(left_out):,}."
        yield markdown_table(header, left_out)
    if shared := [one for one in matches if one in held and one[0] in done.matched_ids_written]:
        if config.format == "candidates":
            yield "These problems overlap a test set. The rows hold their candidates, as not kept."
        else:
            yield "These overlap a test set, and are in no row. Other problems have the same ids."
        yield markdown_table(header, shared)
    if done.test_sets and not (left_out or shared):
        yield "No problem overlaps them."


def _counts(config: ExportConfig, done: Exported) -> Iterator[str]:
    kept = "of the problems here" if config.format in PROBLEM_FORMATS else "kept"
    rows = [(kept, done.kept), *done.left_out.most_common(), ("in all", done.candidates)]
    yield markdown_table(["candidates", "count"], [(what, f"{count:,}") for what, count in rows])


def _labels(pool: Pool, config: ExportConfig, done: Exported) -> Iterator[str]:
    manifests = [member.run.manifest for member in pool.members]
    checkers = [manifest.checker for manifest in manifests]
    models = [name for manifest in manifests for name in manifest.verifiers]
    models += [
        name
        for manifest in manifests
        for name, about in manifest.judges.items()
        if about.get("rubric") == "equivalence"
    ]
    names: dict[str, Sequence[str | None]] = {"model": models, "user": []}
    names |= dict.fromkeys(["rules", "majority"], checkers)
    rows = [
        (
            _DECIDERS[who],
            ", ".join(dict.fromkeys(public_name(n) for n in names[who] if n)),
            f"{count:,}",
        )
        for who, count in done.decided_by.most_common()
    ]
    if rows:
        yield markdown_table(["verdicts by", "name", "of the kept candidates"], rows)
    deciders = (member.marked[0]["decided_by"] for member in pool.members)
    if overridden := sum(len(one.filter(pc.equal(one, "user"))) for one in deciders):
        yield f"Verdicts that the publisher gave, on candidates kept or left out: {overridden:,}."
    yield "The references are those of the sources. Only final answers were checked against them."
    if config.format == "critic":
        yield f"The grades are from {markdown_text(', '.join(map(public_name, done.graded_by)))}."
    elif config.format not in PROBLEM_FORMATS and (first := pool.members[0]).scorer:
        yield _scores(first.scorer, first.run.manifest.scorers)


def _scores(name: str, scorers: Mapping[str, Mapping[str, Any]]) -> str:
    if scorers.get(name, {}).get("readout") == "imported":
        return "The scores came with the candidates. Who made them is not known."
    return f"The scores are model-made, by {markdown_text(public_name(name))}."


def _public(name: str, value: Any) -> Any:
    """A setting's value, with each local path in it cut down to its last part."""
    if name in _TEXTS:
        return value
    if isinstance(value, dict):
        return {n: _public(n, one) for n, one in value.items() if not n.endswith("url")}
    if isinstance(value, list | tuple):
        return [_public(name, one) for one in value]
    return public_name(value) if isinstance(value, str) and "\n" not in value else value


def _shown(value: Any) -> str:
    if value is None:
        return ""
    plain = isinstance(value, str) and value == " ".join(value.split())
    return value if plain else json.dumps(value, ensure_ascii=False)
