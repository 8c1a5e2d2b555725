"""The page about a fitted model, and the parity plot that it shares with the commands."""

import base64
import io
import re
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from PIL import Image

from mkscale import (
    PropertyModel,
    effective_conductivity,
    plot_parity,
    plot_structures,
    synthesize,
    write_page,
)
from mkscale.model.scores import Evaluation
from mkscale.plotting import fit_page
from mkscale.plotting.parity import draw_parity, save_parities

pytestmark = pytest.mark.filterwarnings("error")

NAME = """</title><img src=x onerror="document.title='run'">&amp; $\\frac$ {{ 'a' }} \udcff"""
SHOWN = NAME.replace("\udcff", "\\udcff")


def target(name="k", samples=20, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    measured = random.uniform(1, 3, samples)
    predicted = measured + noise * random.uniform(-1, 1, samples)
    low, high = predicted - 0.9 * noise, predicted + 0.9 * noise
    return Evaluation(name, measured, predicted, (low, high), np.full(samples, 2))


X = synthesize(200, shape=(16, 15), family="mixed")
Y = effective_conductivity(X, conductivity=[1, 30])
NOISE = np.random.default_rng(0).normal(size=200)
BEST = {"features": "response", "regressor": "gp"}


@pytest.fixture
def page_of(tmp_path):
    def write(model, x=None):
        write_page(model, path := tmp_path / "page.html", x)
        return path.read_text("utf-8")

    yield write
    pyplot.close("all")


def pixels(picture):
    return np.array(Image.open(io.BytesIO(base64.b64decode(picture.uri.split(",")[1]))))[..., :3]


def drawn(parity):
    draw_parity(axes := Figure().add_subplot(), parity, 0.9)
    return axes, [text.get_text() for text in axes.get_legend().get_texts()]


def test_the_worst_samples_are_the_worst_in_any_unit_and_only_they_are_read():
    small, large, read = target("small", noise=0.001), target("large", noise=10, seed=1), []
    small.predicted[[7, 3]] += [0.02, -0.01]
    large.predicted[11] = large.measured[11] + 30
    names = [f"sample {row}" for row in range(20)]
    worst = fit_page.worst_samples([large, small], names, read.append)
    assert [(one.name, one.target, one.is_inside) for one in worst[:2]] == [
        ("sample 7", "small", small.inside[7]),
        ("sample 3", "small", small.inside[3]),
    ]
    assert (worst[2].name, worst[2].target) == ("sample 11", "large")
    assert float(worst[2].predicted) - float(worst[2].measured) == pytest.approx(30, abs=0.01)
    assert [f"sample {row}" for row in read] == [one.name for one in worst]
    assert len(read) == 6


@pytest.mark.parametrize("count", [1, 3, 16])
def test_slices_are_central_to_scale_and_coloured_as_in_the_key(count):
    volume = np.random.default_rng(0).integers(0, count, (4, 6, 8))
    slices = fit_page.central_slices(volume, (3, 1, 1), count, "a")
    key = np.array([list(bytes.fromhex(colour[1:])) for colour in fit_page.phase_colours(count)])
    assert len(np.unique(key, axis=0)) == count
    for picture, plane in zip(slices, [volume[:, :, 4], volume[:, 3], volume[2]], strict=True):
        np.testing.assert_allclose(pixels(picture), key[plane], atol=1)
    assert [picture.aspect for picture in slices] == pytest.approx([6 / 12, 8 / 12, 8 / 6])


def test_the_legend_counts_what_the_intervals_hold():
    measured, predicted = np.array([1.0, 2, 3, 4]), np.array([1.0, 2, 3, 5])
    values = {"measured": measured, "predicted": predicted, "baseline": np.full(4, 2.5)}
    result = replace(target(), interval=(predicted - 0.5, predicted + 0.5), **values)
    assert drawn(result)[1] == [
        "model: R² 0.8000, MAE 0.25",
        "baseline: R² 0.0000, MAE 1",
        "90 % intervals hold 3 of 4 samples",
        "measured outside its interval",
    ]


def test_a_thinned_parity_plot_keeps_the_worst_sample():
    measured = np.linspace(0, 1, 20_000)
    predicted = measured + (np.arange(20_000) == 12_345)
    axes, legend = drawn(Evaluation("k", measured, predicted))
    assert len(legend) == 1
    assert len(axes.lines[0].get_ydata()) == 1000
    assert axes.lines[0].get_ydata().max() == predicted[12_345]


def test_the_parity_picture_takes_any_name(tmp_path):
    bare = Evaluation(NAME, np.ones(2), np.ones(2))
    save_parities(tmp_path / "parity.png", [target(NAME), bare], 0.9, "a note")
    with Image.open(tmp_path / "parity.png") as picture:
        assert picture.info["Software"] == "mkscale"


def test_a_name_is_drawn_in_a_font_that_has_it_or_replaced(page_of):
    # Matplotlib warns of each letter that it would draw as a box.
    names = {"熱伝導率": Y[:20], "\U0010fffd": Y[:20], "κ ⌓": Y[:20]}
    figure = plot_parity(PropertyModel(1, 1).fit(X[:20], pd.DataFrame(names)))
    figure.savefig(io.BytesIO())
    japanese, private, symbols = (axes.get_title() for axes in figure.axes)
    assert japanese in ("熱伝導率", "Target 1")
    assert (private, symbols) == ("Target 2", "κ ⌓")


def test_the_verdict_comes_first_and_agrees_with_the_table(page_of):
    good = page_of(PropertyModel(**BEST).fit(X, Y))
    useless = page_of(PropertyModel(4, 3).fit(X[:50], NOISE[:50]))
    for page, headline, standing in (
        (good, "predicts well", "better"),
        (useless, "Do not", "no better"),
    ):
        verdict, table = page.split('<section id="accuracy">')
        assert headline in verdict
        assert f"is {standing} than the volume fraction" in verdict
        assert f">{standing}</td>" in table
        assert "fitted again on all" in table
        assert str(date.today().year) in table
    assert "They should help" in good
    assert "connectivity of phase 1" in good


@pytest.mark.parametrize(("samples", "y"), [(8, Y), (30, Y + 5 * NOISE)])
def test_a_learning_curve_of_one_dot_or_of_noise_is_withheld(page_of, samples, y):
    page = page_of(PropertyModel(**BEST).fit(X[:samples], y[:samples]))
    assert 'id="learning"' not in page
    assert "do not show whether more" in page


def test_more_labels_are_not_advised_once_noise_is_all_that_is_left(page_of):
    y = X.mean(axis=(1, 2)) + 0.05 * NOISE
    assert "levelled off" in page_of(PropertyModel(1, 1).fit(X, y))


def test_targets_over_decades_get_logarithmic_axes_and_scores_too(page_of):
    model = PropertyModel(**BEST).fit(X[:60], Y[:60] ** 3)
    assert [axes.get_yscale() for axes in plot_parity(model).axes] == ["linear", "log"]
    table = model.held_out_
    factor = np.exp(abs(np.log(table["prediction"] / table["measured"])).mean())
    assert f"a factor of {factor:.3g}" in page_of(model)
    assert len(plot_parity(PropertyModel(1, 1).fit(X, Y)).axes) == 1


def test_the_parity_plot_shows_the_held_out_predictions(page_of):
    model = PropertyModel(2, 2).fit(X[:40], Y[:40])
    points = plot_parity(model).axes[0].lines[0].get_xydata()
    expected = model.held_out_[["measured", "prediction"]].to_numpy()
    np.testing.assert_array_equal(np.sort(points, axis=0), np.sort(expected, axis=0))
    np.testing.assert_array_equal(model.held_out_["measured"], Y[:40])


def test_structures_are_drawn_as_they_are(page_of):
    volumes = synthesize(10, shape=(5, 6, 7))
    for x, planes in (volumes, volumes[:8, 2]), ([X[0], X[1, :9]], [X[0], X[1, :9]]):
        for axes, plane in zip(plot_structures(x).axes, planes, strict=True):
            np.testing.assert_array_equal(axes.images[0].get_array(), plane)
    with pytest.raises(ValueError, match="names lists 1"):
        plot_structures(X, names=["a"])


def test_many_targets_make_a_small_page_that_shows_the_worst(page_of):
    table = pd.DataFrame({f"C{i}": NOISE if i == 17 else Y + i for i in range(21)})
    page = page_of(PropertyModel(1, 1).fit(X, table), X)
    assert len(page) < 3e6
    assert len(re.findall(r'<th scope="row">C\d', page)) == 21
    assert len(names := re.findall(r'alt="Predicted against measured (\w+)', page)) == 6
    assert {"C0", "C17"} < set(names)


@pytest.mark.parametrize("value", [0, 5])
def test_equal_targets_make_a_page(page_of, value):
    assert "<td>undefined</td>" in page_of(PropertyModel(1, 0).fit(X[:2], [value] * 2), X[:2])


def test_the_page_needs_the_structures_of_the_fit(page_of):
    with pytest.raises(ValueError, match="fitted on 20"):
        page_of(PropertyModel(1, 1).fit(X[:20], Y[:20]), X)


def test_in_a_phone_s_browser_names_stay_text_and_nothing_overflows(tmp_path, visit):
    name, shown = (text + "w" * 90 for text in (NAME, SHOWN))
    x = synthesize(20, shape=(4, 40, 9))
    y = pd.DataFrame([Y[:20]], pd.Index([name], dtype=object)).T
    model = PropertyModel(1, 1).fit(x, y, inputs={name: Y[:20] + NOISE[:20]})
    model.training_ |= {"warnings": [name], "names": [name] * 20, "details": [("Command", name)]}
    write_page(model, path := tmp_path / "page.html", x, title=name)
    page = visit(path)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.title() == f"Model {shown}"
    for place in ("h1", "#verdict", "#warnings", "#details", "#importances", "#worst h3"):
        assert shown in page.inner_text(place)
    assert shown in page.get_attribute("#parity img", "alt")
    assert page.evaluate("[...document.images].every((i) => i.naturalWidth && i.alt)")
    assert page.evaluate("document.scripts.length") == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
