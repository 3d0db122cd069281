"""Keeping a mirror up to date, from threads of its own, so that no job waits for the store."""

import json
import logging
import os
import re
import time
from contextlib import ExitStack
from itertools import takewhile
from typing import IO

from winnow.atomic import replace_text, replacing
from winnow.errors import WinnowError
from winnow.store import files, manifest
from winnow.store.mirror.lease import Lease, repeating
from winnow.store.mirror.local import LocalCopy, Stamps
from winnow.store.mirror.snapshot import OWN, SNAPSHOTS, Snapshot, copy_piece
from winnow.urls import sizes_under

log = logging.getLogger(__name__)

PUSH_SECONDS = 10.0  # what the loss of a disk costs, beside the time of an upload
_LAST_TRIES = 3
_OPEN_FILES = 100

_PIECES = f"{OWN}/pieces"
_OF_A_WRITER = re.compile(rf"{OWN}/\w+/(\d+-[\w-]+)")  # its lease, or a snapshot
_SEGMENT = re.compile(r"(.+)/\.?\d{8,}\.(arrow|crc|parquet)")  # after its folder


class Uploader:
    def __init__(self, local: LocalCopy, lease: Lease, snapshot: Snapshot) -> None:
        self._local, self._mirror = local, local.mirror
        self._lease, self._snapshot = lease, snapshot
        self._uploaded, self._stamps = dict(snapshot.files), dict(local.stamps or {})
        self._in_use = snapshot.keys()  # by any snapshot that the mirror may now have
        self._written = {*self._in_use, *snapshot.files}  # the keys that are ours to delete
        self._commits, self._is_down = 0, False
        self._stop_pushing = repeating(self._push_or_warn, PUSH_SECONDS)

    def close(self) -> None:
        """Uploads what is left."""
        try:
            self._stop_pushing()
            self._push_last()
        except OSError as error:
            raise WinnowError(
                f"{self._mirror} is not up to date ({error}). All is safe in {self._local.folder}, "
                "and the same command uploads the rest"
            ) from None
        finally:
            files.stopped.pop(self._local.folder.resolve(), None)

    def push(self, *, tidy: bool = False) -> None:
        """`tidy` uploads again each file that is not one object under its own name."""
        self._lease.check()
        held = sizes_under(self._mirror)
        for name, pieces in list(self._uploaded.items()):
            lost = any(held.get(piece.key) != piece.size for piece in pieces)
            if lost or (tidy and [piece.key for piece in pieces] != [name]):
                del self._uploaded[name]
        while (stamps := self._upload_changes()) is None:
            pass
        has_lost_manifest = manifest.NAME in self._snapshot.files.keys() - stamps.keys()
        if has_lost_manifest or not self._local.link.exists():
            raise WinnowError(f"{self._local.folder} was deleted, so {self._mirror} stays as it is")
        if all(name.startswith(".") for name in stamps):  # the run is only being made
            return
        self._commit(stamps)
        folders = {name.rpartition("/")[0] for name in self._written | stamps.keys()}
        for key in (key for key in held if self._is_garbage(key, folders)):
            (self._mirror / key).unlink(missing_ok=True)

    def _upload_changes(self) -> Stamps | None:
        """The folder's files, if the mirror now has all of them as they were at one moment."""
        stamps = self._local.listing()
        changed = [n for n in stamps if n not in self._uploaded or stamps[n] != self._stamps.get(n)]
        changed.sort(key=lambda name: stamps[name][2])  # the oldest will not change again
        with ExitStack() as stack:
            try:
                paths = {name: self._local.folder / name for name in changed[:_OPEN_FILES]}
                opened = {name: stack.enter_context(paths[name].open("rb")) for name in paths}
            except FileNotFoundError:
                return None
            if _inodes(self._local.listing()) != _inodes(stamps):
                return None  # a file came or went, so the listing may be of no one moment
            for name, file in opened.items():
                self._upload(name, file, stamps[name][1])
                self._stamps[name] = stamps[name]
        return stamps if len(opened) == len(changed) else None

    def _upload(self, name: str, file: IO[bytes], size: int) -> None:
        earlier = self._uploaded.get(name, [])  # they stay for as long as the file matches them
        pieces = list(takewhile(lambda one: copy_piece(one.key, file, one.size) == one, earlier))
        start = sum(piece.size for piece in pieces)
        if not pieces or start < size:
            # The new piece takes in the small ones before it, so that a file has few.
            while pieces and pieces[-1].size <= size - start:
                start -= pieces.pop().size
            key = f"{_PIECES}/{os.urandom(8).hex()}" if pieces or name in self._in_use else name
            self._written.add(key)
            file.seek(start)
            with replacing(self._mirror / key) as out:
                pieces.append(copy_piece(key, file, size - start, out))
                self._lease.check()
        self._uploaded[name] = pieces

    def _commit(self, stamps: Stamps) -> None:
        local = self._local
        self._uploaded = {name: self._uploaded[name] for name in stamps}
        # Always once, so that a snapshot which the last writer had on its way cannot be the last.
        if self._uploaded != self._snapshot.files or local.sent or not self._commits:
            self._commits += 1
            version = f"{self._lease.name}-{self._commits:08d}"
            snapshot = Snapshot(self._snapshot.run, version, dict(self._uploaded))
            self._in_use |= snapshot.keys()
            local.save(self._snapshot, local.stamps, [*local.sent, version])
            replace_text(self._mirror / SNAPSHOTS / version, json.dumps(vars(snapshot)))
            self._lease.check()  # before any object is deleted that a successor may count on
            self._snapshot, self._in_use = snapshot, snapshot.keys()
        if local.sent or stamps != local.stamps:
            local.save(self._snapshot, stamps, [])

    def _is_garbage(self, key: str, folders: set[str]) -> bool:
        """A killed writer's segments too, but only in the run's own `folders`."""
        if key in self._in_use or key in self._uploaded:
            return False
        if own := _OF_A_WRITER.fullmatch(key):
            version = self._snapshot.version  # which starts with the name of its writer's lease
            return own[1] < version and not version.startswith(own[1])
        if segment := _SEGMENT.fullmatch(key):
            return segment[1] in folders
        return key.startswith(_PIECES) or key in self._written

    def _push_last(self) -> None:
        for tries_left in reversed(range(_LAST_TRIES)):
            try:
                self.push()
                # So that other tools can read it. The first frees the names that the second takes.
                self.push(tidy=True)
                self.push(tidy=True)
                return
            except OSError as error:
                if not tries_left:
                    raise
                log.warning("cannot update %s, and will try again: %s", self._mirror, error)
                time.sleep(PUSH_SECONDS)

    def _push_or_warn(self) -> None:
        try:
            self.push()
        except WinnowError as error:
            files.stopped[self._local.folder.resolve()] = error
        except OSError as error:
            if not self._is_down:
                log.warning("cannot update %s, and the job goes on: %s", self._mirror, error)
            self._is_down = True
        else:
            if self._is_down:
                log.info("%s is up to date again", self._mirror)
            self._is_down = False


def _inodes(stamps: Stamps) -> dict[str, int]:
    return {name: stamp[0] for name, stamp in stamps.items()}
