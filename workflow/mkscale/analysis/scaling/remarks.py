"""What goes with advice: what it rests on, its limits, and the cells to run next."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict

import pandas as pd

from mkscale.analysis.scaling.choice import (
    PLACED,
    Choice,
    is_among,
    measured_ties,
    nearest_cells,
)
from mkscale.analysis.scaling.coverage import cells_to_run
from mkscale.analysis.scaling.model import ScalingModel
from mkscale.analysis.scaling.question import Advice, Question
from mkscale.analysis.scaling.terms import SIZES
from mkscale.analysis.settings import setting_in_words
from mkscale.config.units import size_in_bytes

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
