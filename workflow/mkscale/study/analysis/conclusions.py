"""The conclusions of a study, and how sure each is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mkscale.study.analysis.advice import Advice, ladder, measured_ties, single_run_margin
from mkscale.study.analysis.columns import (
    NOISY,
    STAGES,
    USUAL_MODEL,
    cause_of_poor_accuracy,
    counted,
    engine_pairs,
    is_disturbed,
    params_in,
    params_in_words,
    pipeline_in_words,
    r2_text,
    series_in_words,
    setting_in_words,
    settings_in,
    varied,
    with_timing,
)
from mkscale.study.analysis.comparison import (
    LEAST_CHANGE,
    MORE_MEMORY,
    cheapest,
    difference,
    tied_with_fastest,
)
from mkscale.study.analysis.scaling import ScalingModel
from mkscale.study.cells import COMMAND
from mkscale.study.records import CONFIDENCE

_EQUAL_R2 = 0.01
_MOST_BARS = 5
_VERBS = {"pca": "take the PCA of", COMMAND: "run"}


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
        "Params": _params(timed),
        "Engines": _engines(timed),
        "Accuracy": _accuracies(timed),
    }


def cautions(cells: pd.DataFrame) -> Iterator[str]:
    """Yield what to know before relying on the timings, from the summary joined to the traces."""
    timed = with_timing(cells)
    for (engine, flag), flagged in timed.groupby(["engine", "flag"]):
        yield f"Flagged: {len(flagged)} of the {engine!s} trials ({flag!s})."
    if noisy := int((timed["variation"] > NOISY).sum()):
        yield (
            f"Noisy: the repeats of {noisy} of the {len(timed)} timed trials vary by more than "
            f"{NOISY:.0%}. The conclusions allow for that; repeat_until or an exclusive node helps."
        )
    if len(fits := timed[(timed["stage"] == "fit") & (timed["regressor"] == "gp")]):
        yield _gaussian_process_caution(fits)


def _best_setting(model: ScalingModel, timed: pd.DataFrame) -> Conclusion | None:
    advice = next(ladder(model))  # for the largest size that was run
    cells = model.cells[model.cells["samples"] == advice.samples]
    if advice.seconds is None or (len(cells) == 1 and advice.was_run):
        return None
    stage = model.settings["stage"]
    work = f"{_VERBS.get(stage, stage)} {advice.samples:,} samples"
    if model.cells["samples"].max() == 1:  # of a command that takes none
        work = "run the command"
    telling = [name for name in varied(timed, model.settings) if name != "stage"]
    named = series_in_words({name: model.settings[name] for name in telling})
    answer = f"To {work}{f' ({named})' if named else ''}, use {setting_in_words(vars(advice))}."
    best = cheapest(measured_ties(model, cells))
    if not advice.was_run:
        return _forecast_setting(answer, advice, best)
    margin, fastest = single_run_margin(model, cells), cells.iloc[cells["median_seconds"].argmin()]
    other, shown = _rival(model, cells, best), [best]
    found, evidence = difference(best, other, margin), [f"That took {_seconds(best)}."]
    if found["verdict"] == "slower":
        evidence.append(f"It is {found['ratio']:.2f}× as fast as {setting_in_words(other)}.")
        shown.append(other)
    elif fastest.name == best.name:
        tie = "" if found["verdict"] == "unknown" else ", which is a tie"
        evidence.append(f"It took {_seconds(other)} with {setting_in_words(other)}{tie}.")
        shown.append(other)
    else:
        other, found = fastest, difference(best, fastest, margin)
    if fastest.name != best.name:
        evidence.append(
            f"The fastest, {setting_in_words(fastest)}, took {_seconds(fastest)}. That is a tie, "
            "so the one that needs less of the machine is advised."
        )
        shown.append(fastest)
    sureness = _sureness(
        found, setting_in_words(other), disturbed=best["disturbed"] or other["disturbed"]
    )
    if margin:
        error = f"the forecast's margin of error of {model.time.error:.0%}"
        sureness = f"Not sure: each ran once, so this goes by {error}."
    bars = _time_bars({setting_in_words(cell): cell for cell in shown}, margin)
    return Conclusion(answer, " ".join(evidence), sureness, bars)


def _rival(model: ScalingModel, cells: pd.DataFrame, best: pd.Series) -> pd.Series:
    """Return the best cell with the fewest workers, or with the most if `best` has the fewest."""
    others = cells.drop(index=best.name)
    counts = others["workers"]
    count = counts.min() if counts.min() < best["workers"] else counts.max()
    return cheapest(measured_ties(model, others[counts == count]))


def _forecast_setting(answer: str, advice: Advice, best: pd.Series) -> Conclusion:
    assert advice.seconds is not None
    evidence = (
        f"That was not run. The forecast is {advice.seconds:.3g} s, where the best that was "
        f"run, {setting_in_words(best)}, took {_seconds(best)}."
    )
    label, text = f"{setting_in_words(vars(advice))} (forecast)", f"{advice.seconds:.3g} s"
    forecast = Bar(label, text, advice.seconds, advice.seconds_low, advice.seconds_high)
    bars = [forecast, Bar(setting_in_words(best), _seconds(best), best["median_seconds"])]
    return Conclusion(answer, evidence, f"A forecast: {advice.basis}.", bars)


def _params(timed: pd.DataFrame) -> Iterator[Conclusion]:
    """Say which values of each engine's swept params to prefer, on the largest work."""
    swept, said = params_in(timed), set()
    telling = [*varied(timed, ["dataset", "stage"]), "engine"]
    groups = [cells for cells in _differing_in_params(timed) if len(cells) > 1]
    for cells in sorted(groups, key=lambda cells: _largest_first(cells.iloc[0])):
        first, names = cells.iloc[0], varied(cells, swept)
        work = series_in_words(first[telling].dropna().to_dict())
        if names and (work, *names) not in said:
            said.add((work, *names))
            yield _best_params(cells, names, work)


