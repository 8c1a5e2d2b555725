"""Whole studies through profiles/pbs, on stand-in commands."""

import json
import os
import re
import signal
import subprocess

import pytest

from studies import small_study, wait_until

PROFILE = ("--profile", "profiles/pbs", "--seconds-between-status-checks=1")
CELL = "pbs_small_pca_spectral_n60_"
STORE = "results/datasets/small/structures.zarr/zarr.json"


def study(*sweeps, seed=0):
    dataset = {"synthesize": {"samples": 75, "shape": [9, 9], "seed": seed}}
    return small_study(*({"stage": "pca"} | sweep for sweep in sweeps or [{}]), dataset=dataset)


def names(jobs):
    return [job["Job_Name"] for job in jobs.values()]


def test_a_study_survives_a_deleted_job_one_that_can_never_start_and_an_edit(project, pbs):
    pbs.install(history=False, max_queued=3)
    project.set_site("pbs", interface="lo")
    slow = {"repeats": 99999, "layout": "stored", "timeout": 600}
    config = study({"workers": 2, "nodes": 2}, {"workers": 64}, slow, seed=1)
    project.configure(config)
    preview = project.snakemake("-n", *PROFILE, cores=None)
    assert not pbs.jobs()
    with project.running("results/summary.csv", *PROFILE, cores=None) as run:
        wait_until(pbs.jobs)
        project.configure(config | {"model": {"n_components": 2}})
        wait_until(lambda: f"run_cpu.{CELL}c2_w1_layout-stored" in names(pbs.unfinished()))
        wait_until(lambda: (project.results / f"logs/run/{CELL}c2_w1_layout-stored.log").exists())
        (job,) = [key for key, job in pbs.jobs().items() if "stored" in job["Job_Name"]]
        subprocess.run(["qdel", job], check=True)
    assert run.exitcode == 1
    sent = {f"qsub {job['Submit_arguments']}" for job in pbs.jobs().values()}
    assert sent == set(re.findall(r"^qsub .*", preview, re.M))
    assert any(re.search(r"-l select=2:ncpus=1:mem=\d+mb", command) for command in sent)
    rules = {name.partition(".")[0] for name in names(pbs.jobs())}
    assert rules == {"check_node", "synthesize", "rechunk", "reference", "run_cpu"}
    spanning, stuck, deleted = project.summary().query("site == 'pbs'").itertuples()
    assert (spanning.status, spanning.hosts, spanning.exclusive) == ("ok", 2, False)
    record = json.loads((project.results / f"cells/{spanning.Index}/record.json").read_text())
    assert (
        len(record["repeats"][0]["singular_values"])
        == record["settings"]["model"]["n_components"]
        == 3
    )
    assert (stuck.status, deleted.status) == ("failed", "failed")
    assert "Can Never Run" in stuck.reason
    assert "deleted" in deleted.reason
    assert not pbs.unfinished()
    assert spanning.Index in project.pending(*PROFILE, cores=None)["run_cpu"]
    project.configure(config)
    pending = project.pending(*PROFILE, cores=None)
    assert (pending["run_cpu"], "check_node" in pending) == ({stuck.Index, deleted.Index}, False)


def test_each_retry_asks_for_twice_as_much(project, pbs):
    project.set_site("pbs", setup="false")
    project.configure(study(seed=1))
    fixed = ["--set-resources", "synthesize:mem_mb=999"]
    project.snakemake(STORE, *PROFILE, "--retries=1", *fixed, cores=None, succeeds=False)
    requests = [job["Submit_arguments"] for job in pbs.jobs().values()]
    asked = [re.search(r"mem=(\S+) -l walltime=(\S+)", request).groups() for request in requests]
    assert asked == [("999mb", "00:10:00"), ("999mb", "00:20:00")]


