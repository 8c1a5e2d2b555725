import hashlib

import numpy as np
import pytest
import scipy.ndimage

from mkscale import synthesize
from mkscale.errors import InputError
from mkscale.synthesis import FAMILY_NAMES, Synthesizer, cylinder, ellipsoid

every_family = pytest.mark.parametrize("family", FAMILY_NAMES)


def largest_share(mask):
    """The share of a phase in its largest cluster, without wrapping around the grid."""
    return np.bincount(scipy.ndimage.label(mask)[0][mask]).max() / mask.sum()


def cluster_extents(mask):
    boxes = scipy.ndimage.find_objects(scipy.ndimage.label(mask)[0])
    return np.array([mask[box].shape for box in boxes])


def anisotropy(sample):
    """The ratio of the principal values of the gradient's moments, and the smoothest direction."""
    gradient = [
        scipy.ndimage.gaussian_filter(sample.astype(float), 1, order, mode="wrap").ravel()
        for order in np.eye(sample.ndim, dtype=int)
    ]
    values, vectors = np.linalg.eigh(np.cov(gradient))
    return values[-1] / values[0], vectors[:, 0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"shape": (12, 13)}, "46af07c2e5dcc724"),
        ({"shape": (33, 20, 17), "seed": 3, "volume_fraction": (0.1, 0.6)}, "8ff75fb1a03fe52e"),
    ],
)
def test_the_default_structures_never_change(settings, expected):
    assert hashlib.sha256(synthesize(8, **settings).tobytes()).hexdigest()[:16] == expected


@every_family
def test_a_sample_depends_only_on_its_index_and_the_settings(family):
    many = synthesize(9, shape=(12, 13), family=family)
    np.testing.assert_array_equal(synthesize(4, shape=(12, 13), family=family), many[:4])
    maker = Synthesizer((12, 13), 0, (0.25, 0.75), family)
    np.testing.assert_array_equal(maker.make([7, 2]), many[[7, 2]])
    others = synthesize(9, shape=(12, 13), seed=1, family=family)
    assert len({sample.tobytes() for sample in [*many, *others]}) == 18


@pytest.mark.parametrize("family", ["blobs", "mixed"])
def test_volume_fractions_fill_their_range(family):
    x = synthesize(300, shape=(20, 20), family=family)
    fractions = x.mean(axis=(1, 2))
    assert x.dtype == np.uint8
    assert set(np.unique(x)) == {0, 1}
    assert 0.25 <= fractions.min() < 0.27
    assert 0.73 < fractions.max() <= 0.75


def test_categories_are_equiaxed_then_elongated_along_each_axis():
    x = synthesize(8)
    assert x.shape == (8, 51, 51, 51)
    for index, sample in enumerate(x):
        interfaces = np.array([np.mean(sample != np.roll(sample, 1, axis)) for axis in range(3)])
        smooth_axes = np.flatnonzero(interfaces < 0.6 * interfaces.max())
        assert smooth_axes.tolist() == ([index % 4 - 1] if index % 4 else [])


def test_opposite_faces_match_as_well_as_neighbouring_layers():
    x = synthesize(200, shape=(32, 32))
    across, inside = np.mean(x[:, 0] != x[:, -1]), np.mean(x[:, 15] != x[:, 16])
    assert across == pytest.approx(inside, rel=0.2)
    assert across < 0.2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 2, 2), (1, 1, 30), (3, 40), (9, 12, 7)])
@pytest.mark.parametrize("share", [0, 0.04, 0.5, 1])
def test_the_volume_fraction_is_exact_on_any_grid(shape, share):
    x = synthesize(12, shape=shape, volume_fraction=(share, share), family="mixed")
    assert x.shape == (12, *shape)
    assert {sample.sum() for sample in x} == {round(share * x[0].size)}


@every_family
@pytest.mark.parametrize(("samples", "shape"), [(90, (40, 31)), (36, (20, 23, 18))])
def test_every_family_has_no_seam(family, samples, shape):
    x = synthesize(samples, shape=shape, family=family)
    for axis in range(1, x.ndim):
        changes = x != np.roll(x, 1, axis)
        assert changes.take(0, axis).mean() == pytest.approx(changes.mean(), rel=0.2)


