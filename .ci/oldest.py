"""Print each dependency in pyproject.toml, with those for clusters, pinned to the oldest version that it allows."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in project["dependencies"] + project["optional-dependencies"]["cluster"]:
    if ">=" not in requirement:
        raise SystemExit(f"pyproject.toml: {requirement} needs a lower bound.")
    print(requirement.replace(">=", "=="))
