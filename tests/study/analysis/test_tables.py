import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

from in_process import Study
from mkscale.csv_files import read_table
from mkscale.files import read_json, write_json
from mkscale.study.records import median_interval
from studies import site_of, small_study
from tables import build_tables, made_up_record

pytestmark = pytest.mark.usefixtures("folder")


def tables(study):
    build_tables(study)
    return pd.read_csv(study.layout.runs), pd.read_csv(study.layout.summary)


def test_medians_speedups_and_efficiency_as_worked_out_by_hand():
    study = Study(small_study({"workers": [4, 2], "chunks": [2, 3]}))
    times = [[4, 5, 7], [9, 8, 12], [3], [3]]
    for job, seconds in zip(study.cells.values(), times, strict=True):
        made_up_record(job, seconds)
    runs, summary = tables(study)
    assert runs["repeat"].tolist() == [1, 2, 3, 1, 2, 3, 1, 1]
    expected = {"median_seconds": 5, "best_seconds": 4, "seconds_low": 4, "seconds_high": 7}
    expected |= {"speedup": 1.8, "speedup_low": 8 / 7, "speedup_high": 3, "best_speedup": 2}
    expected |= {"baseline_workers": 2, "efficiency": 0.9, "confidence": 0.75}
    assert summary.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    assert summary["speedup"].tolist() == pytest.approx([1.8, 1, 1, 1])
    assert np.isnan(summary.loc[2, "speedup_low"])


def test_scaling_spans_nodes_and_sweeps_per_worker():
    strong = {"chunks": ..., "chunks_per_worker": 2, "workers": [1, 2]}
    sweeps = strong, strong | {"workers": 4, "nodes": 2}, {"samples": 30, "workers": 1}
    study = Study(small_study(*sweeps), site=site_of("slurm"))
    for job, times in zip(study.cells.values(), [[36], [20], [12, 9, 18], [16, 16]], strict=True):
        made_up_record(job, times)
    assert tables(study)[1]["noisy"].tolist()[2:] == [True, False]
    columns = ["scaling", "nodes", "cores", "speedup", "efficiency", "core_hours"]
    assert pd.read_csv(study.layout.scaling)[columns].round(6).to_numpy().tolist() == [
        ["strong", 1, 1, 1, 1, 0.01],
        ["strong", 1, 2, 1.8, 0.9, 0.011111],
        ["strong", 2, 4, 3, 0.75, 0.013333],
        ["weak", 1, 1, 1, 1, 0.004444],
        ["weak", 1, 2, 1.6, 0.8, 0.011111],
    ]
    assert set(pd.read_csv(study.layout.model)["measure"]) == {"seconds", "peak_memory_bytes"}


def test_no_speedup_mixes_cpu_models():
    study = Study(small_study({"workers": [1, 2]}))
    for job, cpu, seconds in zip(study.cells.values(), "AB", [8, 1], strict=True):
        made_up_record(job, [seconds], cpu=cpu)
    assert tables(study)[1]["speedup"].fillna(0).tolist() == [1, 0]


def test_cells_that_ran_on_different_versions_are_flagged():
    study = Study(small_study({"workers": [1, 2]}, {"stage": "pca"}))
    for job, scipy in zip(study.cells.values(), ["1.16", "1.17", "1.17"], strict=True):
        made_up_record(job, [1], more={"versions": {"scipy": scipy, "numpy": "2.4"}})
    for table in tables(study):
        assert table["flag"].fillna("").tolist() == [
            *["mixed versions of scipy (1.16, 1.17)"] * 2,
            "",
        ]


def test_whole_nodes_are_a_column_that_older_records_leave_empty():
    study = Study(small_study({"workers": [1, 2], "stage": ["fit", "pca"]}), site=site_of("pbs"))
    said = [{"exclusive": True}, {"exclusive": False}, {"exclusive": True}, {}]
    for job, more in zip(study.cells.values(), said, strict=True):
        made_up_record(job, [1], more=more)
    for table in tables(study):
        assert table["exclusive"].fillna("").tolist() == [True, False, True, ""]
        assert table["flag"].notna().tolist() == [True, True, False, False]


def test_workers_on_the_hardware_threads_of_one_core_are_flagged():
    study = Study(small_study({"workers": [1, 2]}))
    for job in study.cells.values():
        made_up_record(job, [1], more={"nodes": [{"cores": 2, "physical_cores": 1}]})
    assert tables(study)[1]["flag"].notna().tolist() == [False, True]


