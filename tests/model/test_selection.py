from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from mkscale import PropertyModel, effective_conductivity, synthesize
from mkscale.model.design import Design
from mkscale.model.search import Trial, Workbench, cross_validate, winner
from mkscale.model.validation import accuracy, folds_of
from oracles import fourier_statistics

X = synthesize(300, shape=(12, 11))
Y = effective_conductivity(X, conductivity=[1, 9])
BEST = Design(features="response", regressor="gp")


def bench(passes):
    return Workbench(X, PropertyModel(), 2, None, lambda name: nullcontext(passes.append(name)))


def test_equals_refitting_everything_in_each_fold_and_computes_features_once():
    designs = [Design(count, degree) for count in (1, 2, 4) for degree in (1, 2, 4)]
    folds, passes = folds_of(np.arange(300), np.arange(80)), []
    trials = cross_validate(bench(passes), designs, Y[:, None], folds, race=False)
    assert passes == ["statistics"]
    assert len(trials) == 8  # 4 components at degree 4 make 70 terms, and a fold has 64 samples
    for trial in trials:
        steps = [PCA(trial.design.n_components, svd_solver="full"), StandardScaler()]
        steps += [PolynomialFeatures(trial.design.degree), LinearRegression()]
        predicted = cross_val_predict(make_pipeline(*steps), fourier_statistics(X[:80]), Y[:80])
        assert trial.error == pytest.approx(np.mean((predicted - Y[:80]) ** 2) / Y[:80].var(), 1e-2)


def test_a_race_ends_early_with_the_same_winner():
    designs, folds = [Design(2, 1), BEST, Design(3, 2, cutoff=2)], folds_of(np.arange(300))
    quick, whole = (cross_validate(bench([]), designs, Y[:, None], folds, race=r) for r in (1, 0))
    assert quick[0].design == whole[0].design == BEST
    assert (quick[0].tested, whole[0].tested) == (60, 300)


def test_more_terms_must_earn_their_place_and_luck_is_not_enough():
    errors = {Design(1, 1): 2.0, Design(2, 2): 1.0, Design(9, 3): 0.99}
    for best, expected in (1.3, Design(2, 2)), (1.1, BEST):
        trials = [Trial(design, error, 1) for design, error in (errors | {BEST: best}).items()]
        assert winner(trials).design == expected


@pytest.mark.parametrize("seed", range(5))
def test_folds_test_each_sample_once_and_keep_a_rank_together(seed):
    rng = np.random.default_rng(seed)
    ranks, rows = rng.integers(0, 2 + 3 * seed, 60), rng.permutation(60)[:50]
    folds = folds_of(ranks, rows)
    assert sorted(np.concatenate([fold.test for fold in folds])) == sorted(rows)
    for training, test in folds:
        assert len(training) + len(test) == 50
        assert not set(ranks[training]) & set(ranks[test])


def test_a_spread_is_how_much_the_score_varies_between_draws():
    measured, noise = np.random.default_rng(0).normal(size=(2, 3000, 200))
    scores = [accuracy(y, y + 0.3 * e) for y, e in zip(measured, noise, strict=True)]
    for name in "r2", "mae":
        spread = np.mean([one[f"{name}_spread"] for one in scores])
        assert spread == pytest.approx(np.std([one[name] for one in scores]), 0.1)
