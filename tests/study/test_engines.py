"""Planning a study with `engines` and `params`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from commands import run
from in_process import Study
from mkscale.csv_files import read_table
from mkscale.study import provenance, resources
from mkscale.study.analysis.columns import engine_pairs
from mkscale.study.analysis.timings import read_timings
from mkscale.study.cells import Cell
from mkscale.study.resources import learnt_usage
from mkscale.study.schema import ConfigError
from studies import site_of, small_study
from tables import build_tables, made_up_record

MINE = {"factory": "lab/mine.py:build", "params": {"trees": 100}}


@pytest.fixture(autouse=True)
def files(folder):
    Path("lab").mkdir()
    Path("lab/mine.py").write_text("import helpers\nfrom shared import tools\n")
    Path("shared").mkdir()
    for name in ("lab/helpers.py", "lab/unused.py", "shared/tools.py", "env.yaml"):
        Path(name).write_text("")


def planned(*sweeps, engine=MINE, site=None, **settings):
    sweeps = [{"engine": "mine"} | sweep for sweep in sweeps or [{}]]
    return Study(small_study(*sweeps, engines={"mine": engine}, **settings), site=site)


def test_a_param_is_an_axis_and_the_engines_own_value_is_no_new_cell():
    ours = {"engine": "spectral", "params": {"n_components": [2, "3"]}}
    study = planned({}, {"params": {"trees": [100, 400]}}, ours)
    assert [name.partition("_fit_")[2] for name in study.cells] == [
        "mine_n60_c2_w1",
        "mine_n60_c2_w1_param_trees-400",
        "spectral_n60_c2_w1_param_n_components-2",
        "spectral_n60_c2_w1",
    ]
    for job in study.cells.values():
        made_up_record(job, [1])
    build_tables(study)
    for path in (study.layout.runs, study.layout.summary):
        table = pd.read_csv(path).fillna(0)
        assert table["param_trees"].tolist() == [100, 400, 0, 0]
        assert table["param_n_components"].tolist() == [0, 0, 2, 3]
        assert table["features"].tolist() == ["own", "own", "two_point", "two_point"]


def test_different_params_never_share_a_name():
    values = [
        1,
        "1p5",
        1.5,
        *["1", "1.5", "1.50", "true", "null", "[1, 2]"],
        -1,
        1e-5,
        True,
        None,
        "a b",
        "a-b",
        "A",
        "a",
        "",
        "é",
        [1, 2],
        "x" * 999,
    ]
    params = [{"k": value} for value in values] + [{"K": 1}, {"k": 1, "l": 2}, {"k": "1_param_l-2"}]
    names = [Cell("d", "fit", "e", 1, 1, 1, params=given).name for given in params]
    assert names[values.index("1.50")].endswith("_param_k-1p50")  # as stored records have it
    assert len({name.lower() for name in names}) == len(params)
    assert all(len(name) < 110 and name.replace("-", "_").isidentifier() for name in names)


def test_a_name_with_a_hash_is_the_one_that_stored_results_have():
    (name,) = planned(
        {"engine": "spectral", "params": {"correlations": [[[0, 0], [0, 1]]], "regressor": "gp"}}
    ).cells
    assert name.endswith("_w1_param_correlations-0001_param_regressor-gp-98898651")


def test_a_params_text_stays_text_and_its_numbers_are_numbers():
    values = ["=1+1", "007", 0.001, -2, True, "true", "1.10", "", 100, "100", '"100"']
    study = planned({"params": {"C": values}})
    given = [job.recipe.settings["model"]["params"]["C"] for job in study.cells.values()]
    assert repr(given) == repr(values)
    build_tables(study)
    written = pd.read_csv(study.layout.summary, dtype=str)["param_C"].tolist()
    assert written[:8] == ["'=1+1", "007", "0.001", "-2", "true", '"true"', '"1.10"', '""']
    assert list(map(json.loads, written[8:])) == values[8:]
    assert read_timings(study.layout.runs)["param_C"].nunique() == len(values)
    assert read_table(study.layout.summary)["param_C"][0] == "=1+1"


def test_only_other_statistics_need_another_reference():
    params = {"degree": [1, 2], "regressor": ["polynomial", "gp"], "n_components": [2, 3]}
    study = planned({}, {"engine": "spectral", "params": params})
    references = {job.needs["reference"][0].output.name for job in study.cells.values()}
    assert (len(study.cells), len(references), "n60.json" in references) == (9, 3, True)


@pytest.mark.parametrize(
    ("sweep", "engine", "message"),
    [
        ({}, {"factory": "lab/mine.py"}, "engines.mine.factory is 'lab/mine.py', but should be"),
        ({}, {"factory": "gone.py:build"}, "engines.mine.factory names gone.py, which is not a"),
        ({}, MINE | {"conda": "gone.yaml"}, "engines.mine.conda names gone.yaml"),
        ({}, MINE | {"conda": "env.yaml", "python": "p"}, "python and conda exclude each other"),
        ({}, MINE | {"walltime": 30}, "engines.mine.walltime must be a time"),
        (
            {},
            {"factory": "spectral", "params": {"trees": 1}},
            "engines.mine.params.trees is no key",
        ),
        ({"engine": "spectral", "params": {"degree": -1}}, MINE, r"\[0\].params.degree .*-1"),
        ({"engine": "spectral", "params": {"cutoff": 9}}, MINE, r"\[0\].params.cutoff is 9, but"),
        ({"params": {"a b": 1}}, MINE, "params.a b cannot name an argument"),
        ({"params": {"a": []}}, MINE, "params.a is"),
        ({"params": {"a": float("nan")}}, MINE, "params.a cannot be"),
        ({"exclude": {"params": {"tres": 1}}}, MINE, "exclude names the param tres"),
        ({"exclude": {"engine": "mien"}}, MINE, "exclude.engine names 'mien'"),
        ({"repeat_until": {"within": 5, "or_after": 9}}, MINE, "repeat_until.within is 5"),
        ({"repeat_until": {"within": 0.1, "or_after": 9}, "timeout": 9}, MINE, "less than timeout"),
        ({"repeat_until": {"within": "5%"}}, MINE, "repeat_until.or_after is missing"),
    ],
)
def test_a_wrong_engine_or_param_is_refused_with_its_key(sweep, engine, message):
    with pytest.raises(ConfigError, match=message):
        planned(sweep, engine=engine)


def test_a_param_can_exclude_cells_and_stage_pca_is_skipped():
    sweep = {"stage": ["pca", "fit"], "params": {"trees": [5, 100]}}
    study = planned(sweep | {"exclude": {"params": {"trees": 100}}})
    assert [job.cell.params for job in study.cells.values()] == [{"trees": 5}]
    assert "1 × engine mine has only the stages fit and predict" in study.warnings()[0]


@pytest.mark.parametrize("factory", ["lab/mine.py:build", "lab.mine:build"])
@pytest.mark.parametrize(
    ("file", "line", "reruns"),
    [
        ("lab/mine.py", "X = 1", True),
        ("lab/mine.py", "# a remark", False),
        ("lab/mine.py", "def broken(", True),
        ("lab/helpers.py", "X = 1", True),
        ("shared/tools.py", "X = 1", True),
        ("lab/unused.py", "X = 1", False),
        ("env.yaml", "dependencies: [scipy]", True),
    ],
)
def test_an_edit_changes_only_the_cells_of_its_engine(factory, file, line, reruns):
    def recipes():
        for remembering in (provenance.hash_of, provenance.imports_of, provenance._tree):
            remembering.cache_clear()
        engine = {"factory": factory, "conda": "env.yaml"}
        study = planned({"engine": ["mine", "spectral"]}, engine=engine)
        return [job.recipe for job in study.cells.values()]

    before = recipes()
    Path(file).write_text(f"{Path(file).read_text()}{line}\n")
    assert [old != new for old, new in zip(before, recipes(), strict=True)] == [reruns, False]


@pytest.mark.parametrize("power", [1, 2])
def test_requests_are_learnt_from_smaller_cells_and_cover_the_truth(power):
    def truth(samples):
        return {"node_bytes": 4e8 + 1e9 * (samples / 500) ** power, "seconds": samples**power / 500}

    dataset = {
        "synthesize": {"samples": 9000, "shape": [5, 5]},
        "target": {"property": "stiffness"},
    }
    study = planned({"samples": [500, 1000, 4000]}, dataset=dataset, site=site_of("slurm"))
    *smaller, largest = study.cells
    request, smaller_cells = study.plan.requests[largest], study.plan.smaller_cells[largest]
    assert learnt_usage(request, smaller_cells, study.layout) is None
    for job in map(study.cells.get, smaller):
        made_up_record(job, [1], more={"usage": truth(job.cell.samples)})
    learnt = learnt_usage(request, smaller_cells, study.layout)
    asked, needed = resources.cell(request, study.datasets["small"], learnt), truth(4000)
    assert 1 < asked.memory_mb * 2**20 / needed["node_bytes"] < 1.7
    assert needed["seconds"] < 60 * asked.minutes < 5 * needed["seconds"] + 900


def test_an_engines_own_requests_need_no_learning():
    engine = MINE | {"memory": "3GB", "walltime": "2h"}
    study = planned({"samples": [30, 60]}, engine=engine, site=site_of("slurm"))
    asked = resources.cell(next(iter(study.plan.requests.values())), study.datasets["small"])
    assert (asked.memory_mb, asked.minutes, study.plan.smaller_cells) == (3072, 120, {})


def test_versions_that_an_engine_has_on_purpose_are_not_flagged():
    study = planned({"engine": ["mine", "spectral"]}, engine={"factory": "spectral", "python": "p"})
    for job, scipy in zip(study.cells.values(), ["1.14", "1.17"], strict=True):
        made_up_record(job, [1], more={"versions": {"scipy": scipy}})
    build_tables(study)
    assert pd.read_csv(study.layout.summary)["flag"].isna().all()


def test_advise_keeps_params_apart_and_names_cells_that_can_be_pasted():
    engine = {"factory": "lab/mine.py:build", "params": {"C": 1}}
    study = planned({"params": {"C": [3, 1]}, "samples": [30, 60]}, engine=engine)
    for job in study.cells.values():
        scale = job.recipe.settings["model"]["params"]["C"]
        made_up_record(job, scale * job.cell.samples * np.array([0.99, 1, 1.01]))
    build_tables(study)
    question = ["advise", "results/runs.csv", "--samples", "120"]
    assert json.loads(run(*question, "--json"))["seconds"] == pytest.approx(120, rel=0.05)
    printed = run(*question, "--where", "param_C=3")
    assert "120 samples, small, fit, mine, Test CPU, C 3" in printed
    pasted = planned(*yaml.safe_load(printed.partition("next:")[2]), engine=engine)
    assert {str(job.cell.params) for job in pasted.cells.values()} == {"{'C': 3}"}


def timed(study, slow=()):
    for job in study.cells.values():
        made_up_record(job, np.array([0.99, 1, 1.01]) * (3 if job.cell.engine in slow else 1))
    build_tables(study)
    return study


@pytest.mark.parametrize("slow", ["mine", "spectral"])
def test_compare_keeps_every_engine_when_only_one_study_swept_a_param(slow):
    both = {"engine": ["spectral", "mine"]}
    old = timed(planned(both, results_dir="old"))
    new = timed(planned(both, {"params": {"trees": [10, 100]}}, results_dir="new"), [slow])
    found = json.loads(run("compare", str(new.layout.runs), str(old.layout.runs), "--json"))
    assert {cell["engine"]: cell["findings"] for cell in found["cells"]} == {
        engine: ["faster"] * (engine == slow) for engine in both["engine"]
    }


def test_engines_are_paired_on_equal_params_or_each_on_its_own():
    engine = {"factory": "spectral", "params": {"n_components": 4, "features": "response"}}
    sweep = {"engine": ["spectral", "pymks"], "params": {"n_components": [2, 3]}}
    study = timed(planned({}, sweep, engine=engine))
    pairs = engine_pairs(read_table(study.layout.summary))
    assert {tuple(pair["engine"] + pair["param_n_components"]) for pair in pairs} == {
        ("spectral2", "pymks2"),
        ("spectral3", "pymks3"),
        ("spectral3", "mine4"),
    }
