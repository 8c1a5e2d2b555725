"""Advice in words, for the terminal and the report."""

import json
from typing import Any

from mkscale.analysis.scaling.advice import Advice
from mkscale.analysis.scaling.model import CONFIDENCE
from mkscale.analysis.settings import default_of
from mkscale.study.axes import Cell

_LEAST_SHARE = 0.02


def subject(settings: dict[Any, Any]) -> str:
    """The settings that are not at their defaults."""
    bare = ("dataset", "stage", "engine", "cpu_model", "gpu_model")
    return ", ".join(
        f"{value}" if name in bare else f"{name} {value}"
        for name, value in settings.items()
        if str(value) != str(default_of(name))
    )


def counted(count: int | None, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"


def setting(advice: Advice) -> str:
    threads = f" of {advice.threads} threads" * (advice.threads != 1)
    nodes = f" on {advice.nodes} nodes" * (advice.nodes != 1)
    workers = counted(advice.workers, "workers")
    return f"{workers}{threads}{nodes} and {counted(advice.chunks, 'chunks')}"


def forecast_rows(advice: Advice) -> dict[str, str]:
    assert advice.seconds is not None
    times = advice.seconds, advice.seconds_low, advice.seconds_high
    sizes = advice.peak_memory_bytes, advice.peak_memory_bytes_low, advice.peak_memory_bytes_high
    shares = {name: seconds / advice.seconds for name, seconds in (advice.terms or {}).items()}
    far = [f"{n} {x:.3g}×" for n, x in (advice.extrapolation or {}).items() if x > 1]
    errors = {"time": advice.time_error, "memory": advice.memory_error}
    checked = [f"{name} {error:.1%}" for name, error in errors.items() if error is not None]
    baseline = counted(advice.baseline_workers or 1, "workers")
    return {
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
    return [f"- {json.dumps(axes | cell, ensure_ascii=False)}" for cell in advice.run_next]


def _with_interval(values: tuple[float | None, ...], scale: float, unit: str) -> str:
    if None in values:
        return "unknown, since the runs do not record it"
    middle, low, high = (_figure((value or 0) / scale) for value in values)
    return f"{middle} {unit} ({CONFIDENCE:.0%} interval: {low} to {high})"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
