"""A scikit-learn regressor on mkscale's features. study.yaml in this folder times it."""

from sklearn.ensemble import ExtraTreesRegressor
from sklearn.pipeline import Pipeline, make_pipeline

import mkscale


def build(trees: int = 100, steps: int = 3) -> Pipeline:
    """Return a model whose features the workers compute, and whose forest the client grows."""
    forest = ExtraTreesRegressor(trees, random_state=0)
    return make_pipeline(mkscale.ResponseFeatures(steps), forest)
