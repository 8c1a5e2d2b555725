"""Results of earlier releases, which must still open.

Each file in released/ holds what that commit wrote for CONFIG on a site named cluster, by its path
within the results. Only names of the machine, hashes of code and rows of the profile were cut.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from in_process import Study
from mkscale.model.spec import ModelSpec
from mkscale.study.records import differences, read_record, read_study, upgraded_settings
from studies import site_of
from tables import build_tables

CONFIG = {
    "datasets": {
        "made": {
            "synthesize": {"samples": 40, "shape": [7, 7]},
            "target": {"property": "conductivity"},
        },
        "scans": {
            "source": "scans.npy",
            "shape": [6, 7],
            "target": {"table": "k.csv", "column": "k"},
        },
    },
    "model": {"degree": 1},
    "trace": False,
    "sweeps": [{"dataset": ["made", "scans"], "samples": 30, "chunks": 2, "repeats": 2}],
}
MADE = "cluster_made_fit_spectral_n30_c2_w1"
RELEASES = ["1d57df6", "98c0ab7"]


@pytest.fixture(params=RELEASES)
def stored(request, folder):
    """Put a release's results and their data in the working folder, and return the results."""
    np.save("scans.npy", (np.arange(40 * 42).reshape(40, 6, 7) ** 2 % 97 < 40).astype("u1"))
    Path("k.csv").write_text("k\n" + "".join(f"{row}\n" for row in range(40)))
    files = json.loads((Path(__file__).parent / f"released/{request.param}.json").read_text())
    for name, content in files.items():
        (path := Path("results", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if name.endswith(".txt") else json.dumps(content))
    return files


def redrawn(config):
    build_tables(study := Study(config), may_redraw=True)
    return pd.read_csv(study.layout.summary, index_col="cell")


def test_missing_keys_are_filled_in_and_no_value_changes(stored):
    name = f"cells/{MADE}/record.json"
    record, settings = read_record(Path("results", name)), stored[name]["settings"]
    added = {"features": "two_point", "regressor": "polynomial", "logarithm": False, "steps": 3}
    model = record["settings"]["model"]
    assert model.items() >= (settings["model"] | added).items()
    assert model.keys() == ModelSpec.kinds().keys()
    assert record["settings"] == settings | {
        "model": model,
        "params": None,
        "repeat_until": None,
        "made_with": {"python": None, "conda": None, "files": {}},
    }
    assert (record["exclusive"], record["usage"]) == (None, stored[name].get("usage"))
    assert record["nodes"][0]["physical_cores"] == 2
    for repeat, old in zip(record["repeats"], stored[name]["repeats"], strict=True):
        assert repeat == {"foreign_load": None, "peak_gpu_memory_bytes": None, **old}
    for entry in read_study(Path("results/study.json"))["cells"]:
        assert (entry["params"], entry["axes"]["params"]) == ({}, None)


def test_a_clusters_records_are_redrawn_as_stale(stored):
    summary = redrawn(CONFIG)
    assert summary["status"].tolist() == ["ok", "ok"]
    for cell, row in summary.iterrows():
        seconds = [repeat["seconds"] for repeat in stored[f"cells/{cell}/record.json"]["repeats"]]
        assert row["median_seconds"] == pytest.approx(np.median(seconds), rel=1e-4)
        assert (row["features"], row["regressor"]) == ("two_point", "polynomial")
    assert summary["flag"].str.contains(r"stale: (?:it has no stamp|\S+\.py changed)").all()


def test_an_old_record_does_not_pass_for_another_model(stored):
    summary = redrawn(CONFIG | {"model": {"degree": 1, "regressor": "gp"}})
    assert summary["status"].tolist() == ["skipped", "skipped"]
    assert summary["reason"].str.contains('model.regressor changed from "polynomial"').all()


def test_cells_that_the_config_has_dropped_stay_in_the_tables(stored):
    config = CONFIG | {"sweeps": [CONFIG["sweeps"][0] | {"dataset": "scans"}]}
    assert "does not ask for it" in redrawn(config)["flag"][MADE]


@pytest.mark.parametrize("stored", RELEASES[1:], indirect=True)
def test_old_stamps_have_the_settings_that_the_same_config_has_now(stored):
    study = Study(CONFIG, site=site_of("slurm", name="cluster"))
    jobs = [*study.cells.values(), *study.labels("made")]
    for cell in study.cells.values():
        jobs += [cell.needs[name][0] for name in ("structures", "targets", "reference")]
    for job in jobs:
        old = json.loads(study.layout.stamp(job.output).read_text())["settings"]
        assert list(differences(upgraded_settings(old), job.recipe.settings)) == []


def test_a_sources_options_are_the_same_however_an_old_stamp_spells_them(folder):
    np.full((40, 6, 7), 255, "u2").tofile("scan.raw")
    dataset = {"source": "scan.raw", "shape": [40, 6, 7], "tile": [1, 6, 7]}
    dataset |= {"phases": [0, 255], "dtype": "u2"}
    sweep = {"dataset": "scan", "stage": "pca", "samples": 30, "chunks": 2}
    now = Study({"datasets": {"scan": dataset}, "sweeps": [sweep]}).structures("scan")
    old = now.recipe.settings | {"phases": [0.0, 255.0], "dtype": "u2"}
    assert list(differences(upgraded_settings(old), now.recipe.settings)) == []
