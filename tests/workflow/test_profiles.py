"""What a cluster would be asked for, and what becomes of its records. No scheduler is needed."""

import os
import re
import shlex

import pytest

from in_process import Study
from studies import FIT, Project, site_of, small_study, two_datasets
from tables import made_up_record

SLURM = ("--profile", "profiles/slurm")
CELL = "run_cpu.slurm_small_fit_spectral_n60_c2_w"
OWN_RULE = """
rule mine:
    output: "mine.txt"
    threads: 3
    resources: runtime=7
    shell: "touch {output}"
"""


@pytest.fixture
def fresh(tmp_path):
    project = Project.new(tmp_path)
    with (project.folder / "Snakefile").open("a") as file:
        file.write(OWN_RULE)
    project.configure(small_study({"workers": 8}))
    return project


def requests(project, *arguments, **options):
    """The resources of each job in a dry run's preview."""
    preview = project.snakemake("-n", *arguments, **{"cores": None} | options)
    return {
        name: dict(word.split("=", 1) for word in shlex.split(words))
        for name, words in re.findall(r"^(\S+): (nodes=.*)", preview, re.M)
    }


def test_snakemakes_options_are_honoured_and_the_estimates_yield_only_to_set_resources(fresh):
    defaults = ["slurm_account=x", "slurm_partition=gpu", "mem_mb_per_cpu=1", "runtime=1"]
    defaults += ["slurm_extra=--nice"]
    asked = requests(
        fresh,
        *("all", "mine", *SLURM, "--default-resources", *defaults),
        *("--set-threads", "label=2", "--set-resources", "rechunk:mem_mb=999"),
        cores=4,
    )
    assert {(job["slurm_account"], job["slurm_partition"]) for job in asked.values()} == {
        ("x", "gpu")
    }
    assert (asked["labels_label"]["cores"], asked["rechunk.small.60.2"]["mem_mb"]) == ("2", "999")
    cell = asked[f"{CELL}8"]
    assert (cell["cores"], cell["runtime"], "mem_mb_per_cpu" in cell) == ("8", "10", False)
    assert cell["slurm_extra"] == "--nice --threads-per-core=1"
    assert (asked["mine"]["cores"], asked["mine"]["runtime"]) == ("3", "7")
    assert "7 jobs would be sent to slurm, asking for at most 2.5 core-hours" in fresh.output


def test_the_site_serves_every_rule_and_an_override_hides_no_default(fresh):
    overrides = [{"cells": {"workers": 8}, "queue": "big"}]
    fresh.set_site(
        "slurm", account="0123", flags="--qos=low", request_memory=False, overrides=overrides
    )
    fresh.configure(small_study({"workers": [1, 8]}))
    asked = requests(fresh, "all", "mine", *SLURM, "--default-resources", "slurm_partition=small")
    assert {(job["slurm_account"], job["qos"], job.get("mem_mb")) for job in asked.values()} == {
        ("0123", "low", None)
    }
    queues = {name: job["slurm_partition"] for name, job in asked.items()}
    assert (queues.pop(f"{CELL}8"), set(queues.values())) == ("big", {"small"})
    assert asked["mine"]["cores"] == "3"


@pytest.mark.parametrize(
    ("flag", "expected"), [("--mem-per-cpu=3000", "mem_mb_per_cpu"), ("--mem=3000", "mem_mb")]
)
def test_a_default_account_leaves_a_rule_the_sites_memory(fresh, flag, expected):
    fresh.set_site("slurm", flags=flag)
    asked = requests(fresh, "all", "mine", *SLURM, "-q", "--default-resources", "slurm_account=x")
    assert asked["mine"][expected] == "3000"


def test_a_default_that_the_site_hides_is_not_dropped_in_silence(fresh):
    fresh.set_site("slurm", account="ours", flags="--comment=x")
    requests(fresh, *SLURM, "--default-resources", "slurm_account=x", "--resources", "gpu=1")
    assert "Add slots=1" in fresh.output
    assert "site.yaml sets slurm_account, so --default-resources does not reach" in fresh.output
    assert "The Slurm plugin sets --comment itself" in fresh.output


def test_the_full_studys_labels_are_a_handful_of_jobs_within_the_sites_limit(fresh):
    fresh.set_site("slurm", max_walltime="2h")
    fresh.snakemake("-n", *SLURM, config="config/full.yaml", cores=None)
    assert len(re.findall(r"wildcards: dataset=composites, part", fresh.output)) == 8900 // 50
    groups = re.findall(r"^labels_label: nodes=1 cores=1 .*runtime=(\d+)", fresh.output, re.M)
    assert len(groups) == 9  # of 24, at 5 minutes each
    assert max(map(int, groups)) == 120
    capped = re.findall(r"^(run_cpu\S+): nodes=.* runtime=120\b", fresh.output, re.M)
    cut = dict(re.findall(r"^  (run_cpu\S+): ([\d.]+) h, cut to the max_wall", fresh.output, re.M))
    assert cut.keys() <= set(capped)
    assert min(map(float, cut.values())) > 2
    assert 8 < max(map(float, cut.values())) < 24
    for cell in ("fit_spectral_n2000_c1_w1", "pca_spectral_n8000_c48_w1"):
        assert f"\nrun_cpu.slurm_composites_{cell}: nodes=1 cores=1" in fresh.output


