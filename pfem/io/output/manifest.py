"""The list of the files that pfem wrote in a folder, with checksums that tell whether they have been edited."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pfem.errors import InputError

MANIFEST = "pfem-manifest.json"
_FORMAT = 1


@dataclass(frozen=True)
class WrittenFile:
    command: str
    sha256: str | None  # None where nothing shows what the file held when it was written


Manifest = dict[str, WrittenFile]


def checksum(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def read_manifest(folder: Path, is_allowed: Callable[[str], bool]) -> Manifest:
    """Return the files by their names in the folder, less any name that is not allowed."""
    file = folder / MANIFEST
    try:
        data = json.loads(file.read_bytes())
        if data["format"] == _FORMAT:
            commands = {name: command for command, names in data["commands"].items() for name in names}
            names = list(filter(is_allowed, commands))
            sums = data["sha256"] if "sha256" in data else _sums_by_age(file, names, len(data["commands"]))
            return {name: WrittenFile(commands[name], sums.get(name)) for name in names}
    except FileNotFoundError:
        return {}
    except (ValueError, TypeError, KeyError, AttributeError):
        pass
    raise InputError(
        f"{file}: is damaged or from another version, so pfem cannot tell which files it wrote. "
        "Move the folder away, or choose another with --out."
    )


def _sums_by_age(manifest: Path, names: list[str], commands: int) -> dict[str, str]:
    """Return checksums of the files that are no newer than their manifest, for version 0.1.0, which kept none."""
    if commands > 1:  # a later command may have renewed the manifest after an edit
        return {}
    files, written = {name: manifest.parent / name for name in names}, manifest.stat().st_mtime_ns
    return {
        name: checksum(file) for name, file in files.items() if file.is_file() and file.stat().st_mtime_ns <= written
    }


def manifest_data(manifest: Manifest) -> dict[str, Any]:
    names = sorted(manifest)
    commands: dict[str, list[str]] = {}
    for name in names:
        commands.setdefault(manifest[name].command, []).append(name)
    return {"format": _FORMAT, "commands": commands, "sha256": {name: manifest[name].sha256 for name in names}}
