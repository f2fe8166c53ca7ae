"""A folder of results that a failure at any moment leaves whole.

Files are written to a staging folder and renamed into place. Before the first rename, the staging folder gets
a hard link to each file that will be replaced or removed, and a journal of the changes. Renaming the new manifest
comes last and is what commits. Short of that, the journal is undone: at once, or after a kill by the next command or
`pfem.load`. Until then some files may be absent, but files of two runs never lie side by side.

A file that the user has edited is never removed. If a result needs its name, or that of another command's file, the
file is kept under a new name.
"""

import contextlib
import errno
import hashlib
import itertools
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pfem.base.parallel import meanwhile, thread_map
from pfem.errors import InputError
from pfem.io.output.lock import locked, remove_if_empty, write_errors_explained
from pfem.io.output.manifest import MANIFEST, Manifest, WrittenFile, checksum, manifest_data, read_manifest
from pfem.io.output.progress import to_stderr

_STAGING = ".pfem-staging-"
_JOURNAL = "journal.json"
_WATCHED = ("summary.json", "sweep.csv")  # scripts poll these, so they are never absent
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_LONGEST_NAME = 120  # bytes, which leaves room for a digest and suffixes under the usual limit of 255


def folder_beside(case_file: Path) -> Path:
    return case_file.with_name(f"{case_file.stem}.results")


def file_name(text: str) -> str:
    """Return a file name for a user's name. One that has to change gets a digest of the original, to stay distinct."""
    safe = re.sub(r"[^\w .,()+-]", "_", text).strip(" .").encode()[:_LONGEST_NAME].decode(errors="ignore")
    if _WINDOWS_DEVICE.fullmatch(safe):
        safe = f"_{safe}"
    if safe and safe == text:
        return text
    return f"{safe}~{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:10]}"


def view_file(name: str) -> str:
    return f"views/{file_name(name)}.png"


