"""The conclusions of a study, and how sure each is."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from mkscale.study.analysis.advice import Advice, ladder, listed, measured_ties, single_run_margin
from mkscale.study.analysis.columns import (
    NOISY,
    cause_of_poor_accuracy,
    engine_pairs,
    is_disturbed,
    pipeline_in_words,
    r2_text,
    series_in_words,
    setting_in_words,
    varied,
    with_timing,
)
from mkscale.study.analysis.comparison import LEAST_CHANGE, MORE_MEMORY, cheapest, difference
from mkscale.study.analysis.scaling import ScalingModel
from mkscale.study.records import CONFIDENCE

_EQUAL_R2 = 0.01
_STAGE_ORDER = {"fit": 0, "predict": 1, "pca": 2}
_WORK = {"fit": "fit", "predict": "predict", "pca": "take the PCA of"}


@dataclass(frozen=True)
class Bar:
    """One value behind a conclusion, with the ends of its interval if it has one."""

    label: str
    text: str
    value: float
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Conclusion:
    """One finding, as the terminal and the report state it."""

    answer: str  # It holds no timing, so that an unchanged study repeats it word for word.
    evidence: str
    sureness: str
    bars: list[Bar]


def conclusions(
    summary: pd.DataFrame, models: list[ScalingModel]
) -> dict[str, Iterator[Conclusion]]:
    """Return each topic's conclusions, the weightiest first. Each is worked out on demand."""
    timed = with_timing(summary)
    return {
        "Setting": filter(None, (_best_setting(model, timed) for model in models)),
        "Engines": _engines(timed),
        "Accuracy": _accuracies(timed),
    }


def cautions(cells: pd.DataFrame) -> Iterator[str]:
    """Yield what to know before relying on the timings, from the summary joined to the traces."""
    timed = with_timing(cells)
    for (engine, flag), flagged in timed.groupby(["engine", "flag"]):
        yield f"Flagged: {len(flagged)} of the {engine!s} cells ({flag!s})."
    if noisy := int((timed["variation"] > NOISY).sum()):
        yield (
            f"Noisy: the repeats of {noisy} of the {len(timed)} timed cells vary by more than "
            f"{NOISY:.0%}. The conclusions allow for that; repeat_until or an exclusive node helps."
        )
    if len(fits := timed[(timed["stage"] == "fit") & (timed["regressor"] == "gp")]):
        yield _gaussian_process_caution(fits)


def _best_setting(model: ScalingModel, timed: pd.DataFrame) -> Conclusion | None:
    advice = next(ladder(model))  # for the largest size that was run
    cells = model.cells[model.cells["samples"] == advice.samples]
    if advice.seconds is None or (len(cells) == 1 and advice.was_run):
        return None
    work = f"{_WORK[model.settings['stage']]} {advice.samples:,} samples"
    telling = [name for name in varied(timed, model.settings) if name != "stage"]
    named = series_in_words({name: model.settings[name] for name in telling})
    answer = f"To {work}{f' ({named})' if named else ''}, use {setting_in_words(vars(advice))}."
    best = cheapest(measured_ties(model, cells))
    if not advice.was_run:
        return _forecast_setting(answer, advice, best)
    other = _rival(model, cells, best)
    found = difference(best, other, margin := single_run_margin(model, cells))
    ours, theirs = _seconds(best), f"{setting_in_words(other)} ({_seconds(other)})"
    reason = "" if other["workers"] < best["workers"] else ", so the cheaper is advised"
    evidence = {
        "slower": f"That took {ours}: {found['ratio']:.2f}× as fast as {theirs}.",
        "unknown": f"That took {ours}, against {theirs}.",
    }.get(found["verdict"], f"That took {ours}: a tie with {theirs}{reason}.")
    if ties := [tie for tie in advice.ties if any(tie[name] != other[name] for name in tie)]:
        evidence += f" It {'also ' if found['verdict'] == 'tie' else ''}ties with {listed(ties)}."
    bars = [_time_bar(setting_in_words(cell), cell) for cell in (best, other)]
    sureness = _sureness(found, disturbed=best["disturbed"] or other["disturbed"])
    if margin:
        error = f"the model's margin of error of {model.time.error:.0%}"
        sureness = f"Not sure: each ran once, so this goes by {error}."
    return Conclusion(answer, evidence, sureness, bars)


def _rival(model: ScalingModel, cells: pd.DataFrame, best: pd.Series) -> pd.Series:
    """Return the best cell with the fewest workers, or with the most if `best` has the fewest."""
    others = cells.drop(index=best.name)
    counts = others["workers"]
    count = counts.min() if counts.min() < best["workers"] else counts.max()
    return cheapest(measured_ties(model, others[counts == count]))


def _forecast_setting(answer: str, advice: Advice, best: pd.Series) -> Conclusion:
    assert advice.seconds is not None
    evidence = (
        f"That was not run. The model forecasts {advice.seconds:.3g} s, where the best that was "
        f"run, {setting_in_words(best)}, took {_seconds(best)}."
    )
    label, text = f"{setting_in_words(vars(advice))} (forecast)", f"{advice.seconds:.3g} s"
    forecast = Bar(label, text, advice.seconds, advice.seconds_low, advice.seconds_high)
    bars = [forecast, _time_bar(setting_in_words(best), best)]
    return Conclusion(answer, evidence, f"A forecast: {advice.basis}.", bars)