def test_a_missing_package_is_found_by_one_job(project, pbs, tmp_path):
    (tmp_path / "zarr.py").write_text("raise ImportError('broken')")
    project.set_site("pbs", setup=f"export PYTHONPATH={tmp_path}", max_memory="1GB")
    project.configure(small_study({"workers": [1, 2, 3]}))
    project.snakemake("results/summary.csv", *PROFILE, cores=None, succeeds=False)
    assert names(pbs.jobs()) == ["check_node.pbs_spectral"]
    assert re.findall(r"_(w\d): [\d.]+ GB, cut to the max_memory", project.output) == ["w3"]
    reasons = project.summary().query("site == 'pbs'")["reason"]
    assert ["cannot import zarr (broken)" in reason for reason in reasons] == [True] * 3


def test_a_killed_runs_job_cannot_spoil_the_next_run_and_ctrl_c_cancels(project, pbs):
    project.set_site("pbs", setup="until [ -e go ]; do sleep 0.1; done")
    project.configure(study(seed=1))
    with project.running(STORE, *PROFILE, cores=None) as run:
        (orphan,) = wait_until(pbs.unfinished)
        os.killpg(run.pid, signal.SIGKILL)
    project.configure(study(seed=2))
    with project.running(STORE, *PROFILE, "--nolock", cores=None) as run:
        wait_until(lambda: len(pbs.unfinished()) == 2)
        os.killpg(run.pid, signal.SIGINT)
    wait_until(lambda: list(pbs.unfinished()) == [orphan], 30)
    project.snakemake(STORE, "--nolock")
    made = (project.folder / STORE).stat().st_mtime_ns
    (project.folder / "go").touch()
    wait_until(lambda: not pbs.unfinished())
    assert pbs.jobs()[orphan]["Exit_status"] == 1
    assert (project.folder / STORE).stat().st_mtime_ns == made


def test_the_executor_runs_any_workflow(project, pbs):
    (project.folder / "Snakefile").write_text(
        'rule mine:\n    output: "a/{name}.txt"\n    threads: 2\n    resources: runtime=7\n'
        '    shell: "echo $GREETING $NAME {threads} > {output:q}"\n'
    )
    project.set_site("pbs", setup="export GREETING=hello", account="lab", queue="workq")
    project.snakemake("a/b c.txt", *PROFILE, "--precommand=export NAME=you", cores=None)
    assert (project.folder / "a/b c.txt").read_text() == "hello you 2\n"
    (job,) = pbs.jobs().values()
    asked = "-l select=1:ncpus=2 -l walltime=00:07:00 -q workq -A lab"
    assert asked in job["Submit_arguments"]


def test_a_users_larger_cell_waits_for_its_smaller_one_and_asks_for_what_that_took(project, pbs):
    (project.folder / "mine.py").write_text(
        "import numpy\n"
        "class Hungry:\n"
        "    def fit(self, x, y): self.held = numpy.ones(len(x) * 2**22).nbytes\n"
        "    def predict(self, x): return x.mean((1, 2))\n"
    )
    engines = {"mine": {"factory": "mine.py:Hungry"}}
    sweep = {"engine": "mine", "samples": [10, 40], "layout": "stored"}
    project.configure(small_study(sweep, engines=engines, trace=False))
    project.set_site("pbs", exclusive=True)
    project.snakemake("results/summary.csv", *PROFILE, cores=None)
    jobs = {job["Job_Name"]: job["Submit_arguments"] for job in pbs.jobs().values()}
    assert "check_node.pbs_engine-mine" in list(jobs)[:-2]
    small, large = (
        int(
            re.search(r"mem=(\d+)mb", jobs[f"run_cpu.pbs_small_fit_mine_n{n}_c2_w1_layout-stored"])[
                1
            ]
        )
        for n in (10, 40)
    )
    peaks = project.summary()["peak_memory_bytes"]
    peak = peaks["pbs_small_fit_mine_n40_c2_w1_layout-stored"] / 2**20
    assert small < peak < large < 2.5 * peak
    assert project.summary().query("site == 'pbs'")["exclusive"].tolist() == [True, True]
    project.set_site("pbs", exclusive=False)
    assert "run_cpu" not in project.pending(*PROFILE, cores=None)
    project.configure(small_study(sweep | {"repeats": 2}, engines=engines, trace=False))
    assert len(project.pending(*PROFILE, cores=None)["run_cpu"]) == 2


