import numpy as np
import pytest

from mkscale import synthesize


def test_a_sample_depends_only_on_its_index_and_the_settings():
    many = synthesize(9, shape=(12, 13))
    np.testing.assert_array_equal(synthesize(4, shape=(12, 13)), many[:4])
    others = synthesize(9, shape=(12, 13), seed=1)
    assert len({sample.tobytes() for sample in [*many, *others]}) == 18


def test_volume_fractions_fill_their_range():
    x = synthesize(300, shape=(20, 20))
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


@pytest.mark.parametrize(
    "wrong", [{"samples": 0}, {"shape": (5,)}, {"seed": -1}, {"volume_fraction": (0.8, 0.2)}]
)
def test_refuses(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        synthesize(**{"samples": 1} | wrong)
