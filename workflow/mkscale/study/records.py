"""Reading the cells' records, whichever release wrote them, and judging what each is worth."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from mkscale.errors import InputError
from mkscale.files import last_error, read_json
from mkscale.study.layout import Layout

if TYPE_CHECKING:
    from mkscale.study.provenance import Stamps

Record: TypeAlias = dict[str, Any]
Entry: TypeAlias = Mapping[str, Any]  # one of the cells that study.json lists

CONFIDENCE = 0.95
# A cell that passed a limit has no repeats, and none of these either.
NOT_MEASURED: Record = {"hosts": None, "scheduling": None, "workers": [], "usage": None}

NOT_SCORED: Record = dict.fromkeys(
    ["r2", "mae", "r2_volume_fraction", "singular_values", "singular_value_error", "converged"]
)
_MOST_REPEATS = 1000  # that `repeat_until` leads to
# What earlier releases did where they stored no key. These stay, even if a default changes.
_OLD_MODEL = {"features": "two_point", "regressor": "polynomial", "logarithm": False, "steps": 3}
_OLD_ENGINE: Record = {"python": None, "conda": None, "files": {}}
_OLD_REPEAT = {"foreign_load": None, "peak_gpu_memory_bytes": None}


def read_record(path: Path) -> Record:
    """Read a cell's record.json, and fill in the keys that an earlier release did not write."""
    record: Record = NOT_MEASURED | {"exclusive": None} | read_json(path, "record")
    record["settings"] = upgraded_settings({"params": None, **record["settings"]})
    record["repeats"] = [_OLD_REPEAT | repeat for repeat in record["repeats"]]
    for node in record["nodes"]:
        node.setdefault("physical_cores", node["cores"])
    return record


def read_study(path: Path) -> dict[str, Any]:
    """Read study.json, and fill in the keys of its cells that an earlier release did not write."""
    study = read_json(path, "study")
    for entry in study["cells"]:
        entry.setdefault("params", {})
        entry["axes"].setdefault("params", None)
    return study


