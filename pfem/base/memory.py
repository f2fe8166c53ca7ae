"""How much memory this process may use, within the machine and any container or batch job."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ALWAYS_FITS = 2e8  # bytes: about what the libraries take, so not worth asking the system


def fits_in_memory(needed: float) -> bool:
    return needed < _ALWAYS_FITS or needed < available_memory()


def available_memory() -> float:
    """Return the bytes that may be used, including what this process holds already."""
    import psutil

    free = psutil.virtual_memory().available + psutil.Process().memory_info().rss
    return float(min([free, *cgroup_limits()]))


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the limits of this process's control groups and of all above them, under either version of cgroups."""
    mount = root / "sys/fs/cgroup"
    for line in _text(root / "proc/self/cgroup").splitlines() or ["0::/"]:
        _, controllers, group = line.split(":", 2)
        if not controllers:
            folder, name = mount, "memory.max"
        elif "memory" in controllers.split(","):
            folder, name = mount / "memory", "memory.limit_in_bytes"
        else:
            continue
        # A container may be told the host's path to its group, and have that group mounted as the root.
        path = PurePosixPath(group.lstrip("/"))
        limits = (_text(folder / level / name) for level in (path, *path.parents))
        yield from (int(limit) for limit in limits if limit.isdigit())


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8", errors="surrogateescape").strip()
    except OSError:
        return ""
