"""`pfem init`: an example case to start from."""

import tomllib
from pathlib import Path

import click

from pfem.cli import common
from pfem.errors import InputError, suggest

STARTER = "plate"


@click.command()
@click.argument("example", required=False)
@click.option("--list", "only_list", is_flag=True, help="List the examples, and write nothing.")
def init(example: str | None, only_list: bool) -> None:
    """Write a commented case here, with the files that it needs. Nothing is overwritten."""
    examples = _examples()
    if only_list:
        common.say(_listing(examples))
        return
    name = (example or STARTER).removesuffix(".toml")
    if name not in examples:
        raise InputError(f"There is no example '{name}'. {suggest(name, examples)} `pfem init --list` describes them.")
    written = _write_new(_files_of(examples[name]))
    common.say([f"Wrote {', '.join(written)}. Run it with:", "", f"  pfem solve {name}.toml --report"])
    if example is None:
        common.say(["", *_listing(examples)])


def _examples() -> dict[str, Path]:
    """Find the shipped cases, which a wheel carries inside the package and a checkout has beside it."""
    package = Path(__file__).parents[1]
    root = package / "examples" if (package / "examples").is_dir() else package.parent
    return {path.stem: path for path in sorted((root / "cases").glob("*.toml"))}


def _listing(examples: dict[str, Path]) -> list[str]:
    from pfem.io.output.digits import table

    rows = [[name, tomllib.loads(path.read_text(encoding="utf-8"))["title"]] for name, path in examples.items()]
    return ["Examples, each written by `pfem init NAME`:", *table(rows)]


def _files_of(case: Path) -> dict[str, bytes]:
    """Return the case and its inputs by name, changed to lie in one folder."""
    text, inputs = case.read_text(encoding="utf-8"), {}
    tables = tomllib.loads(text)
    for key in ("mesh", "measurements"):
        if file := tables.get(key, {}).get("file"):
            inputs[Path(file).name] = (case.parent / file).read_bytes()
            text = text.replace(file, Path(file).name)
    return {case.name: text.encode(), **inputs}


def _write_new(files: dict[str, bytes]) -> list[str]:
    """Write all of the files or none. An input that is already here, as when two examples share it, is left."""
    case, written = next(iter(files)), []
    try:
        for name, content in files.items():
            if name == case or not Path(name).is_file() or Path(name).read_bytes() != content:
                with open(name, "xb") as file:
                    written.append(name)
                    file.write(content)
    except OSError as error:
        for done in written:
            Path(done).unlink()
        if isinstance(error, FileExistsError):
            raise InputError(
                f"{name} is already here, and `pfem init` overwrites nothing. Rename it, or use another folder. "
                "`pfem init --list` shows the other examples."
            ) from None
        raise InputError(f"{name} cannot be written here: {error.strerror}. Use another folder.") from None
    return written
