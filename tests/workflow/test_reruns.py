"""What real Snakemake redoes after each kind of edit."""

import json
import os
import random
import shutil
import time

import numpy as np
import pandas as pd
import pytest
import tifffile

from in_process import Study
from mkscale import synthesize
from mkscale.study.provenance import digest
from studies import CELLS, FIT, OWN, PYMKS, needs_pymks, two_datasets

AFTER_CELLS = {"run_cpu", "aggregate", "plot", "page"}


def with_seed(seed):
    config = two_datasets()
    config["datasets"]["small"]["synthesize"]["seed"] = seed
    return config


def test_the_study_runs_alone_and_says_where_the_figures_are(finished):
    runs = pd.read_csv(finished.results / "runs.csv")
    assert set(runs["cell"]) == CELLS
    assert set(runs["status"]) == {"ok"}
    assert (runs[runs["engine"] == "spectral"]["singular_value_error"] < 1e-4).all()
    assert "results/figures" in finished.output
    assert (finished.results / "figures/parity_small.png").exists()


def test_a_second_run_does_nothing_whatever_is_touched_or_reworded(project):
    for module in ("io/formats/tiff.py", "physics/stiffness.py", "model/pca_solver.py"):
        project.edit(module, '# A comment.\n"""And a docstring."""\n\n')
    project.edit("cli/predict.py")
    files = [p for p in project.folder.rglob("*") if p.is_file() and ".snakemake" not in p.parts]
    random.Random(0).shuffle(files)
    for delay, file in enumerate(file for file in files if "workflow" not in file.parts):
        os.utime(file, (time.time() + delay / 1000,) * 2)
    for file in project.folder.glob("workflow/rules/*.smk"):
        file.touch()
    assert "Nothing to be done" in project.snakemake()
    assert project.pending(cores=None) == project.pending(cores=1) == {}


def test_a_new_sweep_value_runs_only_the_new_cells(project):
    project.configure(two_datasets(chunks=[2, 3]))
    pending = project.pending()
    assert set(pending) == {"rechunk", *AFTER_CELLS}
    assert pending["run_cpu"] == {FIT.replace("c2", "c3")}


def test_editing_plotting_code_redoes_only_figures(project):
    project.edit("plotting/style.py")
    pending = project.pending()
    assert set(pending) == {"plot", "task_graphs", "page"}
    assert pending["plot"] == {path.stem for path in project.results.glob("figures/*_*.png")}


@pytest.mark.parametrize(
    ("module", "cells"),
    [
        ("study/engines/spectral.py", {FIT, OWN}),
        pytest.param("study/engines/pymks.py", {PYMKS}, marks=needs_pymks),
        ("study/measure/watch.py", CELLS),
    ],
)
def test_editing_an_engine_redoes_only_its_cells_and_names_the_file(project, module, cells):
    project.edit(module)
    pending = project.pending()
    assert set(pending) == AFTER_CELLS
    assert pending["run_cpu"] == cells
    assert project.output.count(f"reason: {module} changed\n") == len(cells)


def test_editing_the_solver_relabels_unless_the_user_keeps_the_results(project):
    project.edit("physics/plain.py")
    pending = project.pending()
    assert set(pending) == {"label", "targets", "reference", *AFTER_CELLS}
    assert pending["run_cpu"] == {FIT}
    record = (project.results / f"cells/{FIT}/record.json").read_text()
    project.snakemake("results/summary.csv", "-R", "aggregate", "--rerun-triggers", "mtime")
    cell = project.summary().loc[FIT]
    flags = set(cell["flag"].split("; ")) - {"disturbed by other work"}  # as by other tests
    assert (cell["status"], flags) == ("ok", {"stale: physics/plain.py changed"})
    assert "--touch accepts these changes: physics/plain.py" in project.snakemake("--touch")
    assert project.pending() == {}
    shutil.rmtree(project.folder / ".snakemake")
    assert project.pending() == {}
    assert (project.results / f"cells/{FIT}/record.json").read_text() == record


def test_new_content_in_a_source_redoes_only_that_dataset(project):
    np.save(project.folder / "own data.npy", synthesize(75, shape=(7, 9), seed=1))
    pending = project.pending()
    assert pending["ingest"] == {"own"}
    assert pending["run_cpu"] == CELLS - {FIT}
    assert "reason: the content of own data.npy changed" in project.output


