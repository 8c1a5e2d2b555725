"""The page about a fitted model, and the parity plot that it shares with the commands."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from mkscale.model.validation import Evaluation
from mkscale.plotting import fit_page
from mkscale.plotting.fit_page import FitContent
from mkscale.plotting.fit_page import write_fit_page as write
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


def content(targets, grid=(8, 10), count=2, **changes):
    random, samples = np.random.default_rng(0), len(targets[0].measured)
    plain = FitContent(
        title="k.model",
        summary=[("Samples", "many"), ("", "and more")],
        warnings=[],
        candidates=[("linear", "0.1"), ("cubic", "0.2")],
        level=0.9,
        names=[f"sample {row}" for row in range(samples)],
        structure=lambda row: np.random.default_rng(row).integers(0, 2, grid),
        phases=["pore", "solid"],
        spacing=None,
        targets=targets,
        curve_sizes=[10, 20, 40],
        curves=[np.array([[0.3, 0.4], [0.2, 0.15], [0.05, 0.05]])] * len(targets),
        measured=np.column_stack([one.measured for one in targets])[:2000],
        scores=random.normal(size=(min(samples, 2000), count)),
        explained=np.array([0.7, 0.2, 0.05])[:count],
        components=random.normal(size=(count, *grid, 1)),
        correlations=[(0, 0)],
    )
    return replace(plain, **changes)


def pixels(picture):
    return np.array(Image.open(io.BytesIO(base64.b64decode(picture.uri.split(",")[1]))))[..., :3]


def drawn(parity):
    draw_parity(axes := Figure().add_subplot(), parity, 0.9)
    return axes, [text.get_text() for text in axes.get_legend().get_texts()]


def test_the_worst_samples_are_the_worst_in_any_unit_and_only_they_are_read():
    small, large, read = target("small", noise=0.001), target("large", noise=10, seed=1), []
    small.predicted[[7, 3]] += [0.02, -0.01]
    large.predicted[11] = large.measured[11] + 30
    both = content([large, small], structure=lambda row: read.append(row) or np.zeros((2, 2)))
    worst = fit_page.worst_samples(both)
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
    volume, phases = np.random.default_rng(0).integers(0, count, (4, 6, 8)), ["a"] * count
    shown = content([target()], structure=lambda _: volume, phases=phases, spacing=(3, 1, 1))
    slices = fit_page.worst_samples(shown)[0].slices
    key = np.array([list(bytes.fromhex(colour[1:])) for colour in fit_page.phase_colours(count)])
    assert len(np.unique(key, axis=0)) == count
    for picture, plane in zip(slices, [volume[:, :, 4], volume[:, 3], volume[2]], strict=True):
        np.testing.assert_allclose(pixels(picture), key[plane], atol=1)
    assert [picture.aspect for picture in slices] == pytest.approx([6 / 12, 8 / 12, 8 / 6])


def test_a_component_shows_its_strongest_correlations_around_zero_shift():
    weights = np.zeros((1, 200, 201, 4))
    weights[0, 100, 100] = [1, 0.01, -1, 0.5]
    pairs = [(0, 0), (1, 1), (0, 1), (1, 0)]
    component = fit_page.component(content([target()], components=weights, correlations=pairs), 0)
    pictures = {label: pixels(slices[0]) for label, slices in component.correlations}
    assert list(pictures) == ["pore with itself", "pore with solid", "solid with pore"]
    assert component.reach == "±12"
    assert [picture[12, 12].argmax() for picture in pictures.values()] == [0, 2, 0]  # red or blue
    assert pictures["pore with itself"][0, 0].min() > 240


def test_the_legend_and_the_table_count_what_the_intervals_hold(tmp_path):
    measured, predicted = np.array([1.0, 2, 3, 4]), np.array([1.0, 2, 3, 5])
    values = {"measured": measured, "predicted": predicted, "baseline": np.full(4, 2.5)}
    result = replace(target(), interval=(predicted - 0.5, predicted + 0.5), **values)
    assert drawn(result)[1] == [
        "model: R² 0.8000, MAE 0.25",
        "volume fractions alone: R² 0.0000, MAE 1",
        "90 % intervals hold 3 of 4 samples",
        "measured outside its interval",
    ]
    both_signs = replace(result, measured=measured - 2)
    bare = content([result, both_signs], count=0)
    write(bare, path := tmp_path / "page.html")
    rows = re.findall(r'<th scope="row">(.*?)</tr>', path.read_text("utf-8"), re.DOTALL)
    first, second = (re.findall(r"<td>(.*?)</td>", row) for row in rows)
    assert first == ["0.8000", "0.25 <small>(10\xa0%)</small>", "0.0000", "1", "3 of 4 (75\xa0%)"]
    assert "%" not in second[1]


def test_a_thinned_parity_plot_keeps_the_worst_sample():
    measured = np.linspace(0, 1, 20_000)
    predicted = measured + (np.arange(20_000) == 12_345)
    axes, legend = drawn(Evaluation("k", measured, predicted))
    assert len(legend) == 1
    assert len(axes.lines[0].get_ydata()) == 1000
    assert axes.lines[0].get_ydata().max() == predicted[12_345]


def test_the_parity_picture_takes_any_name(tmp_path):
    bare = Evaluation(NAME, np.ones(2), np.ones(2))
    save_parities(tmp_path / "parity.png", [target(NAME), bare], 0.9, NAME)
    with Image.open(tmp_path / "parity.png") as picture:
        assert picture.info["Software"] == "mkscale"


def test_a_large_fit_makes_a_small_page_that_shows_its_worst_target(tmp_path):
    targets = [target(f"C{i}", 20_000, noise=1 if i == 17 else 0.1, seed=i) for i in range(21)]
    write(content(targets), path := tmp_path / "page.html")
    page = path.read_text("utf-8")
    assert len(page) < 3e6
    assert page.count('<th scope="row">') == 21
    assert len(names := re.findall(r'alt="Predicted against measured (\w+)', page)) == 6
    assert {"C0", "C17"} < set(names)


@pytest.mark.parametrize("count", [0, 1])
def test_two_equal_samples_make_a_page(tmp_path, count):
    same = np.full(2, 5.0 * count)
    flat = Evaluation("k", same, same, (same, same), same)
    bare = content([flat], count=count, candidates=[], curve_sizes=[4], curves=[np.zeros((1, 1))])
    write(bare, path := tmp_path / "page.html")
    page = path.read_text("utf-8")
    for text in (
        "<td>undefined</td>",
        "<td>2 of 2 (100",
        f"{5 * count} to {5 * count}",
        "no better",
    ):
        assert text in page
    sections = {"accuracy", "parity", "learning", "worst", *["scores", "components"] * count}
    assert set(re.findall(r'<section id="(\w+)', page)) == sections


def test_in_a_phone_s_browser_names_stay_text_and_nothing_overflows(tmp_path, visit):
    name, shown = (text + "w" * 90 for text in (NAME, SHOWN))
    texts = {"title": name, "warnings": [name], "names": [name] * 20, "phases": [name, "b"]}
    pairs = {"summary": [(name, name)], "candidates": [(name, name)]}
    write(content([target(name)], (4, 40, 9), **texts, **pairs), path := tmp_path / "page.html")
    page = visit(path)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.title() == f"Model {shown}"
    for place in ("h1", "#warnings", "#summary dd", "#parity", "#worst h3", "#candidates"):
        assert shown in page.inner_text(place)
    assert shown in page.get_attribute("#parity img", "alt")
    assert page.evaluate("[...document.images].every((i) => i.naturalWidth && i.alt)")
    assert page.evaluate("document.scripts.length") == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 390
