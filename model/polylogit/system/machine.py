"""What this process may use of the machine. In a container that is the quota, not the host's share."""

import ctypes
import functools
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")
_ASSUMED_MEMORY_BYTES = 8 << 30  # where the system does not say

# The files of cgroup v2, and then those of v1.
_CPU_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])
_MEMORY_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def cpu_count(cgroup: Path = CGROUP) -> int:
    """Count the cores that this process can keep busy: its affinity mask, capped by the cgroup's quota."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    for files in _CPU_QUOTA_FILES:
        with suppress(OSError, ValueError):  # no such cgroup version, or the quota is "max"
            text = " ".join((cgroup / name).read_text() for name in files)
            quota, period = map(int, text.split())
            if quota > 0:
                return max(1, min(cores, math.floor(quota / period)))
    return cores


def memory_bytes(cgroup: Path = CGROUP) -> int:
    """Return the machine's memory, capped by the cgroup's limit."""
    physical = _ASSUMED_MEMORY_BYTES
    if hasattr(os, "sysconf"):
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in _MEMORY_LIMIT_FILES:
        with suppress(OSError, ValueError):  # no such cgroup version, or the limit is "max"
            return min(physical, int((cgroup / name).read_text()))
    return physical


def peak_memory_bytes() -> int:
    """Return this process's peak resident memory, or 0 where the system does not say."""
    with suppress(OSError, IndexError):
        status = Path("/proc/self/status").read_text()
        kibibytes = status.partition("VmHWM:")[2].split()[0]
        return 1024 * int(kibibytes)
    return 0


def start_no_blas_threads() -> None:
    """Keep BLAS to one thread, for a command that multiplies only in onnxruntime.

    Call it before importing NumPy, which would set the threads spinning.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@functools.cache
def reuse_freed_memory(max_bytes: int) -> None:
    """Have glibc keep this much freed memory, in blocks of up to half of it, and not give it back at once."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, max_bytes)
        mallopt(_M_MMAP_THRESHOLD, max_bytes // 2)
