"""Each target depends on one factor alone, while all the factors vary."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

from mkscale import PropertyModel, effective_conductivity, load_model, synthesize

COUNT, SIDE = 150, 48
BEST = {"features": "response", "regressor": "gp"}
RANDOM = np.random.default_rng(0)
FACTORS = {
    "fraction": RANDOM.uniform(0.35, 0.65, COUNT),
    "size": RANDOM.uniform(1, 2.2, COUNT),
    "orientation": RANDOM.uniform(-0.5, 0.5, COUNT),
    "connectivity": RANDOM.integers(0, 2, COUNT),
    "input": RANDOM.uniform(300, 400, COUNT),
}


def structure(fraction, size, orientation, connectivity, _):
    """The band around a field's zero is connected, and what lies outside it is not."""
    widths = size * np.exp([orientation, -orientation])
    field = abs(ndimage.gaussian_filter(RANDOM.normal(size=(SIDE, SIDE)), widths, mode="wrap"))
    field *= -1 if connectivity else 1
    return field > np.quantile(field, 1 - fraction)


X = np.array(list(map(structure, *FACTORS.values())), np.uint8)


def shares(model):
    table = model.importances()
    assert table["share"].sum() == pytest.approx(1)
    return table.set_index("factor")["share"]


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize(("count", "settings", "least"), [(COUNT, BEST, 0.8), (30, {}, 0.4)])
def test_the_one_factor_of_a_target_is_found(factor, count, settings, least):
    inputs = {"T": FACTORS["input"][:count]}
    found = shares(PropertyModel(**settings).fit(X[:count], FACTORS[factor][:count], inputs=inputs))
    assert found.index[0].startswith(factor)
    assert found.iloc[0] > least
    assert found.iloc[1:-1].max() < 0.2


@pytest.mark.parametrize("factor", ["fraction", "size", "orientation"])
@pytest.mark.parametrize(("components", "cutoff"), [(6, 3), (6, None), (3, 5), (3, None)])
def test_so_it_is_in_two_point_statistics(factor, components, cutoff):
    found = shares(PropertyModel(components, 2, cutoff=cutoff).fit(X, FACTORS[factor]))
    assert (found.index[0], found.iloc[0] > 0.7) == (f"{factor} of phase 1", True)


def test_the_fraction_gets_what_it_explains_of_a_model_with_few_components():
    x = synthesize(100, shape=(24, 24), family="mixed")
    model = PropertyModel(2, 1).fit(x, effective_conductivity(x, conductivity=[1, 10]))
    explained = np.corrcoef(x.mean(axis=(1, 2)), model.predict(x))[0, 1] ** 2
    assert explained > 0.5
    assert shares(model)["fraction of phase 1"] == pytest.approx(explained, abs=0.05)


@pytest.mark.parametrize("seed", [0, 4, 11])
def test_a_few_structures_at_several_temperatures_are_not_told_apart_by_chance(seed):
    x, heat = synthesize(7, shape=(32, 32), seed=seed).repeat(3, axis=0), np.tile([1, 1.2, 1.4], 7)
    noise = 0.03 * np.random.default_rng(seed).normal(size=7).repeat(3)
    y = (1 + x.mean(axis=(1, 2))) * heat * (1 + noise)
    found = shares(PropertyModel(**BEST).fit(x, y, inputs={"T": heat}))
    assert found[["fraction of phase 1", "input 'T'"]].sum() > 0.9


def test_of_three_phases_it_names_the_right_one_with_its_stored_value():
    x = X + X * X[::-1]
    model = PropertyModel(**BEST).fit(x, (x == 2).mean(axis=(1, 2)), phases=[0, 85, 170])
    assert shares(model)["fraction of phase 2 (170)"] > 0.95


def test_an_earlier_file_has_too_little_to_tell():
    with pytest.raises(ValueError, match="Fit it again"):
        load_model(Path(__file__).with_name("format-2.model")).importances()
