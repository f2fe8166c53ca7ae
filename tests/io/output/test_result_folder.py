"""Results are replaced whole, and nothing but the files that pfem wrote is touched."""

import csv
import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import pfem
from pfem.errors import InputError
from pfem.io.output import lock
from pfem.io.output.folder import ResultFolder, file_name
from pfem.io.output.manifest import MANIFEST

OLD = {"a.txt": "old a", "lines/b.csv": "old b", "gone/c.csv": "old c"}
NEW = {"a.txt": "new a", "lines/b.csv": "new b", "extra/d.csv": "new d"}


def write(path, files, command="solve", inputs=()):
    with ResultFolder(path, command=command, inputs=inputs) as folder:
        for name, text in files.items():
            folder.stage(name).write_text(text)


def contents(path):
    files = (file for file in path.rglob("*") if file.is_file() and file.name != MANIFEST)
    return {file.relative_to(path).as_posix(): file.read_text() for file in files}


def test_a_command_replaces_only_its_own_files(tmp_path):
    write(tmp_path, OLD)
    write(tmp_path, {"sweep.csv": "rows"}, command="sweep")
    (tmp_path / "lines" / "notes.txt").write_text("mine")
    write(tmp_path, NEW)
    assert contents(tmp_path) == NEW | {"sweep.csv": "rows", "lines/notes.txt": "mine"}
    assert not (tmp_path / "gone").exists()
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    assert (manifest["format"], manifest["commands"]) == (1, {"solve": sorted(NEW), "sweep": ["sweep.csv"]})


def test_the_file_of_another_command_is_renamed_and_stays_with_that_command(tmp_path, capsys):
    write(tmp_path, {"a.txt": "solve"})
    write(tmp_path, {"a.txt": "sweep"}, command="sweep")
    assert contents(tmp_path) == {"a.txt": "sweep", "a.solve.txt": "solve"}
    assert "written by `pfem solve`, so it is kept as a.solve.txt" in capsys.readouterr().err
    write(tmp_path, {})
    assert contents(tmp_path) == {"a.txt": "sweep"}


def test_an_edited_file_is_neither_removed_nor_replaced(tmp_path, capsys):
    write(tmp_path, OLD)
    for name in ("a.txt", "gone/c.csv"):
        (tmp_path / name).write_text("first")  # as long as it was
    write(tmp_path, NEW)
    assert contents(tmp_path) == NEW | {"a.edited.txt": "first", "gone/c.csv": "first"}
    said = capsys.readouterr().err
    assert "kept as a.edited.txt" in said and "c.csv was edited, so it stays" in said
    (tmp_path / "a.txt").write_text("second")
    write(tmp_path, OLD, command="sweep")
    write(tmp_path, {}, command="sweep")
    write(tmp_path, {})
    assert contents(tmp_path) == {"a.edited.txt": "first", "a.edited-2.txt": "second", "gone/c.edited.csv": "first"}


def test_a_copied_folder_does_not_count_as_edited(tmp_path, capsys):
    write(tmp_path / "first", OLD)
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copy)
    write(copy, NEW)
    assert contents(copy) == NEW and not capsys.readouterr().err


@pytest.mark.parametrize(
    ("others", "kept"),
    [({}, {}), ({"sweep": ["sweep.csv"]}, {"lines/b.edited.csv": "old b", "gone/c.csv": "old c"})],
)
def test_a_manifest_without_checksums_loses_no_edit(others, kept, tmp_path):
    write(tmp_path, OLD)
    (tmp_path / MANIFEST).write_text(json.dumps({"format": 1, "commands": {"solve": list(OLD), **others}}))
    (tmp_path / "a.txt").write_text("mine")
    later = (tmp_path / MANIFEST).stat().st_mtime + 10
    os.utime(tmp_path / "a.txt", (later, later))
    write(tmp_path, NEW)
    assert contents(tmp_path) == NEW | {"a.edited.txt": "mine"} | kept


@pytest.mark.parametrize("foreign", ["a.txt", "lines", "a.txt/inner"])
def test_a_foreign_file_in_the_way_is_refused(foreign, tmp_path):
    (tmp_path / foreign).parent.mkdir(exist_ok=True)
    (tmp_path / foreign).write_text("mine")
    for attempt in (lambda: ResultFolder(tmp_path).check(NEW), lambda: write(tmp_path, NEW)):
        with pytest.raises(InputError, match="did not write it"):
            attempt()
        assert contents(tmp_path) == {foreign: "mine"}


