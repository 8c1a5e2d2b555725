"""What site.yaml means to the Slurm plugin, judged by the command that the plugin makes of it."""

import re
import shlex
from types import SimpleNamespace

import pytest
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import set_gres_string
from snakemake_executor_plugin_slurm.validation import validate_slurm_extra

from mkscale.errors import InputError
from mkscale.study.resources import Demand
from mkscale.study.schedulers.slurm import as_resources, left_to_the_plugin
from mkscale.study.snakemake_api.resources import is_exclusive, site_resources
from studies import documented_site, site_of


class Resources(dict):
    """A job's resources, which the plugin reads both as keys and as attributes."""

    def __init__(self, values):
        super().__init__(values)
        self.__dict__ = self


def request(site, demand, timed=True, **own):
    resources = {"mem_mb": demand.memory_mb * site.request_memory, "runtime": demand.minutes}
    resources |= {"nodes": demand.nodes} | site_resources(site, demand, {}, own, timed=timed) | own
    resources = {name: value for name, value in resources.items() if value is not None}
    job = SimpleNamespace(resources=Resources(resources), threads=1)
    validate_slurm_extra(job)
    names = {"account": ("-A", "slurm_account"), "partition": ("-p", "slurm_partition")}
    given = {key: f"{f} {resources[n]}" if n in resources else "" for key, (f, n) in names.items()}
    given |= dict.fromkeys(["run_uuid", "slurm_logfile", "comment_str", "workdir"], "")
    words = shlex.split(get_submit_command(job, given) + set_gres_string(job))
    return " ".join(["sbatch", *words[words.index("--comment") + 2 :]])


def test_a_request_has_the_cells_shape():
    asked = request(site_of("slurm"), Demand(9600, 240, cores=48, nodes=2, gpus=4))
    shape = "--nodes=2 --ntasks=2 --cpus-per-task=48 --threads-per-core=1 --gres=gpu:4"
    assert asked == f"sbatch -t 240 --mem 9600 {shape}"
    assert "gpu" not in request(site_of("slurm"), Demand(9600, 240))


def test_site_settings(monkeypatch):
    plain, on_gpu = Demand(1024, 10), Demand(1024, 10, gpus=1)
    site = site_of("slurm", queue="cpuq", gpu_queue="voltaq", account="a1", exclusive=True)
    assert all(word in request(site, plain) for word in ("-p cpuq", "-A a1", "--exclusive"))
    assert "voltaq" in request(site, on_gpu)
    assert "excl" not in request(site, plain, timed=False)
    assert "gpu" not in request(site_of("slurm", request_gpus=False), on_gpu)
    assert "threads-per" not in request(site_of("slurm", flags="--hint=multithread"), plain)
    monkeypatch.setenv("SLURM_HINT", "nomultithread")  # which Slurm takes only alone
    assert "threads-per" not in request(site, plain)


def test_flags_that_the_plugin_reserves_become_resources():
    flags = "-C 'a&b' --qos=long -M two --mail-type=END --job-name=x --export=ALL -t 1-2"
    site = site_of("slurm", flags=flags, gpu_flags="--gres gpu:a100:{gpus}")
    asked = request(site, Demand(1024, 10, gpus=2))
    for words in ("-C a&b", "--qos=long", "--clusters two", "--mail-type=END", "-t 1560"):
        assert words in asked
    assert asked.endswith("--gres=gpu:a100:2")
    assert left_to_the_plugin(site.flags) == ["--job-name"]
    with_scratch = request(site_of("slurm", flags="--gres=lscratch:50"), Demand(1, 1, gpus=2))
    assert with_scratch.endswith("--gpus-per-node=2 --gres=lscratch:50")
    by_model = request(site_of("slurm", gpu_flags="-G v100:{gpus}"), Demand(1, 1, gpus=2))
    assert by_model.endswith("--threads-per-core=1 --gpus=v100:2")


def sizes(flags, gpus=2, **own):
    """What a request says of GPUs, memory and cores. Any `flags` before a | are for all jobs."""
    usual, _, for_gpus = flags.rpartition("|")
    site = site_of("slurm", flags=usual, gpu_flags=for_gpus)
    asked = request(site, Demand(999, 10, cores=3, gpus=gpus), **own).replace("--mem ", "--mem=")
    return " ".join(sorted(re.findall(r"(?<= )(?:--g|-G|--mem|--cpus|--tres)\S+", asked)))


