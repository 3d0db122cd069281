"""What to tune next: how busy the GPU was, and where its time went."""

import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import mean

_KERNELS = 8
_NAME_LENGTH = 80


@contextmanager
def busy_share() -> Iterator[dict]:
    """Fills the dictionary as the block ends. It sees every process, and slows none."""
    found: dict = {"GPU busy": None}
    if not shutil.which("nvidia-smi"):
        yield found
        return
    query = ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "-lms", "100"]
    watch = subprocess.Popen(["nvidia-smi", "--id=0", *query], stdout=subprocess.PIPE, text=True)
    try:
        yield found
    finally:
        watch.terminate()
        if readings := [int(word) for word in watch.communicate()[0].split() if word.isdigit()]:
            found["GPU busy"] = f"{mean(readings):.0f}%"


def costliest_kernels(work: Callable[[], object]) -> dict:
    """Each kernel's share of the GPU's time in `work`; on a CPU, each torch op's.

    The profiler slows what it watches, so `work` must not be the run that is timed.
    """
    import torch
    from torch.profiler import ProfilerActivity, profile

    on_gpu = torch.cuda.is_available()
    with profile(activities=[ProfilerActivity.CUDA if on_gpu else ProfilerActivity.CPU]) as trace:
        work()
        if on_gpu:
            torch.cuda.synchronize()
    times = {
        event.key: event.self_device_time_total if on_gpu else event.self_cpu_time_total
        for event in trace.key_averages()
    }
    total, costliest = sum(times.values()), sorted(times, key=times.get, reverse=True)[:_KERNELS]
    shares = [f"{times[name] / total:.0%} {name[:_NAME_LENGTH]}" for name in costliest if total]
    return {"costliest kernels": shares}