def test_a_pack_runs_its_cells_in_turn_and_a_failure_loses_and_repeats_no_other(project, pbs):
    (project.folder / "solve.sh").write_text(
        'echo "+ $1" >> turns.txt; sleep 0.5; echo "- $1" >> turns.txt\n'
        '[ "$1" != 2 ] || { echo diverged; exit 3; }\n'
    )
    engines = {"solver": {"command": "sh solve.sh {samples}", "walltime": "20m"}}
    sweep = {"engine": "solver", "samples": [1, 2, 3], "workers": 2, "repeats": 1}
    project.configure({"engines": engines, "sweeps": [sweep]})
    project.set_site("pbs", pack="1h")
    project.snakemake("results/summary.csv", *PROFILE, "--retries=1", cores=None, succeeds=False)
    _, *attempts = (job["Submit_arguments"] for job in pbs.jobs().values())
    asked = [re.search(r"select=(\S+) -l walltime=(\S+)", one).groups() for one in attempts]
    assert asked == [(f"1:ncpus=2:mem={mb}mb:mpiprocs=2", "01:00:00") for mb in (4096, 8192)]
    turns = (project.folder / "turns.txt").read_text().split()
    assert turns[::2] == ["+", "-"] * 4
    assert sorted(turns[1::4]) == ["1", "2", "2", "3"]
    cells = project.summary().query("site == 'pbs'")
    assert cells["status"].tolist() == ["ok", "failed", "ok"]
    assert cells["flag"].fillna("").str.count("stale").sum() == 0
    assert "status 3. Its last lines: “diverged”" in cells["reason"].iloc[1]
    assert project.pending(*PROFILE, cores=None)["run_cpu"] == {cells.index[1]}


def test_the_full_study_fits_into_100_packs_and_no_cell_asks_for_a_day(project):
    def requests():
        preview = project.snakemake("-n", *PROFILE, cores=None, config="config/full.yaml")
        jobs = re.findall(r"^qsub .*select=(\d+):ncpus=(\d+).* walltime=(\d+):(\d+)", preview, re.M)
        sizes = [(int(n) * int(c), int(h) + int(m) / 60) for n, c, h, m in jobs]
        rows = dict(re.findall(r"^(\S+) +[\d,.]+ +([\d,.]+)$", preview, re.M))
        total = sum(cores * hours for cores, hours in sizes)
        assert float(rows["all"].replace(",", "")) == pytest.approx(total, abs=0.01)
        assert {"speedup", "memory", "input-shape"} < rows.keys()
        return len(sizes), max(hours for _, hours in sizes), total

    project.set_site("pbs", python="python3")  # so that the cells of PyMKS count on any Python
    count, longest, alone = requests()
    assert (count > 300, longest <= 24) == (True, True)
    project.set_site("pbs", pack="12h")
    count, longest, packed = requests()
    assert (count <= 100, longest <= 12, packed < 1.2 * alone) == (True, True, True)


def test_a_failed_reference_in_a_pack_loses_no_other_and_then_holds_up_only_its_cell(project, pbs):
    path, line = (
        project.folder / "workflow/mkscale/study/jobs/reference.py",
        "    values, r2 = None",
    )
    path.write_text(path.read_text().replace(line, f"    assert samples != 40\n{line}"))
    project.configure(study({"samples": [30, 40], "layout": "stored"}, seed=1) | {"trace": False})
    project.set_site("pbs", pack="1h")
    project.snakemake("results/summary.csv", *PROFILE, cores=None, succeeds=False)
    assert [name[5:] for name in names(pbs.jobs()) if name.startswith("pack")] == ["_reference"]
    assert project.pending(*PROFILE, cores=None)["reference"] == {"small 40"}
    assert not re.search("^qsub -N pack", project.output, re.M)
