"""What to request, and the scaling tables, as the page takes them."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mkscale.analysis.difference import LEAST_CHANGE, MORE_MEMORY, cheapest
from mkscale.analysis.scaling import coverage, requests, wording
from mkscale.analysis.scaling.advice import advice_for
from mkscale.analysis.scaling.choice import PLACED, measured_ties
from mkscale.analysis.scaling.model import DEVIATIONS, DRIFT, Curve, ScalingModel, series_settings
from mkscale.analysis.scaling.question import Question
from mkscale.analysis.scaling.remarks import WIDEST_INTERVAL
from mkscale.analysis.scaling.terms import SIZES, busy_threads
from mkscale.study.layout import Layout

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


def forecast_data(model: ScalingModel, summary: pd.DataFrame, layout: Layout) -> dict[str, Any]:
    """What advice.js needs, and the notes of `mkscale advise` for the largest size that was run."""
    advice = advice_for(model, Question(int(model.cells["samples"].max())))
    by_size = [cells for _, cells in model.measured.groupby("samples")]
    best = pd.DataFrame([cheapest(measured_ties(model, cells)) for cells in reversed(by_size)])
    return {
        "subject": wording.subject(model.settings),
        "command": wording.advise_command(layout.runs, model.settings, summary),
        "samples": advice.samples,
        "notes": " ".join(advice.notes + ["Run these cells next:"] * bool(advice.run_next)),
        "next": "\n".join(wording.next_cells(advice)),
        "cells": _sizes(model.cells),
        "failed": _sizes(model.too_large),
        "best": _sizes(best),
        "threads": model.threads,
        "gpus": model.gpus,
        "fullestNode": model.fullest_node if math.isfinite(model.fullest_node) else None,
        "time": _curve(model.time),
        "memory": model.memory and _curve(model.memory),
        "tie": 1 + max(LEAST_CHANGE, model.time.error),
        "widestInterval": WIDEST_INTERVAL,
        "moreMemory": MORE_MEMORY,
        "drift": DRIFT,
        "deviations": DEVIATIONS,
        "roundings": coverage.ROUNDINGS.tolist(),
        "tolerance": coverage.TOLERANCE,
        "requestMargin": requests.MARGIN,
        "startMinutes": requests.START_MINUTES,
    }


def _sizes(cells: pd.DataFrame) -> list[dict[Any, Any]]:
    return cells[PLACED].astype(int).to_dict("records")


def _curve(curve: Curve) -> dict[str, Any]:
    sizes = curve.cells[SIZES].assign(busy=busy_threads(curve.cells)).astype(float)
    directions, lows, highs = coverage.unvaried_directions(curve.cells)
    return {
        "coefficients": curve.average.coefficients.tolist(),
        "covariance": curve.average.covariance.tolist(),
        "margin": float(curve.margin),
        "ranges": {name: [sizes[name].min(), sizes[name].max()] for name in sizes.columns},
        "unvaried": [
            {"direction": direction, "low": low, "high": high}
            for direction, low, high in zip(directions.T.tolist(), lows, highs, strict=True)
        ],
    }


def scaling_tables(scaling: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for _, series in scaling.groupby("series"):
        subject = wording.subject(series[series_settings(series)].iloc[0].dropna().to_dict())
        yield {
            "title": f"{series['scaling'].iloc[0].capitalize()} scaling: {subject}",
            "headers": [header for header, _ in _SCALING_COLUMNS.values()],
            "rows": [
                [format(row[name], form) for name, (_, form) in _SCALING_COLUMNS.items()]
                for row in series.to_dict("records")
            ],
        }
