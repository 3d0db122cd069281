"""What each of vLLM's processes runs first, in place of the user's main script."""

import os
import threading
import time

from winnow.model.vllm.log import PATH_VARIABLE

_POLL_SECONDS = 1.0


def _end_with(parent: int) -> None:
    """An engine whose job was killed would keep its GPU's memory from the job that resumes it."""
    while os.getppid() == parent:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


if __name__ == "__mp_main__":  # multiprocessing's name for the main module of a spawned process
    descriptor = os.open(os.environ[PATH_VARIABLE], os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    threading.Thread(target=_end_with, args=[os.getppid()], daemon=True).start()
