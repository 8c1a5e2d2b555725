"""Each target's accuracy in words, and which targets get charts."""

import math
from dataclasses import dataclass

from mkscale.report.fit_page.content import TargetResult
from mkscale.report.parity import r2_in_words

_FIRST_DRAWN, _WORST_DRAWN = 3, 3


@dataclass(frozen=True)
class Row:
    name: str
    r2: str
    mae: str
    share: str  # of the mean, or ""
    baseline_r2: str
    baseline_mae: str
    held: str
    beats_baseline: bool


def row(target: TargetResult) -> Row:
    mae, baseline_mae = target.mae(target.predicted), target.mae(target.baseline)
    mean, inside = mean_size(target), target.inside
    held = f"{inside.sum():,} of {len(inside):,} ({percent(inside.mean())})"
    return Row(
        name=target.name,
        r2=r2_in_words(target.r2(target.predicted)),
        mae=f"{mae:.4g}",
        share=percent(mae / mean) if mean else "",
        baseline_r2=r2_in_words(target.r2(target.baseline)),
        baseline_mae=f"{baseline_mae:.4g}",
        held=held if target.is_bounded else "unbounded",
        beats_baseline=mae < baseline_mae,
    )


def mean_size(target: TargetResult) -> float:
    """The measured mean without its sign, or 0 if signs differ and a share of it would mislead."""
    values = target.measured
    return 0 if values.min() < 0 < values.max() else abs(float(values.mean()))


def percent(share: float) -> str:
    return f"{100 * share:{'.2g' if share < 0.1 else ',.0f'}}\N{NO-BREAK SPACE}%"


def worth_drawing(targets: list[TargetResult]) -> list[TargetResult]:
    """The first few, and the worst of the rest. Charts of all would be slow to make and to read."""

    def r2(index: int) -> float:
        value = targets[index].r2(targets[index].predicted)
        return math.inf if value is None else value

    worst = sorted(range(_FIRST_DRAWN, len(targets)), key=r2)[:_WORST_DRAWN]
    return targets[:_FIRST_DRAWN] + [targets[index] for index in sorted(worst)]
