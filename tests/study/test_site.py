import math
from pathlib import Path

import pytest

from in_process import Study
from mkscale.errors import InputError
from mkscale.study import resources
from mkscale.study.site import Override, Site, read_site
from studies import ROOT, site_of, small_study

pytestmark = pytest.mark.usefixtures("folder")

LARGE = {"synthesize": {"samples": 10000}, "target": {"property": "stiffness"}}


def read(text):
    Path("site.yaml").write_text(f"scheduler: slurm\nname: ours\n{text}\n")
    return read_site(Path("site.yaml"))


def demand(site=None, attempt=1, **sweep):
    site = site or site_of("slurm")
    sweep = {"samples": 2000, "chunks": 40} | sweep
    study = Study(small_study(sweep, dataset=LARGE), cores=1, site=site)
    (request,) = study.plan.requests.values()
    estimate = resources.cell(request, study.datasets["small"])
    overrides = site.overrides_for("run_cpu", vars(request.cell))
    return resources.fitted(estimate, site, overrides, attempt)


def test_an_override_tells_a_params_text_from_its_number():
    entries = '[{cells: {params: {a: 100}}, queue: one}, {cells: {params: {a: "100"}}, queue: two}]'
    site = read(f"overrides: {entries}")
    cell = {"samples": 1, "chunks": 1, "workers": 1}
    found = [site.overrides_for("run_cpu", cell | {"params": {"a": a}}) for a in (100, "100")]
    assert found == [{"queue": "one"}, {"queue": "two"}]


def test_values_stay_as_typed():
    site = read("account: 0123\nqueue: on\nmax_walltime: 30:00:00\nflags: -C 'a b' --qos=x")
    assert (site.account, site.queue, site.max_walltime) == ("0123", "on", 1800)
    assert site.flags == ["-C", "a b", "--qos=x"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("acount: a", "acount is not a known key. Did you mean 'account'"),
        ("max_walltime: 30", "max_walltime must be a time such as"),
        ("max_memory: 180", "max_memory must be a size"),
        ("select: model=rome", "select applies only to pbs"),
        ("patience: 1h", "patience applies only to pbs and sge"),
        ("flags: -C 'a", "flags has a quote that is not closed"),
        ("flags: -n {cpus}", "flags has {cpus}"),
        ("exclusive: maybe", "exclusive is 'maybe'"),
        ("overrides: [{rule: label}]", r"overrides\[0\] changes nothing"),
        ("overrides: [{cells: {engin: pymks}, memory: 1GB}]", r"overrides\[0\].cells.engin"),
    ],
)
def test_a_wrong_setting_is_named(text, message):
    with pytest.raises(InputError, match=f"^site.yaml: {message}"):
        read(text)


def test_every_key_is_documented():
    manual = (ROOT / "profiles/README.md").read_text()
    keys = [*Site.model_fields, *Override.model_fields]
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_the_login_node_caps_and_skips_nothing():
    asked = demand(workers=5, threads=8, nodes=2, device="gpu", gpus=2)
    assert (asked.nodes, asked.cores, asked.gpus) == (2, 3 * 8, 2)


def test_estimates_follow_size_and_engine():
    small, large, slow = demand(), demand(samples=8000, repeats=100), demand(engine="pymks")
    features = 6000 * 2 * 51**3 // 2  # half spectra in float16
    assert large.memory_mb - small.memory_mb > features / 2**20
    assert large.minutes > small.minutes < slow.minutes
    # The 2021 study measured 23 GB for this cell.
    assert 23e9 < demand(engine="pymks", chunks=1).memory_mb * 2**20 < 2 * 23e9


@pytest.mark.parametrize(
    ("sweep", "peak_mb"),
    [
        ({"chunks": 8, "workers": 2}, 826),
        ({"samples": 8000, "chunks": 48, "workers": 2}, 1730),
        ({"samples": 8000, "chunks": 48}, 1600),
        ({"engine": "pymks", "samples": 200, "chunks": 4}, 1480),
        ({"engine": "pymks", "chunks": 5}, 7410),
    ],
)
def test_a_request_is_a_little_above_the_peak_that_such_a_cell_had(sweep, peak_mb):
    assert 1.2 < demand(**sweep).memory_mb * 2**20 / (peak_mb * 1e6) < 1.6


def test_a_smaller_request_is_the_peak_with_snakemake_and_the_least_margin():
    assert 0 < demand(chunks=1).memory_mb * 2**20 - (720e6 + 190e6 + 260e6) < 50e6


def test_a_small_cell_has_room_for_slurms_sum_of_resident_sizes():
    """Slurm has counted 627 MB for a cell whose own peak was under 400 MB."""
    assert 1.25 * 627e6 < demand(samples=50, chunks=2).memory_mb * 2**20 < 1.5 * 627e6


def test_a_request_has_room_for_the_terms_of_a_large_polynomial():
    small, large = (demand(params={"n_components": [10], "degree": [n]}) for n in (1, 5))
    assert (large.memory_mb - small.memory_mb) * 2**20 > 3.4 * 8 * 2000 * math.comb(15, 5)


def test_the_cells_own_limits_come_before_the_schedulers():
    asked = demand(workers=4, memory_limit="10GiB", timeout="3h")
    assert asked.memory_mb > 4 * 10 * 1024
    assert asked.minutes > 180


def test_overrides_limits_and_retries():
    site = read(
        "max_memory: 20GB\n"
        "overrides:\n"
        "  - {rule: run_cpu, walltime: 1h, memory: 8GB}\n"
        "  - {cells: {engine: pymks}, memory: 100GB}\n"
        "  - {rule: label, walltime: 9h}"
    )
    sizes = [demand(site, attempt) for attempt in (1, 2, 3)] + [demand(site, engine="pymks")]
    assert [(asked.memory_mb // 1024, asked.minutes) for asked in sizes] == [
        (8, 60),
        (16, 120),
        (20, 240),
        (100, 60),
    ]
