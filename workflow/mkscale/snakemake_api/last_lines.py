"""The few lines that end a run."""

import csv
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from mkscale.files import read_json
from mkscale.study.axes import slug
from mkscale.study.layout import Layout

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
    if scaled := [cell for cell in timed if cell["baseline_workers"] not in ("", cell["workers"])]:
        best = max(scaled, key=lambda cell: float(cell["speedup"]))
        workers = f"{best['workers']} workers against {best['baseline_workers']}"
        lines.append(
            ("Speed-up", f"at best {float(best['speedup']):.2f}×, {workers} ({best['cell']})")
        )
    if len({cell["engine"] for cell in timed}) > 1 and (ratios := _engine_ratios(layout)):
        lines.append(("Engines", f"pymks time ÷ spectral time: {ratios}"))
    if scored := [cell for cell in timed if cell["r2"]]:
        best = max(scored, key=lambda cell: float(cell["r2"]))
        alone = f"volume fraction alone {float(best['r2_volume_fraction']):.3f}"
        lines.append(("Accuracy", f"best held-out R² {float(best['r2']):.3f} ({alone})"))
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
    if timed:
        command = ["mkscale", "advise", str(layout.runs), "--samples", "N"]
        if len(sites := sorted({cell["site"] for cell in timed}, key="local".__eq__)) > 1:
            command += ["--where", f"site={sites[0]}"]
        lines.append(("Next", shlex.join(command)))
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


def _engine_ratios(layout: Layout) -> str:
    from mkscale.analysis.summary import engine_ratios  # pandas would slow every dry run
    from mkscale.csv_files import read_table

    found = engine_ratios(read_table(layout.summary))
    return ", ".join(f"{stage} {ratios}" for stage, ratios in found.items())
