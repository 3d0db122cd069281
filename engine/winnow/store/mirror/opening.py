"""From what a command was given to the folder that it works in."""

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from winnow.errors import InputError, WinnowError
from winnow.records import digest
from winnow.remembered import cache_folder
from winnow.store import files, manifest
from winnow.store.files import SYNC
from winnow.store.mirror.lease import Lease, has_writer, repeating
from winnow.store.mirror.local import LocalCopy, linked_mirror
from winnow.store.mirror.snapshot import OWN, SNAPSHOTS, Piece, Snapshot
from winnow.store.mirror.uploading import PUSH_SECONDS, Uploader
from winnow.urls import Named, Place, Url, place_of, sizes_under

log = logging.getLogger(__name__)


def readable(run: Named) -> Path:
    """The run's own folder, or an up-to-date copy if it is a mirror or lies at a URL."""
    found = _fetched(place := place_of(run)) or place
    if isinstance(found, Url):
        raise InputError(f"{found} is not a run: it has no {manifest.NAME}")
    return found


@contextmanager
def following(run: Named) -> Iterator[Path]:
    """As `readable`, and a copy stays up to date until the block ends."""

    def refresh() -> None:
        with suppress(OSError, WinnowError):  # the last copy is still good to read
            readable(run)

    folder, stop = readable(run), repeating(refresh, PUSH_SECONDS)
    try:
        yield folder
    finally:
        stop()


@contextmanager
def writable(out: Named, mirror: Named | None = None, *, dry_run: bool = False) -> Iterator[Path]:
    """The folder to write in. Its mirror is fetched first, and follows it until the block ends.

    That is `mirror`, or `out` itself if it is a URL, or else the one that the folder last had.
    """
    if mirror == "":  # as from a shell variable that is not set
        raise InputError("--mirror is empty: give a URL, or leave the flag out")
    place = place_of(out)
    if isinstance(place, Url) or _is_mirror(place):
        if mirror:
            raise InputError(f"{place} is a mirror itself: with --mirror, name a local folder")
        folder, mirror = _copy_of(place), place
    else:
        folder = place
    target = place_of(mirror) if mirror else None
    if dry_run:
        is_here = target is not place and manifest.is_run(folder)
        yield folder if is_here or not target else _fetched(target) or folder
    elif target := target or _earlier_mirror(folder):
        with _mirroring(folder, target, is_copy=target is place):
            yield folder
    else:
        yield folder


@contextmanager
def labelling(
    source: str, out: Named | None, mirror: Named | None = None, *, dry_run: bool = False
) -> Iterator[tuple[str, Path | None]]:
    """The local names for a command that labels a run in place, or a source's rows in `out`."""
    is_run = holds_run(source)
    if not (out or mirror or is_run):
        yield source, None
        return
    with writable(out or source, mirror, dry_run=dry_run) as folder:
        if out:
            yield str(readable(source)) if is_run else source, folder
        else:
            yield str(folder), None


def holds_run(source: str) -> bool:
    if source.startswith("hf:/"):
        return False
    return (place_of(source) / manifest.NAME).is_file() or _is_mirror(place_of(source))


def _fetched(place: Place) -> Path | None:
    """None unless the place is a mirror, or a run that another tool has uploaded."""
    if not (_is_mirror(place) or (isinstance(place, Url) and (place / manifest.NAME).is_file())):
        return None
    with _catching_up(folder := _copy_of(place)):
        if not files.is_locked(folder / SYNC):  # else a command here writes the mirror from it
            if not (snapshot := Snapshot.load(place)).version:
                whole = {name: [Piece(name, n, None)] for name, n in sizes_under(place).items()}
                snapshot = Snapshot("uploaded", str(time.time_ns()), whole)
            LocalCopy(folder, place).catch_up(snapshot)
            files.note_writer_elsewhere(folder, has_writer(place))
    return folder


def _earlier_mirror(folder: Path) -> Place | None:
    """Work on a local folder must not depend on a store that this command did not name."""
    mirror, why = linked_mirror(folder), "it is gone"
    try:
        if mirror is None or _is_mirror(mirror):
            return mirror
    except OSError as error:
        why = str(error)
    log.warning("this command does not update the mirror %s: %s", mirror, why)
    return None


@contextmanager
def _mirroring(folder: Path, mirror: Place, *, is_copy: bool) -> Iterator[None]:
    _check_pair(LocalCopy(folder, mirror), is_copy)
    log.info("%s is mirrored at %s", folder, mirror)
    with ExitStack() as stack:
        with _catching_up(folder):
            stack.enter_context(files.lock(folder, SYNC))
            files.note_writer_elsewhere(folder, False)
            lease = stack.enter_context(closing(Lease(mirror)))
            local, snapshot = LocalCopy(folder, mirror), Snapshot.load(mirror)
            if snapshot.version or is_copy:  # to delete a run at a URL is to start it afresh
                snapshot = local.catch_up(snapshot)
                local.save(local.shared, local.stamps, local.sent)
            else:
                local.save(snapshot, {}, [])
        uploader = Uploader(local, lease, snapshot)
        try:
            yield
        except BaseException as error:
            try:
                uploader.close()
            except WinnowError as failure:  # the command's own error matters more
                if str(failure) != str(error):
                    log.warning("%s", failure)
            raise
        uploader.close()


def _check_pair(local: LocalCopy, is_copy: bool) -> None:
    folder, mirror = local.folder.resolve(), local.mirror.resolve()
    if folder in (mirror, *mirror.parents) or mirror in folder.parents:
        raise InputError(f"{folder} and its mirror {mirror} must not be inside one another")
    if mirror.is_file() or (sizes_under(mirror) and not sizes_under(mirror / OWN)):
        raise InputError(f"{mirror} holds other files and is not a mirror: name a new place")
    if is_copy:
        return
    if not local.shared.version:
        manifest.check_place(local.folder)
    snapshot = Snapshot.load(mirror)
    if snapshot.version and snapshot.run != local.shared.run and not local.is_empty():
        raise InputError(
            f"{mirror} holds another run than {local.folder}: name a new mirror, or go on with "
            "that run in an empty --out"
        )


def _is_mirror(place: Place) -> bool:
    return bool(sizes_under(place / SNAPSHOTS))


def _copy_of(mirror: Place) -> Path:
    """It ends as the mirror's path does, since a run goes by its folder's name."""
    place = mirror.resolve()
    return cache_folder("mirrors") / digest(place.as_uri()) / place.parent.name / place.name


def _catching_up(folder: Path) -> BaseFileLock:
    (folder / SYNC).mkdir(parents=True, exist_ok=True)
    return FileLock(folder / SYNC / "fetching")
