"""Joining runs, such as the shards of a job array."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from winnow.collecting import collecting_seldom
from winnow.errors import InputError
from winnow.ingest.equal_answers import extend_verdicts
from winnow.ingest.intake import note_source
from winnow.phrases import listed
from winnow.remote.ledger import ledger_path, read_spend
from winnow.reports.summary import Summary, summarise
from winnow.selection.exclusion import copy_test_sets
from winnow.store import Manifest, Run, RunWriter, Status
from winnow.store.manifest import differences
from winnow.store.status import unfinished_note, unfinished_sources
from winnow.store.union import Differences, Union

log = logging.getLogger(__name__)

# The keys of a job that name a maker, as shown.
_ROLES = {"scorer": "critic", "judge": "judge", "verifier": "verifier"}


@collecting_seldom()
def merge(sources: Sequence[str | Path], out: str | Path) -> Summary:
    """Add to `out` what it lacks of each source. Of two corrections, the later stands."""
    paths = [Path(source) for source in sources]
    manifests = [Manifest.load(path) for path in paths]
    for path, manifest in zip(paths, manifests, strict=True):
        if path.resolve() == Path(out).resolve():
            raise InputError(f"{path} is both a source and --out")
        _check_alike(paths[0], manifests[0], path, manifest)
    with RunWriter(out) as writer:
        held = writer.manifest
        if len(writer.read().view("problems")):
            _check_alike(Path(out), held, paths[0], manifests[0])
        else:
            held.sampling, held.checker = manifests[0].sampling, manifests[0].checker
            held.job, held.notes = dict(manifests[0].job), manifests[0].notes
            held.columns, held.plans = manifests[0].columns, manifests[0].plans
        # Before the rows are read, since a source's job may end in between.
        statuses = {path: status for path in paths if (status := Status.load(path))}
        unfinished = [p for p, one in statuses.items() if one.state in ("running", "interrupted")]
        partial = [path.resolve().name for path in unfinished]
        writer.save_unfinished([*unfinished_sources(writer.path), *partial])
        whole = [name for path in paths if (name := path.resolve().name) not in partial]
        with writer.bringing_in(whole):
            _drop_as_sources_do(writer, manifests)
            union = Union(writer)
            for path in paths:
                _add(writer, union, Run(path))
            _add_spending(writer.path, paths)
            del union  # its index of the run, before the summary makes another
            extend_verdicts(writer)
            summary = summarise(writer.read())
            writer.save_status(_status(summary, statuses.values()))
        for path in unfinished:
            state = statuses[path].state
            log.warning("%s is not finished (%s): merge it again when it is", path, state)
        if not unfinished and (note := unfinished_note(writer.path)):
            log.warning("%s is not finished: %s", writer.path, note)
        summary.complete &= not unfinished_sources(writer.path)
    return summary


def _status(summary: Summary, sources: Iterable[Status]) -> Status:
    done = min(sum(status.problems_done for status in sources), summary.problems)
    merged = Status("complete" if summary.complete else "incomplete", summary.problems, done)
    merged.done["sample"] = merged.planned = summary.candidates
    merged.failures = sum(summary.failures.values())
    return merged


def _check_alike(one: Path, first: Manifest, other: Path, second: Manifest) -> None:
    def rule(manifest: Manifest) -> dict[str, object]:
        """The job, with its models by what they are and not by their names."""
        makers, found = manifest.scorers | manifest.judges | manifest.verifiers, dict(manifest.job)
        for role, title in _ROLES.items():
            about = makers.get(found.pop(role, None) or "", {})
            found |= {f"{title} {key}": value for key, value in about.items() if key != "model"}
            model = about.get("model", {})
            found[title] = model.get("fingerprint") or model.get("name")
        return found | {"checker": manifest.checker}

    changed = differences(first.sampling or {}, second.sampling or {})
    if changed := changed + differences(rule(first), rule(second)):
        raise InputError(
            f"{other} was made with different settings from {one}:\n  " + "\n  ".join(changed)
        )


def _drop_as_sources_do(writer: RunWriter, sources: Sequence[Manifest]) -> None:
    """A problem is dropped or not as the run that did either last has it."""
    held = writer.manifest
    dropped, times = dict.fromkeys(held.dropped, True), dict(held.dropped_at)
    for source in sources:
        theirs = dict.fromkeys(source.dropped_at, False) | dict.fromkeys(source.dropped, True)
        for name, is_dropped in theirs.items():
            if source.dropped_at.get(name, 0) > times.get(name, 0):
                dropped[name], times[name] = is_dropped, source.dropped_at[name]
            elif name not in times and is_dropped:  # by a release that kept no times
                dropped[name] = True
        held.aliases |= source.aliases
        known = {match["problem_id"] for match in held.excluded}
        held.excluded += [match for match in source.excluded if match["problem_id"] not in known]
    writer.set_dropped([name for name, is_dropped in dropped.items() if is_dropped], times)


def _add(writer: RunWriter, union: Union, run: Run) -> None:
    held, theirs = writer.manifest, run.manifest
    names = {n: writer.register("scorers", n, about) for n, about in theirs.scorers.items()}
    names |= {n: writer.register("judges", n, about) for n, about in theirs.judges.items()}
    names |= {n: writer.register("verifiers", n, about) for n, about in theirs.verifiers.items()}
    held.job |= {role: names[theirs.job[role]] for role in _ROLES if theirs.job.get(role)}
    for source in theirs.sources:
        note_source(writer, source)
    copy_test_sets(run, writer)
    held.sessions += [session for session in theirs.sessions if session not in held.sessions]
    writer.save_manifest()
    _tell(union.add(run, names), run.path, writer.path)


def _add_spending(out: Path, sources: Sequence[Path]) -> None:
    """Each line of a ledger has a name of its own, so equal lines are the same entry."""
    held: dict[Path, set[int]] = {}
    for source in sources:
        for name in read_spend(source):
            (path := ledger_path(out, name)).parent.mkdir(exist_ok=True)
            with path.open("ab+") as ours, ledger_path(source, name).open("rb") as theirs:
                if path not in held:
                    ours.seek(0)
                    held[path] = {hash(line.strip()) for line in ours}
                for line in filter(None, map(bytes.strip, theirs)):
                    if hash(line) not in held[path]:
                        held[path].add(hash(line))
                        ours.write(b"\n" + line)


def _tell(found: Differences, source: Path, out: Path) -> None:
    if found.moved:
        log.warning(
            "%s: %d samples differ from those that %s has at the same problem and index. Both are "
            "kept, and these take new indices",
            *(source, found.moved, out),
        )
    for run, corrections in (source, found.taken), (out, found.outdated):
        for what, ids in corrections.items():
            log.info(
                "%s has the later correction of the %s, so that one is used. Problems: %s",
                *(run, what, listed(sorted(ids))),
            )
    for what, ids in found.unordered.items():
        log.warning(
            "%s and %s differ in the %s. It is not known which is newer, so the value in %s is "
            "kept. Problems: %s",
            *(source, out, what, out, listed(sorted(ids))),
        )
    if found.unchecked:
        log.warning(
            "%s: %d samples were checked against a value that %s does not have. "
            "`winnow score %s` checks them again",
            *(source, found.unchecked, out, out),
        )
