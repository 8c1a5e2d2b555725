"""One declaration of a model serves Python, the flags and planning."""

from dataclasses import asdict, dataclass

import numpy as np
import pytest

from mkscale import PropertyModel, ResponseFeatures, TwoPointPCA, load_model
from mkscale.model import polynomial, spec
from mkscale.model.regression import Regressor, Warp
from mkscale.model.spec import ModelSpec, response_features
from oracles import random_structures


def test_the_estimators_have_the_defaults_of_the_spec():
    defaults, settings = asdict(ModelSpec()), PropertyModel().get_params()
    assert PropertyModel(3)._spec() == ModelSpec()
    assert settings.keys() >= defaults.keys()
    assert TwoPointPCA().get_params().items() <= (settings | defaults).items()
    assert ResponseFeatures().steps == defaults["steps"]


@pytest.mark.parametrize("steps", [1, 3])
def test_planning_counts_the_response_features(steps):
    features = ResponseFeatures(steps).fit(random_structures(2, (3, 4, 5)))
    assert len(features.get_feature_names_out()) == response_features(steps)


@dataclass(frozen=True)
class Median(Regressor):
    value: float

    @classmethod
    def fit(cls, inputs, y, spec, further=0):
        return cls(Warp(), float(np.median(y)))

    def __call__(self, inputs):
        return np.full(len(inputs), self.value)

    def deviation(self, inputs):
        return np.ones(len(inputs))

    @staticmethod
    def in_words(spec):
        return "the median"

    @staticmethod
    def candidates(spec, samples, components, degrees):
        return [spec]

    @classmethod
    def from_parts(cls, parts, inputs):
        return cls(Warp(), parts["value"])


@pytest.mark.filterwarnings("ignore:The model is no better")
def test_a_regressor_needs_only_its_class_and_a_registry_line(monkeypatch, tmp_path):
    monkeypatch.setattr(polynomial, "Median", Median, raising=False)
    monkeypatch.setitem(spec.REGRESSORS, "gp", spec.RegressorEntry("polynomial.Median"))
    x, y = random_structures(21, (5, 6)), np.arange(21.0)
    PropertyModel(regressor="gp").fit(x, y).save(tmp_path / "a.model")
    model = load_model(tmp_path / "a.model")
    low, high = model.predict_interval(x[:1], 0.5)
    assert low[0] < model.predict(x[:1])[0] == 10 < high[0]
    assert ModelSpec(regressor="gp").in_words() == "3 components, the median, correlations 0,0"
