"""Finding the regions and boundaries that a case names."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from numpy import ndarray

from pfem.base.expressions.syntax import SOLUTION
from pfem.errors import InputError, suggest
from pfem.fem.data import Role
from pfem.fem.selections import Group
from pfem.mesh.mesh import Mesh


def lookup(mesh: Mesh, word: str, role: Role) -> str | None:
    """Return the mesh's own name for the group that a case calls `word`."""
    groups, aliases = (
        (mesh.regions_of(0), mesh.region_aliases)
        if role == "region"
        else (mesh.boundaries_of(0), mesh.boundary_aliases)
    )
    bare = word.removeprefix(f"{role}:")
    for name in (word, bare, aliases.get(bare)):
        if name in groups:
            return name
    # Formats differ in the letter case that they keep, and systems in how they spell accents.
    alike = [name for name in groups if _folded(name) == _folded(bare)]
    return alike[0] if len(alike) == 1 else None


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def find(mesh: Mesh, word: str, role: Role, key: str, field: int = 0) -> str:
    """Return the name of a field's copy of a group."""
    name = lookup(mesh, word, role)
    if name is not None:
        return mesh.group_name(name, field)
    other: Role = "boundary" if role == "region" else "region"
    groups = mesh.regions_of(0) if role == "region" else mesh.boundaries_of(0)
    hint = f"'{word}' is a {other}. " if lookup(mesh, word, other) else ""
    cure = suggest(word, groups) if groups else f"It has none, so select the {role} with `where`."
    raise InputError(f"{key}: the mesh has no {role} '{word}'. {hint}{cure}")


def find_either(mesh: Mesh, word: str, key: str, field: int = 0) -> Group:
    """Return the region or boundary that a quantity is taken over."""
    if word == "all":
        return Group("region", (), field)
    region, boundary = lookup(mesh, word, "region"), lookup(mesh, word, "boundary")
    if region is not None and boundary is not None and (region == word) == (boundary == word):
        raise InputError(
            f"{key}: '{word}' is both a region and a boundary. Write 'region:{word}' or 'boundary:{word}'."
        )
    if boundary is not None and (region is None or boundary == word):
        return Group("boundary", (mesh.group_name(boundary, field),), field)
    if region is not None:
        return Group("region", (mesh.group_name(region, field),), field)
    known = ["all", *mesh.regions_of(0), *mesh.boundaries_of(0)]
    raise InputError(f"{key}: the mesh has no region or boundary '{word}'. {suggest(word, known)}")


def not_empty(members: ndarray, key: str) -> ndarray:
    if not len(members):
        raise InputError(f"{key}: this group is empty. Check how the mesh defines it, or what was laid over it.")
    return members


@contextmanager
def blaming_field(name: str) -> Iterator[None]:
    """Put the table of a further field before any complaint about a key that it shares with the main one."""
    try:
        yield
    except InputError as error:
        if name == SOLUTION or not str(error).startswith(
            ("equation", "regions", "boundaries", "interfaces", "sources")
        ):
            raise
        raise type(error)(f"fields.{name}.{error}".replace("level of u ", f"level of {name} ")) from None
