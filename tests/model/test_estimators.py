"""The estimators as parts of scikit-learn."""

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from mkscale import PropertyModel, ResponseFeatures, TwoPointPCA, synthesize
from oracles import dense_pca, fourier_statistics

pytestmark = pytest.mark.filterwarnings("ignore:The model is no better")

X = synthesize(60, shape=(9, 9))
Y = X.mean(axis=(1, 2)) ** 2


@pytest.mark.parametrize(
    "estimator", [TwoPointPCA(), ResponseFeatures(), PropertyModel()], ids=repr
)
@pytest.mark.parametrize(
    "name",
    [
        "check_do_not_raise_errors_in_init_or_set_params",
        "check_estimator_cloneable",
        "check_estimator_repr",
        "check_estimator_tags_renamed",
        "check_get_params_invariance",
        "check_mixin_order",
        "check_no_attributes_set_in_init",
        "check_parameters_default_constructible",
        "check_set_params",
        "check_valid_tag_types",
    ],
)
def test_the_checks_that_need_no_data(estimator, name):
    getattr(estimator_checks, name)(type(estimator).__name__, estimator)


def structures(table):
    """scikit-learn's checks make tables, so each row is drawn as a structure."""
    table = np.asarray(table, float)
    waves = np.random.default_rng(0).normal(size=(table.shape[1], 64))
    return (np.sin(table @ waves) > 0.3).reshape(-1, 8, 8)


class OnTables:
    def fit(self, X, y=None):
        return super().fit(structures(X), y)


class PcaOnTables(OnTables, TwoPointPCA):
    def transform(self, X):
        return super().transform(structures(X))

    def fit_transform(self, X, y=None):
        return super().fit_transform(structures(X))


class ResponseOnTables(OnTables, ResponseFeatures):
    def transform(self, X):
        return super().transform(structures(X))


class ModelOnTables(OnTables, PropertyModel):
    def predict(self, X):
        return super().predict(structures(X))


@pytest.mark.parametrize(
    "estimator",
    [PcaOnTables(2), ResponseOnTables(), ModelOnTables(2, 1), ModelOnTables(2, regressor="gp")],
    ids=repr,
)
@pytest.mark.parametrize(
    "name",
    [
        "check_dict_unchanged",
        "check_dont_overwrite_parameters",
        "check_estimators_fit_returns_self",
        "check_estimators_overwrite_params",
        "check_estimators_pickle",
        "check_estimators_unfitted",
        "check_fit_check_is_fitted",
        "check_fit_idempotent",
        "check_fit_score_takes_y",
        "check_methods_sample_order_invariance",
        "check_methods_subset_invariance",
        "check_pipeline_consistency",
        "check_readonly_memmap_input",
    ],
)
def test_the_checks_that_fit(estimator, name):
    getattr(estimator_checks, name)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("routing", [False, True])
def test_grid_search_over_a_pipeline_equals_that_over_dense_pca(routing):
    grid = {"ridge__alpha": [1e-3, 10]}
    dense = make_pipeline(clone(dense_pca(fourier_statistics(X))[0]), Ridge())
    expected = GridSearchCV(dense, grid, cv=3).fit(fourier_statistics(X), Y)
    with sklearn.config_context(enable_metadata_routing=routing, transform_output="pandas"):
        found = GridSearchCV(make_pipeline(TwoPointPCA(), Ridge()), grid, cv=3).fit(X, Y)
    scores = [search.cv_results_["mean_test_score"] for search in (found, expected)]
    np.testing.assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize("estimator", [TwoPointPCA, ResponseFeatures, PropertyModel])
def test_a_mistyped_argument_is_blamed_on_the_class_that_was_called(estimator):
    with pytest.raises(TypeError, match=estimator.__name__):
        estimator(cutof=2)


def test_grid_search_finds_the_degree():
    search = GridSearchCV(PropertyModel(1), {"degree": [0, 1, 3]}, cv=3).fit(X, Y)
    assert search.best_params_ == {"degree": 3}
