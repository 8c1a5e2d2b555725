import json
import math
import re

import pytest

from in_process import Study
from mkscale import synthesize
from mkscale.errors import InputError
from mkscale.io.store import Store
from mkscale.model.spec import ModelSpec
from mkscale.study import config as sections
from mkscale.study.schema import ConfigError, check_config_file
from mkscale.synthesis import FAMILY_NAMES
from studies import ROOT, small_study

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
        (small_study({"engine": "fast"}), "names 'fast', but the engines are spectral, pymks"),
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
        (small_study(model={"degre": 2}), "model.degre is not a known key. Did you mean 'degree'"),
        (small_study(model={"degree": -1}), "model.degree must be a whole number"),
        (small_study(model={"regressor": "GP"}), "model.regressor must be 'polynomial' or 'gp'"),
        (small_study(dataset={"source": "a", "tile": [9]}), "datasets.small.tile must be two or"),
        (small_study(dataset={"source": "a", "spacing": "x"}), "datasets.small.spacing must be"),
        (
            small_study(dataset={"source": "a", "threshold": True}),
            "small.threshold must be a number",
        ),
        (small_study(model={"degree": None}), "model.degree has no value"),
        (small_study({"params": {"degree": [None]}}), "sweeps[0].params.degree has no value"),
        (
            small_study(dataset={"source": "a", "phases": [0, True]}),
            "small.phases must be a number, not True",
        ),
        (
            small_study(
                dataset=SYNTHETIC | {"target": {"property": "stiffness", "young": [True, 2]}}
            ),
            "small.target.young must be a number, not True",
        ),
        (small_study(model=3), "model must hold keys and values"),
        (small_study(dataset={"synthesize": {}}), "datasets.small.synthesize.samples is missing"),
        (
            small_study(dataset={"synthesize": {"samples": 75, "family": "foam"}}),
            "synthesize.family is 'foam', but should be 'blobs', 'particles', 'fibres'",
        ),
        (small_study(dataset={"source": "no.npz"}), "datasets.small.source: no.npz does not exist"),
        (small_study(dataset=SYNTHETIC | {"key": "x"}), "small.key applies only with source"),
        (
            small_study(dataset=SYNTHETIC | {"target": {"property": "stiffness", "axis": 2}}),
            "datasets.small.target.axis is 2",
        ),
        (small_study(results_dir="res<b>"), "results_dir cannot hold <b>"),
        (small_study(results_dir="-x"), "results_dir would pass for an option"),
        (small_study(site="Local"), "site cannot be 'local'"),
        (
            small_study(dataset={"synthesize": {"samples": 75, "shape": [5100] * 3}}),
            "shape is [5100, 5100, 5100], but a sample can have at most 512³ voxels",
        ),
        (small_study(dataset={"synthesize": {"samples": 10**9}}), "less than or equal to 10000000"),
        (
            small_study(
                dataset={"synthesize": {"samples": 10**7}, "target": {"property": "stiffness"}}
            ),
            "asks for 10,000,000 labels, but a dataset on this grid can have 1,000,000",
        ),
        (
            small_study(
                {
                    "chunks": [*range(1, 401)],
                    "workers": [*range(1, 401)],
                    "threads": [*range(1, 301)],
                }
            ),
            "sweeps make 48,000,000 cells, but a study can have 50,000",
        ),
        ({"datasets": {"a": SYNTHETIC}}, "sweeps is missing"),
    ],
)
def test_a_wrong_config_is_refused_with_the_key_named(config, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Study(config)


def test_numbers_may_come_as_text():
    as_text = Study(small_study({"samples": "60", "chunks": ["2"]}, model={"degree": "2"}))
    assert as_text.cell_list().entries == Study(small_study()).cell_list().entries


def test_a_whole_number_may_have_a_decimal_point():
    def settings(one):
        dataset = SYNTHETIC | {"target": {"property": "tortuosity", "phase": one}}
        study = Study(small_study(dataset=dataset, model={"degree": one, "cutoff": None}))
        return json.dumps(study.cell_list().entries)

    assert settings(1.0) == settings(1)


@pytest.mark.parametrize("family", FAMILY_NAMES)
def test_a_family_is_stored_and_counts_in_the_settings(family):
    dataset = {"synthesize": SYNTHETIC["synthesize"] | {"family": family}}
    job = Study(small_study(dataset=dataset)).structures("small")
    usual = {"samples": 75, "shape": [9, 9], "seed": 0, "volume_fraction": [0.25, 0.75]}
    assert job.recipe.settings == usual | {"family": family}
    job.run()
    store = Store(job.output.parent)
    expected = synthesize(75, shape=(9, 9), family=family)[store.column("sample")]
    assert (store.read(0, 75) == expected).all()


def test_the_librarys_options_are_keys_whose_values_may_come_as_text():
    model = {"periodic": "false", "logarithm": True, "steps": "5", "correlations": [["0", 1]]}
    dataset = {"source": "a.tif", "tile": ["8", 8], "outside": ".nan", "spacing": [2, "1um"]}
    dataset |= {"threshold": "7", "key": 1.0}
    config = sections.Config.parse(small_study(dataset=dataset, model=model))
    assert config.model == ModelSpec(
        periodic=False, logarithm=True, steps=5, correlations=((0, 1),)
    )
    reading = config.datasets["small"].reading
    assert (reading.tile, reading.threshold, str(reading.spacing)) == ((8, 8), 7, "2×1 µm")
    assert math.isnan(reading.outside)
    assert reading.key == "1.0"


@pytest.mark.parametrize(("text", "value"), [("0", False), ("N", False), ("1", True), ("on", True)])
def test_a_switch_may_come_as_text(text, value):
    assert sections.Config.parse(small_study(model={"periodic": text})).model.periodic is value


def test_a_tilde_is_the_home_folder(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    assert Study(small_study(results_dir="~/out")).layout.root == folder / "out"


def test_every_key_is_documented():
    manual = (ROOT / "config/README.md").read_text()
    for section in vars(sections).values():
        if isinstance(section, type) and issubclass(section, sections.Section):
            assert [key for key in section.model_fields if f"`{key}`" not in manual] == []
    assert [key for key in ModelSpec.kinds() if f"`{key}`" not in manual] == []


def test_the_users_own_keys_are_unchecked_and_change_no_table():
    own = Study(small_study(user={"wokers": [{"a": None}]}))
    assert own.cell_list().digest == Study(small_study()).cell_list().digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 040", "line 1: YAML reads seed: 040 as 32"),
        ("a: 1\nresults_dir: 2024_06_01", "line 2: YAML reads results_dir: 2024_06_01 as 20240601"),
        ("sweeps: [{timeout: 1:30}]", "reads timeout: 1:30 as 90"),
        ("sweeps: [{dataset: [1.10]}]", "reads dataset: 1.10 as 1.1"),
        ("a: " + "[" * 1000 + "]" * 1000, "nests more than 50 deep"),
        ("x: &x {y: *x}", "or holds itself"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "Use fewer",
        ),
    ],
    ids=range(7),
)
def test_yaml_that_would_be_misread_or_never_end_is_refused(folder, text, message):
    (folder / "a.yaml").write_text(text)
    with pytest.raises(InputError, match=re.escape(message)):
        check_config_file(folder / "a.yaml")


def test_numbers_that_yaml_reads_as_typed_pass(folder):
    text = (
        "seed: 007\nsamples: 10_000\nholdout: 0.10\nname: 2021\ncolumn: '1.10'\nuser: {seed: 040}"
    )
    (folder / "a.yaml").write_text(text)
    assert len(check_config_file(folder / "a.yaml").value) == 6


def test_excluding_a_count_of_gpus_keeps_the_cpu_cells(folder):
    sweep = {"device": ["cpu", "gpu"], "gpus": [1, 2], "workers": 2}
    for excluded, left in [(1, [0, 2]), ([1, 2], [0])]:
        study = Study(small_study(sweep | {"exclude": [{"gpus": excluded}]}), gpus=2)
        assert [job.cell.gpus for job in study.cells.values()] == left
