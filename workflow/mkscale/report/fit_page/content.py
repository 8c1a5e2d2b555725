"""What the page about a fitted model shows, as plain data."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mkscale.report.parity import Parity


@dataclass(frozen=True)
class TargetResult(Parity):
    """One predicted column. Its `name`, `measured` and `predicted` come first, from `Parity`."""

    low: np.ndarray  # the held-out samples' interval at FitContent.level
    high: np.ndarray
    baseline: np.ndarray  # predicted from the volume fractions alone
    everywhere: np.ndarray  # the measured value of each sample in FitContent.scores
    curve: np.ndarray  # (sizes, repeats): held-out mean absolute error at FitContent.curve_sizes


@dataclass(frozen=True)
class FitContent:
    title: str  # the model file's name
    summary: list[tuple[str, str]]  # (label, text) as printed; the label "" continues a line
    warnings: list[str]
    candidates: list[tuple[str, str]]  # (model, cross-validated score), the chosen one first
    level: float  # such as 0.9
    names: list[str]  # of the held-out samples
    structure: Callable[[int], np.ndarray]  # reads a held-out sample's phase indices from its file
    phases: list[str]  # a label for each phase index
    spacing: tuple[float, ...] | None  # the voxel's sides
    targets: list[TargetResult]
    curve_sizes: list[int]  # numbers of training samples
    scores: np.ndarray  # (samples, 0 to 3): PCA scores of the two-point statistics
    explained: np.ndarray  # each component's share of the variance
    components: np.ndarray  # (components, *window, correlations), zero shift at index size // 2
    correlations: list[tuple[int, int]]
