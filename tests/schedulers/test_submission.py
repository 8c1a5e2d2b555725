"""What is asked of each scheduler, and what the job's script does."""

import re
import subprocess
from pathlib import Path

import pytest

from mkscale.config.site import read_site
from mkscale.schedulers.submission import Submission, order_for, scheduler_for
from mkscale.study.axes import Cell
from mkscale.study.demands import Demand
from studies import ROOT, site_of

CELL = Cell("small", "fit", "spectral", 60, 2, 1)


def request(site, demand, cell=CELL):
    order = order_for(site, "job", "run_cpu" if cell else "label", demand, cell)
    return " ".join(scheduler_for(site).submit_command(order, Path("job.sh"), Path("job.txt")))


def shipped(profile):
    return read_site(ROOT / "profiles" / profile / "site.yaml")


@pytest.mark.parametrize(
    ("profile", "words"),
    [
        ("slurm", "--nodes=2 --ntasks-per-node=1 --cpus-per-task=48 --mem=9600M --gres=gpu:4"),
        ("pbs", "-l select=2:ncpus=48:mem=9600mb:ngpus=4 -l place=scatter"),
        ("sge", "-pe mpi 96 -l h_rt=04:00:00 -l gpu=4"),
    ],
)
def test_a_request_has_the_cells_shape(profile, words):
    assert words in request(shipped(profile), Demand(9600, 240, cores=48, nodes=2, gpus=4))
    assert "gpu" not in request(shipped(profile), Demand(9600, 240))


@pytest.mark.parametrize("scheduler", ["slurm", "pbs", "sge"])
@pytest.mark.parametrize(("minutes", "text"), [(240, "04:00:00"), (30 * 60, "30:00:00")])
def test_walltime(scheduler, minutes, text):
    assert f"={text}" in request(site_of(scheduler), Demand(1024, minutes))


def test_grid_engines_limit_is_for_each_slot_and_allows_for_address_space():
    assert f"h_vmem={(4096 + 5 * 1024) // 4}M" in request(shipped("sge"), Demand(4096, 9, cores=4))


@pytest.mark.parametrize("scheduler", ["slurm", "pbs", "sge"])
def test_site_settings(scheduler):
    plain, on_gpu = Demand(1024, 10), Demand(1024, 10, gpus=1)
    assert "mem" in request(site_of(scheduler), plain)
    assert "mem" not in request(site_of(scheduler, request_memory=False), plain)
    site = site_of(scheduler, queue="cpuq", gpu_queue="voltaq", account="a1", exclusive=True)
    assert all(word in request(site, plain) for word in ("cpuq", "a1", "excl"))
    assert "voltaq" in request(site, on_gpu)
    assert "excl" not in request(site, plain, cell=None)


def test_the_documented_sites(folder):
    page = (ROOT / "docs/sites.md").read_text()
    examples = re.findall(r"```yaml\n(scheduler:.*?)```.*?```sh\n(.*?)\n```", page, re.DOTALL)
    assert len(examples) == 2
    for settings, command in examples:
        Path("site.yaml").write_text(settings)
        demand = Demand(16384, 60, cores=4, nodes=2, gpus=4)
        assert request(read_site(Path("site.yaml")), demand) == command


def run_script(work, setup=()):
    site = site_of("pbs", setup=list(setup))
    order = order_for(site, "job", "label", Demand(1024, 10))
    job = Submission(scheduler_for(site), order, work, Path("logs/job.log"), Path("jobs"))
    job.marker("done").parent.mkdir(parents=True)
    job.write_script()
    options = {"cwd": "/", "umask": 0o077, "capture_output": True, "text": True}  # as under PBS
    return job, subprocess.run([job.script_file.absolute()], **options)


def test_the_script_runs_in_the_study_folder_whatever_its_name(tmp_path, monkeypatch):
    odd = tmp_path / "it's $(touch x) 100% é"
    odd.mkdir()
    monkeypatch.chdir(odd)
    job, done = run_script('echo "$A" > logs/job.log', ["export A=set", "cd /"])
    assert (done.returncode, job.log.read_text()) == (0, "set\n")
    assert job.marker("done").exists()
    Path("mine").touch()
    assert job.log.stat().st_mode == Path("mine").stat().st_mode


@pytest.mark.parametrize(
    ("work", "setup", "status"),
    [("(exit 3)", [], 3), ("kill $$", [], 143), ("true", ["source no/such/activate"], 1)],
)
def test_a_script_that_fails_says_so(folder, work, setup, status):
    job, done = run_script(work, setup)
    assert done.returncode == int(job.marker("failed").read_text()) == status
    assert not job.marker("done").exists()
    assert ("setup in site.yaml failed at: source no/such" in done.stdout) == bool(setup)
