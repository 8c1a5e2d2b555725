"""The few lines that end a run."""

import csv
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mkscale.files import read_json
from mkscale.study.axes import slug
from mkscale.study.layout import Layout

_WIDTH = 90
_CHANCE_R2, _CHANCE_HELD_OUT_R2 = 0.25, 0.5
_MISPAIRED = (
    "Not even the volume fraction predicts the targets of {}, so they may be mispaired with the "
    "samples. The log of the rule targets shows the first pairs."
)


def closing_summary(layout: Layout, made: Sequence[Path]) -> str:
    """`made` has the figures and the report that this run was asked for, and that exist."""
    with layout.summary.open(newline="", encoding="utf-8") as file:
        cells = list(csv.DictReader(file))
    counts = Counter(cell["status"] for cell in cells)
    timed = [cell for cell in cells if cell["status"] == "ok"]
    lines = [("Cells", ", ".join(f"{count} {status}" for status, count in counts.items()))]
    found, command = _conclusions(layout) if timed else ([], None)
    lines += found
    scored = [cell for cell in timed if cell["r2"]]
    lines += [("Warning", _MISPAIRED.format(name)) for name in _unpredictable(scored, layout)]
    flags = Counter(f"{cell['engine']}: {cell['flag']}" for cell in timed if cell["flag"])
    lines += [("Flagged", f"{count} × {flag}") for flag, count in flags.items()]
    failed = [cell for cell in cells if cell["status"] == "failed"]
    lines += [("Failed", f"{cell['cell']}: {cell['reason']}") for cell in failed[:5]]
    lines.append(("Tables", f"{layout.summary}, {layout.runs}"))
    if drawn := sum(path.parent == layout.figures for path in made):
        lines.append(("Figures", f"{layout.figures}/ ({drawn}, each as PNG and PDF)"))
    if layout.report in made:
        lines.append(("Report", str(layout.report)))
    if command:
        lines.append(("Next", f"{command} N"))
    return "\n".join(["", *(f"{label:<9} {text}" for label, text in lines), ""])


def _unpredictable(scored: list[dict[str, str]], layout: Layout) -> list[str]:
    """The datasets with measured targets that neither a model nor the volume fraction predicts."""
    good = {cell["dataset"] for cell in scored if float(cell["r2"]) >= _CHANCE_HELD_OUT_R2}
    files = {c["dataset"]: layout.targets(slug(c["dataset"])) for c in scored}
    return [
        dataset
        for dataset, file in files.items()
        if dataset not in good
        and file.exists()
        and read_json(file, "targets").get("volume_fraction_r2", 1) < _CHANCE_R2
    ]


def _conclusions(layout: Layout) -> tuple[list[tuple[str, str]], str]:
    """The report's first ones, and the command that advises on its first model."""
    from mkscale.analysis.conclusions import conclusions  # It would slow every dry run.
    from mkscale.analysis.scaling.model import models_of
    from mkscale.analysis.scaling.wording import advise_command
    from mkscale.csv_files import read_table

    summary, models = read_table(layout.summary), models_of(read_table(layout.runs))
    lines = []
    for topic, found in conclusions(summary, models).items():
        if first := next(found, None):
            details = textwrap.wrap(f"{first.evidence} {first.sureness}", _WIDTH)
            lines += [(topic, first.answer), *(("", line) for line in details)]
    timed = summary[summary["status"] == "ok"]
    settings = models[0].settings if models else timed.iloc[0].dropna().to_dict()
    return lines, advise_command(layout.runs, settings, summary)
