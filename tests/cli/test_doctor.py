import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from mkscale.cli.main import main
from mkscale.study.schedulers.slurm import Slurm
from studies import ROOT, wait_until

OWN_PYTHON = f"python: {sys.executable}"  # on which the job does not wait for PyMKS to import


@pytest.fixture
def doctor(folder, monkeypatch, capsys):
    def run(*arguments, site=None):
        if site is not None:
            Path("ours").mkdir(exist_ok=True)
            Path("ours/site.yaml").write_text(f"scheduler: pbs\nname: ours\n{site}\n")
            arguments = ("--profile", "ours", *arguments)
        monkeypatch.setattr(sys, "argv", ["mkscale", "doctor", *arguments])
        status = main()
        lines = capsys.readouterr().out.splitlines()
        faults = "\n".join(line for line in lines if line.startswith("FIX"))
        assert status == bool(faults)
        return faults

    return run


def test_a_sound_machine_and_cluster(doctor, pbs):
    assert doctor() == doctor("--profile", "pbs") == ""
    assert not pbs.jobs()
    assert doctor("--submit", site=f"queue: workq\n{OWN_PYTHON}") == ""
    assert len(pbs.jobs()) == 1


def test_a_missing_package_or_command(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "zarr", None)
    monkeypatch.setenv("PATH", os.devnull)
    faults = doctor(site="")
    assert "lacks zarr" in faults
    assert "qsub, qstat, qdel not found" in faults


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ("gpu_queue: voltaq", "gpu_queue is voltaq, but the queues are workq"),
        ("qeue: workq", "Did you mean 'queue'"),
        ("select: model=rome", "Unknown resource: model"),
        ("setup: source no/activate", "setup in site.yaml failed at: source no/activate"),
        (
            f"launcher: nope -n {{nodes}}\ninterface: ib9\n{OWN_PYTHON}",
            "nope is not on the job's PATH.*no interface ib9",
        ),
        ("python: /no/python", "/no/python"),
    ],
)
def test_a_fault_of_the_site_is_named(doctor, pbs, site, words):
    profile = (ROOT / "profiles/pbs/config.yaml").read_text()
    Path("ours").mkdir()
    Path("ours/config.yaml").write_text(profile.replace("checks: 10", "checks: 1"))
    assert re.search(words, doctor("--submit", site=site))


def test_a_flag_that_slurm_cannot_be_sent(doctor, monkeypatch):
    monkeypatch.setattr(Slurm, "missing_commands", lambda _: None)
    monkeypatch.setattr(Slurm, "version", lambda _: "none")
    monkeypatch.setattr(Slurm, "queues", lambda _: [])
    Path("ours").mkdir()
    Path("ours/site.yaml").write_text("scheduler: slurm\nname: ours\nflags: --gres=a:1,b:1")
    assert "SBATCH_GRES" in doctor("--profile", "ours")


def test_a_server_that_is_down(doctor, pbs):
    pbs.install(down=True)
    assert "PBS does not answer" in doctor(site="")


@pytest.fixture
def in_the_background():
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    yield
    signal.signal(signal.SIGINT, before)


def test_the_wait_for_the_job_is_bounded(doctor, pbs, in_the_background, monkeypatch):
    def wait(process, timeout=None, wait=subprocess.Popen.wait):
        """The 20 s are over as soon as the job has been sent."""
        if timeout == 20 and "--until=check_node" in process.args:
            wait_until(lambda: any(job["job_state"] == "R" for job in pbs.jobs().values()))
            timeout = 0.5
        return wait(process, timeout)

    monkeypatch.setattr(subprocess.Popen, "wait", wait)
    assert "was cancelled" in doctor("--submit", "--wait", "20s", site="setup: sleep 60")
    assert (pbs.folder / "0.deleted").exists()
