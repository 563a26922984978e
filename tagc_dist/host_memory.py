"""A machine's memory within this process's cgroup limits. It imports no torch, so that probing a node is quick."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")


class HostMemory(NamedTuple):
    """In bytes. The page cache counts as available, since the kernel reclaims it."""

    total: int
    available: int


class _CgroupLayout(NamedTuple):
    mount_name: str
    limit_file: str
    usage_file: str
    page_cache_keys: tuple[str, str]  # in memory.stat


CGROUP_V1 = _CgroupLayout(
    "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
)
CGROUP_V2 = _CgroupLayout("", "memory.max", "memory.current", ("active_file", "inactive_file"))


def measure_host_memory() -> HostMemory:
    machine = psutil.virtual_memory()
    limits = [HostMemory(machine.total, machine.available), *_read_cgroup_limits()]
    return HostMemory(min(limit.total for limit in limits), min(limit.available for limit in limits))


def _read_cgroup_limits() -> Iterator[HostMemory]:
    """Yield the limits of this process's cgroup and its ancestors. Slurm and systemd set theirs below the root."""
    if not CGROUP_MEMBERSHIP_FILE.is_file():
        return
    for line in CGROUP_MEMBERSHIP_FILE.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        layout = CGROUP_V1 if controllers else CGROUP_V2
        cgroup = Path(path.lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            # A container's cgroup is mounted as the root, so the deeper directories may not exist.
            limit = _read_cgroup_limit(CGROUP_ROOT / layout.mount_name / ancestor, layout)
            if limit is not None:
                yield limit


def _read_cgroup_limit(directory: Path, layout: _CgroupLayout) -> HostMemory | None:
    limit_text = _read_optional_file(directory / layout.limit_file)
    if not limit_text.isdigit():  # missing, or "max"
        return None
    limit = int(limit_text)
    usage = int(_read_optional_file(directory / layout.usage_file) or 0)
    counters = dict(line.split() for line in _read_optional_file(directory / "memory.stat").splitlines())
    page_cache = sum(int(counters.get(key, 0)) for key in layout.page_cache_keys)
    return HostMemory(limit, max(limit - max(usage - page_cache, 0), 0))


def _read_optional_file(path: Path) -> str:
    """Return an empty string for a file that is missing or unreadable: sandboxes expose only part of a cgroup."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
