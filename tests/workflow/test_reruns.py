"""What real Snakemake redoes after each kind of edit."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

from mkscale import synthesize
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
    drawn = {"task_graphs"} if "pymks" in module else set()  # from that engine
    assert set(pending) == AFTER_CELLS | drawn
    assert pending["run_cpu"] == cells
    assert project.output.count(f"reason: {module} changed\n") == len(cells) + len(drawn)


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


def test_without_snakemakes_notes_old_data_is_refused_with_the_command_that_redoes_it(project):
    shutil.rmtree(project.folder / ".snakemake")
    project.configure(with_seed(1))
    assert "seed changed from 0 to 1" in project.snakemake(succeeds=False)
    assert project.suggested() == ["--forcerun", "synthesize"]
    pending = project.pending(*project.suggested())
    assert (pending["synthesize"], pending["run_cpu"]) == ({"small"}, {FIT})
    assert "reason: seed changed from 0 to 1" in project.output
    # What was current has been noted afresh, so its next change needs no such command.
    project.configure(two_datasets())
    project.edit("io/formats/numpy.py")
    assert project.pending()["ingest"] == {"own"}


def test_a_copy_that_changes_the_dates_costs_no_timing(project):
    shutil.rmtree(project.folder / ".snakemake")
    record = (project.results / f"cells/{FIT}/record.json").read_text()
    (project.results / "datasets/small/structures.zarr/zarr.json").touch()
    assert "--touch" in project.snakemake(succeeds=False)
    assert FIT in project.pending("--forceall")["run_cpu"]
    project.snakemake("--touch")
    assert project.pending() == {}
    assert (project.results / f"cells/{FIT}/record.json").read_text() == record


def test_old_data_is_refused_however_little_snakemake_logs(project):
    shutil.rmtree(project.folder / ".snakemake")
    project.configure(with_seed(1))
    for options in (["--quiet", "all"], ["--logger=mkscale"], ["-n", "-q"]):
        assert "--forcerun synthesize" in project.snakemake(*options, succeeds=False)
    with (project.folder / "Snakefile").open("a") as file:
        file.write('logger.setLevel("ERROR")\n')
    store = "results/datasets/small/structures.zarr/zarr.json"
    assert "nothing was logged" in project.snakemake(store, succeeds=False)
    (project.results / "figures/structures_small.png").unlink()
    assert "--forcerun synthesize" in project.snakemake(succeeds=False)
    assert not (project.results / "figures/structures_small.png").exists()


def test_notes_of_other_results_hide_no_change_and_only_what_changed_is_named(project):
    stamp = project.results / f"stamps/cells.{FIT}.record.json.json"
    stamp.write_text(stamp.read_text().replace('"repeats": 1', '"repeats": 7'))
    said = project.snakemake("results/summary.csv", "-R", "aggregate", succeeds=False)
    assert "repeats changed from 7 to 1" in said
    assert project.pending(*project.suggested())["run_cpu"] == {FIT}


def test_deleted_labels_do_not_hide_an_edit_of_their_solver(project):
    for folder in (".snakemake", "results/datasets/small/labels"):
        shutil.rmtree(project.folder / folder)
    assert project.pending() == {}
    project.edit("physics/plain.py")
    assert "physics/plain.py changed" in project.snakemake(succeeds=False)
    assert project.pending(*project.suggested())["run_cpu"] == {FIT}
    project.snakemake("--touch")
    assert project.pending() == {}


def test_tables_of_a_replaced_record_are_built_again_whatever_the_dates(project):
    path = project.results / f"cells/{FIT}/record.json"
    dates = path.stat().st_atime_ns, path.stat().st_mtime_ns
    path.write_text(json.dumps(json.loads(path.read_text()) | {"fingerprint": "of other code"}))
    os.utime(path, ns=dates)
    assert set(project.pending()) == {"aggregate", "plot", "page"}


def test_a_program_that_calls_snakemake_is_told_what_to_force(project):
    shutil.rmtree(project.folder / ".snakemake")
    project.configure(with_seed(1))
    program = """
