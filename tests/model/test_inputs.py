"""Masks, and arrays that are not what the functions take."""

import itertools

import array_api_strict
import dask.array as da
import numpy as np
import pytest

from mkscale import (
    PropertyModel,
    TwoPointPCA,
    effective_conductivity,
    effective_stiffness,
    load_model,
    two_point,
)
from mkscale.errors import InputError
from oracles import random_structures

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X = random_structures(12, (6, 7))
Y = X.mean(axis=(1, 2))


def counted(x, mask, pair, window, periodic):
    """The share of pairs at each shift, by visiting every pair."""
    hits, pairs = np.zeros(window), np.zeros(window)
    for start, place in itertools.product(np.argwhere(mask), np.ndindex(window)):
        end = start + place - np.floor_divide(window, 2)
        if periodic or ((end >= 0) & (end < x.shape)).all():
            end = tuple(end % x.shape)
            pairs[place] += mask[end]
            hits[place] += mask[end] and (x[tuple(start)], x[end]) == pair
    return np.divide(hits, pairs, out=np.full(window, np.nan), where=pairs > 0)


@pytest.mark.parametrize("cutoff", [None, 1])
@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("grid", [(6, 7), (3, 4, 5)])
def test_a_mask_against_counting_pairs(grid, periodic, cutoff):
    x, pairs = random_structures(3, grid, phases=3), [(0, 0), (1, 2)]
    mask = np.random.default_rng(0).random(x.shape) < np.reshape(
        [0.9, 0.5, 0.15], (3, *[1] * len(grid))
    )
    options = {"correlations": pairs, "periodic": periodic, "cutoff": cutoff}
    found = two_point(np.where(mask, x, np.nan), mask=mask, **options)
    for sample, index in np.ndindex(3, 2):
        expected = counted(x[sample], mask[sample], pairs[index], found.shape[1:-1], periodic)
        np.testing.assert_allclose(found[sample, ..., index], expected, atol=1e-15)


def test_a_mask_in_any_library_and_for_all_samples():
    mask = np.random.default_rng(0).random(X.shape) < 0.7
    each, shared = two_point(X, mask=mask), two_point(X, mask=np.broadcast_to(mask[0], X.shape))
    lazy = da.from_array(X, (5, 3, 7))
    for x, given, expected in [
        (X, 255 * mask[0], shared),
        (X.astype(bool), da.from_array(mask), each),
        (lazy, mask[0], shared),
        (lazy, da.from_array(mask, 2), each),
        (array_api_strict.asarray(X), mask, each),
    ]:
        np.testing.assert_array_equal(np.asarray(two_point(x, mask=given)), expected)
    np.testing.assert_array_equal(two_point(X, mask=np.ones((6, 7))), two_point(X))
    with pytest.raises(InputError, match=r"mask has the shape \(7, 6\)"):
        two_point(X, mask=mask[0].T)
    with pytest.raises(InputError, match="masked array"):
        two_point(np.ma.masked_array(X, ~mask))


USES = {
    "two_point": lambda x, **options: np.asarray(two_point(x, **options)),
    "pca": lambda x, **options: TwoPointPCA(2, **options).fit(x),
    "model": lambda x, **options: PropertyModel(1, 1, **options).fit(x, Y),
    "transform": lambda x, **options: np.asarray(TwoPointPCA(2, **options).fit(X).transform(x)),
}


@pytest.mark.parametrize("lazily", [False, True])
@pytest.mark.parametrize("use", USES)
def test_stored_values_in_place_of_indices(use, lazily):
    x = da.from_array(255 * X, (5, 6, 7)) if lazily else 255 * X
    with pytest.raises(InputError, match=r"value 255.*phases \(1, 1\).*read_structures"):
        USES[use](x, correlations=[(1, 1)])
    with pytest.warns(UserWarning, match="value 255.*read_structures"):
        USES[use](x)


def test_grey_levels_and_labels_from_one():
    with pytest.warns(UserWarning, match="hardly a phase index.*read_structures"):
        USES["model"](X * np.random.default_rng(0).integers(1, 200, X.shape))
    with pytest.warns(UserWarning, match="no phase 0"):
        two_point(X + 1)
    assert not two_point(np.ones_like(X)).any()


@pytest.mark.parametrize(
    "use",
    [
        two_point,
        TwoPointPCA(1).fit,
        TwoPointPCA(1).fit_transform,
        lambda x: effective_conductivity(x, conductivity=[1, 2]),
        lambda x: effective_stiffness(x, young=[1, 2], poisson=[0.3, 0.3]),
    ],
)
def test_a_lone_cube(use):
    with pytest.warns(UserWarning, match=r"5 samples in 2-D.*x\[None\]"):
        use(X[:5, :5, :5])
    use(X[:6, :5, :5])


def test_a_model_keeps_its_spacing(tmp_path):
    PropertyModel(1, 1).fit(X, Y, spacing="2,1 mm").save(tmp_path / "a.model")
    model = load_model(tmp_path / "a.model")
    with pytest.warns(UserWarning, match="no better"):  # Y is the volume fraction itself.
        np.testing.assert_array_equal(model.predict(X, spacing="2000,1000um"), model.predict(X))
    with pytest.raises(InputError, match="another aspect ratio"):
        model.predict(X, spacing=(1, 2))
