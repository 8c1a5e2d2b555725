"""Advice for a number of samples: the setting to use, its forecast, and what to ask a queue for."""

import json
import math
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mkscale.csv_files import PARAM
from mkscale.errors import InputError
from mkscale.study.analysis.columns import (
    SIZES,
    USUAL_WORK,
    counted,
    default_of,
    params_in,
    series_in_words,
    series_settings,
    setting_in_words,
    with_timing,
)
from mkscale.study.analysis.comparison import cheapest, differences, tied_with_fastest
from mkscale.study.analysis.scaling import (
    CONFIDENCE,
    ScalingModel,
    cells_to_run,
    covers,
    extrapolation,
)
from mkscale.study.cells import COMMAND, Cell
from mkscale.units import clock_time, size_in_bytes

_PLACED = [*SIZES, "nodes"]
_LEAST_MENTIONED = 0.02  # of a gain that is not advised, and of a term's share of the time
_MOST_LISTED = 3
_POOR = 0.2  # a cross-validated error that deserves a warning
_WIDEST_INTERVAL = 10  # as a factor on each side, for a forecast that is worth giving
_WIDE_INTERVAL = 2  # likewise, from which a larger run is worth its time
_FURTHEST_TRIAL = 4  # times the nearest measured size
_TOP_OF_LADDER = 1000  # times the largest measured size
_ANCHORS = (1, 10, 100, _TOP_OF_LADDER)  # likewise
_FORECAST = "a forecast; not run at this size"
# One run in twenty passes its interval's upper end, and a job that passes its request is lost.
_REQUEST_MARGIN = 1.25
_START_MINUTES = 5


@dataclass(frozen=True)
class Question:
    """The size to advise on, with any settings that are fixed and any limits."""

    samples: int
    chunks: int | None = None
    workers: int | None = None
    deadline: float | None = None
    max_cores: int | None = None
    max_memory: int | None = None
    cores_per_node: int | None = None


