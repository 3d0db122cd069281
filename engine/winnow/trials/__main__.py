"""Runs each trial whose result is not known. Says on stdout as each starts, and how it ends."""

import json
import os
import sys
from itertools import chain
from typing import Any

import torch
from triton.runtime.errors import OutOfResources

from winnow.model.selftest import Result, Subject
from winnow.trials import ops, whole
from winnow.trials.base import Setting
from winnow_kernels.switches import turn_off


@torch.inference_mode()
def main(subject: Subject, known: dict[str, Result]) -> None:
    events = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints must not pass for an event

    def tell(**event: Any) -> None:
        print(json.dumps(event), file=events, flush=True)

    turn_off(name for name, result in known.items() if result.verdict != "passed")
    setting = Setting.of(subject)
    for name, trial in chain(ops.trials(setting), whole.trials(setting)):
        if name in known:
            continue
        tell(running=name)
        try:
            result = trial()
        except OutOfResources:
            result = Result("unfit", "this GPU has too little shared memory")
        except torch.OutOfMemoryError:
            result = Result("unknown", "the GPU had no memory to test it")
        except Exception as error:  # the GPU's context may be lost, so a new process goes on
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            tell(trial=name, result=Result("failed", f"it raised {cause}"), running=name)
            os._exit(0)
        tell(trial=name, result=result)
        if result.verdict != "passed":
            turn_off([name])


if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    main(Subject(**order["subject"]), {name: Result(*one) for name, one in order["known"].items()})
