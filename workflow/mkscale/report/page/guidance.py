"""What to request, and the scaling tables, as the page shows them."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from mkscale.analysis.scaling import wording
from mkscale.analysis.scaling.advice import Question, advice_for
from mkscale.analysis.scaling.model import models_of
from mkscale.analysis.scaling.series import SERIES

_SCALING_COLUMNS = {
    "nodes": ("nodes", "d"),
    "cores": ("cores", "d"),
    "samples": ("samples", ",d"),
    "chunks": ("chunks", "d"),
    "median_seconds": ("seconds", ".3g"),
    "speedup": ("speed-up", ".2f"),
    "ideal_speedup": ("ideal", ".3g"),
    "efficiency": ("efficiency", ".0%"),
    "core_hours": ("core-hours", ".3g"),
}


def recommendations(runs: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The fastest setting for the largest size that each model has seen. `fit` comes first."""
    models = sorted(
        models_of(runs), key=lambda m: (m.settings["engine"] != "spectral", m.settings["stage"])
    )
    for model in models:
        advice = advice_for(model, Question(int(model.cells["samples"].max())))
        if advice.seconds is not None:
            yield {
                "subject": f"{advice.samples:,} samples ({wording.subject(advice.settings)})",
                "setting": wording.setting(advice),
                "rows": wording.forecast_rows(advice),
                "requests": ["\n".join(lines or []) for lines in (advice.slurm, advice.pbs)],
                "notes": advice.notes,
                "next": "\n".join(wording.next_cells(advice)),
            }


def scaling_tables(scaling: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for _, series in scaling.groupby("series"):
        subject = wording.subject(series[SERIES].iloc[0].dropna().to_dict())
        yield {
            "title": f"{series['scaling'].iloc[0].capitalize()} scaling: {subject}",
            "headers": [header for header, _ in _SCALING_COLUMNS.values()],
            "rows": [
                [format(row[name], form) for name, (_, form) in _SCALING_COLUMNS.items()]
                for row in series.to_dict("records")
            ],
        }
