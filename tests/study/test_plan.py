import os
import subprocess
import sys

import pytest

from in_process import Study
from mkscale.compute.machine import cpu_quotas, physical_cores
from mkscale.errors import InputError
from mkscale.study.cells import slug
from mkscale.study.provenance import content_hash
from studies import ROOT, small_study

pytestmark = pytest.mark.usefixtures("folder")


def test_a_sweep_is_a_product_less_its_exclusions():
    sweep = {"chunks": [2, 4], "workers": [1, 2], "exclude": [{"chunks": 2, "workers": [2, 3]}]}
    prefix = "local_small_fit_spectral_n60"
    assert list(Study(small_study(sweep)).cells) == [
        f"{prefix}_{rest}" for rest in ("c2_w1", "c4_w1", "c4_w2")
    ]


def test_sizes_per_worker():
    sweep = {"samples": ..., "chunks": ..., "samples_per_worker": 20, "chunks_per_worker": 2}
    cells = [r.cell for r in Study(small_study(sweep | {"workers": [1, 3]})).plan.requests.values()]
    assert [(cell.samples, cell.chunks) for cell in cells] == [(20, 2), (60, 6)]


def test_a_name_holds_only_the_further_axes_that_differ():
    sweep = {"threads": 2, "layout": "stored", "memory_limit": ["1000 MB", "1GB"], "gpus": [1, 2]}
    assert list(Study(small_study(sweep)).cells) == [
        "local_small_fit_spectral_n60_c2_w1_threads-2_layout-stored_memory_limit-1GB"
    ]


def test_odd_names_make_distinct_plain_paths():
    names = ["a", "A", "a b", "a/b", "a-b", "../a", "<b>&", "日本", "x" * 300, "x" * 301]
    slugs = [slug(name) for name in names]
    assert len({name.lower() for name in slugs}) == len(names)
    assert all(name.replace("-", "").isalnum() and len(name) < 50 for name in slugs)


@pytest.mark.parametrize(("other", "timeout"), [("1m", 60), (None, None)])
def test_a_shared_cell_runs_once_with_the_most_repeats_and_time(other, timeout):
    study = Study(small_study({"repeats": 4, "timeout": "30s"}, {"repeats": 2, "timeout": other}))
    (request,) = study.plan.requests.values()
    assert (request.repeats, request.timeout) == (4, timeout)


def test_cells_share_a_rechunked_copy_and_the_stored_layout_needs_none():
    study = Study(
        small_study({"workers": [1, 2], "stage": ["pca", "fit"]}, {"chunks": 5, "layout": "stored"})
    )
    copies = {
        job.needs["rechunked"][0].output for job in study.cells.values() if "rechunked" in job.needs
    }
    assert copies == {study.layout.rechunked("small", 60, 2)}


@pytest.mark.parametrize(
    ("sweep", "reason"),
    [
        ({"workers": 4}, "needs 4 cores"),
        ({"workers": 2, "threads": 2}, "needs 4 cores"),
        ({"engine": "pymks"}, "pymks is not installed"),
        ({"chunks": 61}, "60 samples cannot fill 61 chunks"),
        ({"device": "gpu"}, "needs 1 GPU"),
        ({"device": "gpu", "gpus": 2}, "2 GPUs need at least 2 workers"),
        ({"device": "gpu", "engine": "pymks"}, "runs only on CPUs"),
        ({"nodes": 2, "workers": 2}, "needs 2 nodes"),
        ({"nodes": 2}, "need at least 2 workers"),
    ],
)
def test_a_cell_that_cannot_run_is_skipped_and_never_shrunk(sweep, reason):
    study = Study(small_study(sweep | {"stage": ["fit", "pca"]}), cores=2, missing=["pymks"])
    (warning,) = study.warnings()
    assert not study.cells
    assert warning.count(reason) == 1
    with pytest.raises(InputError, match=f"is skipped: .*{reason}"):
        study.plan.request(next(iter(study.plan.skipped)))


