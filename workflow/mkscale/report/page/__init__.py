"""One HTML file that needs no network."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from mkscale.files import replacing
from mkscale.report.page.trace_data import ShownTrace, kind_colours

_FOLDER = Path(__file__).parent


def write_page(
    path: Path,
    template: str = "page.html",
    scripts: Sequence[str] = (),
    *,
    traces: Sequence[ShownTrace],
    **content: Any,
) -> None:
    """The scripts of the traces are added to `scripts` if there are any."""
    from plotly.offline import get_plotlyjs

    texts = [get_plotlyjs(), _asset("trace.js"), _asset("trace_view.js")] if traces else []
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_FOLDER),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template).render(
        style=Markup(_asset("page.css")),
        scripts=list(map(Markup, [*map(_asset, scripts), *texts])),
        traces=traces,
        colours=kind_colours(traces),
        **content,
    )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")


def _asset(name: str) -> str:
    return (_FOLDER / name).read_text("utf-8")
