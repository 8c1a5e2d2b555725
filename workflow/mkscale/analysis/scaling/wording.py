"""Advice in words, for the terminal and the report."""

import json
import shlex
from pathlib import Path
from typing import Any

import pandas as pd

from mkscale.analysis.scaling.model import CONFIDENCE, series_settings
from mkscale.analysis.scaling.question import Advice
from mkscale.analysis.settings import USUAL_MODEL, counted, default_of, params_in, setting_in_words
from mkscale.analysis.timings import USUAL
from mkscale.csv_files import PARAM
from mkscale.factory_names import OWN
from mkscale.study.axes import Cell

_LEAST_SHARE, _MOST_LISTED = 0.02, 3


def subject(settings: dict[Any, Any]) -> str:
    """The settings that are not at their defaults."""
    bare = ("dataset", "stage", "engine", "cpu_model", "gpu_model")
    phrases = (
        f"{value}" if name in bare else f"{name.removeprefix(PARAM)} {value}"
        for name, value in settings.items()
        if str(value) != str(default_of(name)) and not (name in USUAL_MODEL and value == OWN)
    )
    return ", ".join(dict.fromkeys(phrases))


def advise_command(runs: Path, settings: dict[Any, Any], table: pd.DataFrame) -> str:
    """The command that takes these runs from the table. It lacks only the number of samples."""
    words, left = ["mkscale", "advise", str(runs)], table[table["status"] == "ok"]
    for name in series_settings(table):
        value = settings.get(name)
        if value is not None and left[name].nunique(dropna=False) > 1:
            left = left[left[name] == value]
            if str(value) != str(USUAL.get(name, default_of(name))) or name == "site":
                words += ["--where", f"{name}={value}"]
    return shlex.join([*words, "--samples"])


def listed(settings: list[dict[str, int]]) -> str:
    more = f"; and {len(settings) - _MOST_LISTED} more" * (len(settings) > _MOST_LISTED)
    return "; ".join(map(setting_in_words, settings[:_MOST_LISTED])) + more


def forecast_rows(advice: Advice) -> dict[str, str]:
    assert advice.seconds is not None
    times = advice.seconds, advice.seconds_low, advice.seconds_high
    sizes = advice.peak_memory_bytes, advice.peak_memory_bytes_low, advice.peak_memory_bytes_high
    shares = {name: seconds / advice.seconds for name, seconds in (advice.terms or {}).items()}
    far = [f"{n} {x:.3g}×" for n, x in (advice.extrapolation or {}).items() if x > 1]
    errors = {"time": advice.time_error, "memory": advice.memory_error}
    checked = [f"{name} {error:.1%}" for name, error in errors.items() if error is not None]
    baseline = counted(advice.baseline_workers or 1, "workers")
    ties = f"; a tie with {listed(advice.ties)}, so the cheaper is advised" if advice.ties else ""
    return {
        "Basis": f"{advice.basis}{ties}",
        "Time": _with_interval(times, 1, "s"),
        "Peak memory": _with_interval(sizes, 1e9, "GB"),
        "Efficiency": f"{advice.efficiency:.0%} against {baseline}"
        if advice.efficiency
        else "unknown, since the runs did not vary the workers alone",
        "Core-hours": _figure(advice.core_hours or 0),
        "Time goes to": ", ".join(f"{n} {s:.0%}" for n, s in shares.items() if s >= _LEAST_SHARE),
        "Extrapolation": f"{', '.join(far)} beyond the runs" if far else "none",
        "Model error": f"{', '.join(checked)} (median, cross-validated)"
        if checked
        else "unknown, since there are too few cells to cross-validate",
    }


def next_cells(advice: Advice) -> list[str]:
    """Each as an entry of the config's `sweeps`."""
    axes = {
        name: value
        for name, value in advice.settings.items()
        if name in ("dataset", "stage", "engine")
        or (name != "site" and str(value) != str(getattr(Cell, name, value)))
    }
    if names := params_in(advice.settings):
        axes["params"] = {n.removeprefix(PARAM): [_param(advice.settings[n])] for n in names}
    return [f"- {json.dumps(axes | cell, ensure_ascii=False)}" for cell in advice.run_next]


def _param(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _with_interval(values: tuple[float | None, ...], scale: float, unit: str) -> str:
    if None in values:
        return "unknown, since the runs do not record it"
    middle, low, high = (_figure((value or 0) / scale) for value in values)
    return f"{middle} {unit} ({CONFIDENCE:.0%} interval: {low} to {high})"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