def test_an_earlier_result_used_as_an_input_survives(tmp_path):
    write(tmp_path, OLD)
    with pytest.raises(InputError, match="is an input"):
        write(tmp_path, NEW, inputs=[tmp_path / "lines" / ".." / "a.txt"])
    write(tmp_path, NEW, inputs=[tmp_path / "gone" / "c.csv"])
    assert contents(tmp_path) == NEW | {"gone/c.csv": "old c"}


def test_check_and_failure_leave_no_folder_behind(tmp_path):
    ResultFolder(tmp_path / "deep" / "out").check(NEW)
    with pytest.raises(ZeroDivisionError), ResultFolder(tmp_path / "deep" / "out") as folder:
        folder.stage("a.txt").write_text(str(1 / 0))
    assert list(tmp_path.iterdir()) == []


def test_a_file_is_not_a_folder(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="--out"):
        ResultFolder(tmp_path / "out").check(NEW)


def test_a_manifest_cannot_point_outside(tmp_path):
    out, mine = tmp_path / "out", tmp_path / "mine.txt"
    out.mkdir()
    mine.write_text("mine")
    (out / "link").symlink_to(tmp_path)
    (out / MANIFEST).write_text(
        json.dumps({"format": 1, "commands": {"solve": ["../mine.txt", str(mine), "link/mine.txt"]}})
    )
    with pytest.raises(InputError, match="outside"):
        write(out, {"link/mine.txt": "new"})
    write(out, NEW)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2, "commands": {}}', '{"format": 1, "commands": {"a": [1]}}'])
def test_a_damaged_manifest_is_refused(text, tmp_path):
    (tmp_path / MANIFEST).write_text(text)
    with pytest.raises(InputError, match="damaged"):
        write(tmp_path, NEW)


def before_each_change(patch, action):
    def wrapped(original, *args, **keywords):
        action()
        return original(*args, **keywords)

    for name in ("replace", "unlink", "link", "mkdir", "rmdir", "fsync"):
        patch.setattr(os, name, partial(wrapped, getattr(os, name)))


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_error_at_any_moment_leaves_the_old_results_or_the_new(error, tmp_path, monkeypatch):
    outcomes = []
    for moment in itertools.count():
        out, calls = tmp_path / str(moment), itertools.count()
        write(out, OLD)

        def fail(calls=calls, moment=moment):
            if next(calls) == moment:
                raise error

        with monkeypatch.context() as patch:
            before_each_change(patch, fail)
            try:
                write(out, NEW)
            except (KeyboardInterrupt, InputError) as raised:
                assert raised is error or "Free some space" in str(raised)
        outcomes.append({name: text for name, text in contents(out).items() if not name.startswith(".")})
        assert outcomes[-1] in (OLD, NEW)
        write(out, NEW)
        if next(calls) <= moment:
            break
    assert OLD in outcomes and outcomes[-1] == NEW


def left_by_each_kill(out, action):
    """A kill leaves the folder as it is at that moment, so each moment is copied."""
    moments, copying = [], []

    def copy():
        if not copying:
            copying.append(True)
            moments.append(shutil.copytree(out, out.with_name(f"{out.name}-{len(moments)}")))
            copying.clear()

    with pytest.MonkeyPatch.context() as patch:
        before_each_change(patch, copy)
        action()
    return moments


def visible(out):
    return {name: text for name, text in contents(out).items() if not name.startswith(".")}


def test_a_kill_never_mixes_two_runs_even_during_the_recovery(tmp_path):
    out = tmp_path / "out"
    write(out, OLD)
    moments = left_by_each_kill(out, lambda: write(out, NEW))
    assert any(visible(left) not in (OLD, NEW) for left in moments)
    for first in moments:
        for left in left_by_each_kill(first, ResultFolder(first).recover) or [first]:
            assert visible(left).items() <= OLD.items() or visible(left).items() <= NEW.items()
            ResultFolder(left).recover()
            assert visible(left) in (OLD, NEW)
        write(left, {"a.txt": "next"})
        assert contents(left) == {"a.txt": "next"}


