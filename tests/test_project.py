"""The shipped cases, the examples in the docs, and the layout that the docs describe."""

import ast
import doctest
import re
import shlex
import shutil
import tomllib
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from click.testing import CliRunner
from matplotlib import pyplot
from published import BENCHMARKS

import pfem
from pfem.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ANSWER = r"^  (\S+) +(-?[\d.]+) ± ([\d.e-]+)"
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def run(*words):
    done = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


# The published ones are run by the tests of tolerances, the sensors by those of calibration, and some by the docs.
IN_THE_DOCS = re.findall(r"^pfem solve cases/(\w+)\.toml", "".join(page.read_text("utf-8") for page in PAGES), re.M)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", sorted({path.stem for path in ROOT.glob("cases/*.toml")} - {*BENCHMARKS, *IN_THE_DOCS, "plate_sensors"})
)
def test_a_shipped_case_meets_its_expectations(name, tmp_path):
    assert "value ± 95%" in run("solve", ROOT / "cases" / f"{name}.toml", "--out", tmp_path)


@pytest.fixture
def in_a_checkout(tmp_path, monkeypatch):
    for folder in ("cases", "meshes"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.results"))
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    "public",
    [pfem.solve, pfem.sweep, pfem.Solution, *(getattr(pfem.plot, name) for name in pfem.plot.__all__)],
    ids=lambda public: f"{public.__module__}.{public.__name__}",
)
def test_the_example_in_a_docstring_runs(public, in_a_checkout):
    runner = doctest.DocTestRunner(verbose=False)
    for examples in doctest.DocTestFinder().find(public, globs={}):
        runner.run(examples)
    assert runner.tries and not runner.failures


@pytest.mark.slow
@every_page
def test_the_examples_run(page, in_a_checkout):
    """In order, as a reader would. Commands other than pfem's own, and those that need a cluster, are left out.

    A file that starts with its name is saved, and answers that follow a command must agree with what it printed.
    """
    names, printed = {}, ""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        if saved := re.match(r"# (\w+\.(?:toml|csv))\n", text):
            Path(saved[1]).write_text(text, encoding="utf-8")
        if language == "python":
            exec(text, names)
        elif language == "toml":
            assert tomllib.loads(text)
        elif language == "text":
            found = {name: (float(value), float(bar)) for name, value, bar in re.findall(ANSWER, printed, re.M)}
            for name, value, bar in re.findall(ANSWER, text, re.M) if text.startswith("  quantity") else ():
                assert abs(found[name][0] - float(value)) <= found[name][1] + float(bar), name
        elif language == "sh":
            for command in re.findall(r"(?:^|/bin/)pfem (.*)", text.replace("\\\n", ""), re.M):
                if "--scheduler" not in command:
                    printed = run(*shlex.split(command, comments=True))


@every_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in PAGES[0].read_text(encoding="utf-8") for page in PAGES[1:])


def test_imports_go_one_way():
    table = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    order = ["version", "errors"]
    order += [*re.findall(r"^\| `(\w+)` \|", table, re.M), "__main__", "__init__"]
    for path in ROOT.glob("pfem/**/*.py"):
        allowed = order[: order.index(Path(path.relative_to(ROOT).parts[1]).stem) + 1]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pfem"):
                used = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                assert set(used) <= set(allowed), f"{path.relative_to(ROOT)} imports {node.module}"


def test_no_files_import_each_other_in_a_circle():
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("pfem/**/*.py")}
    files = {name.removesuffix(".__init__"): path for name, path in files.items()}
    graph = {
        name: {
            used if (used := f"{node.module}.{alias.name}") in files else node.module
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        - {"pfem"}
        for name, path in files.items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= set(files) - {"pfem"}


def test_no_two_classes_share_a_name():
    names = [
        name
        for path in ROOT.glob("pfem/**/*.py")
        for name in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.M)
    ]
    assert len(names) > 100 and {name for name in names if names.count(name) > 1} == set()
