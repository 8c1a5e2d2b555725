import re

import numpy as np
import pandas as pd
import pytest

from mkscale.study.analysis.advice import Question, advice_for
from mkscale.study.analysis.scaling import ScalingModel, cells_to_run, covers
from mkscale.study.analysis.timings import read_timings
from simulated import completed, grid, simulated_runs, true_memory, true_seconds


def model_of(cells, **options):
    return ScalingModel(completed(simulated_runs(cells, **options)))


def inside(forecast, values):
    return (forecast["low"] <= values) & (values <= forecast["high"])


@pytest.fixture(scope="module")
def model():
    return model_of(grid())


@pytest.mark.parametrize("stage", ["fit", "predict"])
def test_published_runs_of_8000_are_forecast_from_those_of_4000(data_folder, stage):
    runs = read_timings(data_folder / "published-24-workers.csv", {"stage": stage})
    large = runs[runs["samples"] == 8000]
    forecast = ScalingModel(runs[runs["samples"] <= 4000]).time(large)
    errors = abs(forecast["middle"] / large["seconds"] - 1)
    assert errors.median() < 0.06
    assert errors.max() < 0.2
    assert inside(forecast, large["seconds"]).mean() >= 0.8
    assert (forecast["high"] / forecast["middle"]).max() <= 1.25


def test_the_terms_are_those_of_the_machine():
    model = model_of(grid(), noise=0.002)
    found = model.time.coefficients
    assert found["waves"] == pytest.approx(0.05, rel=0.02)
    assert found["serial"] == pytest.approx(0.002, rel=0.05)
    assert found["per chunk"] == pytest.approx(0.1, rel=0.05)
    assert model.memory.coefficients["chunks in work"] == pytest.approx(5e6, rel=0.01)
    cell = model.placed(grid().tail(1))
    assert sum(model.time.parts(cell).values()) == pytest.approx(model.time(cell)["middle"].item())


def test_terms_that_one_worker_cannot_tell_apart_are_named_together():
    model = model_of(grid(workers=[1]))
    assert next(iter(model.time.parts(model.cells.tail(1)))) == "serial or shared or waves"


def test_intervals_hold_most_far_runs_of_random_machines():
    rng, held, errors = np.random.default_rng(0), [], []
    far = grid(samples=[16000], chunks=[5, 64], workers=[3, 32])
    for seed in range(12):
        law = dict(zip(["serial", "work", "per_chunk"], 10 ** rng.uniform(-3, -1, 3), strict=True))
        law["job_noise"] = rng.uniform(0, 0.1)
        runs = completed(simulated_runs(far, seed + 100, **law))
        forecast = model_of(grid(), seed=seed, **law).time(runs)
        held += inside(forecast, runs["seconds"]).tolist()
        errors += abs(forecast["middle"] / runs["seconds"] - 1).tolist()
    assert np.mean(held) >= 0.9
    assert np.median(errors) < 0.07


def test_the_stated_error_follows_the_noise_between_jobs_and_any_misfit(model):
    assert model.time.median_error < 0.03
    assert 0.08 < model_of(grid(), job_noise=0.2).time.median_error < 0.25
    runs = completed(simulated_runs(grid()))
    runs.loc[runs["chunks"] == 6, "seconds"] *= 3
    assert ScalingModel(runs).time.worst_error > 0.5


def test_a_cost_that_grows_with_the_square_of_a_chunk_is_found():
    cells = grid(samples=[500, 1000, 2000, 8000], workers=[48])
    runs = completed(cells.assign(seconds=1 + 1e-4 * (cells["samples"] / cells["chunks"]) ** 2))
    forecast = ScalingModel(runs[runs["samples"] < 8000]).time(runs)
    assert forecast["middle"].tolist() == pytest.approx(runs["seconds"].tolist(), rel=0.05)


def every_setting(samples):
    cells = grid(samples=[samples], chunks=range(2, 97), workers=range(1, 17))
    return cells.assign(seconds=[true_seconds(*size) for size in cells.to_numpy()])


def test_the_fastest_and_the_cheapest_setting_match_a_full_search(model):
    truth = every_setting(4000)
    fastest = advice_for(model, Question(4000))
    assert true_seconds(4000, fastest.chunks, fastest.workers) <= 1.02 * truth["seconds"].min()
    assert fastest.extrapolation == {"samples": 2, "chunks": 1, "workers": 1}
    assert fastest.core_hours == pytest.approx(fastest.workers * fastest.seconds / 3600)
    speedup = true_seconds(4000, 16, 1) / true_seconds(4000, 16, 16)
    assert fastest.efficiency == pytest.approx(speedup / 16, rel=0.05)
    cheapest = advice_for(model, Question(4000, deadline=70))
    assert cheapest.seconds_high <= 70
    assert cheapest.workers == truth[truth["seconds"] <= 70]["workers"].min() == 4


