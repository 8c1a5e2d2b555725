import re

import pytest
import yaml

from mkscale.config import study as sections
from mkscale.config.schema import ConfigError
from studies import ROOT, plan_of, small_study

pytestmark = pytest.mark.usefixtures("folder")

SYNTHETIC = {"synthesize": {"samples": 75, "shape": [9, 9]}}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            small_study({"wokers": 2}),
            "sweeps[0].wokers is not a known key. Did you mean 'workers'?",
        ),
        (small_study(colour=1), "colour is not a known key. The keys here are datasets, sweeps"),
        (small_study({"workers": "two"}), "sweeps[0].workers is 'two', but should be a valid int"),
        (small_study({}, {"chunks": [2, 0]}), "sweeps[1].chunks[1] is 0, but should be greater"),
        (small_study({"workers": True}), "sweeps[0].workers must be a number, not True."),
        (small_study({"workers": []}), "sweeps[0].workers is [], but should have at least 1"),
        (small_study({"repeats": 2.5}), "sweeps[0].repeats is 2.5"),
        (small_study({"engine": "fast"}), "engine is 'fast', but should be 'spectral' or 'pymks'"),
        (small_study({"timeout": "soon"}), "sweeps[0].timeout must be a duration"),
        (small_study({"memory_limit": 4}), "sweeps[0].memory_limit must be a size"),
        (small_study({"chunks": ...}), "sweeps[0] needs exactly one of the keys chunks and"),
        (small_study({"dataset": "big"}), "sweeps[0].dataset names 'big', but datasets has only"),
        (small_study({"exclude": [{"worker": 1}]}), "sweeps[0].exclude[0].worker is not a known"),
        (small_study({"exclude": [{"chunks": 2}]}), "sweeps[0].exclude leaves no cell"),
        (
            small_study({"samples": [10, 61]}),
            "sweeps[0].samples asks for 61, but dataset 'small' has 60 after the holdout.",
        ),
        (small_study({"samples": 3}), "model.n_components of 3 needs at least 4"),
        (small_study(holdout=1), "holdout is 1, but should be less than 1"),
        (small_study(holdout=0), "holdout keeps 0 of the 75 samples"),
        (small_study(model={"cutoff": 7}), "with the grid [9, 9] is 4"),
        (small_study(model={"correlations": [[0, 2]]}), "model.correlations names phase 2"),
        (small_study(model=3), "model must hold keys and values"),
        (small_study(dataset={"synthesize": {}}), "datasets.small.synthesize.samples is missing"),
        (small_study(dataset={"source": "no.npz"}), "datasets.small.source: no.npz does not exist"),
        (small_study(dataset=SYNTHETIC | {"key": "x"}), "small.key applies only with source"),
        (
            small_study(dataset=SYNTHETIC | {"target": {"property": "stiffness", "axis": 2}}),
            "datasets.small.target.axis is 2",
        ),
        ({"datasets": {"a": SYNTHETIC}}, "sweeps is missing"),
    ],
)
def test_a_wrong_config_is_refused_with_the_key_named(config, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        plan_of(config)


def test_numbers_may_come_as_text():
    as_text = plan_of(small_study({"samples": "60", "chunks": ["2"]}, model={"degree": "2"}))
    assert as_text.tables.fingerprint == plan_of(small_study()).tables.fingerprint


def test_a_tilde_is_the_home_folder(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    assert plan_of(small_study(results_dir="~/out")).layout.root == folder / "out"


def test_every_key_is_documented():
    manual = (ROOT / "config/README.md").read_text()
    for section in vars(sections).values():
        if isinstance(section, type) and issubclass(section, sections.Section):
            assert [key for key in section.model_fields if f"`{key}`" not in manual] == []


def test_both_conda_environments_have_the_same_libraries():
    cpu, pymks = (
        yaml.safe_load((ROOT / f"envs/{name}.yaml").read_text())["dependencies"]
        for name in ("cpu", "pymks")
    )
    assert pymks[: len(cpu)] == cpu
