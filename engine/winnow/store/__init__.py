"""The run folder: `RunWriter` appends to it, and `Run` reads it, also while it is written."""

from winnow.store.manifest import Manifest, is_run
from winnow.store.run import Run
from winnow.store.status import Status
from winnow.store.writer import RunWriter

__all__ = ["Manifest", "Run", "RunWriter", "Status", "is_run"]
