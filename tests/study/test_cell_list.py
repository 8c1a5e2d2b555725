"""Which cells the tables list, on which sites, and what is said of stale ones."""

import pandas as pd
import pytest

from in_process import Study
from mkscale.study import provenance
from studies import site_of, small_study
from tables import build_tables, made_up_record

pytestmark = pytest.mark.usefixtures("folder")

SWEEP = {"workers": [1, 4]}
CLUSTER = site_of("slurm", name="Our_cluster")


def timed(config, site=None, **options):
    study = Study(config, site=site, **options)
    for job in study.cells.values():
        made_up_record(job, [1])
    return rows(study)


def rows(study, **options):
    build_tables(study, **options)
    table = pd.read_csv(study.layout.summary, keep_default_na=False)
    return [
        (row.site, row.workers, row.status, row.reason or row.flag) for row in table.itertuples()
    ]


def test_a_measured_cell_stays_in_the_study_on_fewer_cores():
    timed(small_study({"workers": 4}))
    assert rows(Study(small_study({"workers": 4}), cores=1)) == [("local", 4, "ok", "")]
    assert Study(small_study({"workers": 4}), cores=1).warnings() == []
    ((*_, status, reason),) = rows(Study(small_study({"workers": 4, "repeats": 9}), cores=1))
    assert (status, reason[:13]) == ("skipped", "needs 4 cores")


def test_no_run_drops_another_sites_rows():
    theirs = timed(small_study(SWEEP), CLUSTER)
    assert timed(small_study(SWEEP), cores=1)[:3] == [*theirs, ("local", 1, "ok", "")]
    assert [row[:3] for row in timed(small_study({"workers": 1}))] == [
        ("Our_cluster", 1, "ok"),
        ("local", 1, "ok"),
        ("Our_cluster", 4, "ok"),
    ]
    assert [row[:2] for row in timed(small_study(), CLUSTER)] == [("Our_cluster", 1), ("local", 1)]


def test_only_a_clusters_records_for_this_config_are_redrawn():
    timed(small_study(SWEEP))
    timed(small_study({"workers": 2}), CLUSTER)
    assert not Study(small_study(SWEEP)).cell_list(may_redraw=True).redraws
    timed(small_study(SWEEP), CLUSTER)
    cell_list = Study(small_study(SWEEP)).cell_list(may_redraw=True)
    assert (cell_list.redraws, cell_list.awaited, len(cell_list.kept)) == (True, [], 4)
    assert cell_list.digest == Study(small_study(SWEEP), site=CLUSTER).cell_list().digest


def test_stale_and_missing_cells_are_named_and_never_pass_for_new(monkeypatch):
    timed(small_study(SWEEP), CLUSTER)
    study = Study(small_study({"workers": 1}, {"workers": 4, "repeats": 2}, {"workers": 8}))
    real = provenance.hash_of
    monkeypatch.setattr(
        provenance, "hash_of", lambda file: real(file) + "x" * ("pca_solver" in file)
    )
    assert [row[2:] for row in rows(study, may_redraw=True)] == [
        ("ok", "stale: model/pca_solver.py changed"),
        ("ok", "stale: repeats changed from 1 to 2"),
        ("skipped", "has not been timed on Our_cluster"),
    ]
    (warning,) = study.cell_list(may_redraw=True).warnings()
    assert [line.partition(":")[0][-2:] for line in warning.splitlines()[1:]] == ["w1", "w4", "w8"]


def test_a_record_of_other_data_has_no_timing():
    timed(small_study(), CLUSTER)
    config = small_study()
    config["datasets"]["small"]["synthesize"]["seed"] = 1
    ((*_, status, reason),) = rows(Study(config), may_redraw=True)
    assert status == "skipped"
    assert reason.endswith("dataset.structures.seed changed from 0 to 1")
