"""A folder's copy in an object store, from which another machine can read it or go on with it.

The mirror knows nothing of tables. It holds the folder as a kill at one moment would have left it,
and the store already makes that a valid run.
"""

from winnow.store.mirror.opening import following, holds_run, labelling, readable, writable

__all__ = ["following", "holds_run", "labelling", "readable", "writable"]
