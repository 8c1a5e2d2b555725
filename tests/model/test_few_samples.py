"""What `PropertyModel()` does with a lab's few specimens. tests/benchmarks has many more draws."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage, stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict

from mkscale import PropertyModel, effective_conductivity, load_model, synthesize
from mkscale.compute.arrays import as_samples
from mkscale.model.doubts import may_be_mispaired
from mkscale.model.groups import Survey, with_copies
from mkscale.model.scores import Evaluation, accuracy, margin
from mkscale.model.validation import baseline, folds_of, held_out
from oracles import random_structures

pytestmark = pytest.mark.filterwarnings("ignore:.*no better than")

X = synthesize(600, shape=(20, 20), family="mixed")
Y = effective_conductivity(X, conductivity=[1, 30])
NOISE = np.random.default_rng(0).normal(size=600)
NOISY = Y * np.exp(0.1 * NOISE)
BEST = {"features": "response", "regressor": "gp"}


@pytest.fixture(scope="module")
def chosen():
    return PropertyModel().fit(X[:20], NOISY[:20])


def held(model, rows=slice(200, None)):
    low, high = model.predict_interval(X[rows])
    return np.mean((low <= NOISY[rows]) & (NOISY[rows] <= high))


def test_all_samples_are_scored_and_the_range_holds_the_error_on_new_ones(chosen):
    scores = chosen.training_["held_out"]
    assert chosen.held_out_["sample"].tolist() == list(range(20))
    least, most = scores["mae_range"]
    assert least < abs(chosen.predict(X[20:]) - NOISY[20:]).mean() < most
    assert len(chosen.training_["candidates"]) < 10
    assert chosen.get_params() == PropertyModel().get_params()


def test_a_sample_has_no_say_in_its_own_prediction_nor_in_the_choice_behind_it(chosen):
    changed = PropertyModel().fit(X[:20], NOISY[:20] * np.where(np.arange(20) == 7, 2, 1))
    before, after = (one.held_out_[["prediction", "low", "high"]] for one in (chosen, changed))
    np.testing.assert_allclose(before.iloc[7], after.iloc[7], 1e-9)
    assert not np.allclose(before, after, 1e-3)


def test_the_choice_can_be_named_and_is_saved_with_its_scores(chosen, tmp_path):
    named = PropertyModel(**chosen.best_params_).fit(X[:20], NOISY[:20])
    np.testing.assert_allclose(named.predict(X), chosen.predict(X))
    chosen.save(tmp_path / "k.model")
    loaded = load_model(tmp_path / "k.model")
    np.testing.assert_array_equal(loaded.predict_interval(X), chosen.predict_interval(X))
    pd.testing.assert_frame_equal(loaded.held_out_, chosen.held_out_)
    pd.testing.assert_frame_equal(loaded.importances(), chosen.importances())
    assert f"R² {chosen.training_['held_out']['r2']:.4f}" in loaded._repr_html_()
    assert "PropertyModel" in PropertyModel()._repr_mimebundle_()["text/html"]


@pytest.mark.parametrize("named", [{"cutoff": 3}, {"periodic": True}, {"logarithm": False}])
def test_any_setting_of_a_model_names_the_classic_pipeline(named):
    expected = PropertyModel(3, 4, **named).fit(X[:60], Y[:60]).predict(X[:60])
    np.testing.assert_array_equal(
        PropertyModel(**named).fit(X[:60], Y[:60]).predict(X[:60]), expected
    )


def test_intervals_from_ten_labels_seldom_fall_far_short():
    draws = np.arange(200).reshape(20, 10)
    shares = [held(PropertyModel(**BEST).fit(X[rows], NOISY[rows])) for rows in draws]
    assert 0.87 < np.mean(shares) < 0.96
    assert np.count_nonzero(np.less(shares, 0.7)) <= 2


@pytest.mark.parametrize("seed", range(20))
def test_the_baseline_is_never_worse_than_the_mean_or_a_line(seed):
    rng = np.random.default_rng(seed)
    fractions = rng.uniform(size=(count := rng.integers(6, 60), 1))
    y = fractions[:, 0] ** (seed % 4) + rng.normal(2, rng.uniform(0, 0.5), count)
    folds = folds_of(np.arange(count))
    error = abs(baseline(fractions, [], y, folds) - y).mean()
    for simple in DummyRegressor(), LinearRegression():
        assert error <= abs(cross_val_predict(simple, fractions, y, cv=folds) - y).mean() + 1e-9


def test_the_margin_is_students_and_copies_do_not_narrow_it():
    values = NOISE[:20]
    expected = stats.ttest_1samp(values, 0).confidence_interval().high - values.mean()
    assert margin(values) == pytest.approx(expected)
    assert margin(values.repeat(4), np.arange(20).repeat(4)) == pytest.approx(expected)


def test_the_range_of_the_error_holds_the_true_one():
    errors = np.random.default_rng(0).laplace(size=(500, 20))
    least, most = np.array([accuracy(0 * one, one)["mae_range"] for one in errors]).T
    assert np.mean((least < 1) & (most > 1)) > 0.9
    assert np.median(most / least) < 5


def test_as_many_samples_as_it_asks_for_do_tell_a_model_from_the_baseline():
    rng = np.random.default_rng(0)

    def compared(count, ratio):
        ours, theirs = rng.normal(size=(2, count))
        return Evaluation("k", 0 * ours, ratio * ours, None, theirs).comparison(count)

    assert np.mean([compared(20, 1)["standing"] == "better" for _ in range(400)]) < 0.05
    needed = int(
        np.median([one["needed"] for _ in range(200) if "needed" in (one := compared(20, 0.75))])
    )
    assert (
        0.6 < np.mean([compared(needed, 0.75)["standing"] == "better" for _ in range(200)]) < 0.97
    )


def test_it_says_when_the_samples_cannot_tell():
    model = PropertyModel().fit(X[:12], Y[:12] + 2 * NOISE[:12])
    with pytest.warns(UserWarning, match=r"12 samples cannot tell them apart.*About \d+ could"):
        model.predict(X[:2])


def test_only_enough_samples_can_show_that_labels_are_mispaired():
    assert not may_be_mispaired(-1, 20)
    assert not may_be_mispaired(0.2, 60)
    assert not may_be_mispaired(0.1, 5000)
    with pytest.warns(UserWarning, match="mispaired"):
        PropertyModel().fit(X[:100], NOISY[100:200])


@pytest.mark.parametrize(("count", "factor"), [(15, 10), (40, 10), (40, 0.1), (120, 10)])
def test_a_mistyped_target_is_named(count, factor):
    y = NOISY[:count].copy()
    y[row := np.argsort(y)[2 * count // 3]] *= factor
    with pytest.warns(UserWarning, match="Check that value") as warned:
        PropertyModel().fit(X[:count], y)
    assert [re.findall(r"for sample (\d+)", str(one.message)) for one in warned] == [[str(row)]]


@pytest.mark.parametrize("grid", [(12, 12), (9, 12), (8, 8, 8), (6, 7, 8)])
@pytest.mark.parametrize("seed", range(3))
def test_mirrored_turned_and_shifted_copies_are_found_and_no_others(grid, seed):
    rng, x = np.random.default_rng(seed), random_structures(100, grid, seed=seed)
    axes = tuple(range(len(grid)))
    copies = [
        np.roll(np.flip(one, rng.choice(axes)), rng.integers(5, size=len(axes)), axes).transpose(
            rng.permutation(axes)
        )
        for one in x
    ]
    np.testing.assert_array_equal(
        Survey.of(as_samples([*x, *copies]), 2).originals, [*range(100)] * 2
    )


@pytest.mark.parametrize("settings", [{}, BEST, {"n_components": 6, "regressor": "gp"}])
def test_mirror_images_do_not_narrow_the_intervals(settings):
    x = np.concatenate([X[:50, ::down, ::across] for down in (1, -1) for across in (1, -1)])
    assert held(PropertyModel(**settings).fit(x, np.tile(NOISY[:50], 4))) > 0.8


@pytest.mark.parametrize(
    "settings", [{**BEST, "boundary": "faces"}, {"regressor": "gp", "periodic": False}]
)
def test_copies_stay_together_although_their_features_differ(settings):
    x = np.concatenate([np.roll(X[:15, ::-1] if n % 2 else X[:15], n, axis=2) for n in range(4)])
    groups = PropertyModel(**settings).fit(x, np.tile(NOISE[:15], 4))._evidence.groups
    assert len(set(groups)) == 15
    assert (groups.reshape(4, 15) == groups[:15]).all()


def test_tiles_that_are_alike_by_chance_leave_the_layers_apart_but_mirrored_ones_join():
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(320, 320)), 4)
    layers = np.arange(20).repeat(20)

    def merged(scan):
        x = scan.astype(np.uint8).reshape(20, 16, 20, 16).swapaxes(1, 2).reshape(-1, 16, 16)
        assert Survey.of(x, 2).distinct < 400
        model = PropertyModel(2, 1).fit(x, x.mean(axis=(1, 2)), groups=layers)
        return model._evidence.groups[::20].tolist()

    assert merged(field > np.quantile(field, 0.9)) == [*range(20)]
    assert merged(np.vstack([field[:160], field[159::-1]]) > 0) == [*range(10), *range(9, -1, -1)]


def test_groups_that_share_a_copy_are_merged_but_never_split():
    groups, originals = np.repeat(range(5), 2), np.r_[0:9, 0]
    assert with_copies(groups, originals).tolist() == [0, 0, 1, 1, 2, 2, 3, 3, 0, 0]
    assert with_copies(groups, 0 * originals).tolist() == groups.tolist()


@pytest.mark.parametrize("settings", [{}, BEST])
def test_groups_expose_samples_that_flatter_one_another(settings):
    """The samples of a batch differ by a voxel or two, and share a label that is chance."""
    x, batches = X[:8].repeat(4, axis=0), np.repeat(list("abcdefgh"), 4)
    for index, one in enumerate(x):
        one[0, : index % 4] ^= 1
    for groups, is_flattered in (None, True), (batches, False):
        table = PropertyModel(**settings).fit(x, NOISE[:8].repeat(4), groups=groups).held_out_
        assert (abs(table["prediction"] - table["measured"]).mean() < 0.3) == is_flattered


@pytest.mark.parametrize(
    ("count", "given", "message"),
    [
        (5, {}, "takes 6"),
        (8, {"groups": [0, 1] * 4}, "2 groups"),
        (8, {"groups": [0] * 8}, "one of the groups"),
        (8, {"groups": [0, 1]}, "each of the 8"),
        (8, {"tortuosity": (2, 0)}, "beyond the last"),
        (8, {"tortuosity": (0, 2)}, "the phase and the axis"),
    ],
)
def test_refuses(count, given, message):
    with pytest.raises(ValueError, match=message):
        PropertyModel().fit(X[:count], Y[:count], **given)


def test_the_range_allows_for_batches_that_differ_though_only_one_is_held_out():
    batches, offsets = np.arange(125) // 25, np.array([3, -2, 1, -2, 0])
    model = PropertyModel().fit(X[:125], Y[:125] + offsets[batches], groups=batches)
    assert model.held_out_["sample"].tolist() == list(range(100, 125))
    assert model.training_["held_out"]["mae_range"][1] > abs(offsets).mean()


def test_a_group_with_most_of_the_samples_is_never_held_out():
    assert held_out(np.repeat(range(4), [2, 2, 2, 100]), 0.2).test.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("seed", range(3))
def test_samples_near_percolation_are_not_called_mistyped(seed):
    x = X[120 * seed :][:120]
    model = PropertyModel().fit(x, effective_conductivity(x, conductivity=[1, 1e4]))
    assert model.training_["warnings"] == []


@pytest.mark.parametrize("law", ["porosity", "celsius", "peak"])
def test_a_simple_law_in_the_fraction_or_an_input_is_not_credited_to_the_structure(law):
    celsius = np.resize([20, 30, 50, 100, 200, 400], 24)
    laws = {"porosity": 400 * np.exp(-5 * X[:24].mean(axis=(1, 2))), "celsius": 500 - celsius}
    y = laws.get(law, 2 - (celsius / 200 - 1) ** 2) * (1 + 0.02 * NOISE[:24])
    model = PropertyModel().fit(X[:24], y, inputs={"T": celsius})
    (scores,) = model.training_["scores"]
    assert scores["volume_fraction_alone"]["relative_mae"] < 0.03
    assert scores["standing"] != "better"


def test_targets_over_decades_are_judged_by_their_logarithms():
    y = np.geomspace(1, 1e4, 30)
    wrong = y * np.where(y < 3000, np.exp(NOISE[:30]), 1)
    assert Evaluation("k", y, 1.1 * y, None, wrong).comparison(30) == {"standing": "better"}


def test_a_file_names_the_fitted_model_whatever_was_set_since(tmp_path):
    model = PropertyModel(**BEST).fit(X[:20], NOISY[:20])
    model.set_params(features="two_point", regressor="polynomial").save(tmp_path / "k.model")
    assert load_model(tmp_path / "k.model").best_params_ == model.best_params_


def test_an_index_of_text_names_the_samples():
    y = pd.Series(NOISY[:20], [f"s{n + 1}.tif" for n in range(20)])
    y["s7.tif"] *= 30
    with pytest.warns(UserWarning, match="for s7.tif"):
        table = PropertyModel().fit(X[:20], y).held_out_
    assert table.set_index("sample")["measured"].to_dict() == y.to_dict()


def test_a_useless_model_says_so_whenever_it_predicts():
    with pytest.warns(UserWarning, match="Do not use"):
        PropertyModel(4, 2).fit(X[:20], NOISE[:20]).predict(X[:2])


def test_no_interval_of_a_tortuosity_reaches_below_1():
    y = 1 + NOISE[:20] ** 2
    free, bound = (PropertyModel(1, 1).fit(X[:20], y, tortuosity=t) for t in (None, (0, 0)))
    assert free.predict_interval(X)[0].min() < 1
    assert bound.predict_interval(X)[0].min() == 1
