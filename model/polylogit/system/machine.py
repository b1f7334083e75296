"""What this process may use of the machine. In a container that is the quota, not the host's share."""

import ctypes
import functools
import math
import os
import platform
from contextlib import suppress
from pathlib import Path

CGROUP = Path("/sys/fs/cgroup")


def cpu_count(cgroup: Path = CGROUP) -> int:
    """The cores that this process can keep busy: its affinity mask, capped by the cgroup's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup v2, v1
        with suppress(OSError, ValueError):  # no such cgroup version, or the quota is "max"
            quota, period = map(int, " ".join((cgroup / name).read_text() for name in files).split())
            if quota > 0:
                return max(1, min(cores, math.floor(quota / period)))
    return cores


def memory_bytes(cgroup: Path = CGROUP) -> int:
    """The machine's memory, capped by the cgroup's limit."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else 8 << 30
    for name in ("memory.max", "memory/memory.limit_in_bytes"):  # cgroup v2, v1
        with suppress(OSError, ValueError):  # no such cgroup version, or the limit is "max"
            return min(physical, int((cgroup / name).read_text()))
    return physical


def peak_memory_bytes() -> int:
    """The most that this process has held at once, or 0 where the system does not say."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return 0


def start_no_blas_threads() -> None:
    """For a command that multiplies only in onnxruntime. Importing NumPy would set them spinning."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@functools.cache
def reuse_freed_memory(most_bytes: int) -> None:
    """Have glibc keep this much freed memory, in blocks of up to half of it, and not give it back at once."""
    if platform.libc_ver()[0] == "glibc":
        mallopt, trim_threshold, mmap_threshold = ctypes.CDLL(None).mallopt, -1, -3  # from malloc.h
        mallopt(trim_threshold, most_bytes)
        mallopt(mmap_threshold, most_bytes // 2)
