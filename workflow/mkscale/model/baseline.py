"""What the volume fractions alone predict. A model has to beat this to be of use."""

import math
from collections.abc import Sequence

import numpy as np

from mkscale.model.folds import Fold
from mkscale.model.polynomial import Polynomial

_HIGHEST_DEGREE, _MOST_TERMS = 4, 250
LEAST_GAIN = 0.02  # A model with more terms must lower the squared error by more than this share.


def cross_validated_baseline(
    fractions: np.ndarray, y: np.ndarray, folds: Sequence[Fold]
) -> tuple[int, np.ndarray]:
    """The degree of the polynomial that suits best, so that it is no straw man.

    It also gives the predictions for the folds' test samples, one fold after another.
    """
    most = min(_MOST_TERMS, *(len(fold.training) for fold in folds))
    degrees = [
        n for n in range(_HIGHEST_DEGREE + 1) if math.comb(fractions.shape[1] + n, n) <= most
    ]
    unseen = [np.concatenate([baseline(fractions, y, fold, n) for fold in folds]) for n in degrees]
    measured = np.concatenate([y[fold.test] for fold in folds])
    errors = np.sum((np.array(unseen) - measured) ** 2, axis=1)
    degree = int(np.argmax(errors <= (1 + LEAST_GAIN) * errors.min()))
    return degree, unseen[degree]


def baseline(fractions: np.ndarray, y: np.ndarray, fold: Fold, degree: int) -> np.ndarray:
    return Polynomial.fit(fractions[fold.training], y[fold.training], degree)(fractions[fold.test])
