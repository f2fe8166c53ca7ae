import contextlib
from pathlib import Path

import pytest
from click.testing import CliRunner

import pfem
from pfem.cli import main

EXAMPLES = sorted(path.stem for path in (Path(__file__).parents[2] / "cases").glob("*.toml"))


def run(folder, *words):
    with contextlib.chdir(folder):
        return CliRunner().invoke(main, words)


def test_the_starter_runs_as_it_is_and_the_others_are_listed(tmp_path):
    done = run(tmp_path, "init")
    assert done.exit_code == 0 and all(name in done.output for name in EXAMPLES)
    assert [path.name for path in tmp_path.iterdir()] == ["plate.toml"]
    assert run(tmp_path, "solve", "plate.toml").exit_code == 0


def test_every_example_brings_its_files_and_they_can_share_a_folder(tmp_path):
    for name in EXAMPLES:
        assert run(tmp_path, "init", name).exit_code == 0
        case = pfem.load_case(tmp_path / f"{name}.toml")
        assert "#" in case.text
        assert all(file.parent == tmp_path and file.is_file() for file in case.input_files)


@pytest.mark.parametrize("mine", ["motz.toml", "motz.msh"])
def test_nothing_is_overwritten_or_left_half_written(tmp_path, mine):
    (tmp_path / mine).write_text("mine")
    done = run(tmp_path, "init", "motz")
    assert done.exit_code == 2 and f"{mine} is already here" in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {mine: "mine"}


def test_a_list_or_an_unknown_name_writes_nothing(tmp_path):
    assert "classroom" in run(tmp_path, "init", "--list").output
    assert "Did you mean 'balcony'" in run(tmp_path, "init", "balkony").stderr
    assert not list(tmp_path.iterdir())