def _differing_in_params(timed: pd.DataFrame) -> list[pd.DataFrame]:
    others = settings_in(timed, *USUAL_MODEL, *params_in(timed))
    return [cells for _, cells in timed.groupby(others, dropna=False)]


def _preferred(cells: pd.DataFrame) -> pd.Series:
    """Return the fastest of the cells that are as accurate as any. Accuracy decides a tie."""
    if cells["r2"].isna().all():
        return cells.iloc[cells["median_seconds"].argmin()]
    tied = tied_with_fastest(cells[cells["r2"] >= cells["r2"].max() - _EQUAL_R2])
    return tied.iloc[tied["r2"].argmax()]


def _best_params(cells: pd.DataFrame, names: list[str], work: str) -> Conclusion:
    def named(cell: pd.Series) -> str:
        return params_in_words(cell, names) or "the default"

    def label(cell: pd.Series) -> str:
        return named(cell) + (f" (R² {r2_text(cell['r2'])})" if is_scored else "")

    best, is_scored = _preferred(cells), cells["r2"].notna().any()
    rest = cells.drop(index=best.name).sort_values(
        ["r2", "median_seconds"], ascending=[False, True]
    )
    others = [cell for _, cell in rest[: _MOST_BARS - 1].iterrows()]
    found, rival = difference(best, others[0]), others[0]
    ratio, as_accurate = found["ratio"], _accuracy(best["r2"], rival["r2"])
    speed = f"is {ratio:.3g}× as fast" if ratio > 1 else f"takes {1 / ratio:.3g}× as long"
    speed = "ties in time" if found["verdict"] == "tie" else speed
    against = f"Against {named(rival)}, with {_work_in_words(best)}, it"
    answer, evidence = f"{named(best)} is the fastest", f"{against} {speed}."
    if is_scored:
        answer = f"prefer {named(best)}"
        evidence = (
            f"{against} is {as_accurate} accurate, and {speed}. Of values whose R² is within "
            f"{_EQUAL_R2} of the highest, the fastest is preferred."
        )
    elif found["verdict"] != "slower":
        answer = f"{' and '.join(sorted([named(best), named(rival)]))} cannot be told apart in time"
    bars = _time_bars({label(cell): cell for cell in (best, *others)})
    disturbed = is_disturbed(cells.loc[[best.name, rival.name]]).any()
    return Conclusion(
        f"For {work}, {answer}.",
        evidence,
        _sureness(found, named(rival), disturbed=disturbed),
        bars,
    )


def _engines(timed: pd.DataFrame) -> Iterator[Conclusion]:
    """Compare each two pipelines, by stage and place, on the largest setting that both ran."""
    largest: dict[tuple[str, ...], pd.DataFrame] = {}
    places = [name for name in ("dataset", "site", "cpu_model") if timed[name].nunique() > 1]
    for pair in sorted(engine_pairs(timed), key=_weightiest_first):
        first, other = pair.iloc[0], pair.iloc[1]
        place = ", ".join(map(str, first[places].dropna()))
        stage = "Of the commands" if first["stage"] == COMMAND else f"In {first['stage']}"
        key = (f"{stage} on {place}" if place else stage, *map(pipeline_in_words, (first, other)))
        largest.setdefault(key, pair)
    for (where, *_), pair in largest.items():
        yield _engine_against_engine(pair, where)


def _weightiest_first(pair: pd.DataFrame) -> tuple[int, ...]:
    """Sort by stage, then the engines' own params before swept ones, then the largest first."""
    stage, *sizes = _largest_first(pair.iloc[0])
    return stage, int((~pair["usual_params"]).sum()), *sizes


def _largest_first(cell: pd.Series) -> tuple[int, ...]:
    return STAGES.index(cell["stage"]), *-cell[["samples", "workers", "chunks"]]


