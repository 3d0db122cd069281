"""A user's model class, for `--model scripted_model.py:Model`."""

import os
import signal
import time
from pathlib import Path


class Model:
    """Words in a problem make its worker misbehave."""

    def __init__(self):
        if (flag := Path(os.environ.get("SCRIPTED_FLAGS", "")) / "die at the start").exists():
            flag.unlink()
            os.kill(os.getpid(), signal.SIGKILL)

    def generate(self, messages, *, seed):
        problem = messages[-1]["content"]
        if "always crash" in problem:
            os.kill(os.getpid(), signal.SIGKILL)
        for word, sign in ("crash once", signal.SIGKILL), ("stall once", signal.SIGSTOP):
            flag = Path(os.environ.get("SCRIPTED_FLAGS", "")) / word
            if word in problem and not flag.exists():
                flag.touch()
                os.kill(os.getpid(), sign)
        time.sleep(float(os.environ.get("SCRIPTED_SECONDS", 0)))
        if "<solution>" in problem:  # it is the judge
            return "Grade: [[7]]"
        if "<answer>" in problem:  # or the verifier
            return "Equivalent: [[yes]]"
        return f"With seed {seed}, it is \\boxed{{{seed % 3}}}."
