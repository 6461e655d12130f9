"""How many cores and how much memory this process may use."""

import math
import os
import sys
from functools import cache

from fastglm.core.errors import MemoryLimitError

CGROUP_ROOT = "/sys/fs/cgroup"
# Smaller requests are granted without reading the system's files.
ALWAYS_FITS = 64 * 2**20


def _words(path: str) -> list[str]:
    try:
        with open(path, encoding="ascii", errors="replace") as file:
            return file.read().split()
    except OSError:
        return []


def _number(words: list[str], after: str | None = None) -> float:
    """The first word, or the one after a key, as a number; infinite if absent or unlimited."""
    if after is not None:
        words = words[words.index(after) + 1 :] if after in words else []
    return int(words[0]) if words and words[0].isdigit() else math.inf


def _control_groups(controller: str) -> list[str]:
    """The folders, in either version of cgroups, whose limits may bind this process."""
    folders = {CGROUP_ROOT, f"{CGROUP_ROOT}/{controller}"}
    for line in _words("/proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            root = f"{CGROUP_ROOT}/{controller}" if controllers else CGROUP_ROOT
            while path.strip("/"):
                folders.add(root + path)
                path = os.path.dirname(path)
    return sorted(folders)


@cache
def _cpu_quota() -> float:
    quota = math.inf
    for folder in _control_groups("cpu"):
        words = _words(f"{folder}/cpu.max") or (
            _words(f"{folder}/cpu.cfs_quota_us") + _words(f"{folder}/cpu.cfs_period_us")
        )
        if len(words) == 2:
            quota = min(quota, _number(words) / _number(words[1:]))
    return quota


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return math.ceil(min(len(os.sched_getaffinity(0)), _cpu_quota()))
    return os.cpu_count() or 1


def _machine_memory() -> float:
    """Bytes that are available, or on macOS, which does not say, those that are installed."""
    if sys.platform == "win32":
        import ctypes

        # MEMORYSTATUSEX: its own size, the installed bytes, the available ones, and five more.
        status = (ctypes.c_uint64 * 8)(64)
        return status[2] if ctypes.windll.kernel32.GlobalMemoryStatusEx(status) else math.inf
    free = 1024 * _number(_words("/proc/meminfo"), "MemAvailable:")
    return free if math.isfinite(free) else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def free_memory() -> float:
    """Bytes left under the machine's, the container's and the process's limits."""
    free, limits, status = (
        _machine_memory(),
        _words("/proc/self/limits"),
        _words("/proc/self/status"),
    )
    # "Max data size" and "Max address space", which ulimit and some batch queues set.
    for name, held_key in (("data", "VmData:"), ("address", "VmSize:")):
        limit = _number(limits[limits.index(name) + 2 :]) if name in limits else math.inf
        free = min(free, limit - 1024 * _number(status, held_key) if limit < math.inf else limit)
    for folder in _control_groups("memory"):
        for limit_file, held_key in (("max", "anon"), ("limit_in_bytes", "total_rss")):
            limit = _number(_words(f"{folder}/memory.{limit_file}"))
            # Cached files give way on demand, so only anonymous memory counts as held.
            held = _number(_words(f"{folder}/memory.stat"), held_key)
            free = min(free, limit - held if math.isfinite(held) else limit)
    return free


def fits_in_memory(n_bytes: float) -> bool:
    return n_bytes <= ALWAYS_FITS or n_bytes <= free_memory()


def require_memory(n_bytes: float, what: str, way_out: str) -> None:
    if not fits_in_memory(n_bytes):
        raise MemoryLimitError(
            f"{what} needs {n_bytes / 1e9:,.1f} GB, but {free_memory() / 1e9:,.1f} GB is free. "
            f"{way_out}"
        )