@dataclass
class Advice:
    """The answer, as `--json` prints it. Without `seconds` there is none, and `notes` say why."""

    samples: int
    chunks: int | None = None
    workers: int | None = None
    threads: int | None = None
    nodes: int | None = None
    seconds: float | None = None
    seconds_low: float | None = None
    seconds_high: float | None = None
    peak_memory_bytes: int | None = None
    peak_memory_bytes_low: int | None = None
    peak_memory_bytes_high: int | None = None
    core_hours: float | None = None
    efficiency: float | None = None
    baseline_workers: int | None = None
    extrapolation: dict[str, float] | None = None
    terms: dict[str, float] | None = None
    time_error: float | None = None
    memory_error: float | None = None
    slurm: list[str] | None = None
    pbs: list[str] | None = None
    was_run: bool | None = None  # at this very size
    basis: str | None = None
    ties: list[dict[Any, int]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    run_next: list[dict[Any, int]] = field(default_factory=list)


class _NoAdvice(Exception):
    """An exception for when no advice can be given. It holds notes, and cells to run next."""


def advice_for(model: ScalingModel, question: Question) -> Advice:
    """Choose a setting among those that the runs cover and the limits allow, and forecast it."""
    _check(model, question)
    asked = question.samples, question.chunks, question.workers
    advice = Advice(*asked, settings=model.settings)
    try:
        cell = _steadied(model, question, _choose(model, question, advice), advice)
        _forecast(model, cell, advice)
    except _NoAdvice as refusal:
        notes, run_next = refusal.args
        return Advice(*asked, settings=model.settings, notes=notes, run_next=run_next)
    _request(model, question, cell, advice)
    _note_untried(model, question, advice)
    advice.notes += _warnings(model, advice)
    return advice


def ladder(model: ScalingModel) -> Iterator[Advice]:
    """Yield advice for the largest measured size and round ones above, until a size has none."""
    largest = int(model.cells["samples"].max())
    sizes = [digit * 10**power for power in range(12) for digit in (1, 2, 5)]
    for samples in [largest, *(n for n in sizes if largest < n <= _TOP_OF_LADDER * largest)]:
        yield (advice := advice_for(model, Question(samples)))
        if advice.seconds is None or largest == 1:  # as for a command that takes no samples
            return


def _check(model: ScalingModel, question: Question) -> None:
    if question.chunks and not model.has_chunks:
        raise InputError("A command has no chunks. Drop `chunks`.")
    if question.chunks and question.chunks > question.samples:
        raise InputError(f"{question.samples} samples cannot fill {question.chunks} `chunks`.")
    cores = (question.workers or 1) * model.threads
    if question.max_cores and question.max_cores < cores:
        raise InputError(f"`max_cores` is {question.max_cores}, but this needs {cores} cores.")
    if question.cores_per_node and question.cores_per_node < model.threads:
        raise InputError(f"`cores_per_node` is too few for a worker of {model.threads} threads.")
    if question.max_memory and model.memory is None:
        raise InputError("`max_memory` needs peak_memory_bytes, which these runs lack. Drop it.")


def _allowed(model: ScalingModel, question: Question, options: pd.DataFrame) -> pd.DataFrame:
    """Return the options to choose from, with their forecasts in the columns of a summary."""
    cells = model.cells
    if not (is_covered := covers(cells, options)).any():
        wanted = {name: int(options[name].iloc[0]) for name in SIZES}
        raise _NoAdvice([_why_uncovered(cells, wanted)], cells_to_run(cells, wanted))
    # Avoid those that did not finish even a smaller size, or whose nodes round past the limit.
    failed = model.too_large[model.too_large["samples"] <= question.samples]
    is_safe = is_covered & ~_is_among(options, failed, ["chunks", "workers"])
    if question.max_cores:
        is_safe &= _cores_per_node(options) * options["nodes"] <= question.max_cores
    options = options[is_safe if is_safe.any() else is_covered]
    options = _within_limits(model, question, options)
    time, memory = model.time(options), model.memory(options) if model.memory else None
    return options.assign(
        # A deadline asks for the fewest core-seconds, which then stand for the time.
        median_seconds=time["middle"] * (options["workers"] if question.deadline else 1),
        peak_memory_bytes=np.nan if memory is None else memory["middle"],
    )


def _candidates(model: ScalingModel, question: Question) -> pd.DataFrame:
    """List settings in the measured range. Only the chunks may grow with the work."""
    cells, samples = model.cells, question.samples
    run_samples, run_chunks, run_workers = cells[SIZES].to_numpy().T
    allowed = question.max_cores // model.threads if question.max_cores else math.inf
    workers = [question.workers] if question.workers else _counts(run_workers, allowed)
    growth = max(1, samples / run_samples.max(), workers[-1] / run_workers.max())
    of_equal_size = np.floor(samples * run_chunks / run_samples + 0.5).clip(1, samples)
    sizes = []
    for count in workers:
        full_waves = count * model.threads * np.arange(1, 17)
        chunks = _counts(run_chunks.clip(min=1), samples, growth, [*full_waves, *of_equal_size])
        if question.chunks or not model.has_chunks:
            chunks = [question.chunks or 0]
        sizes += [(samples, n, count) for n in chunks]
    options = model.placed(pd.DataFrame(np.array(sizes), columns=SIZES), question.cores_per_node)
    if question.cores_per_node or cells["nodes"].max() == 1:
        return options
    as_run = options.drop(columns="nodes").merge(cells[["workers", "nodes"]].drop_duplicates())
    return pd.concat([options, as_run]).drop_duplicates(ignore_index=True)


def _counts(measured: np.ndarray, most: float, growth: float = 1, more: Any = ()) -> list[int]:
    """Return the measured counts, `more`, and many between, up to `growth` times the largest."""
    high = int(min(most, measured.max() * growth))
    low = min(measured.min(), high)
    counts = np.concatenate([np.geomspace(low, high, 200).round(), measured, more])
    return np.unique(counts[(low <= counts) & (counts <= high)]).astype(int).tolist()


def _why_uncovered(cells: pd.DataFrame, wanted: dict[str, int]) -> str:
    for name in SIZES:
        if cells[name].nunique() == 1 and wanted[name] != cells[name].iloc[0]:
            return (
                f"These runs all had {name} {cells[name].iloc[0]}, so they say nothing of "
                f"{name} {wanted[name]}."
            )
    return "The runs never varied samples, chunks and workers apart in the way that this needs."


def _within_limits(model: ScalingModel, question: Question, options: pd.DataFrame) -> pd.DataFrame:
    """Keep the options whose intervals end within the limits on memory and time."""
    if question.max_memory and model.memory:
        needed = model.memory(options)["high"]
        if (options := options[needed <= question.max_memory]).empty:
            notes = [
                f"No setting is sure to fit in {question.max_memory / 1e9:.3g} GB. The smallest "
                f"may need {needed.min() / 1e9:.3g} GB."
            ]
            if model.settings.get("engine") == "spectral":
                notes.append("With a memory_limit, spectral keeps features on disk instead.")
            raise _NoAdvice(notes, [])
    if not question.deadline:
        return options
    longest = model.time(options)["high"]
    if longest.min() > question.deadline:
        surest = setting_in_words(options.iloc[longest.argmin()])
        note = (
            f"No setting is sure to finish in {question.deadline:.4g} s. The surest "
            f"({surest}) may take {longest.min():.4g} s."
        )
        raise _NoAdvice([note], [])
    return options[longest <= question.deadline]


def _choose(model: ScalingModel, question: Question, advice: Advice) -> pd.DataFrame:
    """Return one option, and say in the advice what it rests on.

    The best measured cell stands, unless the model expects a gain beyond its own error.
    """
    options = _allowed(model, question, _candidates(model, question))
    tied = _best_measured(model, question)
    carried = options[:0] if tied.empty or question.deadline else _like(cheapest(tied), options)
    if carried.empty:
        chosen = _cheapest_tie(model, options)
    else:
        # A forecast does not overrule what was measured at this very size.
        untried = options[~_is_among(options, model.cells, _PLACED)]
        chosen = _unless_beaten(model, _cheapest_tie(model, carried), untried, advice)
    advice.was_run = bool(_is_among(chosen, model.cells, _PLACED)[0])
    if not advice.basis:
        advice.basis = "run at this size" if advice.was_run else _FORECAST
    if (is_chosen := _is_among(tied, chosen, _PLACED)).any():
        advice.ties = tied[~is_chosen][["chunks", "workers", "threads", "nodes"]].to_dict("records")
    return chosen


def _steadied(
    model: ScalingModel, question: Question, chosen: pd.DataFrame, advice: Advice
) -> pd.DataFrame:
    """Beyond the runs, return the fastest of the settings that are chosen at a few fixed sizes.

    A choice made at each size would flip where a gain passes a margin, and more work would then
    seem to take less time.
    """
    largest = int(model.cells["samples"].max())
    if question.samples <= largest or question.deadline:
        return chosen
    anchors = [_choice(model, replace(question, samples=largest * n)) for n in _ANCHORS]
    try:
        as_chosen = pd.concat([chosen[:0], *anchors])[[*_PLACED, "threads"]]
        growth = 1 if question.chunks else question.samples / as_chosen["samples"]
        chunks = np.ceil(as_chosen["chunks"] * growth).astype(int)  # of the same size
        options = pd.concat([as_chosen, as_chosen.assign(chunks=chunks)])
        options = options[options["chunks"] <= question.samples].assign(samples=question.samples)
        if options.empty:
            return chosen
        options = _allowed(model, question, options.drop_duplicates(ignore_index=True))
    except _NoAdvice:
        return chosen
    fastest = options.loc[[options["median_seconds"].idxmin()]]
    if not _is_among(fastest, chosen, _PLACED)[0]:
        advice.basis, advice.notes, advice.run_next = _FORECAST, [], []
    return fastest


@lru_cache(maxsize=len(_ANCHORS))
def _choice(model: ScalingModel, question: Question) -> pd.DataFrame | None:
    try:
        return _choose(model, question, Advice(question.samples))
    except _NoAdvice:
        return None


def _best_measured(model: ScalingModel, question: Question) -> pd.DataFrame:
    """Return the allowed cells that tie with the fastest, at the size nearest to the question's."""
    cells = model.cells
    if question.cores_per_node:
        cells = cells[cells["nodes"] == model.placed(cells, question.cores_per_node)["nodes"]]
    for name, fixed in {"workers": question.workers, "chunks": question.chunks}.items():
        if fixed:
            cells = cells[cells[name] == fixed]
    cells = cells[cells["workers"] * model.threads <= (question.max_cores or math.inf)]
    if cells.empty:
        return cells
    return measured_ties(model, cells[cells["samples"] == _nearest_size(cells, question.samples)])


def _like(cell: pd.Series, options: pd.DataFrame) -> pd.DataFrame:
    """Return the options with the cell's workers and nodes, and its number or size of chunks."""
    options = options[(options["workers"] == cell["workers"]) & (options["nodes"] == cell["nodes"])]
    of_equal_size = np.floor(cell["chunks"] * options["samples"] / cell["samples"] + 0.5)
    return options[(options["chunks"] == cell["chunks"]) | (options["chunks"] == of_equal_size)]


def _unless_beaten(
    model: ScalingModel, usual: pd.DataFrame, rivals: pd.DataFrame, advice: Advice
) -> pd.DataFrame:
    """Return a rival that is clearly faster, or else `usual`, with a note on one that may be."""
    found = differences(usual.iloc[0], rivals, margin=1 + model.time.error)
    error = f"its margin of error of {model.time.error:.0%}"
    if len(faster := rivals[found["verdict"] == "faster"]):
        chosen = _cheapest_tie(model, faster)
        advice.basis = (
            f"the forecast is {1 / found['ratio'][chosen.index].item():.2f}× the speed of "
            f"{setting_in_words(usual.iloc[0])}, a gain beyond {error}"
        )
        return chosen
    gain = 1 / found["ratio"].min() - 1
    if _LEAST_MENTIONED <= gain <= model.time.error:
        favourite = rivals.loc[[found["ratio"].idxmin()]]
        advice.notes.append(
            f"Advice for {setting_in_words(favourite.iloc[0])} is withheld: the forecast is a "
            f"gain of {gain:.0%}, which is within {error}."
        )
        # These cells would tell the two apart, at a measured size or else nearer the wanted one.
        pair = pd.concat([usual, favourite])[SIZES]
        nearest = _nearest_size(model.cells, advice.samples)
        for size in (nearest, min(advice.samples, _FURTHEST_TRIAL * nearest)):
            cells = pair.assign(samples=size, chunks=pair["chunks"].clip(upper=size))
            if len(untried := cells[~_is_among(cells, model.cells, SIZES)].drop_duplicates()):
                advice.run_next += untried.to_dict("records")
                break
    return usual


def measured_ties(model: ScalingModel, cells: pd.DataFrame) -> pd.DataFrame:
    """Return those of the measured cells of one size that tie with the fastest."""
    return tied_with_fastest(cells, single_run_margin(model, cells))


def single_run_margin(model: ScalingModel, cells: pd.DataFrame) -> float | None:
    """Return the model's error, which stands for the noise of cells without repeats."""
    return None if cells["repeats"].max() > 1 else 1 + model.time.error


def _nearest_size(cells: pd.DataFrame, samples: int) -> int:
    """Return the cells' size that is nearest to `samples` by ratio, and of two such the larger."""
    sizes = sorted(cells["samples"].unique().tolist(), reverse=True)
    return min(sizes, key=lambda size: max(size / samples, samples / size))


def _cheapest_tie(model: ScalingModel, options: pd.DataFrame) -> pd.DataFrame:
    """Return the cheapest option that ties with the best forecast, if possible one that was run."""
    tied = tied_with_fastest(options, 1 + model.time.error)
    run = tied[_is_among(tied, model.cells, ["chunks", "workers", "nodes"])]
    return options.loc[[cheapest(run if len(run) else tied).name]]


def _is_among(cells: pd.DataFrame, others: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Return whether each cell agrees in these columns with any of the others."""
    own, known = (zip(*(t[name].tolist() for name in names), strict=True) for t in (cells, others))
    return np.fromiter(map(set(known).__contains__, own), bool)


def _cores_per_node(cells: pd.DataFrame) -> pd.Series:
    return -(-cells["workers"] // cells["nodes"]) * cells["threads"]


def _forecast(model: ScalingModel, cell: pd.DataFrame, advice: Advice) -> None:
    """Fill in the chosen cell's numbers, unless its intervals are too wide to be of use."""
    samples, chunks, workers, nodes = (int(cell[name].item()) for name in _PLACED)
    time, *memory = (curve(cell).iloc[0] for curve in (model.time, model.memory) if curve)
    if not all(one["high"] <= _WIDEST_INTERVAL * one["middle"] for one in (time, *memory)):
        note = (
            f"Advice is withheld: at this size, the forecast could be over {_WIDEST_INTERVAL} "
            "times off. The runs are too small or too few to show how the cost grows."
        )
        largest = int(model.cells["samples"].max())
        sizes = sorted({min(samples, _FURTHEST_TRIAL**step * largest) for step in (1, 2)})
        trials = [{"samples": n, "chunks": min(n, chunks), "workers": workers} for n in sizes]
        raise _NoAdvice([note], trials)
    advice.chunks, advice.workers, advice.nodes = chunks, workers, nodes
    advice.threads = model.threads
    seconds, advice.seconds_low, advice.seconds_high = time.tolist()
    advice.seconds, advice.core_hours = seconds, workers * model.threads * seconds / 3600
    advice.terms, advice.time_error = model.time.parts(cell), model.time.median_error
    advice.extrapolation = {n: extrapolation(model.cells[n], cell[n]).item() for n in SIZES}
    if model.memory and covers(model.memory.cells, cell)[0]:
        advice.peak_memory_bytes, low, high = map(round, memory[0])
        advice.peak_memory_bytes_low, advice.peak_memory_bytes_high = low, high
        advice.memory_error = model.memory.median_error
    fewest, their_nodes = min(model.cells[["workers", "nodes"]].to_numpy().tolist())
    baseline = cell.assign(workers=fewest, nodes=their_nodes)
    if model.cells["workers"].max() > fewest and covers(model.cells, baseline)[0]:
        speedup = model.time(baseline)["middle"].item() / seconds
        cells = model.cells[model.cells["samples"] == samples]
        if advice.was_run and len(on_fewest := cells[cells["workers"] == fewest]):
            # This is the speed-up that the conclusions and the scaling table give.
            own = cells["median_seconds"][_is_among(cells, cell, _PLACED)].item()
            speedup = cheapest(measured_ties(model, on_fewest))["median_seconds"] / own
        advice.baseline_workers, advice.efficiency = fewest, speedup * fewest / workers


def _request(model: ScalingModel, question: Question, cell: pd.DataFrame, advice: Advice) -> None:
    """Fill in the lines for the head of a job script, for Slurm and for PBS."""
    assert advice.seconds_high is not None
    cores, nodes = _cores_per_node(cell).item(), cell["nodes"].item()
    ranks = 1 if model.has_chunks else cores // model.threads  # A command is launched by MPI.
    slurm = [f"--nodes={nodes}", f"--ntasks-per-node={ranks}", f"--cpus-per-task={cores // ranks}"]
    pbs = [f"select={nodes}:ncpus={cores}{f':mpiprocs={ranks}' if ranks > 1 else ''}"]
    if advice.peak_memory_bytes_high:
        megabytes = 256 * math.ceil(_REQUEST_MARGIN * advice.peak_memory_bytes_high / nodes / 2**28)
        if question.max_memory:
            megabytes = min(megabytes, question.max_memory // nodes // 2**20)
        slurm.append(f"--mem={megabytes}M")
        pbs[0] += f":mem={megabytes}mb"
    if model.gpus:
        slurm.append(f"--gres=gpu:{model.gpus}")
        pbs[0] += f":ngpus={model.gpus}"
    if nodes > 1:
        pbs.append("place=scatter")
    time = clock_time(_START_MINUTES + math.ceil(_REQUEST_MARGIN * advice.seconds_high / 60))
    advice.slurm = [f"#SBATCH {flag}" for flag in [*slurm, f"--time={time}"]]
    advice.pbs = [f"#PBS -l {request}" for request in [*pbs, f"walltime={time}"]]


def _note_untried(model: ScalingModel, question: Question, advice: Advice) -> None:
    """Note where the choice was narrowed by what the runs did not try."""
    chosen = {name: getattr(advice, name) for name in SIZES}
    larger = _FURTHEST_TRIAL * int(model.cells["samples"].max())
    is_wide = (advice.seconds_high or 0) > _WIDE_INTERVAL * (advice.seconds or 0)
    if is_wide and advice.samples > larger:
        advice.notes.append("The runs hardly show how the time grows. A larger one would.")
        advice.run_next.append(
            chosen | {"samples": larger, "chunks": min(larger, chosen["chunks"])}
        )
    for name in ("workers", "chunks"):
        if chosen[name] and not getattr(question, name) and model.cells[name].nunique() == 1:
            only = chosen[name]
            advice.notes.append(f"These runs all had {name} {only}, so no other was considered.")
            if only == 1 and not model.has_chunks:  # The command may be serial.
                continue
            for count in {max(1, only // 2), 2 * only} - {only}:
                cells = cells_to_run(model.cells, chosen | {name: count})
                advice.run_next += [cell for cell in cells if cell[name] == count]
    most = model.cells["workers"].max()
    at_edge = question.workers is None and model.cells["workers"].min() < most == advice.workers
    if at_edge and (question.max_cores or math.inf) > most * model.threads:
        advice.notes.append(
            f"None of these runs had more than {most} workers. More may be faster still."
        )


def _warnings(model: ScalingModel, advice: Advice) -> Iterator[str]:
    assert advice.workers is not None
    if advice.nodes != 1 and model.cells["nodes"].max() == 1:
        yield "No run spanned nodes, so the network's cost is not in the forecast."
    if advice.peak_memory_bytes is None and not model.has_chunks:
        yield "A command's memory is known only on one node, and if it runs for half a second."
    if advice.chunks and advice.chunks < advice.workers:
        yield "There are fewer chunks than workers, so some workers will be idle."
    fits_gp = (model.settings.get("stage"), model.settings.get("regressor")) == ("fit", "gp")
    if fits_gp and advice.samples > model.cells["samples"].max():
        yield (
            "A Gaussian process's time and memory are not in proportion to the samples: they "
            "level off from about 2,000. Time this size to be sure."
        )
    failed = model.too_large[model.too_large["samples"] <= advice.samples].drop_duplicates(SIZES)
    if len(failed):
        yield (
            f"Runs of at most this size timed out or ran out of memory ({len(failed)}, from "
            f"{failed['samples'].min()} samples). The forecast knows only those that finished."
        )
    limit = model.settings.get("memory_limit")
    with suppress(ValueError):  # another pipeline's table may hold anything
        if limit and (advice.peak_memory_bytes or 0) > advice.workers * size_in_bytes(limit):
            yield f"This passes the memory_limit of {limit} a worker. Spilling is not forecast."
    if disturbed := int(model.cells["disturbed"].sum()):
        yield (
            f"Other work disturbed {disturbed} of these {len(model.cells)} settings. Time them "
            "again on a quiet machine before you rely on this."
        )
    elif (advice.time_error or 0) > _POOR:
        yield "The forecast fits the runs poorly. Do they differ in something that it lacks?"


def advice_in_words(advice: Advice, aim: str = "Advised") -> dict[str, str]:
    """Return the labelled rows that the terminal and the page show. `aim` labels the setting."""
    assert advice.seconds is not None
    work = [counted(advice.samples, "samples"), series_in_words(advice.settings)]
    times = advice.seconds, advice.seconds_low, advice.seconds_high
    sizes = advice.peak_memory_bytes, advice.peak_memory_bytes_low, advice.peak_memory_bytes_high
    shares = {name: seconds / advice.seconds for name, seconds in (advice.terms or {}).items()}
    far = [f"{n} {x:.3g}×" for n, x in (advice.extrapolation or {}).items() if x > 1]
    errors = {"time": advice.time_error, "memory": advice.memory_error}
    checked = [f"{name} {error:.1%}" for name, error in errors.items() if error is not None]
    baseline = counted(advice.baseline_workers or 1, "workers")
    ties = f"; the cheapest in a tie with {listed(advice.ties)}" if advice.ties else ""
    return {
        "For": ", ".join(filter(None, work)),
        aim: setting_in_words(vars(advice)),
        "Basis": f"{advice.basis}{ties}"
        + (". Time and memory are fitted to all runs" if advice.was_run else ""),
        "Time": _with_interval(times, 1, "s"),
        "Peak memory": _with_interval(sizes, 1e9, "GB"),
        "Efficiency": f"{advice.efficiency:.0%} against {baseline}"
        if advice.efficiency
        else "unknown, since the runs did not vary the workers alone",
        "Core-hours": _rounded(advice.core_hours or 0),
        "Time goes to": "; ".join(
            f"{n} {s:.0%}" for n, s in shares.items() if s >= _LEAST_MENTIONED
        ),
        "Extrapolation": f"{', '.join(far)} beyond the runs" if far else "none",
        "Forecast error": f"{', '.join(checked)} (median, cross-validated)"
        if checked
        else "unknown, since there are too few runs to cross-validate",
    }


def remarks(advice: Advice) -> str:
    """Return the notes, and then the cells to run next as entries of the config's `sweeps`."""
    if not advice.run_next:
        return "\n".join(advice.notes)
    axes = {
        name: value
        for name, value in advice.settings.items()
        if name in ("dataset", "stage", "engine")
        or (name != "site" and str(value) != str(getattr(Cell, name, value)))
    }
    if names := params_in(advice.settings):
        axes["params"] = {n.removeprefix(PARAM): [_param_value(advice.settings[n])] for n in names}
    entries = [axes | cell for cell in advice.run_next]
    if axes.get("stage") == COMMAND:
        entries = [
            {k: v for k, v in one.items() if k not in ("stage", "chunks")} for one in entries
        ]
    sweeps = [f"- {json.dumps(entry, ensure_ascii=False)}" for entry in entries]
    if "dataset" in axes and len({entry["samples"] for entry in entries}) > 1:
        sweeps.append("# The dataset must have that many samples, besides its holdout.")
    return "\n".join([*advice.notes, "Run these sweeps next:", *sweeps])


def advise_command(runs: Path, settings: dict[Any, Any], table: pd.DataFrame) -> str:
    """Return the command that takes these runs from the table, less its number of samples."""
    words, left = ["mkscale", "advise", str(runs)], with_timing(table)
    for name in series_settings(table):
        value = settings.get(name)
        if value is not None and left[name].nunique(dropna=False) > 1:
            left = left[left[name] == value]
            if str(value) != str(USUAL_WORK.get(name, default_of(name))) or name == "site":
                words += ["--where", f"{name}={value}"]
    return shlex.join([*words, "--samples"])


def listed(settings: list[dict[str, int]]) -> str:
    """Name the first few settings, and count the rest."""
    named = [setting_in_words(setting) for setting in settings[:_MOST_LISTED]]
    if len(settings) > _MOST_LISTED:
        named.append(f"and {len(settings) - _MOST_LISTED} more")
    return "; ".join(named)


def _param_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _with_interval(values: tuple[float | None, ...], scale: float, unit: str) -> str:
    if None in values:
        return "unknown, since too few runs record it"
    middle, low, high = (_rounded((value or 0) / scale) for value in values)
    return f"{middle} {unit} ({CONFIDENCE:.0%} interval: {low} to {high})"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