def test_renaming_a_source_redoes_no_cell(project):
    (project.folder / "own data.npy").rename(project.folder / "renamed.npy")
    config = two_datasets()
    config["datasets"]["own"]["source"] = "renamed.npy"
    project.configure(config)
    assert set(project.pending()) == {"aggregate", "plot", "page"}


def test_results_are_judged_rightly_without_snakemakes_own_notes(project):
    shutil.rmtree(project.folder / ".snakemake")
    project.configure(with_seed(1))
    pending = project.pending()
    assert (pending["synthesize"], pending["run_cpu"]) == ({"small"}, {FIT})
    assert "reason: seed changed from 0 to 1" in project.output


def test_what_follows_a_store_that_was_made_again_is_redone(project):
    """Its header has the same bytes, so Snakemake's checksum sees nothing."""
    project.configure(with_seed(1))
    project.snakemake("results/datasets/small/structures.zarr/zarr.json")
    pending = project.pending("--rerun-triggers", "mtime")
    assert (pending["label"], pending["run_cpu"]) == ({"small 0"}, {FIT})


def test_a_deleted_record_or_figure_is_made_again(project):
    (project.results / "figures/structures_own.pdf").unlink()
    assert project.pending() == {"plot": {"structures_own"}, "page": {""}}
    (project.results / f"cells/{FIT}/record.json").unlink()
    assert project.pending()["run_cpu"] == {FIT}


@pytest.mark.parametrize(("timeout", "redone"), [("5s", set()), ("9s", {FIT})])
def test_raising_the_timeout_reruns_only_what_timed_out(project, timeout, redone):
    path = project.results / f"cells/{FIT}/record.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"status": "timeout", "timeout": 5}))
    config = two_datasets()
    config["sweeps"] = [sweep | {"timeout": timeout} for sweep in config["sweeps"]]
    project.configure(config)
    assert project.pending().get("run_cpu", set()) == redone


def test_one_cell_or_figure_can_be_the_target(project):
    shutil.rmtree(project.results)
    pending = project.pending(f"results/cells/{OWN}/record.json")
    assert set(pending) == {"ingest", "rechunk", "reference", "run_cpu"}
    assert pending["run_cpu"] == {OWN}
    assert not project.results.exists()
    project.snakemake("results/figures/structures_own.png")
    made = {path.name for path in project.results.iterdir()}
    assert made == {"datasets", "figures", "logs", "stamps"}


def test_the_datasets_and_labels_of_the_first_release_are_kept(project):
    """These are the stamps that commit 1d57df6 wrote for this config."""
    released = {
        "own.rechunked.n60_c2.zarr.zarr.json": "fa46d1b088045fd0",
        "own.reference.n60.json": "6d81d457328c95c6",
        "own.structures.zarr.zarr.json": "fada672326f3c658",
        "small.labels.0.json": "63f13091d22dd224",
        "small.rechunked.n60_c2.zarr.zarr.json": "3ba9764a0c236aa0",
        "small.reference.n60.json": "a1b931055e492066",
        "small.structures.zarr.zarr.json": "f9dae3bff00e168a",
        "small.targets.json": "043166f78e8600c0",
    }
    for path in project.results.glob("stamps/*.json"):
        path.unlink()
    for name, fingerprint in released.items():
        (project.results / f"stamps/datasets.{name}.txt").write_text(fingerprint)
    assert set(project.pending()) == {"task_graphs", *AFTER_CELLS}
    project.configure(with_seed(1))
    assert project.pending()["label"] == {"small 0"}
    project.configure(two_datasets())
    targets = project.results / "datasets/small/targets.json"
    assert "Nothing to be done" in project.snakemake(str(targets.relative_to(project.folder)))
    project.edit("physics/plain.py")
    assert project.pending()["label"] == {"small 0"}


def test_a_tiff_is_read_again_since_the_first_release_ignored_its_axes(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    tifffile.imwrite("own.tif", np.load("own data.npy"), metadata={"axes": "TYX"})
    config = two_datasets()
    config["datasets"]["own"] |= {"source": "own.tif", "shape": [7, 9]}
    project.configure(config)
    store = Study(config).structures("own")
    store.layout.stamp(store.output).unlink()
    released = digest([store.recipe.settings, "1f364d1a6aabcd4c", []])
    store.layout.old_stamp(store.output).write_text(released)
    store.output.touch()
    assert project.pending()["ingest"] == {"own"}