def test_limits_hold_or_are_said_to_be_out_of_reach(model):
    assert advice_for(model, Question(4000, max_cores=5)).workers == 5
    lean = advice_for(model, Question(4000, max_memory=10**10))
    assert true_memory(4000, lean.chunks, lean.workers) <= lean.peak_memory_bytes_high <= 10**10
    for limit, said in [({"deadline": 5}, "finish in 5 s"), ({"max_memory": 10**9}, "fit in 1 GB")]:
        advice = advice_for(model, Question(4000, **limit))
        assert advice.seconds is None
        assert said in advice.notes[0]


def test_requests_keep_to_the_limits(model):
    advice = advice_for(model, Question(4000, max_cores=15, cores_per_node=4, max_memory=10**10))
    nodes, cores, megabytes = map(int, re.findall(r"\d+", advice.pbs[0]))
    assert advice.workers <= nodes * cores <= 15
    assert advice.peak_memory_bytes <= nodes * megabytes * 2**20 <= 10**10


def test_a_setting_that_ran_out_of_memory_is_avoided_and_named(model):
    best = advice_for(model, Question(2000))
    failed = pd.DataFrame([{"samples": 1500, "chunks": best.chunks, "workers": best.workers}])
    runs = [completed(simulated_runs(grid())), completed(failed.assign(status="out_of_memory"))]
    advice = advice_for(ScalingModel(pd.concat(runs)), Question(2000))
    assert (advice.chunks, advice.workers) != (best.chunks, best.workers)
    assert "ran out of memory (1, from 1500 samples)" in advice.notes[-1]


def test_a_fixed_size_of_chunk_is_kept():
    cells = pd.DataFrame({"samples": [500, 1000, 2000], "chunks": [5, 10, 20], "workers": 1})
    assert advice_for(model_of(cells), Question(1270)).chunks in (12, 13)


def test_intervals_widen_with_the_distance(model):
    advice = [advice_for(model, Question(samples, 16, 4)) for samples in (2000, 8000, 200_000)]
    widths = [one.seconds_high / one.seconds for one in advice]
    assert 1 < widths[0] < 1.1 < widths[1] < 1.3 < widths[2]


def test_nodes_are_filled_as_the_measured_ones_were():
    runs = completed(simulated_runs(grid(workers=[2, 4, 8, 16])))
    runs = runs.assign(nodes=-(-runs["workers"] // 4))
    runs["seconds"] += 5 * np.log2(runs["nodes"])
    advice = advice_for(ScalingModel(runs), Question(2000, 48, 12))
    assert advice.seconds == pytest.approx(true_seconds(2000, 48, 12) + 5 * np.log2(3), rel=0.05)
    assert advice.pbs[0].startswith("#PBS -l select=3:ncpus=4:mem=")


def test_settings_that_moved_together_say_nothing_of_each_other():
    workers = np.array([1, 2, 4, 8])
    weak = pd.DataFrame({"samples": 100 * workers, "chunks": 2 * workers, "workers": workers})
    model = model_of(weak)
    advice = advice_for(model, Question(600))
    assert (advice.chunks, advice.workers, advice.efficiency) == (12, 6, None)
    assert advice_for(model, Question(600, workers=2)).seconds is None


def test_the_cells_to_run_next_are_few_and_answer_the_question():
    rng = np.random.default_rng(0)
    for _ in range(80):
        sizes = rng.choice([100, 400], 2), rng.choice([1, 4, 16], 2), rng.choice([1, 2, 8], 2)
        measured = pd.DataFrame(dict(zip(grid().columns, sizes, strict=True)))
        wanted = dict(
            zip(measured, rng.integers([100, 1, 1], [9000, 60, 50]).tolist(), strict=True)
        )
        added, target = cells_to_run(measured, wanted), pd.DataFrame([wanted])
        assert bool(added) != covers(measured, target)[0]
        assert len(added) <= 6
        assert all(1 <= cell["chunks"] <= cell["samples"] for cell in added)
        assert covers(pd.concat([measured, pd.DataFrame(added)]), target)[0]


@pytest.mark.parametrize("seed", range(4))
def test_beyond_the_runs_more_samples_never_get_fewer_workers_or_less_time(seed):
    rng = np.random.default_rng(seed)
    cells = grid(samples=[500, 2000], chunks=[2, 8], workers=[1, 2, 4][: 2 + seed % 2])
    law = {"work": rng.uniform(2e-4, 1e-3), "serial": 2e-4, "per_chunk": 0.02}
    model = ScalingModel(completed(simulated_runs(cells, seed, 6, 0.1, 0.05, **law)))
    sizes = np.geomspace(2100, 200_000, 12).astype(int).tolist()
    found = [one for one in (advice_for(model, Question(n)) for n in sizes) if one.seconds]
    assert len(found) > 5
    for name in ("workers", "seconds"):
        assert np.all(np.diff([getattr(advice, name) for advice in found]) >= 0)
