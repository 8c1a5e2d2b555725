"""What is asked of PBS and Grid Engine, and what the job's script does."""

import subprocess
from pathlib import Path

import pytest

from mkscale.study.resources import Demand
from mkscale.study.schedulers.submission import SCHEDULERS, Submission, order_for
from mkscale.study.site import read_site
from mkscale.study.snakemake_api.resources import site_resources
from studies import ROOT, documented_site, site_of


def request(site, demand, timed=True):
    resources = {"mem_mb": demand.memory_mb, "runtime": demand.minutes}
    resources |= {"nodes": demand.nodes, "gpu": demand.gpus}
    order = order_for(site, "job", 1, resources | site_resources(site, demand, {}, timed=timed))
    scheduler = SCHEDULERS[site.scheduler](site)
    return " ".join(scheduler.submit_command(order, Path("job.sh"), Path("job.txt")))


def shipped(profile):
    return read_site(ROOT / "profiles" / profile / "site.yaml")


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ("pbs", "-l select=2:ncpus=48:mem=9600mb:ngpus=4 -l place=scatter"),
        ("sge", "-pe mpi 96 -l h_rt=04:00:00 -l gpu=4"),
    ],
)
def test_a_request_has_the_cells_shape(profile, words):
    assert words in request(shipped(profile), Demand(9600, 240, cores=48, nodes=2, gpus=4))
    assert "gpu" not in request(shipped(profile), Demand(9600, 240))


@pytest.mark.parametrize("scheduler", ["pbs", "sge"])
@pytest.mark.parametrize(("minutes", "text"), [(240, "04:00:00"), (30 * 60, "30:00:00")])
def test_walltime(scheduler, minutes, text):
    assert f"={text}" in request(site_of(scheduler), Demand(1024, minutes))


def test_grid_engines_limit_is_for_each_slot_and_allows_for_address_space():
    assert f"h_vmem={(4096 + 6 * 1024) // 4}M" in request(shipped("sge"), Demand(4096, 9, cores=4))


@pytest.mark.parametrize(("scheduler", "whole"), [("pbs", "place=exclhost"), ("sge", "exclusive=")])
def test_site_settings(scheduler, whole):
    plain, on_gpu = Demand(1024, 10), Demand(1024, 10, gpus=1)
    assert "mem" in request(site_of(scheduler), plain)
    assert "mem" not in request(site_of(scheduler, request_memory=False), plain)
    assert "ngpus" not in request(site_of(scheduler, request_gpus=False), on_gpu)
    site = site_of(scheduler, queue="cpuq", gpu_queue="voltaq", account="a1", exclusive=True)
    assert all(word in request(site, plain) for word in ("cpuq", "a1", whole))
    assert "voltaq" in request(site, on_gpu)
    assert "excl" not in request(site, plain, timed=False)


def test_a_rule_with_no_resources_gets_the_sites_and_a_name_that_qsub_takes():
    site = site_of("pbs", queue="workq", account="a1", flags="-P p")
    order = order_for(site, "mine.a b/c=é", 3, {"mem_mb": "<TBD>"})
    command = SCHEDULERS["pbs"](site).submit_command(order, Path("job.sh"), Path("o"))
    asked = "-N mine.a-b-c-- -j oe -o o -l select=1:ncpus=3 -q workq -A a1 -P p"
    assert " ".join(command) == f"qsub {asked} job.sh"


@pytest.mark.parametrize("name", ["gadi", "isambard", "abci"])
def test_the_documented_sites(name, folder):
    site, shown = documented_site(name)
    assert request(site, Demand(16384, 60, cores=48, nodes=2, gpus=4)) == shown


def run_script(work, setup=()):
    site = site_of("pbs", setup=list(setup))
    job = Submission(SCHEDULERS["pbs"](site), order_for(site, "job", 1, {}), "job", work)
    job.write_script()
    options = {"cwd": "/", "umask": 0o077, "capture_output": True, "text": True}  # as under PBS
    return job, subprocess.run([job.script_file.absolute()], **options)


def test_the_script_runs_in_the_study_folder_whatever_its_name(tmp_path, monkeypatch):
    odd = tmp_path / "it's $(touch x) 100% é"
    odd.mkdir()
    monkeypatch.chdir(odd)
    job, done = run_script('echo "$A" > job.log', ["export A=set", "cd /"])
    assert (done.returncode, Path("job.log").read_text()) == (0, "set\n")
    assert job.marker("done").exists()
    Path("mine").touch()
    assert Path("job.log").stat().st_mode == Path("mine").stat().st_mode


@pytest.mark.parametrize(
    ("work", "setup", "status"),
    [
        ("exit 3", [], 3),
        ("false && true", ["true"], 1),
        ("kill $$", [], 143),
        ("true", ["source no/such/activate"], 1),
    ],
)
def test_a_script_that_fails_says_so(folder, work, setup, status):
    job, done = run_script(work, setup)
    assert done.returncode == int(job.marker("failed").read_text()) == status
    assert not job.marker("done").exists()
    assert ("setup in site.yaml failed at: source no/such" in done.stdout) == (work == "true")