def test_a_group_is_made_smaller_and_not_shorter(fresh):
    fresh.set_site("slurm", max_walltime="24h", overrides=[{"rule": "label", "walltime": "10h"}])
    dataset = {"synthesize": {"samples": 150}, "target": {"property": "stiffness"}}
    fresh.configure(small_study(dataset=dataset))
    output = fresh.snakemake("-n", *SLURM, cores=None)
    assert sorted(re.findall(r"^labels_label: .*runtime=(\d+)", output, re.M)) == ["1200", "600"]


def test_the_users_own_groups(fresh):
    dataset = {"synthesize": {"samples": 2000}, "target": {"property": "stiffness"}}
    fresh.configure(small_study(dataset=dataset))
    options = ("--groups", "label=g", "--group-components", "g=20")
    output = fresh.snakemake("-n", "--profile", "profiles/pbs", *options, cores=None)
    assert len(re.findall(r"^qsub -N g_label .*select=1:ncpus=1:", output, re.M)) == 2
    output = fresh.snakemake("-n", *SLURM, "--groups", "run_cpu=cells", cores=None, succeeds=False)
    assert "run_cpu cannot be in a group" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(("config", "site"), [({}, "cluster-generic"), ({"site": "ours"}, "ours")])
def test_an_institutions_profile_names_the_cells(fresh, config, site):
    (fresh.folder / "theirs").mkdir()
    profile = "executor: cluster-generic\ncluster-generic-submit-cmd: qsub\njobs: 9\ncores: 4\n"
    (fresh.folder / "theirs/config.yaml").write_text(profile)
    fresh.configure(small_study({"workers": [4, 8]}, {"workers": 2, "nodes": 2}, **config))
    pending = fresh.pending("--profile", "theirs", cores=None)
    assert pending["run_cpu"] == {f"{site}_small_fit_spectral_n60_c2_w4"}
    assert "needs 8 cores, but --cores or --max-threads is 4" in fresh.output
    assert "needs 2 nodes, and so a site.yaml" in fresh.output


def test_our_executor_sends_nothing_to_slurm_and_says_what_to_edit(fresh):
    output = fresh.snakemake("-n", *SLURM, "--executor=mkscale", cores=None, succeeds=False)
    assert "`executor: slurm`" in output.splitlines()[-1]


def test_grid_engine_is_previewed_too(fresh):
    output = fresh.snakemake("-n", "--profile", "profiles/sge", cores=None)
    assert re.search(r"^qsub .*-N run_cpu.sge_small\S+ .*-pe smp 8", output, re.M)


def test_the_profile_holds_in_another_working_folder(fresh):
    output = fresh.snakemake("-n", "--profile", "profiles/pbs", "-d", "other", cores=None)
    assert "-N run_cpu.pbs_small_fit_spectral_n60_c2_w8" in output


def test_a_figure_is_redrawn_from_a_clusters_records(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    config = two_datasets(workers=[1, 16, 32])
    *timed, missing = list(Study(config, site=site_of("slurm")).cells.values())[:3]
    for job in timed:
        made_up_record(job, [1, 2])
    project.configure(config)
    project.edit("plotting/style.py")
    output = project.snakemake("results/figures/speedup-workers_small_fit.png")
    assert "run_cpu" not in output
    assert f"{missing.cell.name}: has not been timed on slurm" in output
    cells = project.summary().query("status == 'ok'")
    assert {FIT, *(job.cell.name for job in timed)} <= set(cells.index)
    assert "--where site=slurm" in output
    project.edit("study/engines/spectral.py")
    assert "run_cpu" not in project.pending("results/report.html")
    assert f"{timed[0].cell.name}: study/engines/spectral.py changed" in project.output
    assert FIT in project.pending()["run_cpu"]


def test_a_slurm_that_does_not_answer_is_refused_before_any_job(fresh, tmp_path_factory):
    commands = tmp_path_factory.mktemp("slurm")
    for name in ("sbatch", "squeue", "scancel", "sacct", "sinfo"):
        (commands / name).write_text("#!/bin/sh\necho no controller >&2; exit 1\n")
        (commands / name).chmod(0o755)
    fresh.environment["PATH"] = f"{commands}:{os.environ['PATH']}"
    output = fresh.snakemake("--profile", "profiles/slurm", cores=None, succeeds=False)
    assert "Slurm does not answer: no controller" in output
    assert "Traceback" not in output
    assert not (fresh.results / "summary.csv").exists()