def upgraded_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings of a record, or of any job's stamp, as this release writes them.

    Other keys that earlier releases left out are null now, which `differences` takes as equal.
    """
    settings = dict(stored)
    if "seed" in settings:  # of synthetic structures
        settings.setdefault("family", "blobs")
    if settings.get("dtype"):  # of a raw file, where "u2" and "uint16" were told apart
        import numpy as np  # Every job imports this module, and few need that one.

        settings["dtype"] = str(np.dtype(settings["dtype"]))
    if "model" in settings and "factory" not in settings["model"]:  # of a cell or a reference
        model = _OLD_MODEL | settings["model"]
        # Only a cell computes response features, and they were always periodic.
        is_solved = model["features"] == "response" and "repeats" in settings
        settings["model"] = {"boundary": "periodic" if is_solved else "auto"} | model
    if "material" in settings:  # of a solved target
        boundary = "faces" if settings["property"] == "tortuosity" else "periodic"
        settings["material"] = {"boundary": boundary} | settings["material"]
    if "repeats" in settings:  # of a cell
        settings = {"repeat_until": None, "made_with": _OLD_ENGINE} | settings
    if "axes" in settings:  # A cell's stamp holds the settings of its data too.
        dataset = settings["dataset"]
        own = {key: dataset[key] for key in ("structures", "target") if dataset.get(key)}
        settings["dataset"] = dataset | {key: upgraded_settings(one) for key, one in own.items()}
    return settings


def differences(before: Any, now: Any, key: str = "") -> Iterator[str]:
    """Yield a few words on each setting that differs."""
    if isinstance(before, Mapping) and isinstance(now, Mapping):
        for name in {**before, **now}:
            yield from differences(before.get(name), now.get(name), f"{key}.{name}".lstrip("."))
    elif (old := json.dumps(before)) != (new := json.dumps(now)):
        is_hash = re.fullmatch(r'"[0-9a-f]{16}"', new)
        shown = "" if is_hash or len(old + new) > 80 else f" from {old} to {new}"
        yield f"{key} changed{shown}"


@dataclass(frozen=True)
class CellResult:
    """A listed cell with its record, or with the reason why the tables have no timing for it."""

    entry: Entry
    status: str
    reason: str | None = None
    record: Record | None = None
    stale: str | None = None  # why the record is not what a run would make now


def result_of(entry: Entry, stamps: "Stamps", *, lenient: bool = False) -> CellResult:
    """Judge a cell's record: one of older code is stale, and one of other work has no timing.

    With `lenient`, a record of other settings is only stale too.
    """
    path = stamps.layout.record(entry["cell"])
    if not path.exists():
        return _without_record(entry, stamps.layout)
    try:
        record = read_record(path)
    except InputError as error:
        return CellResult(entry, "failed", str(error))
    if entry["settings"] is None:
        unasked = "this config does not ask for it"
        return CellResult(entry, record["status"], record["reason"], record, unasked)
    stamp, wanted = stamps.read(path), entry["settings"]
    if stamp:
        had, stale = upgraded_settings(stamp.settings), stamps.outdated(path)
    else:
        had = wanted | {key: record["settings"][key] for key in ("repeats", "held_out", "model")}
        stale = "it has no stamp of this release"
    change = next(differences(had, wanted), None)
    # Another site's timing of the same work is still worth showing, however it was repeated.
    is_elsewhere = not entry["awaited"] and not entry["skipped"]
    if change and not lenient and not (is_elsewhere and stamp and _is_same_work(had, wanted)):
        reason = entry["skipped"] or f"its record is of other settings: {change}"
        return CellResult(entry, "failed" if entry["awaited"] else "skipped", reason)
    return CellResult(entry, record["status"], record["reason"], record, change or stale)


def _is_same_work(had: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    keys = ("dataset", "model", "held_out")
    return not any(change for key in keys for change in differences(had[key], wanted[key], key))


def _without_record(entry: Entry, layout: Layout) -> CellResult:
    if entry["skipped"]:
        return CellResult(entry, "skipped", entry["skipped"])
    for check in entry["checks"]:
        if error := last_error(layout.log("check", check)):
            checked = "an engine" if "_engine-" in check else "the nodes"
            reason = f"was not sent, since the check of {checked} failed: {error}"
            return CellResult(entry, "failed", reason)
    if (log := layout.log("run", entry["cell"])).exists():
        return CellResult(entry, "failed", f"{last_error(log) or 'It left no record.'} See {log}")
    if entry["awaited"]:
        return CellResult(entry, "failed", "did not start, since an earlier job failed")
    return CellResult(entry, "skipped", f"has not been timed on {entry['axes']['site']}")


def median_interval(values: Iterable[float]) -> tuple[float, float, float]:
    """Return (low, high, confidence) for the median of repeats, whatever their distribution.

    It is the narrowest symmetric pair of sorted values that reaches 95 %. Fewer than six values
    cannot reach that, and give their range with the confidence that it has.
    """
    ordered = sorted(values)
    if len(ordered) < 2:
        return math.nan, math.nan, math.nan
    dropped, confidence = _dropped_at_each_end(len(ordered))
    return ordered[dropped], ordered[-1 - dropped], confidence


def needs_more_repeats(times: list[float], elapsed: float, spec: Mapping[str, Any]) -> bool:
    if len(times) < spec["repeats"]:
        return True
    aim = spec["repeat_until"]
    if not aim or elapsed >= aim["or_after"] or len(times) >= _MOST_REPEATS:
        return False
    return not is_within(times, aim["within"])


def is_within(values: list[float], share: float) -> bool:
    """Return whether the values' 95 % interval reaches at most that share from their median."""
    from statistics import median  # Every job imports this module, and few need that one.

    low, high, confidence = median_interval(values)
    middle = median(values)
    return confidence >= CONFIDENCE and max(middle - low, high - middle) <= share * middle


@cache
def _dropped_at_each_end(count: int) -> tuple[int, float]:
    """Return how many sorted values the interval leaves out at each end, and its confidence."""
    # Each value is below the median by the toss of a coin. `misses` counts the outcomes with at
    # most `dropped` values below it, and as many again miss it on the other side.
    dropped, misses, half = 0, 1, 2 ** (count - 1)
    while 1 - (misses + math.comb(count, dropped + 1)) / half >= CONFIDENCE:
        dropped += 1
        misses += math.comb(count, dropped)
    return dropped, 1 - misses / half
