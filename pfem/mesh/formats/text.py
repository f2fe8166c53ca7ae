"""Text in mesh files, and the files that they include."""

import re
from itertools import count
from pathlib import Path

from pfem.errors import InputError

_MOST_INCLUDES = 10_000  # a few files that each include the next twice would otherwise fill the memory


def decode(data: bytes) -> str:
    """Decode UTF-8, keeping other bytes as surrogates. They do no harm in a comment, and are refused in a name."""
    return data.decode("utf-8-sig", errors="surrogateescape")


def read_text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="surrogateescape")


def read_with_includes(job: Path, include: re.Pattern[str]) -> str:
    """Return a file's text, with the files that `include` names (as its first group) in place of those lines.

    A name is looked for in the folder of the job, and then in that of the file that gives it.
    """
    counter = count()

    def expanded(path: Path, above: tuple[Path, ...]) -> str:
        if path.resolve() in above:
            raise InputError(f"{path.name} includes itself, directly or through other files. Remove that include.")
        if next(counter) > _MOST_INCLUDES:
            raise InputError(f"it includes more than {_MOST_INCLUDES:,} files. Export it as one file.")

        def included(line: re.Match[str]) -> str:
            name = line[1].strip()
            for folder in (job.parent, path.parent):
                if (other := folder / name.replace("\\", "/")).is_file():
                    return expanded(other, (*above, path.resolve()))
            raise InputError(f"it includes {name}, which is missing. Copy that file along with it.")

        return include.sub(included, read_text(path))

    return expanded(job, ())
