"""What a model's predictions depend on, in the terms in which people describe a structure.

A model's own features overlap: nearly all change with the volume fraction. So its predictions for
the training samples are explained again by a few plain *factors*, the strongest first, and each is
credited with what it adds to those before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import PolynomialFeatures

from mkscale.model.groups import originals_by
from mkscale.model.regression import Prediction, centre_and_scale
from mkscale.model.response import Response
from mkscale.model.transformers import TwoPointPCA

REST = "all else"
_MOST_SAMPLES, _FOLDS = 400, 7
_LEAST_SHARE = 0.005  # A factor that adds less gets nothing, and one that is as close goes first.
_CURVED = 0.3  # Products of factors are this much weaker than the factors, so they cost more.
_PENALTIES = np.logspace(-4, 2, 7)

Factor = tuple[str, int, np.ndarray]  # what it is, of which phase, and its columns


def importances(
    prediction: Prediction, pca: TwoPointPCA | None, inputs: np.ndarray, phases: Sequence[object]
) -> list[dict[str, float]]:
    """Return for each target every factor's share of the variance of its predictions."""
    rows = np.random.default_rng(0).permutation(len(inputs))[:_MOST_SAMPLES]
    inputs, encoder, names = inputs[rows], prediction.encoder, prediction.inputs.names
    features, further = np.split(inputs, [inputs.shape[1] - len(names)], axis=1)
    if isinstance(encoder, Response):
        found = _of_response(encoder, features)
    else:
        assert pca
        found = _of_statistics(pca, features)
    factors = {f"input '{name}'": further[:, [index]] for index, name in enumerate(names)}
    for kind, phase, columns in found:
        if phase >= len(phases):  # Correlations may name a phase that no sample held.
            continue
        phase = 1 if len(phases) == 2 else phase  # Of two phases, either stands for both.
        stored = "" if phases[phase] == phase else f" ({phases[phase]})"
        name = f"{kind} of phase {phase}{stored}"
        factors[name] = np.hstack([factors.get(name, columns[:, :0]), columns])
    # A few PCA scores can be read back from the many columns of an orientation, which would then
    # explain anything. So with those, the plainer factors have the first turn.
    turns = [("input", "fraction"), ("size",), ("orientation",)] if pca else [("",)]
    rounds = [[name for name in factors if name.startswith(kinds)] for kinds in turns]
    ridge = _ridge(originals_by(features) if names else rows)
    return [_shares(factors, rounds, ridge, r.regressor(inputs)) for r in prediction.regressions]


def _ridge(structures: np.ndarray) -> RidgeCV:
    """Return a regression that scores on samples left out, so that more columns gain nothing.

    A structure that recurs with other inputs is left out with all of them.
    """
    if (count := len(np.unique(structures))) == len(structures):
        return RidgeCV(_PENALTIES)
    folds = list(GroupKFold(min(count, _FOLDS)).split(structures, groups=structures))
    return RidgeCV(_PENALTIES, cv=folds, scoring="neg_mean_squared_error")


def _of_response(response: Response, features: np.ndarray) -> Iterator[Factor]:
    def columns(phase: int, names: Sequence[str]) -> np.ndarray:
        return features[:, [response.names.index(f"phase{phase}_{name}") for name in names]]

    axes = range(response.dims)
    for phase in response.described:
        fraction = columns(phase, ["fraction"])
        moments = columns(phase, [f"moment{a}{b}" for a in axes for b in axes if a <= b][:-1])
        yield "fraction", phase, fraction
        yield "size", phase, columns(phase, ["log_wave_number", "log_wave_length"])
        yield "orientation", phase, moments
        # Connectivity is how much better a phase conducts than its fraction and orientation say.
        bounds = columns(phase, [f"axis{a}_bound_{b}" for a in axes for b in ("weak", "strong")])
        usual = _terms(np.hstack([fraction, moments]))
        fitted = RidgeCV(_PENALTIES, alpha_per_target=True).fit(usual, bounds)
        yield "connectivity", phase, bounds - fitted.predict(usual)


def _of_statistics(pca: TwoPointPCA, scores: np.ndarray) -> Iterator[Factor]:
    """Yield the factors of the statistics as far as the scores hold them. None is connectivity."""
    statistics = pca._encoder.features.statistics
    window, units = np.array(statistics.window), np.eye(len(statistics.window), dtype=int)
    shifts = [0 * units[0], *units]
    shifts += [a + sign * b for a, b in combinations(units, 2) for sign in (1, -1)]
    places = tuple(((window // 2 + shifts) % window).T)
    basis = np.vstack([pca.mean_, pca.components_]).reshape(-1, *statistics.shape)
    weights = np.column_stack([np.ones(len(scores)), scores])
    for index, (a, b) in enumerate(statistics.correlations):
        near = weights @ basis[..., index][:, *places]
        far = weights @ basis[..., index].reshape(len(basis), -1).mean(axis=1)
        slopes = abs(near[:, 1:] - near[:, :1]) + 1e-9
        steepness = slopes.mean(axis=1, keepdims=True)
        level = near[:, :1] if a == b else far[:, None]
        contrast = level * (1 - level) if a == b else level
        yield "fraction", a, level
        yield "size", a, np.log(abs(contrast) + 1e-9) - np.log(steepness)
        yield "orientation", a, slopes / steepness


def _shares(
    factors: Mapping[str, np.ndarray],
    rounds: Sequence[list[str]],
    ridge: RidgeCV,
    predicted: np.ndarray,
) -> dict[str, float]:
    """Credit the factors of each round in turn, the strongest first."""
    shares, taken, explained = dict.fromkeys(factors, 0.0), list[str](), 0.0

    def r2_with(name: str) -> float:
        terms = _terms(np.hstack([factors[one] for one in [*taken, name]]))
        return float(1 + ridge.fit(terms, predicted).best_score_ / predicted.var())

    varies = np.ptp(predicted) > 1e-9 * abs(predicted).max()
    for names in rounds if varies else ():
        while explained < 1 - _LEAST_SHARE and (left := [n for n in names if n not in taken]):
            scores = {name: r2_with(name) for name in left}
            best = next(name for name in left if scores[name] > max(scores.values()) - _LEAST_SHARE)
            if scores[best] < explained + _LEAST_SHARE:
                break
            shares[best], explained = scores[best] - explained, scores[best]
            taken.append(best)
    return dict(sorted(shares.items(), key=lambda item: -item[1])) | {REST: 1 - explained}


def _terms(columns: np.ndarray) -> np.ndarray:
    """Return the standardised columns, their products in pairs, and their cubes."""
    centre, scale = centre_and_scale(columns)
    standard = (columns - centre) / scale
    pairs = PolynomialFeatures((2, 2), include_bias=False).fit_transform(standard)
    return np.hstack([standard, _CURVED * pairs, _CURVED**2 * standard**3])
