"""Error bars from one image, against the true fraction of the medium that it was cut from."""

import numpy as np
import pytest

from mkscale import describe
from mkscale.descriptors.description import fraction_error
from mkscale.descriptors.error_bars import error_of_mean
from mkscale.labelling.sizes import error_of_tiles
from random_fields import random_structure


def trials(grid, length, kind, inside=None, count=400):
    """Return how far each image's fraction is from the truth, in its own standard errors."""
    rng, found = np.random.default_rng(0), []
    for _ in range(count):
        own = random_structure(rng, grid, length, kind) == 1
        fraction = own[... if inside is None else inside].mean()
        found.append(abs(fraction - 0.3) / fraction_error(own, inside).error)
    return np.array(found)


@pytest.mark.parametrize(
    ("grid", "length", "kind"),
    [
        ((96, 96), 1, "gaussian"),
        ((96, 96), 4, "gaussian"),
        ((96, 96), (12, 1), "gaussian"),
        ((96, 96), 3, "exponential"),
        ((96, 96), 3, "spheres"),
        ((24, 24, 24), 1.5, "gaussian"),
    ],
)
def test_two_errors_cover_the_true_fraction(grid, length, kind):
    told = (off := trials(grid, length, kind))[~np.isnan(off)]
    assert len(told) > 300
    assert 0.9 <= np.mean(told < 2) <= 0.98


def test_so_they_do_in_a_round_specimen():
    disc = np.hypot(*(np.indices((96, 96)) - 47.5)) < 48
    assert 0.9 <= np.mean(trials((96, 96), 2, "gaussian", disc) < 2) <= 0.98


@pytest.mark.parametrize(("length", "kind"), [(12, "gaussian"), (12, "spheres")])
def test_an_image_of_a_few_features_is_too_small_to_tell(length, kind):
    assert np.isnan(trials((64, 64), length, kind, count=100)).mean() > 0.95


def test_so_is_one_with_a_few_specks_and_one_of_a_single_phase():
    x = np.zeros((2, 64, 64), np.uint8)
    x[0, [5, 20, 44], [50, 9, 31]] = 1
    assert describe(x).filter(like="error").isna().all(axis=None)


def test_independent_voxels_have_the_binomial_error_in_any_unit():
    images = np.random.default_rng(0).random((200, 40, 50)) < 0.3
    errors = [error_of_mean(1e-25 * image).error for image in images]
    # Student's factor for 16 waves is 1.08.
    assert 1e25 * np.mean(errors) == pytest.approx(1.08 * np.sqrt(0.21 / 2000), 0.04)


def test_an_image_of_the_advised_size_has_the_wanted_error():
    rng = np.random.default_rng(0)
    bars = [error_of_mean(random_structure(rng, (64, 48), 1.5)) for _ in range(40)]
    grid = np.median([bar.grid_for(0.006, (64, 48)) for bar in bars], axis=0).astype(int)
    fractions = [random_structure(rng, grid, 1.5).mean() for _ in range(150)]
    assert np.std(fractions) == pytest.approx(0.006, 0.2)


def test_a_longer_piece_of_parallel_fibres_is_no_help():
    section = random_structure(np.random.default_rng(0), (90, 90), 1)
    bar, flat = error_of_mean(np.stack([section] * 30)), error_of_mean(section)
    assert bar.error == pytest.approx(flat.error, 0.1)
    assert bar.grid_for(bar.error / 2, (30, 90, 90)) == pytest.approx([30, 180, 180])


def tile_trials(tile, length, share=1, count=250):
    """Do as `trials` does for a property of tiles, whose mean over the medium is that of many."""
    rng, side, part = np.random.default_rng(0), 96 // tile, max(1, tile // 2)
    places, found = np.indices((side, side)).reshape(2, -1), []
    for _ in range(count):
        scan = random_structure(rng, (96, 96), length).reshape(side, part, 2, side, part, 2)
        blocks = scan.mean(axis=(2, 5)).swapaxes(1, 2).reshape(-1, part, part)
        fractions = blocks.mean(axis=(1, 2))
        values = fractions + fractions**2 + rng.normal(0, fractions.std() / 2, len(blocks))
        values[rng.random(len(values)) > share] = np.nan
        bar = error_of_tiles(values, places, np.stack([1 - blocks, blocks], axis=-1))
        found.append((np.nanmean(values), bar.error))
    means, errors = np.transpose(found)
    return abs(means - means.mean()) / errors


@pytest.mark.parametrize(
    ("tile", "length", "share"), [(4, 3, 1), (24, 4, 1), (32, 4, 1), (8, 3, 0.3)]
)
def test_two_errors_of_tiles_cover_the_truth_though_neighbours_are_alike(tile, length, share):
    told = (off := tile_trials(tile, length, share))[~np.isnan(off)]
    assert len(told) > 180
    assert 0.9 <= np.mean(told < 2) <= 0.98


@pytest.mark.parametrize("tile", [8, 32])
def test_few_tiles_of_a_coarse_structure_are_too_small_to_tell(tile):
    assert np.isnan(tile_trials(tile, 14, count=60)).mean() > 0.95
