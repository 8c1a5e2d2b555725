"""The setting to use for a size, and what to ask a queue for."""

import json
import math
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mkscale.csv_files import PARAM
from mkscale.errors import InputError
from mkscale.study.analysis.columns import (
    USUAL_MODEL,
    counted,
    default_of,
    params_in,
    setting_in_words,
)
from mkscale.study.analysis.comparison import cheapest, differences, tied_with_fastest
from mkscale.study.analysis.scaling import (
    CONFIDENCE,
    SIZES,
    ScalingModel,
    cells_to_run,
    covers,
    extrapolation,
    series_settings,
)
from mkscale.study.analysis.timings import USUAL
from mkscale.study.axes import OWN, Cell
from mkscale.study.units import clock_time, size_in_bytes

# What `mkscale advise` is asked, and what it answers.


@dataclass(frozen=True)
class Question:
    samples: int
    chunks: int | None = None
    workers: int | None = None
    deadline: float | None = None
    max_cores: int | None = None
    max_memory: int | None = None
    cores_per_node: int | None = None


@dataclass
class Advice:
    """What cannot be known is None. Without `seconds` there is no advice, and `notes` say why."""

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
    ties: list[dict[str, int]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    run_next: list[dict[str, int]] = field(default_factory=list)


# Which of the possible settings to advise. report/page/advice.js follows the same steps.


PLACED = [*SIZES, "nodes"]
_LEAST_MENTIONED = 0.02  # of a gain that is not advised


@dataclass(frozen=True)
class Choice:
    setting: pd.DataFrame  # one of the options
    usual: pd.DataFrame | None = None  # the best that was run, if another is forecast to beat it
    withheld: pd.DataFrame | None = None  # one that the model prefers, by less than its error
    gain: float = 0  # of the model's favourite over the best that was run


def measured_ties(model: ScalingModel, cells: pd.DataFrame) -> pd.DataFrame:
    """Of measured cells of one size. Without repeats, the model's error stands for the noise."""
    return tied_with_fastest(cells, fallback_margin(model, cells))


def fallback_margin(model: ScalingModel, cells: pd.DataFrame) -> float | None:
    return None if cells["repeats"].max() > 1 else 1 + model.time.error


def nearest_cells(measured: pd.DataFrame, samples: int) -> pd.DataFrame:
    """Those of the size nearest to `samples` by ratio, and of two such sizes the larger."""
    sizes = sorted(measured["samples"].unique(), reverse=True)
    nearest = min(sizes, key=lambda size: max(size / samples, samples / size))
    return measured[measured["samples"] == nearest]


def choose(
    model: ScalingModel, options: pd.DataFrame, measured: pd.DataFrame, *, by_cores: bool
) -> Choice:
    """The best of the `measured` cells stands, unless the model's gain exceeds its error.

    `options` are of one size. `by_cores` counts core-seconds in place of seconds.
    """
    samples, margin = int(options["samples"].iloc[0]), 1 + model.time.error
    options = options.assign(
        median_seconds=model.time.middle(options) * (options["workers"] if by_cores else 1),
        peak_memory_bytes=model.memory.middle(options) if model.memory else np.nan,
    )
    carried = options[:0]
    if len(measured) and not by_cores:
        best = cheapest(measured_ties(model, nearest_cells(measured, samples)))
        alike = [best["chunks"], np.floor(best["chunks"] * samples / best["samples"] + 0.5)]
        is_placed_alike = (options[["workers", "nodes"]] == best[["workers", "nodes"]]).all(axis=1)
        carried = options[is_placed_alike & options["chunks"].isin(alike)]
    if carried.empty:
        return Choice(_settled(model, options, margin))
    usual = _settled(model, carried, margin)
    # A forecast does not overrule what was measured at this very size.
    rivals = options[~is_among(options, model.cells, PLACED)]
    if rivals.empty:
        return Choice(usual)
    found = differences(usual.iloc[0], rivals, margin=margin)
    if len(faster := rivals[found["verdict"] == "faster"]):
        setting = _settled(model, faster, margin)
        return Choice(setting, usual, gain=1 / found["ratio"][setting.index].item() - 1)
    favourite, gain = rivals.loc[[found["ratio"].idxmin()]], 1 / found["ratio"].min() - 1
    is_in_doubt = _LEAST_MENTIONED <= gain <= model.time.error
    return Choice(usual, withheld=favourite if is_in_doubt else None, gain=gain)


def is_among(cells: pd.DataFrame, others: pd.DataFrame, names: list[str]) -> np.ndarray:
    return pd.MultiIndex.from_frame(cells[names]).isin(pd.MultiIndex.from_frame(others[names]))


def _settled(model: ScalingModel, options: pd.DataFrame, margin: float) -> pd.DataFrame:
    """The cheapest that ties with the best forecast, and if possible one that was run."""
    tied = tied_with_fastest(options, margin)
    run = tied[is_among(tied, model.cells, ["chunks", "workers", "nodes"])]
    return options.loc[[cheapest(run if len(run) else tied).name]]


# What goes with advice: what it rests on, its limits, and the cells to run next.


_POOR = 0.2  # a cross-validated error that deserves a warning
WIDEST_INTERVAL = 10  # as a factor on each side, for a forecast that is worth giving
_SETTING = ["chunks", "workers", "threads", "nodes"]
_FURTHEST_TRIAL = 4  # times the nearest measured size


def says_too_little(model: ScalingModel, cell: pd.DataFrame, advice: Advice) -> bool:
    """If so, a note says it, and the cells to run next lead toward the wanted size."""
    forecasts = [curve(cell).iloc[0] for curve in (model.time, model.memory) if curve]
    if all(one["high"] <= WIDEST_INTERVAL * one["middle"] for one in forecasts):
        return False
    advice.notes.append(
        f"Advice is withheld: at this size, the forecast could be over {WIDEST_INTERVAL} times "
        "off. The runs are too small or too few to show how the cost grows."
    )
    wanted = {name: int(cell[name].item()) for name in SIZES}
    for step in (_FURTHEST_TRIAL, _FURTHEST_TRIAL**2):
        size = min(wanted["samples"], step * int(model.cells["samples"].max()))
        trial = wanted | {"samples": size, "chunks": min(size, wanted["chunks"])}
        advice.run_next += [trial] * (trial not in advice.run_next)
    return True


def explain(model: ScalingModel, measured: pd.DataFrame, choice: Choice, advice: Advice) -> None:
    """What the choice rests on, and what was not advised for want of a measurement."""
    error, chosen = f"its margin of error of {model.time.error:.0%}", choice.setting
    advice.was_run = bool(is_among(chosen, model.cells, PLACED)[0])
    advice.basis = "run at this size" if advice.was_run else "a forecast; not run at this size"
    if choice.usual is not None:
        advice.basis = (
            f"the model expects {1 + choice.gain:.2f}× the speed of "
            f"{setting_in_words(choice.usual.iloc[0])}, a gain beyond {error}"
        )
    if advice.was_run and len(measured):
        tied = measured_ties(model, nearest_cells(measured, advice.samples))
        if (is_chosen := is_among(tied, chosen, PLACED)).any():
            advice.ties = tied[~is_chosen][_SETTING].to_dict("records")  # type: ignore[assignment]
    if choice.withheld is not None:
        advice.notes.append(
            f"Advice for {setting_in_words(choice.withheld.iloc[0])} is withheld: the model "
            f"expects a gain of {choice.gain:.0%}, which is within {error}."
        )
        advice.run_next += _trials(model, chosen, choice.withheld)


def _trials(model: ScalingModel, chosen: pd.DataFrame, rival: pd.DataFrame) -> list[dict[str, int]]:
    """Cells that would tell the two apart, at a measured size or else nearer the wanted one."""
    pair, wanted = pd.concat([chosen, rival])[SIZES], int(chosen["samples"].item())
    nearest = int(nearest_cells(model.cells, wanted)["samples"].iloc[0])
    for size in (nearest, min(wanted, _FURTHEST_TRIAL * nearest)):
        cells = pair.assign(samples=size, chunks=pair["chunks"].clip(upper=size))
        if len(untried := cells[~is_among(cells, model.cells, SIZES)].drop_duplicates()):
            break
    return untried.to_dict("records")  # type: ignore[return-value]


def note_limits(model: ScalingModel, question: Question, advice: Advice) -> None:
    chosen = {name: asdict(advice)[name] for name in SIZES}
    for name in ("workers", "chunks"):
        if getattr(question, name) is None and model.cells[name].nunique() == 1:
            advice.notes.append(
                f"These runs all had {name} {chosen[name]}, so no other was considered."
            )
            for count in {max(1, chosen[name] // 2), 2 * chosen[name]} - {chosen[name]}:
                cells = cells_to_run(model.cells, chosen | {name: count})
                advice.run_next += [cell for cell in cells if cell[name] == count]
    most = model.cells["workers"].max()
    at_edge = question.workers is None and model.cells["workers"].min() < most == advice.workers
    if at_edge and (question.max_cores or math.inf) > most * model.threads:
        advice.notes.append(
            f"None of these runs had more than {most} workers. More may be faster still."
        )


def warnings(model: ScalingModel, advice: Advice) -> Iterator[str]:
    assert advice.workers is not None
    if (advice.nodes or 1) > 1 == model.cells["nodes"].max():
        yield "No run spanned nodes, so the network's cost is not in the forecast."
    if (advice.chunks or 1) < advice.workers:
        yield "There are fewer chunks than workers, so some workers will be idle."
    fits_gp = (model.settings.get("stage"), model.settings.get("regressor")) == ("fit", "gp")
    if fits_gp and advice.samples > model.cells["samples"].max():
        yield (
            "A Gaussian process's time and memory are not in proportion to the samples: they "
            "level off from about 2,000. Time a cell of this size to be sure."
        )
    failed = model.too_large[model.too_large["samples"] <= advice.samples].drop_duplicates(SIZES)
    if len(failed):
        yield (
            f"Cells of at most this size timed out or ran out of memory ({len(failed)}, from "
            f"{failed['samples'].min()} samples). The model knows only those that finished."
        )
    limit = model.settings.get("memory_limit")
    with suppress(ValueError):  # another pipeline's table may hold anything
        if limit and (advice.peak_memory_bytes or 0) > advice.workers * size_in_bytes(limit):
            yield f"This passes the memory_limit of {limit} a worker. Spilling is not forecast."
    if disturbed := int(model.measured["disturbed"].sum()):
        yield (
            f"Other work disturbed {disturbed} of these {len(model.cells)} cells. Time them again "
            "on a quiet machine before you rely on this."
        )
    elif (advice.time_error or 0) > _POOR:
        yield "The model fits poorly. Do the runs differ in something that it does not know of?"


def why_unknown(cells: pd.DataFrame, wanted: dict[str, int]) -> str:
    for name in SIZES:
        if cells[name].nunique() == 1 and wanted[name] != cells[name].iloc[0]:
            return (
                f"These runs all had {name} {cells[name].iloc[0]}, so they say nothing of "
                f"{name} {wanted[name]}."
            )
    return "The runs never varied samples, chunks and workers apart in the way that this needs."


# Lines for the head of a job script.


# One run in twenty passes its interval's upper end, and a job that passes its request is lost.
MARGIN = 1.25
START_MINUTES = 5


def request_lines(
    seconds: float,
    memory_bytes: int | None,
    most_bytes: int | None,
    cores: int,
    nodes: int,
    gpus: int,
) -> tuple[list[str], list[str]]:
    """For Slurm and for PBS. The bytes are of all nodes; `cores` and `gpus` are for each."""
    megabytes = 256 * math.ceil(MARGIN * (memory_bytes or 0) / nodes / 2**28)
    if most_bytes:
        megabytes = min(megabytes, most_bytes // nodes // 2**20)
    time = clock_time(START_MINUTES + math.ceil(MARGIN * seconds / 60))
    slurm = [f"--nodes={nodes}", "--ntasks-per-node=1", f"--cpus-per-task={cores}"]
    chunk = f"select={nodes}:ncpus={cores}"
    if memory_bytes:
        slurm.append(f"--mem={megabytes}M")
        chunk += f":mem={megabytes}mb"
    if gpus:
        slurm.append(f"--gres=gpu:{gpus}")
        chunk += f":ngpus={gpus}"
    slurm.append(f"--time={time}")
    pbs = [chunk, *(["place=scatter"] if nodes > 1 else []), f"walltime={time}"]
    return [f"#SBATCH {flag}" for flag in slurm], [f"#PBS -l {request}" for request in pbs]


def advice_for(model: ScalingModel, question: Question) -> Advice:
    _check(model, question)
    advice = Advice(question.samples, question.chunks, question.workers, settings=model.settings)
    options = _options(model, question)
    known = options[covers(model.cells, options)]
    if known.empty:
        wanted = {name: int(options[name].iloc[0]) for name in SIZES}
        advice.notes.append(why_unknown(model.cells, wanted))
        advice.run_next = cells_to_run(model.cells, wanted)
    elif len(known := _within_limits(model, question, _preferred(model, question, known), advice)):
        measured = _allowed(model, question)
        choice = choose(model, known, measured, by_cores=bool(question.deadline))
        if says_too_little(model, best := choice.setting, advice):
            return advice
        _forecast(model, best, advice)
        explain(model, measured, choice, advice)
        advice.slurm, advice.pbs = request_lines(
            model.time(best)["high"].item(),
            advice.peak_memory_bytes_high,
            question.max_memory,
            int(_cores_per_node(best).item()),
            best["nodes"].item(),
            model.gpus,
        )
        note_limits(model, question, advice)
        advice.notes += warnings(model, advice)
    return advice


def _check(model: ScalingModel, question: Question) -> None:
    if (question.chunks or 1) > question.samples:
        raise InputError(f"{question.samples} samples cannot fill {question.chunks} `chunks`.")
    if (cores := (question.workers or 1) * model.threads) > (question.max_cores or cores):
        raise InputError(f"`max_cores` is {question.max_cores}, but this needs {cores} cores.")
    if model.threads > (question.cores_per_node or model.threads):
        raise InputError(f"`cores_per_node` is too few for a worker of {model.threads} threads.")
    if question.max_memory and model.memory is None:
        raise InputError("`max_memory` needs the column peak_memory_bytes. Add it to the table.")


def _options(model: ScalingModel, question: Question) -> pd.DataFrame:
    """Free settings stay in the measured range, but for chunks, which may grow with the work."""
    cells, samples = model.cells, question.samples
    allowed = question.max_cores // model.threads if question.max_cores else math.inf
    workers = [question.workers] if question.workers else _counts(cells["workers"], allowed)
    growth = max(1, samples / cells["samples"].max(), workers[-1] / cells["workers"].max())
    alike = np.floor(samples * cells["chunks"] / cells["samples"] + 0.5).clip(1, samples)
    pairs = []
    for count in workers:
        waves = count * model.threads * np.arange(1, 17)
        chunks = _counts(cells["chunks"], samples, growth, [*waves, *alike])
        pairs += [(samples, n, count) for n in ([question.chunks] if question.chunks else chunks)]
    options = model.placed(pd.DataFrame(pairs, columns=SIZES), question.cores_per_node)
    if question.cores_per_node:
        return options
    as_run = options.drop(columns="nodes").merge(cells[["workers", "nodes"]].drop_duplicates())
    return pd.concat([options, as_run]).drop_duplicates(ignore_index=True)


def _counts(measured: pd.Series, most: float, growth: float = 1, more: Any = ()) -> list[int]:
    high = int(min(most, measured.max() * growth))
    low = min(measured.min(), high)
    counts = np.concatenate([np.geomspace(low, high, 200).round(), measured, more])
    return np.unique(counts[(low <= counts) & (counts <= high)]).astype(int).tolist()


def _preferred(model: ScalingModel, question: Question, options: pd.DataFrame) -> pd.DataFrame:
    """Less those that did not finish even a smaller size, or whose nodes round past the limit."""
    failed = model.too_large[model.too_large["samples"] <= question.samples]
    has_failed = is_among(options, failed, ["chunks", "workers"])
    requested = _cores_per_node(options) * options["nodes"]
    kept = options[~has_failed & (requested <= (question.max_cores or math.inf))]
    return kept if len(kept) else options


def _cores_per_node(cells: pd.DataFrame) -> pd.Series:
    return -(-cells["workers"] // cells["nodes"]) * cells["threads"]


def _within_limits(
    model: ScalingModel, question: Question, options: pd.DataFrame, advice: Advice
) -> pd.DataFrame:
    """If none is left, a note says why. A limit holds for the upper end of its interval."""
    if question.max_memory and model.memory:
        needed = model.memory(options)["high"]
        if (options := options[needed <= question.max_memory]).empty:
            advice.notes.append(
                f"No setting is sure to fit in {question.max_memory / 1e9:.3g} GB. The smallest "
                f"may need {needed.min() / 1e9:.3g} GB."
            )
            if model.settings.get("engine") == "spectral":
                advice.notes.append("With a memory_limit, spectral keeps features on disk instead.")
            return options
    if not question.deadline:
        return options
    longest = model.time(options)["high"]
    if longest.min() > question.deadline:
        quickest = options.loc[[longest.idxmin()]].iloc[0]
        advice.notes.append(
            f"No setting is sure to finish in {question.deadline:.4g} s. The surest (workers "
            f"{quickest['workers']}, chunks {quickest['chunks']}) may take {longest.min():.4g} s."
        )
    return options[longest <= question.deadline]


def _allowed(model: ScalingModel, question: Question) -> pd.DataFrame:
    """The measured cells that the question leaves to choose from."""
    cells = model.measured
    if question.cores_per_node:
        cells = cells[cells["nodes"] == model.placed(cells, question.cores_per_node)["nodes"]]
    for name in ("workers", "chunks"):
        cells = cells[cells[name] == (getattr(question, name) or cells[name])]
    return cells[cells["workers"] * cells["threads"] <= (question.max_cores or math.inf)]


def _forecast(model: ScalingModel, cell: pd.DataFrame, advice: Advice) -> None:
    chunks, workers, nodes = (int(cell[name].iloc[0]) for name in ("chunks", "workers", "nodes"))
    advice.chunks, advice.workers, advice.nodes = chunks, workers, nodes
    advice.threads = model.threads
    seconds, advice.seconds_low, advice.seconds_high = model.time(cell).iloc[0].tolist()
    advice.seconds = seconds
    advice.core_hours = workers * model.threads * seconds / 3600
    advice.terms, advice.time_error = model.time.parts(cell), model.time.median_error
    advice.extrapolation = {
        name: float(extrapolation(model.cells[name], cell[name]).iloc[0]) for name in SIZES
    }
    if model.memory and covers(model.memory.cells, cell)[0]:
        advice.peak_memory_bytes, advice.peak_memory_bytes_low, advice.peak_memory_bytes_high = map(
            round, model.memory(cell).iloc[0]
        )
        advice.memory_error = model.memory.median_error
    fewest = model.cells.sort_values(["workers", "nodes"]).iloc[0]
    baseline = cell.assign(workers=int(fewest["workers"]), nodes=int(fewest["nodes"]))
    if model.cells["workers"].nunique() > 1 and covers(model.cells, baseline)[0]:
        advice.baseline_workers = int(fewest["workers"])
        speedup = model.time(baseline)["middle"].iloc[0] / seconds
        advice.efficiency = float(speedup * advice.baseline_workers / workers)


# Advice in words, for the terminal and the report.


_LEAST_SHARE, _MOST_LISTED = 0.02, 3


def subject(settings: dict[Any, Any]) -> str:
    """The settings that are not at their defaults."""
    bare = ("dataset", "stage", "engine", "cpu_model", "gpu_model")
    phrases = (
        f"{value}" if name in bare else f"{name.removeprefix(PARAM)} {value}"
        for name, value in settings.items()
        if str(value) != str(default_of(name)) and not (name in USUAL_MODEL and value == OWN)
    )
    return ", ".join(dict.fromkeys(phrases))


def advise_command(runs: Path, settings: dict[Any, Any], table: pd.DataFrame) -> str:
    """The command that takes these runs from the table. It lacks only the number of samples."""
    words, left = ["mkscale", "advise", str(runs)], table[table["status"] == "ok"]
    for name in series_settings(table):
        value = settings.get(name)
        if value is not None and left[name].nunique(dropna=False) > 1:
            left = left[left[name] == value]
            if str(value) != str(USUAL.get(name, default_of(name))) or name == "site":
                words += ["--where", f"{name}={value}"]
    return shlex.join([*words, "--samples"])


def listed(settings: list[dict[str, int]]) -> str:
    more = f"; and {len(settings) - _MOST_LISTED} more" * (len(settings) > _MOST_LISTED)
    return "; ".join(map(setting_in_words, settings[:_MOST_LISTED])) + more


def forecast_rows(advice: Advice) -> dict[str, str]:
    assert advice.seconds is not None
    times = advice.seconds, advice.seconds_low, advice.seconds_high
    sizes = advice.peak_memory_bytes, advice.peak_memory_bytes_low, advice.peak_memory_bytes_high
    shares = {name: seconds / advice.seconds for name, seconds in (advice.terms or {}).items()}
    far = [f"{n} {x:.3g}×" for n, x in (advice.extrapolation or {}).items() if x > 1]
    errors = {"time": advice.time_error, "memory": advice.memory_error}
    checked = [f"{name} {error:.1%}" for name, error in errors.items() if error is not None]
    baseline = counted(advice.baseline_workers or 1, "workers")
    ties = f"; a tie with {listed(advice.ties)}, so the cheaper is advised" if advice.ties else ""
    return {
        "Basis": f"{advice.basis}{ties}",
        "Time": _with_interval(times, 1, "s"),
        "Peak memory": _with_interval(sizes, 1e9, "GB"),
        "Efficiency": f"{advice.efficiency:.0%} against {baseline}"
        if advice.efficiency
        else "unknown, since the runs did not vary the workers alone",
        "Core-hours": _figure(advice.core_hours or 0),
        "Time goes to": ", ".join(f"{n} {s:.0%}" for n, s in shares.items() if s >= _LEAST_SHARE),
        "Extrapolation": f"{', '.join(far)} beyond the runs" if far else "none",
        "Model error": f"{', '.join(checked)} (median, cross-validated)"
        if checked
        else "unknown, since there are too few cells to cross-validate",
    }


def next_cells(advice: Advice) -> list[str]:
    """Each as an entry of the config's `sweeps`."""
    axes = {
        name: value
        for name, value in advice.settings.items()
        if name in ("dataset", "stage", "engine")
        or (name != "site" and str(value) != str(getattr(Cell, name, value)))
    }
    if names := params_in(advice.settings):
        axes["params"] = {n.removeprefix(PARAM): [_param(advice.settings[n])] for n in names}
    return [f"- {json.dumps(axes | cell, ensure_ascii=False)}" for cell in advice.run_next]


def _param(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _with_interval(values: tuple[float | None, ...], scale: float, unit: str) -> str:
    if None in values:
        return "unknown, since the runs do not record it"
    middle, low, high = (_figure((value or 0) / scale) for value in values)
    return f"{middle} {unit} ({CONFIDENCE:.0%} interval: {low} to {high})"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
