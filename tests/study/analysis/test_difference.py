"""One rule decides whether two settings differ, and every conclusion follows it."""

import numpy as np
import pandas as pd
import pytest

from commands import run
from in_process import Study
from mkscale.csv_files import read_table
from mkscale.study.analysis.advice import Question, advice_for
from mkscale.study.analysis.comparison import compared, difference, differences, timings_of
from mkscale.study.analysis.conclusions import conclusions
from mkscale.study.analysis.scaling import ScalingModel, models_of
from simulated import completed, grid, simulated_runs
from studies import site_of, small_study
from tables import build_tables, made_up_record

TIGHT = np.linspace(0.99, 1.01, 6)


def runs_of(seconds, **sizes):
    usual = {"samples": 60, "chunks": 2, "workers": 1}
    return completed(pd.DataFrame({**usual, **sizes, "seconds": seconds}))


def judged(first, second):
    return difference(
        *(timings_of(runs_of(one).groupby("workers")).iloc[0] for one in (first, second))
    )


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [
        (TIGHT, 1.2 * TIGHT, "slower"),
        (TIGHT, TIGHT / 1.2, "faster"),
        (TIGHT, 1.08 * TIGHT, "tie"),
        ([1, 1, 1, 1, 1, 1, 1, 2.1], [2] * 8, "tie"),
        ([*TIGHT, *TIGHT, 9], 1.2 * TIGHT, "slower"),
        ([1], [5], "unknown"),
    ],
)
def test_overlap_and_small_changes_are_ties_but_one_hiccup_hides_nothing(first, second, verdict):
    assert judged(first, second)["verdict"] == verdict


@pytest.mark.parametrize("repeats", [2, 6, 12])
def test_the_interval_of_a_ratio_holds_the_true_one_despite_each_jobs_luck(repeats):
    rng = np.random.default_rng(repeats)
    seconds = rng.lognormal(0, 0.1, (200, 2, repeats)) * rng.lognormal(0, 0.05, (200, 2, 1))
    jobs = np.arange(200).repeat(repeats)
    sides = (runs_of(side.ravel(), job=jobs) for side in (seconds[:, 0], 1.5 * seconds[:, 1]))
    found = differences(*(timings_of(runs.groupby("job")) for runs in sides))
    assert 0.92 <= ((found["low"] <= 1.5) & (found["high"] >= 1.5)).mean() < 1


def concluded(times, sweep, **repeat):
    study = Study(small_study(sweep))
    for job, seconds in zip(study.cells.values(), times, strict=True):
        made_up_record(job, seconds, **{name: values.pop(0) for name, values in repeat.items()})
    build_tables(study)
    models = models_of(read_table(study.layout.runs))
    found = conclusions(read_table(study.layout.summary), models)
    return {topic: list(own) for topic, own in found.items()}


def test_the_conclusion_the_advice_and_the_comparison_never_disagree(folder):
    rng, seen = np.random.default_rng(0), set()
    for _ in range(12):
        one, two = rng.lognormal(0, rng.uniform(0.01, 0.15), (2, rng.integers(2, 13)))
        two /= rng.uniform(1, 1.6)
        helps = judged(one, two)["verdict"] == "faster"
        seen.add(helps)
        assert compared(runs_of(one), runs_of(two), 0.1)["findings"].item() == ["faster"] * helps
        model = ScalingModel(pd.concat([runs_of(one), runs_of(two, workers=2)]))
        advice = advice_for(model, Question(60))
        assert (advice.workers, bool(advice.ties)) == (1 + helps, not helps)
        (setting,) = concluded([one, two], {"workers": [1, 2]})["Setting"]
        assert ("use 2 workers" in setting.answer) == setting.sureness.startswith("Sure") == helps
        assert ("a tie" in setting.evidence) != helps
        advised, other = setting.bars
        assert (advised.high < other.low or other.high < advised.low) == helps
    assert seen == {True, False}


def test_a_tie_of_equal_cores_goes_to_clearly_less_memory(folder):
    for peaks, chunks in (([3e9, 1e9], 8), ([1.1e9, 1e9], 2)):
        found = concluded([TIGHT, 0.97 * TIGHT], {"chunks": [2, 8]}, peak_memory_bytes=peaks)
        assert f"60 samples, use 1 worker and {chunks} chunks" in found["Setting"][0].answer


