"""A study's labels on the GPU: what is asked for, what is refused, and the stand-in's answers."""

import re

import numpy as np
import pytest

from in_process import Study
from mkscale import conductivity_tensor
from mkscale.compute.machine import Gpus
from mkscale.errors import InputError, MkscaleError
from mkscale.files import read_json
from mkscale.io.store import Store
from studies import Project, site_of, small_study

TARGETS = "results/datasets/small/targets.json"


def labelled_on(device, samples=10, shape=(6, 5)):
    synthesis = {"samples": samples, "shape": shape}
    return {"synthesize": synthesis, "target": {"property": "conductivity", "device": device}}


def study_of(dataset):
    return small_study({"samples": 8}, dataset=dataset) | {"model": {"degree": 1}}


@pytest.fixture
def fresh(tmp_path):
    project = Project.new(tmp_path)
    project.configure(study_of(labelled_on("gpu")))
    project.environment["CUDA_VISIBLE_DEVICES"] = ""
    return project


def test_labels_need_a_gpu_only_while_they_are_due(fresh, stand_in_gpus):
    output = fresh.snakemake(succeeds=False)
    assert re.search(r"datasets.small.target.device is gpu, but CuPy.* set device to cpu", output)
    assert "Traceback" not in output
    assert not (fresh.results / "datasets").exists()

    without, fresh.environment = fresh.environment, stand_in_gpus
    output = fresh.snakemake(TARGETS, "--printshellcmds", cores=2)
    job = re.search(r"rule label_gpu:\n(?: .*\n)+", output)[0]
    assert "gpu=1" in job
    assert re.search(r"threads: 2\b", job)
    assert '"device": "gpu"' in output
    x = Store(fresh.results / "datasets/small/structures.zarr").read(0, 10)
    expected = conductivity_tensor(x, conductivity=[1, 50], boundary="periodic")[:, 0, 0]
    found = read_json(fresh.folder / TARGETS, "targets")["values"]
    np.testing.assert_allclose(found, expected, 2e-4)

    fresh.environment = without
    pending = fresh.pending()
    assert "run_cpu" in pending
    assert not pending.keys() & {"label", "label_gpu"}


@pytest.mark.parametrize(
    ("profile", "request_of_gpu"),
    [
        ("slurm", r"(?=.*gres=gpu:1\b)(?=.*slurm_partition=cards).*runtime=120"),
        ("pbs", r".*ncpus=1:mem=\d+mb:ngpus=1 -l walltime=02:00:00 -q cards"),
    ],
)
def test_a_cluster_is_asked_for_one_gpu_for_each_group(fresh, profile, request_of_gpu):
    overrides = [{"rule": "label_gpu", "walltime": "1h"}]
    site = {"queue": "plain", "gpu_queue": "cards", "gpu_flags": "--nice", "max_walltime": "2h"}
    fresh.set_site(profile, **site, overrides=overrides)
    config = study_of(labelled_on("gpu", 4 * 800, [51] * 3))
    config["datasets"]["small2"] = labelled_on("cpu")
    config["sweeps"][0]["dataset"] = ["small", "small2"]
    fresh.configure(config)
    output = fresh.snakemake("-n", "--profile", f"profiles/{profile}", cores=None)
    sent = re.findall(r"^(?:qsub -N )?(\w*labels_label\w*):? (.*)", output, re.M)
    (on_cpu,) = [asked for name, asked in sent if name == "labels_label"]
    assert "plain" in on_cpu
    assert not re.search("gpu|nice", on_cpu)
    on_gpu = [asked for name, asked in sent if name == "gpu_labels_label_gpu"]
    assert len(on_gpu) == 2
    assert all(re.match(request_of_gpu, asked) and "--nice" in asked for asked in on_gpu)


def test_a_job_without_a_gpu_does_not_solve_on_the_cpu(folder, monkeypatch):
    monkeypatch.setattr("mkscale.compute.machine.find_gpus", lambda: Gpus(problem="it has none"))
    (job,) = Study(study_of(labelled_on("gpu"))).labels("small")
    with pytest.raises(MkscaleError, match="it has none"):
        job.run()


def test_a_site_that_asks_for_no_gpu_is_refused(fresh):
    fresh.set_site("sge", gpu_flags=[])
    output = fresh.snakemake("-n", "--profile", "profiles/sge", cores=None, succeeds=False)
    assert re.search(r"target.device is gpu, but .*gpu_queue or gpu_flags", output)
    assert "Traceback" not in output


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, False),
        ({"request_gpus": True}, True),
        ({"gpu_queue": "cards"}, True),
        ({"select": "gpus={gpus}"}, True),
        ({"overrides": [{"rule": "label_gpu", "queue": "cards"}]}, True),
        ({"overrides": [{"rule": "label", "queue": "cards"}]}, False),
    ],
)
def test_the_ways_in_which_a_site_gives_a_gpu(settings, expected):
    assert site_of("pbs", **{"request_gpus": False} | settings).gives_gpus("label_gpu") is expected


def test_labels_of_the_cpu_do_not_pass_for_those_of_a_gpu(fresh):
    fresh.configure(study_of(labelled_on("cpu")))
    fresh.snakemake(TARGETS)
    fresh.configure(study_of(labelled_on("gpu")))
    assert "target.device is gpu" in fresh.snakemake(TARGETS, succeeds=False)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"table": "y.csv", "column": "y", "device": "gpu"}, "device applies only with property"),
        ({"property": "stiffness", "device": "cuda"}, r"target\.device .*gpu"),
    ],
)
def test_planning_refuses(folder, target, message):
    with pytest.raises(InputError, match=message):
        Study(study_of(labelled_on("gpu") | {"target": target}))