def test_without_a_target_only_pca_runs():
    dataset = {"synthesize": {"samples": 75, "shape": [9, 9]}}
    study = Study(small_study({"stage": ["pca", "fit", "predict"]}, dataset=dataset))
    assert [study.plan.requests[name].cell.stage for name in study.cells] == ["pca"]
    assert len(study.plan.skipped) == 2


def test_too_many_terms_are_warned_of():
    (warning,) = Study(small_study(model={"n_components": 10, "degree": 4})).warnings()
    assert "1001 terms" in warning
    assert "60 samples" in warning


def test_only_figures_with_data_are_planned():
    def kinds(*sweeps):
        figures = Study(small_study(*sweeps), cores=2).cell_list().figures
        return {name.split("_")[0] for name in figures}

    always = {"task-graphs", "lost-time", "structures", "scores", "parity"}
    sizes = always | {"trade-offs"}
    assert kinds({"workers": [1, 4]}) == always
    assert kinds({}, {"workers": 2, "samples": 30}) == sizes
    assert kinds({"samples": 30}, {"workers": 2}) == sizes | {"weak-scaling"}
    assert kinds({}, {"workers": 2}) == always | {"speedup-workers", "strong-scaling"}
    assert kinds({"engine": ["spectral", "pymks"]}) == sizes | {"engines"}
    assert kinds({"params": {"degree": [1, 2]}}) == sizes | {"params"}
    assert len(kinds({"workers": [1, 2], "chunks": [2, 3]})) == 13


def test_a_content_hash_follows_the_bytes_and_not_the_date(folder):
    (folder / "data").mkdir()
    file = folder / "data/a"
    file.write_text("one")
    first, stat = content_hash([folder / "data"]), file.stat()
    file.touch()
    assert content_hash([folder / "data"]) == first
    file.write_text("two")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert content_hash([folder / "data"]) != first


def test_cpu_quotas_of_enclosing_control_groups_count(folder):
    (folder / "job/step").mkdir(parents=True)
    (folder / "job/cpu.max").write_text("250000 100000\n")
    (folder / "job/step/cpu.max").write_text("max 100000\n")
    (folder / "membership").write_text("0::/job/step\n")
    assert cpu_quotas(folder, folder / "membership") == [2]


def test_a_version_1_quota_on_a_users_slice_counts(folder):
    for group, quota in {"": -1, "user.slice/me": 300000, "user.slice/me/session": -1}.items():
        (inner := folder / "cpu,cpuacct" / group).mkdir(parents=True)
        (inner / "cpu.cfs_quota_us").write_text(f"{quota}\n")
        (inner / "cpu.cfs_period_us").write_text("100000\n")
    (folder / "cpu").symlink_to("cpu,cpuacct")
    (folder / "membership").write_text("5:cpuset:/\n3:cpu,cpuacct:/user.slice/me/session\n")
    assert cpu_quotas(folder, folder / "membership") == [3]


def test_hardware_threads_of_one_core_count_once(folder, monkeypatch):
    for cpu, siblings in enumerate(["0,2", "1,3", "0,2", "1,3"]):
        (folder / f"cpu{cpu}/topology").mkdir(parents=True)
        (folder / f"cpu{cpu}/topology/thread_siblings_list").write_text(siblings)
    for allowed, cores in (({0, 2}, 1), ({0, 1}, 2), ({0, 1, 2, 3}, 2)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, cpus=allowed: cpus, raising=False)
        assert physical_cores(folder) == cores


def test_planning_imports_nothing_heavy():
    code = "import sys, mkscale.study.plan; print(*sys.modules)"
    modules = subprocess.check_output(
        [sys.executable, "-c", code], cwd=ROOT / "workflow", text=True
    )
    assert not {"numpy", "pandas", "dask", "sklearn", "zarr", "snakemake"} & set(modules.split())
