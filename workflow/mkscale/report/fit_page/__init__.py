"""One HTML file about a fitted model, which needs neither a network nor JavaScript."""

from pathlib import Path

import jinja2
import matplotlib

from mkscale.files import replacing
from mkscale.report.fit_page import accuracy, charts, components, worst
from mkscale.report.fit_page.content import FitContent, TargetResult
from mkscale.report.parity import thinning_note
from mkscale.report.style import RC_PARAMS

__all__ = ["FitContent", "TargetResult", "write_fit_page"]


def write_fit_page(content: FitContent, path: Path) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    drawn = accuracy.worth_drawing(content.targets)
    with matplotlib.rc_context(RC_PARAMS):
        page = environment.get_template("page.html").render(
            content=content,
            level=f"{100 * content.level:g}\N{NO-BREAK SPACE}%",
            rows=[accuracy.row(target) for target in content.targets],
            parities=[charts.parity(target, content.level) for target in drawn],
            thinning=thinning_note(len(content.names)),
            curves=charts.learning_curves(content.curve_sizes, drawn),
            maps=charts.score_maps(content, drawn),
            most_on_map=charts.MOST_ON_MAP,
            components=components.pictured(content),
            colour_bar=components.colour_bar(),
            misses=worst.misses(content),
            phases=worst.phase_key(content.phases),
        )
    with replacing(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="backslashreplace")
