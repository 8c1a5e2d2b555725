"""Whole studies through real Snakemake."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest
import yaml

from studies import Project, needs_two_cores, small_study, wait_until

TABLES = "results/summary.csv"


def statuses(project):
    return project.summary()["status"].tolist()


@needs_two_cores
def test_a_skipped_cell_runs_later_when_it_can(project):
    project.configure(small_study({"workers": [1, 2]}))
    assert project.snakemake(TABLES, cores=1).count("needs 2 cores") == 1
    assert statuses(project) == ["ok", "skipped"]
    wide = "local_small_fit_spectral_n60_c2_w2"
    refusal = project.snakemake(f"results/cells/{wide}/record.json", cores=1, succeeds=False)
    assert f"Cell {wide} is skipped" in refusal
    assert project.pending(cores=None)["run_cpu"] == {wide}
    output = project.snakemake(TABLES, cores=2)
    assert statuses(project) == ["ok", "ok"]
    assert "needs 2 cores" not in output
    assert project.pending(TABLES, cores=1) == {}
    assert wide not in project.pending("--forceall", cores=1)["run_cpu"]


def test_a_timed_cell_takes_every_core_so_that_it_runs_alone(project):
    output = project.snakemake("-n", "--forcerun", "run_cpu", cores=7)
    assert re.search(r"rule run_cpu:\n(.+\n)*? +threads: 7\n", output)


def test_a_crash_spares_the_other_cells_and_only_it_is_redone(project):
    project.configure(small_study({}, {"stage": "pca"}))
    chunk = project.results / "datasets/small/rechunked/n60_c2.zarr/bits/c/1/0/0"
    chunk.rename(project.folder / "chunk")
    project.snakemake(succeeds=False)
    crashed = "local_small_pca_spectral_n60_c2_w1"
    log = project.log(crashed)
    assert log.strip().endswith("is missing. Delete the store and run again to rebuild it.")
    assert statuses(project) == ["ok", "failed"]
    figure = project.results / "figures/scores_small.png"
    assert figure.stat().st_mtime > (project.folder / "mine.yaml").stat().st_mtime
    assert "Delete the store" in (project.results / "report.html").read_text()
    assert project.pending()["run_cpu"] == {crashed}
    assert project.pending("results/figures/scores_small.png")["run_cpu"] == {crashed}
    project.configure(small_study())
    assert set(project.pending()) == {"aggregate", "plot", "page"}


def test_a_run_keeps_other_folders_out_and_ctrl_c_leaves_its_cell_for_the_next(project, tmp_path):
    project.configure(small_study({}, {"stage": "pca", "repeats": 9999}))
    (project.results / "summary.csv").unlink()
    slow, other = "local_small_pca_spectral_n60_c2_w1", Project.new(tmp_path / "other")
    other.configure(small_study(results_dir=str(project.results)))
    with project.running() as run:
        wait_until(lambda: (project.results / f"logs/run/{slow}.log").exists())
        refusal = other.snakemake(succeeds=False)
        wait_until(lambda: "Warm-up" in project.log(slow))
        os.killpg(run.pid, signal.SIGINT)
    assert f"is in use by a run in {project.folder}. Wait for it" in refusal
    assert "Traceback" not in refusal
    assert run.exitcode == 1
    assert not (project.results / "summary.csv").exists()
    assert project.pending()["run_cpu"] == {slow}


def test_labelling_resumes(project):
    dataset = {
        "synthesize": {"samples": 2100, "shape": [3, 4]},
        "target": {"property": "stiffness"},
    }
    project.configure(small_study(dataset=dataset))
    project.snakemake("results/datasets/small/labels/1.json")
    assert project.pending()["label"] == {"small 0"}


def test_a_first_run_overwrites_no_file_of_the_users(tmp_path):
    project = Project.new(tmp_path)
    project.configure(small_study())
    (scans := project.results / "datasets").mkdir(parents=True)
    (own := project.results / "summary.csv").write_text("mine")
    said = project.snakemake("results/datasets/small/targets.json", "-q", "all", succeeds=False)
    assert "summary.csv exists" in said
    assert (set(project.results.iterdir()), own.read_text()) == ({scans, own}, "mine")


def test_a_wrong_config_is_refused_before_any_job(tmp_path):
    project = Project.new(tmp_path)
    project.configure(small_study({"samples": 2000}))
    output = project.snakemake(succeeds=False)
    assert output.strip().endswith(
        "mine.yaml: sweeps[0].samples asks for 2000, but dataset 'small' has 60 after the holdout."
    )
    assert "Traceback" not in output
    assert not project.results.exists()


def test_a_full_disk_under_the_results_is_named(tmp_path):
    """A file system of 16 kB, which exists only for the one command."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("this machine gives no mount namespace")
    (tmp_path / "small").mkdir()
    (tmp_path / "mine.yaml").write_text(json.dumps(small_study(results_dir="small")))
    run = f"{shlex.quote(sys.executable)} -m mkscale run --configfile mine.yaml --until rechunk"
    command = [*private, "sh", "-c", f"mount -t tmpfs -o size=16k none small && {run}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert re.search(r"Error: small\S*: No space left on device", done.stderr), done.stderr
    assert "Traceback" not in done.stderr


def test_a_study_of_real_labelled_data(project, plates_file):
    config = yaml.safe_load((project.folder / "config/plates.yaml").read_text())
    config["datasets"]["plates"]["source"] = str(plates_file)
    config["sweeps"][0] |= {"stage": "fit", "engine": "spectral", "chunks": 8, "workers": 1}
    project.configure(config | {"trace": False})
    project.snakemake("results-plates/figures/parity_plates.png")
    runs = pd.read_csv(project.folder / "results-plates/runs.csv")
    assert len(runs) == 3
    assert (runs["singular_value_error"] < 1e-6).all()
    assert (runs["r2"] > runs["r2_volume_fraction"].clip(lower=0.95)).all()
