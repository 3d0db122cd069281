"""Starting the fork server inside bubblewrap, with sight of Python and of nothing else."""

import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from winnow.errors import WinnowError
from winnow.tools.sandbox.inside.confine import MACHINES
from winnow.tools.sandbox.inside.protocol import NOBODY, SCRATCH

_INSIDE = Path(__file__).parent / "inside"
_LIBRARIES = ("sympy", "numpy", "scipy", "mpmath")
# Not all of /usr: a container often keeps the user's project in /usr/src.
_SYSTEM = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib"),
    *("/bin", "/lib", "/lib64", "/etc/ld.so.cache"),
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_LINKS_TO_SCRATCH = ("/tmp", "/dev/shm")
# The fork server's, within its own user namespace. An interpreter gives them up.
_CAPABILITIES = ("CAP_SYS_ADMIN", "CAP_SETUID", "CAP_SETGID", "CAP_KILL")

_OTHER_WAYS = "Or use --sandbox-url. --unsafe-no-sandbox runs the model's code with no isolation"


def refusal(why: str) -> WinnowError:
    return WinnowError(
        f"the sandbox cannot start ({why}). It needs Linux 5.14 or later, bubblewrap (apt install "
        "bubblewrap, or conda install -c conda-forge bubblewrap) and user namespaces (Ubuntu: "
        "sysctl kernel.apparmor_restrict_unprivileged_userns=0; Docker: --security-opt "
        f"seccomp=unconfined --security-opt apparmor=unconfined). {_OTHER_WAYS}"
    )


def find_bubblewrap() -> str:
    if sys.platform != "linux" or platform.machine() not in MACHINES:
        raise refusal(f"this is {platform.system()} on {platform.machine()}")
    beside_python = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    if (path := shutil.which("bwrap", path=beside_python)) is None:
        raise refusal("bwrap is not installed")
    return path


def launch(control: int, errors: int, memory: int, *, isolated: bool) -> "subprocess.Popen[bytes]":
    """`control` is the server's end of its socket. It ends with the thread that calls this."""
    python = Path(sys.executable).resolve()
    seen = _seen_inside if isolated else Path
    server = [str(seen(python)), "-s", "-B", "-m", _INSIDE.name]
    server += map(str, (control, +isolated, memory))
    options: dict[str, Any] = {
        "stdin": subprocess.DEVNULL,
        "stdout": errors,
        "stderr": errors,
        "env": _environment(seen(python), map(seen, _import_path())),
        "start_new_session": True,
    }
    if not isolated:
        return subprocess.Popen(server, cwd=_INSIDE.parent, pass_fds=[control], **options)
    command = [find_bubblewrap(), *_walls(python)]
    if not _can_become_nobody():
        return subprocess.Popen([*command, *server], pass_fds=[control], **options)
    return _launch_as_root(command, server, control, options)


def _launch_as_root(
    command: list[str], server: list[str], control: int, options: dict[str, Any]
) -> "subprocess.Popen[bytes]":
    """Bubblewrap would map one user into the sandbox. It waits while two are mapped here."""
    (info, info_end), (gate_end, gate) = os.pipe(), os.pipe()
    command += ["--info-fd", str(info_end), "--userns-block-fd", str(gate_end), *server]
    process = subprocess.Popen(command, pass_fds=[control, info_end, gate_end], **options)
    os.close(info_end)
    os.close(gate_end)
    with os.fdopen(info, "rb") as told, os.fdopen(gate, "wb"):
        if facts := told.read():  # else it has failed, and has said why
            folder = Path(f"/proc/{json.loads(facts)['child-pid']}")
            try:
                (folder / "uid_map").write_text(f"0 0 1\n{NOBODY} {NOBODY} 1\n")
                (folder / "gid_map").write_text(f"0 {os.getegid()} 1\n{NOBODY} {NOBODY} 1\n")
            except OSError as error:
                process.kill()
                process.wait()
                raise refusal(f"root may not become another user: {error.strerror}") from None
    return process


def _can_become_nobody() -> bool:
    """False for the root of a container that has one user: the kernel does not take it for root."""
    ranges = (
        map(int, line.split()) for line in Path("/proc/self/uid_map").read_text().splitlines()
    )
    return os.geteuid() == 0 and any(first <= NOBODY < first + count for first, _, count in ranges)


def _walls(python: Path) -> Iterator[str]:
    yield from ("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc")
    yield from ("--unshare-uts", "--hostname", "sandbox", "--die-with-parent", "--new-session")
    yield from ("--uid", "0", "--gid", "0", "--cap-drop", "ALL")
    for name in _CAPABILITIES:
        yield from ("--cap-add", name)
    base = Path(sys.base_prefix).resolve()
    own = [base / "lib", base / sys.platlibdir, python, *_import_path()]
    for path in dict.fromkeys([*map(Path, _SYSTEM), *own]):
        seen = _seen_inside(path)
        yield from ("--dir", str(seen.parent), "--ro-bind-try", str(path), str(seen))
    for device in _DEVICES:
        yield from ("--dir", "/dev", "--dev-bind", device, device)
    yield from ("--dir", "/sandbox", "--ro-bind", str(_INSIDE), f"/sandbox/{_INSIDE.name}")
    if _seen_inside(base) != base:  # Python may know libpython only by its former path
        yield from ("--setenv", "LD_LIBRARY_PATH", str(_seen_inside(base / "lib")))
    yield from ("--dir", SCRATCH)
    for link in _LINKS_TO_SCRATCH:
        yield from ("--symlink", SCRATCH, link)
    yield from ("--remount-ro", "/", "--chdir", "/sandbox")


def _seen_inside(path: Path) -> Path:
    """What is installed where a sample writes its own files must move out of the way."""
    covered = any(map(path.is_relative_to, (SCRATCH, *_LINKS_TO_SCRATCH)))
    return Path("/installed", *path.parts[1:]) if covered else path


def _import_path() -> list[Path]:
    """The standard library, and the folders in which the libraries are installed."""
    origins = (spec.origin for spec in map(find_spec, _LIBRARIES) if spec and spec.origin)
    folders = [Path(sysconfig.get_path("stdlib")), *(Path(one).parents[1] for one in origins)]
    return list(dict.fromkeys(folder.resolve() for folder in folders))


def _environment(python: Path, import_path: Iterable[Path]) -> dict[str, str]:
    return {
        "PATH": f"{python.parent}:/usr/bin:/bin",
        "PYTHONPATH": os.pathsep.join(map(str, import_path)),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "MPLBACKEND": "agg",
        "LD_ORIGIN_PATH": str(python.parent),  # the loader would ask /proc, and there is none
        # Each thread, and each arena, takes its share of the limit on memory.
        **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
        "MALLOC_ARENA_MAX": "1",
    }