def rod(value, **tables):
    walls = {"xmin": {"value": value}}
    case = {"mesh": {"box": [[0, 1]], "cells": 2}, "equation": {"conductivity": 1}, "boundaries": walls}
    return case | {"quantities": {"T": {"point": [1]}}} | tables


def test_after_a_kill_a_solution_loads_as_the_old_or_the_new(tmp_path):
    out, found = tmp_path / "out", set()
    pfem.solve(rod(1, lines={"old": {"from": [0], "to": [1]}})).write(out)
    new = pfem.solve(rod(2))
    for left in left_by_each_kill(out, lambda: new.write(out)):
        assert (left / "summary.json").exists()
        loaded = pfem.load(left)
        value = round(loaded.quantities["T"].mean)
        assert loaded.summary["quantities"]["T"]["mean"] == pytest.approx(value)
        assert (left / "lines" / "old.csv").exists() == (value == 1) and (left / "solution.vtu").exists()
        found.add(value)
    assert found == {1, 2}


def test_after_a_kill_the_table_of_a_sweep_agrees_with_its_runs(tmp_path):
    out, found = tmp_path / "out", set()

    def sweep(value):
        pfem.sweep(rod(value), {"equation.conductivity": [1]}, out=out, jobs=1)

    sweep(1)
    for left in left_by_each_kill(out, lambda: sweep(2)):
        with pytest.raises(InputError, match=r"is a sweep|is no folder of results"):
            pfem.load(left)
        assert (left / "sweep.csv").exists() == (left / "sweep.pvd").exists()
        run = pfem.load(next((left / "runs").iterdir()))
        found.add(value := round(run.quantities["T"].mean))
        assert run.summary["quantities"]["T"]["mean"] == pytest.approx(value)
        if (left / "sweep.csv").exists():
            (row,) = csv.DictReader((left / "sweep.csv").read_text("utf-8-sig").splitlines())
            assert float(row["T.mean"]) == pytest.approx(value)
    assert found == {1, 2}


def test_staging_left_by_a_process_that_ended_is_cleaned(tmp_path):
    (tmp_path / f".pfem-staging-{os.getppid()}-1000-abc" / "new").mkdir(parents=True)
    write(tmp_path, {"a.txt": "a"})
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.txt", MANIFEST]


def test_commands_at_the_same_time_lose_nothing(tmp_path):
    names = list("abcdef")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: write(tmp_path, {name: name}, command=name), names))
    assert json.loads((tmp_path / MANIFEST).read_text())["commands"] == {name: [name] for name in names}


def test_a_folder_in_use_is_refused_until_its_user_is_killed(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(lock, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(lock, "_WAIT_SECONDS", 0.1)
    script = "from pfem.io.output.folder import ResultFolder\nwith ResultFolder(input()): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as holder:
        print(tmp_path, file=holder.stdin, flush=True)
        assert holder.stdout.readline() == "held\n"
        with pytest.raises(InputError, match="another pfem command"):
            write(tmp_path, NEW)
        assert "Waiting" in capsys.readouterr().err
        holder.kill()
    write(tmp_path, NEW)
    assert contents(tmp_path) == NEW


def test_a_nested_lock_keeps_others_out_to_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(lock, "_WAIT_SECONDS", 0)
    with lock.locked(tmp_path, print), ThreadPoolExecutor(1) as pool:
        write(tmp_path, OLD)
        assert "another pfem command" in str(pool.submit(write, tmp_path, NEW).exception())
    assert contents(tmp_path) == OLD


def test_file_names_are_safe_and_distinct(tmp_path):
    for plain in ("centre", "Wärme brücke", "x_0.5"):
        assert file_name(plain) == plain
    odd = [
        "a/b",
        "a\\b",
        "a_b",
        "a:b",
        "..",
        ".",
        "",
        "NUL",
        "con.txt",
        "a ",
        "a",
        "é" * 300,
        "é" * 301,
        "a\0",
        "\udcff",
    ]
    write(tmp_path, {f"lines/{file_name(text)}.csv": "x" for text in odd})
    assert len(list((tmp_path / "lines").iterdir())) == len(odd)
    assert not file_name("con.txt").startswith("con")