@pytest.mark.parametrize(
    ("flags", "gpus"),
    [
        ("--gpus-per-node=h100:{gpus}", "--gpus-per-node=h100:2"),
        ("--gpus-per-task {gpus}", "--gpus-per-task=2"),
        ("--gres=gpu:1|--gpus-per-node={gpus}", "--gpus-per-node=2"),
        ("--gres=gpu:v100-sxm2:{gpus}", "--gpus-per-node=v100-sxm2:2"),
        ("--gres=gpu:a100:2,lscratch:100", "--gpus-per-node=a100:2 --gres=lscratch:100"),
        ("--gres=lscratch:100|--gres=gpu:a100", "--gpus-per-node=a100:1 --gres=lscratch:100"),
        ("--gres=gpumem:20g", "--gpus-per-node=2 --gres=gpumem:20g"),
        ("--gres=shard:4", "--gres=shard:4"),
    ],
)
def test_gpus_are_asked_for_once(flags, gpus):
    assert sizes(flags) == f"--cpus-per-task=3 {gpus} --mem=999"


@pytest.mark.parametrize(
    ("flags", "own", "expected"),
    [
        ("--mem-per-gpu=9G", {}, "--cpus-per-task=3 --gres=gpu:2 --mem-per-gpu=9G"),
        ("--mem-per-cpu=5|--mem=7", {}, "--cpus-per-task=3 --gres=gpu:2 --mem=7"),
        ("--mem-per-gpu=9G", {"mem_mb": 7}, "--cpus-per-task=3 --gres=gpu:2 --mem=7"),
        ("--cpus-per-gpu=6", {}, "--cpus-per-task=12 --gres=gpu:2 --mem=999"),
        ("-c1|--cpus-per-gpu=6 -G a-b:4", {}, "--cpus-per-task=24 --mem=999 -Ga-b:4"),
        ("", {"cpus_per_gpu": 6}, "--cpus-per-gpu=6 --gres=gpu:2 --mem=999"),
        ("--gpus-per-node=2", {"gres": "gpu:a:1"}, "--cpus-per-task=3 --gres=gpu:a:1 --mem=999"),
        ("--gpus-per-node=2", {"gpu": 1}, "--cpus-per-task=3 --gpus=1 --mem=999"),
        ("--mem-per-gpu=9G --cpus-per-gpu=6|", {"gpus": 0}, "--cpus-per-task=3 --mem=999"),
    ],
)
def test_the_last_word_on_memory_cores_or_gpus_counts(flags, own, expected):
    assert sizes(flags, **own) == expected


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *[("-t30", 30), ("-t30:01", 31), ("-t2:00:00", 120), ("-t1-0:30", 1470)],
        *[("--mem=2G", 2048), ("--mem=500", 500), ("--mem=0", 0), ("--mem-per-cpu=2048k", 2)],
    ],
)
def test_times_and_sizes_are_read_as_slurm_reads_them(flag, value):
    assert list(as_resources([flag]).values()) == [value]


@pytest.mark.parametrize("flag", ["--nodes=2-4", "--gres=gpu:1,a:1,b:2", "--gpus-per-node=h100"])
def test_a_value_that_no_resource_can_hold_is_refused(flag):
    with pytest.raises(InputError, match=flag.partition("=")[0]):
        as_resources([flag])


@pytest.mark.parametrize(
    ("scheduler", "flags", "expected"),
    [
        *[("slurm", "--exclusive", True), ("slurm", "--exclusive=user", False)],
        *[("pbs", "-l place=scatter:excl", True), ("pbs", "-P exclusive", False)],
        *[("sge", "-l exclusive", True), ("sge", "-l a=1,exclusive=false", False)],
    ],
)
def test_whole_nodes_may_be_asked_for_by_a_flag(scheduler, flags, expected):
    site = site_of(scheduler, flags=flags)
    assert is_exclusive(site, site_resources(site, Demand(1, 1), {}, timed=True)) is expected


def test_the_documented_site(folder):
    site, shown = documented_site("perlmutter")
    assert request(site, Demand(16384, 60, cores=48, nodes=2, gpus=4)) == shown
