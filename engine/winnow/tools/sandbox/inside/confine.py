"""Parts a sample from its siblings and from the fork server, within bubblewrap's walls."""

import ctypes
import errno
import os
import platform
import resource
import socket
import struct
from functools import cache

from .protocol import DISK_BYTES, FILES, NOBODY, PROCESSES, SCRATCH

_NEW_MOUNTS, _NEW_IPC, _NEW_USER = 0x00020000, 0x08000000, 0x10000000
_NEW_PIDS, _NEW_NETWORK = 0x20000000, 0x40000000
_NO_SUID_OR_DEVICES = 0x6
_SET_SECCOMP, _FILTER_MODE = 22, 2
_CAPABILITY_VERSION = 0x20080522

# Each pair is for x86-64 and for AArch64.
MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_SOCKET = (41, 198)
_REFUSED = {
    # To leave the process group, which is stopped between cells, or to wake it.
    "setsid": (112, 157),
    "setpgid": (109, 154),
    "timer_create": (222, 107),
    # Memory that no other limit counts.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "msgget": (68, 186),
    "semget": (64, 190),
    "mq_open": (240, 180),
    # The user's keyrings and the kernel's log, which no namespace hides.
    "keyctl": (250, 219),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "syslog": (103, 116),
    # Parts of the kernel that exploits favour and mathematics does not need.
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "perf_event_open": (298, 241),
    "ptrace": (101, 117),
    "unshare": (272, 97),
    "userfaultfd": (323, 282),
}
# Classic BPF, over a struct seccomp_data.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_X32_CALLS = 0x40000000

# conda's Python is built for old systems, and lacks os.pidfd_open and os.memfd_create.
_PIDFD_OPEN, _CLOSE_ON_EXEC = 434, 1

_libc = ctypes.CDLL(None, use_errno=True)


def memory_file(name: str) -> int:
    return _call("memfd_create", name.encode(), _CLOSE_ON_EXEC)


def fork() -> int:
    """The child is process 1 of a new namespace: when it dies, all that it started dies too."""
    own = _call("syscall", _PIDFD_OPEN, os.getpid(), 0)
    _call("unshare", _NEW_PIDS)
    pid = None
    try:
        pid = os.fork()
    finally:
        if pid != 0:
            _call("setns", own, _NEW_PIDS)
        os.close(own)
    return pid


def enter() -> None:
    _call("unshare", _NEW_MOUNTS | _NEW_NETWORK | _NEW_IPC)
    options = f"size={DISK_BYTES},nr_inodes={FILES},mode=1777".encode()
    flags = ctypes.c_ulong(_NO_SUID_OR_DEVICES)
    _call("mount", b"tmpfs", SCRATCH.encode(), b"tmpfs", flags, options)
    try:
        os.setresgid(NOBODY, NOBODY, NOBODY)
    except OSError as error:
        if error.errno != errno.EINVAL:  # there is no such user unless root started the sandbox
            raise
    else:
        os.setgroups([])
        os.setresuid(NOBODY, NOBODY, NOBODY)
    # Its processes are now counted apart. It has no id in there, so it can nest no further.
    _call("unshare", _NEW_USER)
    resource.setrlimit(resource.RLIMIT_NPROC, (PROCESSES, PROCESSES))
    _call("capset", struct.pack("Ii", _CAPABILITY_VERSION, 0), bytes(24))
    program = ctypes.create_string_buffer(_filter())
    header = struct.pack("HP", len(_filter()) // 8, ctypes.addressof(program))
    _call("prctl", _SET_SECCOMP, ctypes.c_ulong(_FILTER_MODE), header)


@cache
def _filter() -> bytes:
    """Refuses the calls above, another architecture's, and every socket but a local one."""
    at = MACHINES.index(platform.machine())
    refuse, allow = (_RETURN, 0, 0, _REFUSE), (_RETURN, 0, 0, _ALLOW)
    # (operation, steps to skip if true, steps to skip if false, operand)
    steps = [(_LOAD, 0, 0, _ARCH), (_IF_EQUAL, 1, 0, _AUDIT_ARCH[at]), refuse]
    steps += [(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), refuse]
    for numbers in _REFUSED.values():
        steps += [(_IF_EQUAL, 0, 1, numbers[at]), refuse]
    steps += [(_IF_EQUAL, 1, 0, _SOCKET[at]), allow]
    steps += [(_LOAD, 0, 0, _FIRST_ARGUMENT), (_IF_EQUAL, 1, 0, socket.AF_UNIX), refuse, allow]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def _call(name: str, *arguments: object) -> int:
    result: int = getattr(_libc, name)(*arguments)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name}: {os.strerror(number)}")
    return result
