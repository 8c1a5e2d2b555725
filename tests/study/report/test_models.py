"""Tables, figures, the page and the commands, for a model without a PCA."""

import json

import matplotlib
import pandas as pd
import pytest

from commands import run
from in_process import Study
from mkscale.cli.main import main
from mkscale.plotting.style import RC_PARAMS
from mkscale.study.jobs.page import write_report
from mkscale.study.jobs.plot import draw
from simulated import grid, simulated_runs
from studies import small_study
from tables import build_tables, made_up_record

pytestmark = pytest.mark.usefixtures("folder")

MODEL = {"features": "response", "regressor": "gp"}
SWEEP = {"chunks": [2, 4], "workers": [1, 2], "layout": ["rechunked", "stored"]}


def made_up_study(model, results_dir="results"):
    study = Study(small_study(SWEEP, model=model, results_dir=results_dir))
    missing = {"singular_value_error": None, "converged": None} if model else {}
    for job in study.cells.values():
        made_up_record(job, [4 / job.cell.workers + extra for extra in (0, 0.01)], **missing)
    build_tables(study)
    return study


def test_the_tables_and_the_page_name_the_model():
    study = made_up_study(MODEL)
    for table in map(pd.read_csv, [study.layout.runs, study.layout.summary, study.layout.scaling]):
        assert table[list(MODEL)].drop_duplicates().to_dict("records") == [MODEL]
        assert table["flag"].isna().all()
    write_report(study.report.spec, study.layout.report)
    page = study.layout.report.read_text()
    assert "in 8 of them is response features with a Gaussian process" in page
    assert "no worker speeds it up" in page
    assert " error</button>" not in page


def test_a_kept_record_is_listed_with_its_own_model():
    made_up_study(MODEL)
    study = Study(small_study(SWEEP))
    build_tables(study, lenient=True)
    assert set(pd.read_csv(study.layout.summary)["features"]) == {"response"}


@pytest.mark.parametrize(
    ("name", "panels"), [("accuracy-chunks_small_fit", 4), ("layouts_small", 2)]
)
def test_figures_drop_the_panel_of_singular_values(name, panels):
    job = made_up_study(MODEL).figures[name]
    job.prepare()
    with matplotlib.rc_context(RC_PARAMS):
        drawn = draw(job.spec)
    labels = [axes.get_xlabel() + axes.get_ylabel() for axes in drawn.axes]
    assert len(labels) == panels
    assert not any("singular" in label for label in labels)


def test_compare_and_advise_keep_models_apart(monkeypatch, capsys):
    usual, other = (
        pd.read_csv(made_up_study(model, name).layout.runs)
        for name, model in {"usual": {}, "other": MODEL}.items()
    )
    usual.drop(columns=list(MODEL)).to_csv("earlier.csv", index=False)
    pd.concat([usual, other.assign(seconds=9 * other["seconds"])]).to_csv("both.csv", index=False)
    for new, unmatched in {"usual/runs.csv": 0, "both.csv": 8}.items():
        found = json.loads(run("compare", "earlier.csv", new, "--json"))
        assert [cell["ratio"] for cell in found["cells"]] == [1] * 8
        assert found["unmatched"] == unmatched
    monkeypatch.setattr("sys.argv", ["mkscale", "compare", "earlier.csv", "other/runs.csv"])
    assert main() == 2
    assert "must agree on features, regressor" in capsys.readouterr().err

    question = "advise both.csv --samples 60 --chunks 2 --workers 1 --json"
    for where, seconds in {"": 4, "--where features=response": 36}.items():
        advice = json.loads(run(*question.split(), *where.split()))
        assert advice["seconds"] == pytest.approx(seconds, rel=0.1)


@pytest.mark.parametrize(("regressor", "warns"), [("polynomial", False), ("gp", True)])
def test_advice_warns_of_extrapolating_a_gaussian_process(regressor, warns):
    simulated_runs(grid()).assign(stage="fit", regressor=regressor).to_csv("runs.csv", index=False)
    assert ("Gaussian process" in run("advise", "runs.csv", "--samples", "8000")) == warns


def test_the_page_is_built_from_the_summary_of_an_earlier_release():
    study = Study(small_study({"engine": ["spectral", "pymks"]}))
    for job, seconds in zip(study.cells.values(), (1, 9), strict=True):
        made_up_record(job, [seconds] * 2)
    build_tables(study)
    summary = study.layout.summary
    pd.read_csv(summary).drop(columns="usual_params").to_csv(summary, index=False)
    write_report(study.report.spec, study.layout.report)
    assert "spectral is faster than pymks" in study.layout.report.read_text()
