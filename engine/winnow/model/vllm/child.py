"""What each of vLLM's processes runs first, in place of the user's main script."""

import os

from winnow.model.vllm.log import PATH_VARIABLE

if __name__ == "__mp_main__":  # multiprocessing's name for the main module of a spawned process
    descriptor = os.open(os.environ[PATH_VARIABLE], os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
