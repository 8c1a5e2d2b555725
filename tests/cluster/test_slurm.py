"""Studies on a real two-node Slurm. `make test-slurm` starts one and runs these."""

import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pandas as pd
import psutil
import pytest

from forked import WholeSnakemake
from mkscale.files import read_json
from mkscale.study.schedulers.slurm import Slurm
from studies import Project, site_of, small_study, wait_until

pytestmark = pytest.mark.skipif(
    not os.environ.get("MKSCALE_TEST_SLURM"), reason="`make test-slurm` runs it, as root"
)

QUICKLY = "--slurm-init-seconds-before-status-checks=1"
PROFILE = ("--profile", "profiles/slurm", QUICKLY)
TABLES = "results/summary.csv"
CELL = "slurm_small_fit_spectral_n60_"
OWN_RULE = """
shell.prefix("set -eu; export GREETING=${{GREETING:-}}{{}}; ")
rule mine:
    output: "mine.txt"
    threads: 2
    resources: runtime=7
    shell: "echo ${{GREETING:-}} $SLURM_JOB_ID > {output}"
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """The data is prepared once."""
    project = Project.new(tmp_path_factory.mktemp("100% $lurm"))
    with (project.folder / "Snakefile").open("a") as file:
        file.write(OWN_RULE)
    project.start = WholeSnakemake
    project.site = (project.folder / "profiles/slurm/site.yaml").read_text()
    return project


@pytest.fixture
def project(shared):
    (shared.folder / "profiles/slurm/site.yaml").write_text(shared.site)
    shared.environment.pop("PATH", None)
    return shared


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def jobs(*flags):
    """The id of each job, by the comment in which the plugin names its rule and wildcards."""
    words = slurm("squeue", "--noheader", "--sort=i", "--format=%k %i", *flags)
    return [
        (re.sub("^rule_|_wildcards", "", k), i)
        for k, i in zip(words[::2], words[1::2], strict=True)
    ]


def queued():
    return dict(jobs())


def history():
    return [name for name, _ in jobs("--states=all")]


def asked(name, fields):
    job = dict(jobs("--states=all"))[name]
    return slurm("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--format={fields}")


def record_of(project, cell):
    return read_json(project.results / f"cells/{cell}/record.json", "record")


def leftovers():
    """The cluster has a process namespace of its own, so every Python in it is ours."""
    ours = {os.getpid(), *(parent.pid for parent in psutil.Process().parents())}
    running = psutil.process_iter(["name", "status"])
    pythons = [p for p in running if "python" in p.info["name"] and p.info["status"] != "zombie"]
    return [process.cmdline() for process in pythons if process.pid not in ours]


def test_two_nodes_a_timeout_a_cancelled_job_and_the_resume(project):
    project.set_site("slurm", interface="ib0", exclusive=True)
    sweeps = [{"workers": [1, 2], "chunks": 4}, {"workers": 2, "nodes": 2, "chunks": 4}]
    project.configure(small_study(*sweeps, {"repeats": 99999, "timeout": "3s"}))
    victim, figure = f"{CELL}c4_w2", "results/figures/speedup-workers_small_fit.png"
    with project.running(figure, *PROFILE, cores=None) as run:
        wait_until(lambda: f"run_cpu_{victim}" in queued())
        wait_until(lambda: len(queued()) > 1, 30)
        slurm("scancel", queued()[f"run_cpu_{victim}"])
    assert run.exitcode == 1
    cells = project.summary()
    assert cells["status"].tolist() == ["ok", "failed", "ok", "timeout"]
    assert "was cancelled" in cells["reason"][victim]
    assert (project.folder / figure).exists()
    assert "labels_label" in history()

    spanning = f"{CELL}c4_w2_nodes-2"
    record = record_of(project, spanning)
    workers = sorted(record["workers"], key=lambda worker: worker["host"])
    assert [worker["host"] for worker in workers if worker["tasks"]] == ["node1", "node2"]
    assert all(worker["address"].startswith("tls://10.213.1.") for worker in workers)
    peaks = record["repeats"][0]["node_peak_memory_bytes"]
    assert min(peaks["node1"], peaks["node2"]) > 5e7
    assert cells["peak_memory_bytes"][spanning] == sum(peaks.values())
    assert (cells["hosts"][spanning], cells["exclusive"][spanning]) == (2, True)
    assert cells["singular_value_error"][spanning] < 1e-5
    # Each asks for one core of a node, and has the whole node.
    nodes = record["nodes"] + record_of(project, f"{CELL}c4_w1")["nodes"]
    assert [node["cores"] for node in nodes] == [min(2, len(os.sched_getaffinity(0)))] * 3

    earlier = history()
    project.snakemake(TABLES, *PROFILE, cores=None)
    assert history() == [*earlier, f"run_cpu_{victim}"]
    assert project.summary()["status"].tolist() == ["ok", "ok", "ok", "timeout"]
    assert leftovers() == []

    project.edit("plotting/style.py")
    assert "run_cpu" not in project.snakemake(figure, cores=2)
    assert set(project.summary()["site"]) == {"slurm"}


def test_ctrl_c_cancels_running_and_waiting_jobs_even_during_a_status_query(project, tmp_path):
    asking, slow = tmp_path / "asking", tmp_path / "slow"
    sacct = (
        f'#!/bin/sh\n[ -e {slow} ] && touch {asking} && sleep 3\nexec {shutil.which("sacct")} "$@"'
    )
    (tmp_path / "sacct").write_text(sacct)
    (tmp_path / "sacct").chmod(0o755)
    project.environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    project.configure(small_study({"workers": 4, "nodes": 2, "chunks": [2, 4], "repeats": 99999}))
    cells = {f"{CELL}c{chunks}_w4_nodes-2" for chunks in (2, 4)}
    with project.running(*PROFILE, cores=None) as run:
        wait_until(lambda: any("Warm-up" in project.log(cell) for cell in cells))
        assert len(queued()) == 2
        slow.touch()
        wait_until(asking.exists)
        os.killpg(run.pid, signal.SIGINT)
    assert run.exitcode != 0
    wait_until(lambda: not queued() and not leftovers(), 30)
    assert project.pending(*PROFILE, cores=None)["run_cpu"] == cells


def preempt(node):
    slurm("sbatch", "-purgent", "--exclusive", f"-w{node}", "-o/dev/null", "--wrap=true")


def test_a_preempted_job_that_is_requeued_is_still_awaited():
    (job,) = slurm("sbatch", "--parsable", "-prequeue", "-wnode1", "-o/dev/null", "--wrap=sleep 99")
    wait_until(lambda: job in slurm("squeue", "--states=running", "--format=%i"))
    preempt("node1")
    wait_until(lambda: job in slurm("squeue", "--states=pending", "--format=%i"))
    assert Slurm(site_of("slurm")).for_the_plugin({job: "PREEMPTED"}) == {job: "PREEMPTED"}
    slurm("scancel", job)


def test_a_memory_kill_a_refusal_and_a_preemption(project):
    overrides = [
        {"cells": {"chunks": 2}, "memory": "100MB", "flags": "--nodelist=node1"},
        {"cells": {"chunks": 4}, "queue": "nowhere"},
        {"cells": {"threads": 2}, "queue": "batch", "flags": "--nodelist=node2"},
    ]
    project.set_site("slurm", overrides=overrides)
    sweeps = [{"chunks": [2, 4]}, {"chunks": 4, "threads": 2}]
    project.configure(small_study(*(sweep | {"repeats": 9999} for sweep in sweeps)))
    with project.running(TABLES, *PROFILE, cores=None) as run:
        wait_until(lambda: f"run_cpu_{CELL}c4_w1_threads-2" in dict(jobs("--states=running")))
        preempt("node2")
    assert run.exitcode == 1
    killed, refused, preempted = project.summary()["reason"]
    assert "was preempted" in preempted
    assert "more memory than it asked for" in killed
    assert "was refused: sbatch: error: invalid partition specified: nowhere" in refused
    wait_until(lambda: not queued(), 30)


def test_gpu_cells_ask_for_gpus_and_share_out_those_that_they_get(project, stand_in_gpus):
    project.set_site("slurm", overrides=[{"memory": "3GB"}], gpu_queue="gpu")
    shapes = [(1, 1, 2), (1, 2, 2), (2, 2, 4)]
    sweeps = [dict(zip(["nodes", "gpus", "workers"], shape, strict=True)) for shape in shapes]
    project.configure(small_study(*(s | {"device": "gpu", "chunks": 4} for s in sweeps)))
    project.snakemake(TABLES, *PROFILE, cores=None, succeeds=False)
    assert all("GPU cells cannot run" in reason for reason in project.summary()["reason"])
    assert not [name for name in history() if name.startswith("run_gpu")]

    flags = "--gres=gpu:v100-sxm2:{gpus},lscratch:100 --mem-per-gpu=3G --cpus-per-gpu=1"
    overrides = [{"memory": "3GB"}, {"cells": {"gpus": 2}, "flags": flags}]
    setup = f"export PYTHONPATH={stand_in_gpus['PYTHONPATH']}"
    project.set_site("slurm", setup=setup, overrides=overrides)
    project.snakemake(TABLES, *PROFILE, cores=None)
    for cell, (nodes, gpus, workers) in zip(project.summary().index, shapes, strict=True):
        *where, gres = asked(f"run_gpu_{cell}", "%P %D %c %b")
        assert where == ["gpu", str(nodes), "2"]
        by_flags = ["gres:gpu:v100-sxm2:2", "gres:lscratch:100"]
        assert sorted(gres.split(",")) == (by_flags if gpus == 2 else ["gres:gpu:1"])
        used = record_of(project, cell)["workers"]
        places = Counter((worker["host"], worker["gpu"]["id"]) for worker in used)
        assert list(places.values()) == [workers // (nodes * gpus)] * (nodes * gpus)
    assert leftovers() == []


def test_a_users_rule_gets_the_sites_settings_even_with_no_accounting(project, tmp_path):
    slurm("sacctmgr", "--immediate", "add", "account", "lab")
    slurm("sacctmgr", "--immediate", "add", "user", "root", "account=lab")
    # Without a default, a job that asked for no memory would show 0 too.
    slurm("scontrol", "update", "PartitionName=gpu", "DefMemPerNode=500")
    site = {"account": "lab", "queue": "gpu", "flags": "--qos=normal --nice=5 --mem=0"}
    project.set_site("slurm", setup="export GREETING=hello", **site)
    (tmp_path / "sacct").write_text("#!/bin/sh\necho accounting storage is disabled >&2; exit 1")
    (tmp_path / "sacct").chmod(0o755)
    project.environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    project.configure(small_study({"chunks": 4}))
    project.snakemake("mine", *PROFILE, cores=None)
    assert asked("mine", "%a %P %q %y %c %l %m") == ["lab", "gpu", "normal", "5", "2", "7:00", "0"]
    assert (project.folder / "mine.txt").read_text() == f"hello{{}} {asked('mine', '%i')[0]}\n"


def test_an_institutions_own_profile(project):
    (project.folder / "theirs.yaml").write_text(
        "executor: slurm\njobs: 9\nslurm-pass-command-as-script: true\n"
        "default-resources: {slurm_partition: gpu, mem_mb_per_cpu: 10, runtime: 1}\n"
    )
    project.configure(small_study({"workers": 2, "chunks": 4}, site="theirs"))
    project.snakemake(TABLES, "--profile=theirs.yaml", QUICKLY, cores=None)
    cell = "theirs_small_fit_spectral_n60_c4_w2"
    assert project.summary()["status"][cell] == "ok"
    assert asked(f"run_cpu_{cell}", "%P %c %l %m") == ["gpu", "2", "10:00", "928M"]
    assert "slurm" in set(project.summary()["site"])


RANK = """
import os, socket, sys, time
size = os.environ.get("OMPI_COMM_WORLD_SIZE") or os.environ["SLURM_NTASKS"]
with open(f"{sys.argv[1]}.hosts", "a") as file:
    print(socket.gethostname(), size, os.environ["OMP_NUM_THREADS"], file=file)
