"""Starting the training processes: this one, one other, or several through accelerate."""

import json
import os
import pickle
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from winnow.config.files import read_settings_file
from winnow.config.training import LaunchConfig
from winnow.errors import InputError, WinnowError
from winnow.training.plan import FAULT, FitJob

_MICRO_BATCH_SIZE, _MICRO_BATCH_TOKENS = 4, 16384
_WORKER = "winnow.training.fit"


def check_setup() -> None:
    if missing := [name for name in ("trl", "peft", "accelerate") if not find_spec(name)]:
        raise InputError(f"training needs {', '.join(missing)}: pip install 'winnow[train]'")
    if "LOCAL_RANK" in os.environ:
        raise InputError("winnow starts accelerate itself: run it alone, with --accelerate-config")


def count_processes(config: LaunchConfig) -> int:
    stated = None
    if config.accelerate_config:
        values = read_settings_file(Path(config.accelerate_config))
        stated = values.get("num_processes")
        if values.get("num_machines", 1) != 1:
            raise InputError(f"{config.accelerate_config}: winnow trains on one machine")
    gpus = _count_gpus()
    count = config.num_processes or (stated if isinstance(stated, int) else 0) or gpus or 1
    if 0 < gpus < count:
        raise InputError(f"{count} training processes need as many GPUs, and there are {gpus}")
    return count


def split_batch(
    batch_size: int, processes: int, config: LaunchConfig, longest: int = 0
) -> tuple[int, int]:
    """The micro-batch size, and how many of those a process adds up in a step."""
    share, rest = divmod(batch_size, processes)
    if rest:
        raise InputError(f"--batch-size {batch_size} does not divide among {processes} processes")
    fitting = min(_MICRO_BATCH_SIZE, max(1, _MICRO_BATCH_TOKENS // (longest or 1)))
    most = min(share, config.micro_batch_size or fitting)
    micro = next(size for size in range(most, 0, -1) if share % size == 0)
    return micro, share // micro


def launch(plan: FitJob, *, in_process: bool) -> None:
    """Train to the end. Another process gives all its GPU memory back when it ends."""
    work, config, processes = plan.work, plan.launch, count_processes(plan.launch)
    alone = processes == 1 and not config.accelerate_config
    if alone and in_process and _count_gpus() <= 1:
        from winnow.training.fit import fit

        fit(plan)
        return
    (work / FAULT).unlink(missing_ok=True)
    (work / "plan.pickle").write_bytes(pickle.dumps(plan))
    starter = ["-m"] if alone else _accelerate(work, config, processes)
    command = [sys.executable, *starter, _WORKER, str(work / "plan.pickle")]
    # The workers end when their stdin closes, so none outlives a killed driver.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=2, env=_environment(alone)
    ) as child:
        code = child.wait()
    if (work / FAULT).exists():
        raise WinnowError((work / FAULT).read_text())
    if code:
        raise WinnowError(f"training stopped with exit code {code}; the same command resumes it")


def _accelerate(work: Path, config: LaunchConfig, processes: int) -> list[str]:
    settings = Path(config.accelerate_config or work / "accelerate.json").expanduser()
    if not config.accelerate_config:  # or accelerate would take the one in the user's home
        values = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU"}
        settings.write_text(json.dumps(values))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    return [
        *("-m", "accelerate.commands.launch", "--quiet", "--config_file", str(settings)),
        *("--num_processes", str(processes), "--main_process_ip", "127.0.0.1"),
        *("--main_process_port", str(port), "--module"),
    ]


def _environment(alone: bool) -> dict[str, str]:
    loopback = "lo" if sys.platform == "linux" else "lo0"
    defaults = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    environment = {**defaults, **os.environ, "HF_HUB_DISABLE_TELEMETRY": "1"}
    if alone and _count_gpus() > 1:  # TRL refuses one process that sees several GPUs
        visible = environment.get("CUDA_VISIBLE_DEVICES", "0")
        environment["CUDA_VISIBLE_DEVICES"] = visible.partition(",")[0]
    return environment


def _count_gpus() -> int:
    import torch

    return torch.cuda.device_count()
