"""Scores with their spread, and whether a model's scores beat those of its baseline."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Accuracy = dict[str, Any]

# For each way of scoring a target, the keys of the model's accuracy and of the baseline's.
_COMPARISONS = {
    "on held-out samples": ("held_out", "volume_fraction_alone"),
    "in cross-validation": ("cross_validated", "cross_validated_baseline"),
}


def accuracy(measured: np.ndarray, predicted: np.ndarray) -> Accuracy:
    """A spread is a standard error. R² has no value if the targets are all equal."""
    errors, r2, r2_spread = abs(predicted - measured), None, None
    if np.ptp(measured):
        squares, variations = errors**2, (measured - measured.mean()) ** 2
        unexplained = squares.mean() / variations.mean()
        r2 = float(1 - unexplained)
        r2_spread = _standard_error((squares - unexplained * variations) / variations.mean())
    has_one_sign = measured.any() and (measured.min() >= 0 or measured.max() <= 0)
    return {
        "samples": len(errors),
        "r2": r2,
        "mae": float(errors.mean()),
        "relative_mae": float(errors.mean() / abs(measured.mean())) if has_one_sign else None,
        "r2_spread": r2_spread,
        "mae_spread": _standard_error(errors),
    }


def coverage(measured: np.ndarray, low: np.ndarray, high: np.ndarray) -> float:
    """The share of samples that their intervals hold."""
    return float(np.mean((low <= measured) & (measured <= high)))


def weakness(targets: Sequence[Mapping[str, Any]]) -> str | None:
    """A warning if, for any target, the model is no better than its baseline."""
    found = {target["name"]: text for target in targets if (text := _shortfall(target))}
    if not found:
        return None
    figures = [f"'{name}': {text}" if len(targets) > 1 else text for name, text in found.items()]
    return f"The model is no better than the volume fraction alone ({'; '.join(figures)})."


def _shortfall(target: Mapping[str, Any]) -> str | None:
    for way, keys in _COMPARISONS.items():
        ours, theirs = (target.get(key, {}).get("r2") for key in keys)
        if ours is not None and ours <= theirs:
            return f"R² {ours:.4g} against {theirs:.4g} {way}"
    return None


def _standard_error(values: np.ndarray) -> float | None:
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else None