def _engines(timed: pd.DataFrame) -> Iterator[Conclusion]:
    """Compare each two pipelines, by stage and place, on the largest setting that both ran."""
    largest: dict[tuple[str, ...], pd.DataFrame] = {}
    places = [name for name in ("dataset", "site", "cpu_model") if timed[name].nunique() > 1]
    for pair in sorted(engine_pairs(timed), key=_weightiest_first):
        first, other = pair.iloc[0], pair.iloc[1]
        on = f" on {', '.join(map(str, first[places]))}" if places else ""
        key = (f"In {first['stage']}{on}", *map(pipeline_in_words, (first, other)))
        largest.setdefault(key, pair)
    for (where, *_), pair in largest.items():
        yield _engine_against_engine(pair, where)


def _weightiest_first(pair: pd.DataFrame) -> tuple[int, ...]:
    """Sort by stage, then the engines' own params before swept ones, then the largest first."""
    first, moved = pair.iloc[0], int((~pair["usual_params"]).sum())
    return _STAGE_ORDER[first["stage"]], moved, *-first[["samples", "workers", "chunks"]]


def _engine_against_engine(pair: pd.DataFrame, where: str) -> Conclusion:
    found = difference(pair.iloc[0], pair.iloc[1])
    if found["verdict"] != "tie" and found["ratio"] < 1:  # The faster is named first.
        pair = pair[::-1]
        found = difference(pair.iloc[0], pair.iloc[1])
    one, other = pair.iloc[0], pair.iloc[1]
    name, rival = pipeline_in_words(one), pipeline_in_words(other)
    memory = float(other["peak_memory_bytes"] / one["peak_memory_bytes"])
    speed = {"slower": "is faster than", "tie": "ties in time with"}
    amount = (
        "less" if memory > MORE_MEMORY else "more" if memory < 1 / MORE_MEMORY else "about as much"
    )
    claims = [
        f"{name} {speed.get(found['verdict'], 'was faster, in one run, than')} {rival}",
        f"needs {amount} memory",
    ]
    evidence = (
        f"With {one['samples']:,} samples, {setting_in_words(one)}, {rival} took "
        f"{found['ratio']:.3g}× the time and {memory:.2g}× the memory."
    )
    if pair["r2_volume_fraction"].notna().all():
        claims.append(f"is {_accuracy(one['r2'], other['r2'])} accurate")
        theirs, ours = r2_text(other["r2"]), r2_text(one["r2"])
        evidence += f" {rival} has an R² of {theirs}, and {name} {ours}."
    answer = f"{where}, {', '.join(claims[:-1])} and {claims[-1]}."
    bars = [_time_bar(name, one), _time_bar(rival, other)]
    evidence = f"{evidence} {cause_of_poor_accuracy(pair)}".strip()
    return Conclusion(answer, evidence, _sureness(found, disturbed=is_disturbed(pair).any()), bars)


def _accuracies(timed: pd.DataFrame) -> Iterator[Conclusion]:
    for dataset, cells in timed.dropna(subset="r2").groupby("dataset", sort=False):
        # Rounding lets the first of the cells that fit the same model speak for them all.
        best = cells.iloc[cells["r2"].round(4).argmax()]
        r2, alone, name = best["r2"], best["r2_volume_fraction"], pipeline_in_words(best)
        how = {"more": "better than", "less": "worse than"}.get(_accuracy(r2, alone), "much like")
        yield Conclusion(
            f"The best model of {dataset} predicts {how} the volume fraction alone.",
            f"Trained on {best['samples']:,} samples, {name} has a held-out R² of {r2_text(r2)}, "
            f"against {r2_text(alone)}. {cause_of_poor_accuracy(best.to_frame().T)}".strip(),
            "Both are scored on the same held-out samples. Another split would give other values, "
            f"so R² within {_EQUAL_R2} counts as equal.",
            [
                Bar(label, f"R² {r2_text(value)}", max(0, value))
                for label, value in ((name, r2), ("volume fraction alone", alone))
            ],
        )


def _accuracy(r2: float, other: float) -> str:
    """Return "more", "less" or "about as", for how accurate the first is."""
    if pd.isna(r2) != pd.isna(other):  # Predictions that are not finite have no R².
        return "less" if pd.isna(r2) else "more"
    return "more" if r2 > other + _EQUAL_R2 else "less" if r2 < other - _EQUAL_R2 else "about as"


def _sureness(found: pd.Series, *, disturbed: object) -> str:
    if found["verdict"] == "unknown":
        return "Not sure: each ran once, so the noise is unknown. Give their sweep more repeats."
    interval = (
        f"the {CONFIDENCE:.0%} interval of the ratio of their times is "
        f"{found['low']:.3g} to {found['high']:.3g}"
    )
    if disturbed:
        return f"Not sure: {interval}, but other work disturbed the timing."
    if found["verdict"] != "tie":
        return f"Sure: {interval}."
    if found["low"] <= 1 <= found["high"]:
        return f"A tie: {interval}, which holds 1."
    return f"A tie: {interval}, but a change under {LEAST_CHANGE:.0%} does not count."


def _seconds(cell: pd.Series) -> str:
    return f"{cell['median_seconds']:.3g} s"


def _time_bar(label: str, cell: pd.Series) -> Bar:
    ends = cell[["seconds_low", "seconds_high"]].dropna().tolist()
    return Bar(label, _seconds(cell), cell["median_seconds"], *ends)


def _gaussian_process_caution(fits: pd.DataFrame) -> str:
    # A trace ends with its last task, so no diagnosis can name this cause.
    said = "The client fits the Gaussian process after the last task, so no worker speeds it up."
    largest = fits[fits["samples"] == fits["samples"].max()]
    rest = (largest["median_seconds"] - largest["makespan"]).dropna()
    if rest.empty or rest.median() <= 0:
        return said
    return (
        f"{said} About {rest.median():.2g} s of a fit of {largest['samples'].max():,} samples "
        "lie outside its trace."
    )
