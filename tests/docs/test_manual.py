"""The manual's sources: what is generated is current, and the examples give right answers."""

import re
import runpy

import matplotlib.pyplot as plt
import numpy as np
import pytest
import yaml

import mkscale
from mkscale.study.config import Config
from studies import ROOT

EXAMPLES = sorted((ROOT / "docs/gallery").glob("*.py"))


@pytest.fixture
def example(folder):
    def run(name):
        variables = runpy.run_path(str(ROOT / f"docs/gallery/{name}.py"))
        assert [path.name for path in folder.iterdir()] == ["results-gallery"]
        assert plt.imread(folder / f"results-gallery/{name}/picture.png").std() > 0.05
        return variables

    yield run
    plt.close("all")


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    stale = [path for path, text in pages.items() if path.read_text("utf-8") != text]
    assert stale == [], "Run `make docs`."


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_listed_and_equals_its_notebook(script):
    assert f"({script.stem}.ipynb)" in (script.parent / "README.md").read_text()
    jupytext = pytest.importorskip("jupytext")
    written, saved = (jupytext.read(path).cells for path in (script, script.with_suffix(".ipynb")))
    assert [one.source for one in saved] == [one.source for one in written], "Run `make notebooks`."


def test_the_scan_lies_within_voigts_bounds(example):
    found = example("scan")
    solid = found["x"].mean()
    assert found["row"]["fraction0"] == pytest.approx(1 - solid)
    assert all(1 < tau < np.inf for tau in found["tau"])
    assert all(0 < k < 30 * solid for k in found["k"].diagonal())


def test_the_specimens_model_knows_more_than_the_fractions(example):
    found = example("specimens")
    assert found["model"].training_["scores"][0]["standing"] == "better"
    assert found["low"][0] < found["modulus"][30] < found["high"][0]


def test_the_map_agrees_with_solving(example):
    found = example("property_map")
    solved = mkscale.effective_conductivity(found["tiles"][::11], conductivity=[1, 20], axis=1)
    assert abs(found["k_map"].ravel()[::11] - solved).mean() < 0.07 * solved.mean()


def test_the_stress_field_has_the_mean_that_its_page_says(example):
    found = example("stress_fields")
    assert found["s22"].mean() == pytest.approx(10 * found["c22"], rel=1e-3)


def test_the_stress_notebook_predicts_new_samples(example):
    found = example("pymks_stress")
    assert found["search"].score(found["x"][960:], found["stress"][960:]) > 0.999


def test_the_constants_that_match_pymks_have_two_thirds_of_the_shear_modulus():
    nu = 0.3
    young, poisson = (2 + 5 * nu) / (3 * (1 + nu) ** 2), 3 * nu / (2 + 2 * nu)
    c = mkscale.stiffness_tensor(np.zeros((1, 4, 4), int), young=[young], poisson=[poisson])[0]
    # These are the stresses of PyMKS 0.4.1's solve_fe, for E = 1 and a strain of 1.
    assert c[0, :2] == pytest.approx([1.08974359, 0.57692308], rel=1e-5)


def test_the_whole_configs_in_the_guides_are_valid():
    pages = [ROOT / f"docs/{name}.md" for name in ("running", "commands", "pipelines")]
    blocks = re.findall(r"(?s)```yaml\n(.*?)```", "".join(page.read_text() for page in pages))
    configs = [Config.parse(one) for one in map(yaml.safe_load, blocks) if "sweeps" in one]
    assert len(configs) == 4


def test_the_citation_is_of_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == mkscale.__version__
