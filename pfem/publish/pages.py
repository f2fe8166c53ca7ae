"""Self-contained HTML pages. The templates escape every value."""

import base64
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2

from pfem.base.expressions.syntax import SOLUTION
from pfem.case import Case
from pfem.plot.style import literal, png, rendered, svg, with_unit
from pfem.version import __version__

if TYPE_CHECKING:  # `pfem.plot` must be the first to load matplotlib
    from matplotlib.figure import Figure

TEMPLATES = Path(__file__).with_name("templates")


def write_page(path: Path, template: str, **values: Any) -> None:
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    text = pages.get_template(template).render(version=__version__, **values)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def data_url(content: bytes, kind: str = "png") -> str:
    return f"data:image/{'svg+xml' if kind == 'svg' else kind};base64,{base64.b64encode(content).decode()}"


def embedded(figure: "Figure") -> str:
    """Return a figure as a data URL. Charts stay vectors, so that their text stays text, and maps are pixels."""
    return data_url(png(rendered(figure))) if any(ax.images for ax in figure.axes) else data_url(svg(figure), "svg")


def write_view_script(path: Path, data_file: str, case: Case) -> None:
    script = (TEMPLATES / "view.py.txt").read_text(encoding="utf-8")
    titles = {}
    for name in case.field_names:
        output, prefix = case.of_field(name).output, f"{name}." * (name != SOLUTION)
        titles[f"{prefix}mean"] = with_unit(literal(output.name), output.unit)
        titles[f"{prefix}std"] = with_unit("Standard deviation", output.unit)
    sensed = f"{case.measurements.field}." if case.measurements and case.measurements.field else ""
    # The user's words go in last, and as a literal, so they stay text.
    path.write_text(
        script.replace("DATA_FILE", data_file).replace("FIELD_TITLES", ascii((titles, sensed))), encoding="utf-8"
    )