class ResultFolder:
    """The results of one command. Names are relative to the folder, with forward slashes."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        command: str = "solve",
        inputs: Iterable[str | os.PathLike[str]] = (),
        say: Callable[[str], object] = to_stderr,
        is_final: bool = True,
    ) -> None:
        """`say` is told of a wait for another command, and of each file that is kept from being replaced or removed.

        Unless these results are final, nothing is said of an edited file that they leave, since later ones may move it.
        """
        self.path = Path(path)
        self.command = command
        self._inputs = [Path(file) for file in inputs]
        self._say, self._is_final = say, is_final
        self._staged: dict[str, Path] = {}

    def __enter__(self) -> Self:
        self._staged = {}
        with write_errors_explained(self.path), contextlib.ExitStack() as cleanup:
            self._work = cleanup.enter_context(self._staging())
            self._manifest = read_manifest(self.path, self._is_inside)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with write_errors_explained(self.path), self._cleanup:
            if error is None:
                self._commit()
            elif isinstance(error, OSError):
                raise error

    def check(self, names: Iterable[str]) -> None:
        """Raise now what writing these names would raise later. Nothing is left behind."""
        with write_errors_explained(self.path), self._staging():
            manifest = read_manifest(self.path, self._is_inside)
            for name in names:
                self._check_target(name, manifest)

    def stage(self, name: str) -> Path:
        """Return where to write the file that becomes `name` when the block ends without an error."""
        self._check_target(name, self._manifest)
        staged = self._work / "new" / name
        if name not in self._staged and staged.exists():
            raise InputError(f"{self.path / name}: two results have names that differ only in letter case. Rename one.")
        staged.parent.mkdir(parents=True, exist_ok=True)
        self._staged[name] = staged
        return staged

    def recover(self) -> None:
        """Put back the earlier results if a command was killed while it replaced them. Otherwise write nothing."""
        if not any(map(_is_unfinished, self.path.glob(f"{_STAGING}*"))):
            return
        if not os.access(self.path, os.W_OK):
            raise InputError(
                f"{self.path}: a command was stopped while it replaced these results, and the earlier ones cannot be "
                "put back in a read-only folder. Copy the whole folder, with its hidden files, and open the copy."
            )
        self.check(())

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        with locked(self.path, self._say):
            # Under the lock, any other staging folder is that of a command which was killed.
            for abandoned in filter(_is_plain_folder, list(self.path.glob(f"{_STAGING}*"))):
                self._discard(abandoned)
            work = self.path / f"{_STAGING}{uuid.uuid4().hex[:8]}"
            try:
                work.mkdir()
                yield work
            finally:
                self._discard(work)

    def _discard(self, work: Path) -> None:
        """Remove a staging folder, first undoing a commit that it did not finish."""
        if _is_unfinished(work):
            journal = json.loads((work / _JOURNAL).read_bytes())
            added, saved = (list(filter(self._is_inside, journal[key])) for key in ("added", "saved"))
            untouched = {name for name in saved if (work / "new" / name).exists() and (self.path / name).exists()}
            earlier = {name: file for name in saved if (file := work / "old" / name).exists() and name not in untouched}
            self._exchange([*(name for name in added if not (work / "new" / name).exists()), *earlier], earlier)
            for name in added:
                self._remove_empty_parents(name)
        (work / _JOURNAL).unlink(missing_ok=True)
        shutil.rmtree(work, ignore_errors=True)

    def _commit(self) -> None:
        work = self._work
        written = {name: file for name, file in self._staged.items() if file.exists()}
        manifest, notes = dict(self._manifest), []
        earlier = [name for name, entry in manifest.items() if name in written or entry.command == self.command]
        earlier = [name for name in earlier if self._is_plain_file(name) and not self._is_input(name)]
        with meanwhile(lambda: list(map(_flush, written.values()))) as flushed:
            sums = thread_map(checksum, [*written.values(), *(self.path / name for name in earlier)])
        flushed()
        checksums = dict(zip(written, sums, strict=False))
        earlier_sums = dict(zip(earlier, sums[len(written) :], strict=True))
        for name in checksums:
            self._check_target(name, self._manifest)
        stale, spellings = [], {name.lower(): self.path / name for name in checksums}
        for name, entry in self._manifest.items():
            is_replaced = name in checksums
            if not is_replaced and entry.command != self.command:
                continue
            file = self.path / name
            if name not in earlier_sums:
                del manifest[name]
                continue
            # An empty file holds nothing to lose, and nor does one that is replaced by its equal.
            is_edited = file.stat().st_size > 0 and earlier_sums[name] not in (entry.sha256, checksums.get(name))
            how = "was edited" if entry.sha256 else "may have been edited"
            # Where the file system ignores letter case, a result in another spelling takes the file's place too.
            successor = spellings.get(name.lower())
            is_in_the_way = is_replaced or (successor is not None and successor.exists() and successor.samefile(file))
            if is_in_the_way and (is_edited or entry.command != self.command):
                kept = self._free_name(name, "edited" if is_edited else entry.command)
                written[kept] = work / "new" / kept
                _save(file, written[kept])
                if not is_edited:
                    manifest[kept] = entry
                reason = how if is_edited else f"was written by `pfem {entry.command}`"
                notes.append(f"{file} {reason}, so it is kept as {PurePosixPath(kept).name}.")
            elif is_edited:
                notes += [f"{file} {how}, so it stays. It is not part of these results."] * self._is_final
            elif not is_replaced:
                stale.append(name)
                del manifest[name]
        manifest |= {name: WrittenFile(self.command, sha256) for name, sha256 in checksums.items()}
        self._apply(written, stale, manifest)
        for note in notes:
            self._say(f"Note: {note}")

    def _free_name(self, name: str, label: str) -> str:
        """Return a name that is not taken, such as `view.edited.py` and then `view.edited-2.py`."""
        path = PurePosixPath(name)
        labels = itertools.chain([file_name(label)], (f"{file_name(label)}-{count}" for count in itertools.count(2)))
        names = (str(path.with_stem(f"{path.stem}.{label}")) for label in labels)
        return next(name for name in names if name not in self._staged and not os.path.lexists(self.path / name))

    def _apply(self, written: dict[str, Path], stale: list[str], manifest: Manifest) -> None:
        work = self._work
        saved = [name for name in (*written, *stale) if (self.path / name).exists()]
        for name in saved:
            _save(self.path / name, work / "old" / name)
        _write_whole(work / MANIFEST, manifest_data(manifest))
        _write_whole(work / _JOURNAL, {"saved": saved, "added": sorted(written.keys() - saved)})
        self._exchange(saved, written)
        os.replace(work / MANIFEST, self.path / MANIFEST)

        for name in stale:
            self._remove_empty_parents(name)
        if not manifest:
            (self.path / MANIFEST).unlink()

    def _exchange(self, leaving: list[str], arriving: dict[str, Path]) -> None:
        """Remove the files of one run before any file of the other arrives. The first to arrive replaces its own."""
        names = sorted(arriving, key=lambda name: name not in _WATCHED)
        for name in leaving:
            if name not in names[:1]:
                (self.path / name).unlink(missing_ok=True)
        for name in names:
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(arriving[name], self.path / name)

    def _check_target(self, name: str, manifest: Manifest) -> None:
        target = self.path / name
        if not self._is_inside(name):
            raise InputError(f"{target}: leads outside the results folder. Choose another folder with --out.")
        if self._is_input(name):
            raise InputError(f"{target}: is an input, and a result would replace it. Choose another folder with --out.")
        nearest = next(path for path in (target, *target.parents) if os.path.lexists(path))
        if nearest != target and nearest.is_dir():
            if not os.access(nearest, os.W_OK):
                raise PermissionError(errno.EACCES, f"{nearest} is read-only")
        elif not self._is_plain_file(name) or not self._is_listed(name, manifest):
            raise InputError(
                f"{nearest}: is in the way, and pfem did not write it. Move it, or choose another folder with --out."
            )

    def _is_listed(self, name: str, manifest: Manifest) -> bool:
        if name in manifest:
            return True
        # Where the file system ignores letter case, the file may be listed in another spelling.
        spellings = (self.path / other for other in manifest if other.lower() == name.lower())
        return any(other.exists() and other.samefile(self.path / name) for other in spellings)

    def _is_inside(self, name: str) -> bool:
        parts = re.split(r"[/\\:\0]", name)
        if any(part in ("", ".", "..") for part in parts) or "/".join(parts) != name or name == MANIFEST:
            return False
        return (self.path / name).parent.resolve().is_relative_to(self.path.resolve())

    def _is_plain_file(self, name: str) -> bool:
        return (self.path / name).is_file() and not (self.path / name).is_symlink()

    def _is_input(self, name: str) -> bool:
        target = self.path / name
        return target.exists() and any(file.exists() and file.samefile(target) for file in self._inputs)

    def _remove_empty_parents(self, name: str) -> None:
        for folder in Path(name).parents[:-1]:
            remove_if_empty(self.path / folder)


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_unfinished(work: Path) -> bool:
    return (work / _JOURNAL).exists() and (work / MANIFEST).exists()


def _flush(file: Path) -> None:
    with file.open("rb+") as stream:
        os.fsync(stream.fileno())


def _save(file: Path, backup: Path) -> None:
    backup.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file, backup)
    except OSError:  # FAT and some network drives have no hard links
        shutil.copy2(file, backup)


def _write_whole(path: Path, data: dict[str, Any]) -> None:
    partial = path.with_suffix(".partial")
    with partial.open("w", encoding="utf-8") as file:
        json.dump(data, file, indent=2)
        file.flush()
        os.fsync(file.fileno())
    os.replace(partial, path)