def _engine_against_engine(pair: pd.DataFrame, where: str) -> Conclusion:
    found = difference(pair.iloc[0], pair.iloc[1])
    if found["verdict"] != "tie" and found["ratio"] < 1:  # The faster is named first.
        pair = pair[::-1]
        found = difference(pair.iloc[0], pair.iloc[1])
    one, other = pair.iloc[0], pair.iloc[1]
    # Where both have their engine's own values, those are no news.
    name, rival = (
        pair["engine"] if pair["usual_params"].all() else map(pipeline_in_words, (one, other))
    )
    speed = {"slower": "is faster than", "tie": "ties in time with"}
    claims = [f"{name} {speed.get(found['verdict'], 'was faster, in one run, than')} {rival}"]
    ratios = [f"{found['ratio']:.3g}× the time"]
    if pair["peak_memory_bytes"].notna().all():
        memory = float(other["peak_memory_bytes"] / one["peak_memory_bytes"])
        amount = "less" if memory > MORE_MEMORY else "about as much"
        claims.append(f"needs {'more' if memory < 1 / MORE_MEMORY else amount} memory")
        ratios.append(f"{memory:.2g}× the memory")
    evidence = f"With {_work_in_words(one)}, {rival} took {' and '.join(ratios)}."
    if pair["r2_volume_fraction"].notna().all():
        claims.append(f"is {_accuracy(one['r2'], other['r2'])} accurate")
        theirs, ours = r2_text(other["r2"]), r2_text(one["r2"])
        evidence += f" {rival} has an R² of {theirs}, and {name} {ours}."
    answer = f"{where}, {' and '.join(filter(None, [', '.join(claims[:-1]), claims[-1]]))}."
    bars = _time_bars({name: one, rival: other})
    evidence = f"{evidence} {cause_of_poor_accuracy(pair)}".strip()
    sureness = _sureness(found, rival, disturbed=is_disturbed(pair).any())
    return Conclusion(answer, evidence, sureness, bars)


def _accuracies(timed: pd.DataFrame) -> Iterator[Conclusion]:
    for dataset, cells in timed.dropna(subset="r2").groupby("dataset", sort=False):
        # Rounding lets the first of the cells that fit the same model speak for them all.
        top = cells["r2"].round(4).idxmax()
        best = _preferred(next(one for one in _differing_in_params(cells) if top in one.index))
        r2, alone, name = best["r2"], best["r2_volume_fraction"], pipeline_in_words(best)
        how = {"more": "better than", "less": "worse than"}.get(_accuracy(r2, alone), "much like")
        which = "best" if best.name == top else "preferred"
        yield Conclusion(
            f"The {which} model of {dataset} predicts {how} the volume fraction alone.",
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


def _sureness(found: pd.Series, other: str, *, disturbed: object) -> str:
    if found["verdict"] == "unknown":
        return "Not sure: each ran once, so the noise is unknown. Give their sweep more repeats."
    ends = f"{found['low']:.3g} to {found['high']:.3g}"
    interval = f"with {CONFIDENCE:.0%} confidence, {other} takes {ends} times as long"
    if disturbed:
        return (
            f"Not sure, since other work disturbed the timing: {other} took {ends} times as long."
        )
    if found["verdict"] != "tie":
        return f"Sure: {interval}."
    if found["low"] <= 1 <= found["high"]:
        return f"A tie, since the times are too noisy to tell: {interval}. More repeats may help."
    return f"A tie, since a change under {LEAST_CHANGE:.0%} does not count: {interval}."


def _work_in_words(cell: pd.Series) -> str:
    return f"{counted(cell['samples'], 'samples')}, {setting_in_words(cell)}"


def _seconds(cell: pd.Series) -> str:
    return f"{cell['median_seconds']:.3g} s"


def _time_bars(cells: dict[str, pd.Series], margin: float | None = None) -> list[Bar]:
    """Return a bar for each label. Its whisker overlaps the first bar's exactly if the two tie."""
    first, *others = cells.values()
    found = [difference(first, other, margin) for other in others]
    # These are the ratios up to which each pair ties. The two whiskers share that span.
    spans = [f["ratio"] / f["low"] if f["ratio"] > 1 else f["high"] / f["ratio"] for f in found]
    spans = np.maximum(spans, 1 + LEAST_CHANGE).tolist()
    of_first = math.sqrt(np.fmin.reduce(spans))
    factors, bars = [of_first, *(span / of_first for span in spans)], []
    for (label, cell), factor in zip(cells.items(), factors, strict=True):
        time = cell["median_seconds"]
        ends = [] if math.isnan(factor) else [time / factor, time * factor]
        bars.append(Bar(label, _seconds(cell), time, *ends))
    return bars


def _gaussian_process_caution(fits: pd.DataFrame) -> str:
    # A trace ends with its last task, so no diagnosis can name this cause.
    said = "The Gaussian process is fitted after the last task, so no worker speeds it up."
    largest = fits[fits["samples"] == fits["samples"].max()]
    rest = (largest["median_seconds"] - largest["makespan"]).dropna()
    if rest.empty or rest.median() <= 0:
        return said
    return (
        f"{said} About {rest.median():.2g} s of a fit of {largest['samples'].max():,} samples "
        "lie outside its trace."
    )