def test_engines_are_compared_only_on_equal_settings(folder):
    sweep = {"engine": ["spectral", "pymks"], "samples": [30, 60]}
    sweep["exclude"] = {"engine": "pymks", "samples": 60}
    measures = {"peak_memory_bytes": [1e9, 2e9, 4e9], "r2": [0.8, 0.99, -7]}
    (found,) = concluded([TIGHT, 2 * TIGHT, 20 * TIGHT], sweep, **measures)["Engines"]
    for claim in ("spectral is faster than pymks", "less memory", "more accurate"):
        assert claim in found.answer
    for fact in ("30 samples, 1 worker and 2 chunks", "20× the time and 4×", "keeps the 2021"):
        assert fact in found.evidence
    assert "pymks has an R² of -7.000, and spectral 0.800" in found.evidence
    sweep["exclude"] = [sweep["exclude"], {"engine": "spectral", "samples": 30}]
    assert concluded([TIGHT, TIGHT], sweep)["Engines"] == []


def sparse_model(job_noise, per_chunk):
    """Four workers never had four chunks, which would be their best."""
    cells = grid(samples=[500, 2000], chunks=[1, 2, 16], workers=[1, 2, 4])
    return ScalingModel(completed(simulated_runs(cells, job_noise=job_noise, per_chunk=per_chunk)))


def test_a_setting_that_was_not_run_is_advised_only_for_a_gain_beyond_the_error():
    sure = advice_for(sparse_model(0, per_chunk=1), Question(2000))
    assert (sure.workers, sure.chunks, sure.was_run) == (4, 4, False)
    assert "beyond its margin of error" in sure.basis
    unsure = advice_for(sparse_model(0.15, per_chunk=0.5), Question(2000))
    assert (unsure.workers, unsure.chunks, unsure.was_run) == (4, 16, True)
    assert "Advice for 4 workers and 4 chunks is withheld" in unsure.notes[0]
    assert unsure.run_next == [{"samples": 2000, "chunks": 4, "workers": 4}]


def test_a_hiccup_in_the_fastest_cell_does_not_advise_one_that_another_beats(folder):
    times = [TIGHT, [0.4, 0.42, 0.44, 0.46, 0.48, 1.05], TIGHT / 2]
    (found,) = concluded(times, {"workers": [1, 2, 4], "chunks": 4})["Setting"]
    assert "use 2 workers" in found.answer


def test_single_runs_are_never_called_sure(folder):
    (found,) = concluded([[2], [1]], {"workers": [1, 2]})["Setting"]
    assert "use 2 workers" in found.answer
    assert found.sureness.startswith("Not sure: each ran once")


def test_advice_keeps_the_nodes_of_the_best_cell():
    runs = [runs_of(10 / nodes * TIGHT, workers=4, chunks=4, nodes=nodes) for nodes in (1, 2)]
    model = ScalingModel(pd.concat(runs))
    advice = advice_for(model, Question(60))
    assert (advice.nodes, advice.was_run, advice.slurm[0]) == (2, True, "#SBATCH --nodes=2")
    assert advice_for(model, Question(60, cores_per_node=4)).nodes == 1


def test_each_site_has_its_own_conclusion_on_the_engines(folder):
    config = small_study({"engine": ["spectral", "pymks"]})
    for site, factors in ((site_of("slurm"), [1, 3]), (None, [3, 1])):
        study = Study(config, site=site)
        for job, factor in zip(study.cells.values(), factors, strict=True):
            made_up_record(job, factor * TIGHT)
    build_tables(study)
    found = conclusions(read_table(study.layout.summary), [])["Engines"]
    assert [one.answer.partition(" is faster")[0] for one in found] == [
        "In fit on local, pymks",
        "In fit on slurm, spectral",
    ]


def test_advice_is_withheld_where_the_runs_show_no_growth():
    model = ScalingModel(pd.concat([runs_of(0.032 * TIGHT, samples=size) for size in (100, 200)]))
    assert advice_for(model, Question(300)).seconds == pytest.approx(0.032, rel=0.1)
    far = advice_for(model, Question(10**6))
    assert (far.seconds, far.slurm, "withheld" in far.notes[0]) == (None, None, True)
    assert [cell["samples"] for cell in far.run_next] == [800, 3200]


def test_what_rests_on_a_disturbed_cell_says_so(folder):
    found = concluded([2 * TIGHT, TIGHT], {"workers": [1, 2]}, foreign_load=[0.5, 0])
    assert found["Setting"][0].sureness.startswith("Not sure")
    assert "disturbed 1 of these 2 settings" in run("advise", "results/runs.csv", "--samples", "60")