held = bytearray(b"x") * 10**8
time.sleep(999 if sys.argv[1] == "hangs" else 1)
if sys.argv[1] == "fails":
    sys.exit("diverged")
"""


def test_a_pack_of_mpi_commands_on_two_nodes(project):
    (project.folder / "rank.py").write_text(RANK)
    ranks = f"-n {{workers}} {sys.executable} rank.py {{case}}"
    engines = {
        name: {"command": f"{launcher} {ranks}", "memory": "2GB", "walltime": "11m"}
        for name, launcher in {"mpi": "mpirun --allow-run-as-root", "srun": "srun"}.items()
    }
    spanning = {"engine": "mpi", "workers": 4, "nodes": 2, "repeats": 1}
    sweeps = [
        spanning | {"params": {"case": ["fails", "spans"]}},
        spanning | {"params": {"case": "hangs"}, "timeout": "5s"},
        {"engine": "mpi", "workers": 2, "repeats": 1, "params": {"case": "stays"}},
        {"engine": "srun", "workers": 2, "repeats": 1, "params": {"case": "steps"}},
    ]
    project.configure({"engines": engines, "sweeps": sweeps, "results_dir": "commands"})
    project.set_site("slurm", pack="1h")
    project.snakemake("commands/summary.csv", *PROFILE, cores=None, succeeds=False)
    assert [name[:4] for name in history() if re.match("pack|run_cpu.*_command_", name)] == [
        "pack"
    ] * 2
    cells = pd.read_csv(project.folder / "commands/summary.csv", index_col="param_case")
    assert cells["status"].tolist() == ["failed", "ok", "timeout", "ok", "ok"]
    assert re.search("status 1.*diverged", cells["reason"]["fails"])
    hosts = Counter((project.folder / "spans.hosts").read_text().splitlines())
    assert hosts == {"node1 4 1": 2, "node2 4 1": 2}
    assert cells["peak_memory_bytes"].notna().tolist() == [False, False, False, True, False]
    assert 2e8 < cells["peak_memory_bytes"]["stays"] < 3e8
    assert "memory unknown on several nodes" in cells["flag"]["spans"]
    assert len((project.folder / "steps.hosts").read_text().splitlines()) == 2
    assert leftovers() == []


def test_a_cancelled_pack_keeps_its_finished_cells_and_a_limit_names_the_jobs(project):
    (project.folder / "wait.sh").write_text(
        "[ -e first ] && touch second && sleep 999; touch first"
    )
    engines = {"waits": {"command": "sh wait.sh {samples} {workers}", "memory": "1GB"}}
    sweep = {"engine": "waits", "samples": [1, 2], "workers": [1, 2], "repeats": 1}
    project.configure({"engines": engines, "sweeps": [sweep], "results_dir": "limited"})
    project.set_site("slurm", pack="2h", flags="--qos=few")
    slurm("sacctmgr", "--immediate", "add", "qos", "few", "MaxSubmitJobsPerUser=1")
    slurm("sacctmgr", "--immediate", "modify", "user", "root", "set", "qos+=few")
    with project.running("limited/summary.csv", *PROFILE, cores=None):
        wait_until((project.folder / "second").exists)
        slurm("scancel", *queued().values())
    cells = pd.read_csv(project.folder / "limited/summary.csv")
    reasons = " ".join(cells["reason"].dropna())
    assert sorted(cells["status"]) == ["failed", "failed", "failed", "ok"]
    assert (reasons.count("--jobs 1 would do"), reasons.count("was cancelled")) == (2, 1)


def test_doctor_runs_a_job(folder):
    command = [sys.executable, "-m", "mkscale", "doctor", "--profile=profiles/slurm", "--submit"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "on node1 has every package" in done.stdout
