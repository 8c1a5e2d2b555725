from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from mkscale import effective_conductivity, synthesize
from mkscale.model.groups import Survey
from mkscale.model.samples import LabelledSamples, Labels
from mkscale.model.search import SearchSpace, Trial, cross_validate, search, winner
from mkscale.model.spec import ModelSpec
from mkscale.model.validation import folds_of
from oracles import fourier_statistics

X = synthesize(300, shape=(12, 11))
Y = effective_conductivity(X, conductivity=[1, 9])
BEST = ModelSpec(features="response", regressor="gp")


def labelled(passes):
    def announce(work):
        return nullcontext(passes.append(work))

    return LabelledSamples(
        X, Labels.checked(Y, 300), np.arange(300), Survey.of(X, 2), announce=announce
    )


def test_a_search_on_arrays_tries_what_is_left_open():
    space = SearchSpace({"cutoff": 2, "regressor": "polynomial"}, components=[2, 1], degrees=[1, 3])
    trials = search(labelled([]), space, np.arange(100))
    assert {trial.spec for trial in trials} == {
        ModelSpec(count, degree, cutoff=2) for count in (1, 2) for degree in (1, 3)
    }
    assert trials[0].error < 1.02 * min(trial.error for trial in trials) < 0.1
    (lone,) = search(labelled(passes := []), SearchSpace(degrees=[2]), np.arange(100))
    assert (lone.spec, lone.tested, passes) == (ModelSpec(3, 2), 0, [])


def test_a_boundary_leaves_the_gaussian_process_its_head_start():
    favourite = ModelSpec(features="response", regressor="gp", boundary="faces")
    assert SearchSpace({"boundary": "faces"}).candidates([(9, 9)], 20, is_few=True) == [favourite]
    rival = Trial(ModelSpec(2, 1, features="response", boundary="faces"), 1.0, 200)
    assert winner([rival, Trial(favourite, 1.1, 200)]).spec == favourite


def test_a_random_few_keep_their_own_targets():
    few, rows = labelled([]).at_most(20, np.arange(100, 300))
    assert (len(rows), few.groups.min() >= 100) == (20, True)
    np.testing.assert_array_equal(few.x, X[few.groups])
    np.testing.assert_array_equal(few.y[:, 0], Y[few.groups])


def test_equals_refitting_everything_in_each_fold_and_computes_features_once():
    specs = [ModelSpec(count, degree) for count in (1, 2, 4) for degree in (1, 2, 4)]
    folds, passes = folds_of(np.arange(300), np.arange(80)), []
    trials = cross_validate(labelled(passes), specs, folds, race=False)
    assert passes == ["Computing statistics"]
    assert len(trials) == 8  # 4 components at degree 4 make 70 terms, and a fold has 64 samples
    for trial in trials:
        steps = [PCA(trial.spec.n_components, svd_solver="full"), StandardScaler()]
        steps += [PolynomialFeatures(trial.spec.degree), LinearRegression()]
        predicted = cross_val_predict(make_pipeline(*steps), fourier_statistics(X[:80]), Y[:80])
        assert trial.error == pytest.approx(np.mean((predicted - Y[:80]) ** 2) / Y[:80].var(), 1e-2)


def test_a_race_ends_early_with_the_same_winner():
    specs, folds = [ModelSpec(2, 1), BEST, ModelSpec(3, 2, cutoff=2)], folds_of(np.arange(300))
    quick, whole = (cross_validate(labelled([]), specs, folds, race=r) for r in (1, 0))
    assert quick[0].spec == whole[0].spec == BEST
    assert (quick[0].tested, whole[0].tested) == (60, 300)


def test_more_terms_must_earn_their_place_and_luck_is_not_enough():
    errors = {ModelSpec(1, 1): 2.0, ModelSpec(2, 2): 1.0, ModelSpec(9, 3): 0.99}
    for best, expected in (1.3, ModelSpec(2, 2)), (1.1, BEST):
        trials = [Trial(spec, error, 200) for spec, error in (errors | {BEST: best}).items()]
        assert winner(trials).spec == expected


@pytest.mark.parametrize("seed", range(5))
def test_folds_test_each_sample_once_and_keep_a_group_together(seed):
    rng = np.random.default_rng(seed)
    groups, rows = rng.integers(0, 2 + 3 * seed, 60), rng.permutation(60)[:50]
    folds = folds_of(groups, rows)
    assert sorted(np.concatenate([fold.test for fold in folds])) == sorted(rows)
    for training, test in folds:
        assert len(training) + len(test) == 50
        assert not set(groups[training]) & set(groups[test])