from pathlib import Path
from snakemake.api import ConfigSettings, ResourceSettings, SnakemakeApi
with SnakemakeApi() as api:
    config = ConfigSettings(configfiles=[Path("mine.yaml")])
    api.workflow(ResourceSettings(cores=1), config).dag().execute_workflow("dryrun")
"""
    options = {"cwd": project.folder, "env": os.environ | project.environment, "text": True}
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, **options)
    assert done.returncode == 1
    assert "forcerun=['synthesize']" in done.stderr


def test_a_checkpoint_of_the_users_hides_no_old_data(project):
    with (project.folder / "Snakefile").open("a") as file:
        file.write(
            'checkpoint first:\n    output: "first"\n    shell: "touch first"\n'
            "rule last:\n    input: lambda w: checkpoints.first.get() and cell_records(w)\n"
        )
    shutil.rmtree(project.folder / ".snakemake")
    project.configure(with_seed(1))
    assert "seed changed from 0 to 1" in project.snakemake("last", succeeds=False)


def test_what_follows_a_store_that_was_made_again_is_redone(project):
    """Its header has the same bytes, so Snakemake's checksum sees nothing."""
    project.configure(with_seed(1))
    project.snakemake("results/datasets/small/structures.zarr/zarr.json")
    pending = project.pending("--rerun-triggers", "mtime")
    assert (pending["label"], pending["run_cpu"]) == ({"small 0"}, {FIT})


def test_the_report_follows_tables_whose_summary_has_the_same_bytes(project):
    before = (project.results / "summary.csv").read_bytes()
    project.configure(two_datasets(timeout="1h"))
    project.snakemake("results/summary.csv")
    assert (project.results / "summary.csv").read_bytes() == before
    assert set(project.pending()) == {"plot", "page"}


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


def test_results_with_the_stamps_of_earlier_releases_do_not_pass_for_new(project):
    """The first release wrote one hash in a .txt file, and the second named other files."""
    for path in project.results.glob("stamps/datasets.own.*.json"):
        path.rename(path.with_suffix(".txt")).write_text("fada672326f3c658")
    for path in project.results.glob("stamps/datasets.small.*.json"):
        path.write_text(path.read_text().replace('"io/store.py"', '"data/store.py"'))
    said = project.snakemake(succeeds=False)
    assert "earlier release" in said
    assert "data/store.py changed" in said
    assert project.pending(*project.suggested())["run_cpu"] == CELLS
    (project.results / "stamps/summary.csv.json").unlink()
    (project.results / "summary.csv").write_text("cell,status\nold,ok\n")
    project.snakemake("--touch")
    assert set(project.pending()) == {"aggregate", "plot", "page"}


def test_the_cells_can_run_in_batches(project, finished):
    for cell in CELLS:
        (project.results / f"cells/{cell}/record.json").unlink()
    (project.results / "summary.csv").unlink()
    first = project.pending("--batch", "aggregate=1/2")
    assert set(first) == {"run_cpu"}
    assert first["run_cpu"] < CELLS
    for cell in first["run_cpu"]:
        shutil.copy(
            finished.results / f"cells/{cell}/record.json", project.results / "cells" / cell
        )
    last = project.pending("--batch", "aggregate=2/2")
    assert (set(last), last["run_cpu"]) == (AFTER_CELLS, CELLS - first["run_cpu"])


def test_a_container_gets_every_environment(project, tmp_path):
    info = {"platform": "linux-64", "conda_prefix": str(tmp_path), "get": {}}
    answers = f"[ $1 = --version ] && echo conda 25.1.0 || echo '{json.dumps(info)}'"
    (conda := tmp_path / "conda").write_text(f"#!/bin/sh\n{answers}")
    conda.chmod(0o755)
    project.environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    recipe = project.snakemake("--containerize")
    used = {"cpu", "gpu", *(["pymks"] if PYMKS in CELLS else [])}
    assert set(re.findall(r"^COPY envs/(\w+).yaml", recipe, re.M)) == used