def test_particles_lie_in_a_connected_matrix_of_either_phase():
    x = synthesize(24, shape=(32, 32, 32), volume_fraction=(0.5, 0.5), family="particles")
    shares = np.array([[largest_share(sample == phase) for phase in (0, 1)] for sample in x])
    assert shares.max(axis=1).min() > 0.95
    isolated = shares.min(axis=1) < 0.3
    assert 0.2 < isolated.mean() < 0.8  # The others overlap.
    assert set(shares[isolated].argmax(axis=1)) == {0, 1}


def test_sparse_fibres_are_long_and_sparse_particles_are_not():
    lengths = {}
    for family in ("fibres", "particles"):
        x = synthesize(16, shape=(24, 24, 24), volume_fraction=(0.1, 0.1), family=family)
        # Tiling joins the pieces that the faces cut apart.
        lengths[family] = [cluster_extents(np.tile(sample, (2, 2, 2))).max() for sample in x]
    # In the other half of the samples, phase 1 is the matrix.
    assert np.quantile(lengths["fibres"], 0.25) > 24 > np.quantile(lengths["particles"], 0.25)


def test_both_phases_of_a_bicontinuous_structure_percolate():
    x = synthesize(10, shape=(32, 32, 32), volume_fraction=(0.4, 0.6), family="bicontinuous")
    for mask in [*(x == 0), *(x == 1)]:
        assert [32, 32, 32] in cluster_extents(mask).tolist()


def test_the_walls_of_a_foam_are_connected_and_close_its_cells():
    foams = Synthesizer((40, 40, 40), 0, (0.5, 0.5), "shells").make(range(0, 24, 3))
    shares = np.array([[largest_share(foam == phase) for phase in (0, 1)] for foam in foams])
    assert shares.max(axis=1).min() > 0.99
    assert shares.min(axis=1).max() < 0.3
    assert set(shares.argmax(axis=1)) == {0, 1}


@pytest.mark.parametrize(
    ("family", "ordered"),
    [("particles", "aligned"), ("fibres", "aligned"), ("bicontinuous", "anisotropic")],
)
def test_categories_tell_how_ordered_a_sample_is(family, ordered):
    maker = Synthesizer((28, 28, 28), 0, (0.25, 0.75), family)
    names = np.array([maker.category_names[maker.category(index)] for index in range(24)])
    ratios, directions = map(np.array, zip(*map(anisotropy, maker.make(range(24))), strict=True))
    assert np.median(ratios[names == ordered]) > 1.5 * np.median(ratios[names == "isotropic"])
    assert np.abs(directions[names == ordered]).max(axis=1).min() < 0.85  # oblique to the grid


def test_mixed_takes_the_families_in_turn():
    maker = Synthesizer((9, 9), 0, (0.25, 0.75), "mixed")
    names = [maker.category_names[maker.category(index)] for index in range(8)]
    assert names == ["particles", "fibres", "bicontinuous", "shells"] * 2


def test_oblique_bodies_have_their_textbook_volumes():
    centre, axes = np.array([0.3, 7.6, -2.2]), np.array([[1, 2, 2], [2, 1, -2], [2, -2, 1]]) / 3
    _, levels = ellipsoid(centre, axes, np.array([4.0, 7.0, 15.0]))
    assert np.sum(levels <= 1) == pytest.approx(4 / 3 * np.pi * 4 * 7 * 15, rel=0.02)
    _, levels = cylinder(centre, axes[0], 5.0, 100.0)
    assert np.sum(levels <= 1) == pytest.approx(np.pi * 5**2 * 100, rel=0.02)


def test_a_wrong_family_is_refused_with_the_choices():
    choices = "blobs, particles, fibres, bicontinuous, shells, mixed, not 'fibers'"
    with pytest.raises(InputError, match=choices):
        synthesize(1, family="fibers")


@pytest.mark.parametrize(
    "wrong", [{"samples": 0}, {"shape": (5,)}, {"seed": -1}, {"volume_fraction": (0.8, 0.2)}]
)
def test_refuses(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        synthesize(**{"samples": 1} | wrong)