def test_a_cell_without_a_timing_has_one_row_and_a_reason():
    study = Study(small_study({"workers": [1, 2, 3, 4, 9]}), cores=4)
    timed_out, _, stale, good = study.cells.values()
    made_up_record(timed_out, [], status="timeout")
    made_up_record(good, [1, 2])
    made_up_record(Study(small_study({"workers": 3, "repeats": 7})).cells[stale.cell.name], [1])
    runs, summary = tables(study)
    assert runs["status"].tolist() == ["timeout", "failed", "failed", "ok", "ok", "skipped"]
    assert summary["repeats"].tolist() == [0, 0, 0, 2, 0]
    assert summary["speedup"].isna().all()
    assert "other settings: repeats changed from 7 to 1" in summary.loc[2, "reason"]
    assert "needs 9 cores" in summary.loc[4, "reason"]


def test_a_study_in_which_everything_is_skipped_has_tables():
    runs, summary = tables(Study(small_study({"workers": 9}), cores=1))
    assert runs["status"].tolist() == summary["status"].tolist() == ["skipped"]


@pytest.mark.parametrize(
    ("repeat", "flag"),
    [
        ({"r2": 0.5}, "no better than volume fraction"),
        ({"r2": None}, "no better than volume fraction"),
        ({"r2": None, "mae": None}, "no better than volume fraction; predictions are not finite"),
        ({"converged": False}, "PCA did not converge"),
        ({"r2": None, "r2_volume_fraction": None, "converged": None}, ""),
        ({}, ""),
    ],
)
def test_timings_of_a_useless_model_are_flagged(repeat, flag):
    study = Study(small_study())
    made_up_record(*study.cells.values(), [1], **repeat)
    assert [table["flag"].astype("string").fillna("").item() for table in tables(study)] == [
        flag,
        flag,
    ]


@pytest.mark.parametrize("name", ["=1+1", "'=x", "-a", "NA", "007", 'a,"b"\nc'])
def test_a_name_stays_text(name):
    study = Study(small_study(name=name))
    build_tables(study)
    assert read_table(study.layout.summary)["dataset"].item() == name
    written = pd.read_csv(study.layout.runs, dtype=str, keep_default_na=False)["dataset"].item()
    assert written[0] not in "=+-@"


@pytest.mark.parametrize("count", [2, 5, 6, 9, 30])
def test_the_interval_covers_the_median_as_often_as_it_says(count):
    samples = np.random.default_rng(count).lognormal(0, 1, (2000, count))
    low, high, confidence = np.array([median_interval(row) for row in samples]).T
    assert np.mean((low <= 1) & (high >= 1)) == pytest.approx(confidence[0], abs=0.03)
    assert confidence[0] >= min(0.95, 1 - 2 * binom.cdf(0, count, 0.5)) - 1e-12


@pytest.mark.parametrize(
    ("seconds", "loads", "disturbed"),
    [(1, [0.3, 0.3, 0, 0, 0], True), (1, [0.9, 0, 0, 0, 0], False), (0.05, [0.3] * 5, False)],
)
def test_a_cell_is_disturbed_if_many_of_its_repeats_were(seconds, loads, disturbed):
    study = Study(small_study())
    (job,) = study.cells.values()
    made_up_record(job, [seconds] * 5)
    record = read_json(job.output, "record")
    for repeat, load in zip(record["repeats"], loads, strict=True):
        repeat["foreign_load"] = load
    write_json(job.output, "record", record)
    runs, summary = tables(study)
    assert runs["foreign_load"].tolist() == loads
    assert summary["foreign_load"].item() == np.median(loads)
    assert (summary["flag"].item() == "disturbed by other work") == disturbed


def test_a_cell_that_ran_out_of_time_before_its_precision_is_flagged():
    sweep = {"workers": [1, 2], "repeat_until": {"within": "5%", "or_after": "1m"}}
    study = Study(small_study(sweep))
    for job, slowest in zip(study.cells.values(), [1.04, 1.06], strict=True):
        made_up_record(job, [1] * 5 + [slowest])
    assert tables(study)[1]["flag"].fillna("").tolist() == ["", "interval not within 5%"]
