"""The setting to use for a size, and what to ask a queue for."""

import math
from typing import Any

import numpy as np
import pandas as pd

from mkscale.analysis.scaling import remarks
from mkscale.analysis.scaling.choice import (
    choose,
    is_among,
)
from mkscale.analysis.scaling.coverage import cells_to_run, covers, extrapolation
from mkscale.analysis.scaling.model import ScalingModel
from mkscale.analysis.scaling.question import Advice, Question
from mkscale.analysis.scaling.requests import request_lines
from mkscale.analysis.scaling.terms import SIZES
from mkscale.errors import InputError


def advice_for(model: ScalingModel, question: Question) -> Advice:
    _check(model, question)
    advice = Advice(question.samples, question.chunks, question.workers, settings=model.settings)
    options = _options(model, question)
    known = options[covers(model.cells, options)]
    if known.empty:
        wanted = {name: int(options[name].iloc[0]) for name in SIZES}
        advice.notes.append(remarks.why_unknown(model.cells, wanted))
        advice.run_next = cells_to_run(model.cells, wanted)
    elif len(known := _within_limits(model, question, _preferred(model, question, known), advice)):
        measured = _allowed(model, question)
        choice = choose(model, known, measured, by_cores=bool(question.deadline))
        if remarks.says_too_little(model, best := choice.setting, advice):
            return advice
        _forecast(model, best, advice)
        remarks.explain(model, measured, choice, advice)
        advice.slurm, advice.pbs = request_lines(
            model.time(best)["high"].item(),
            advice.peak_memory_bytes_high,
            question.max_memory,
            int(_cores_per_node(best).item()),
            best["nodes"].item(),
            model.gpus,
        )
        remarks.note_limits(model, question, advice)
        advice.notes += remarks.warnings(model, advice)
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
