"""What became of a cell: its record, or why the tables have no timing for it."""

import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from mkscale.errors import InputError
from mkscale.files import last_error, read_json
from mkscale.study.provenance import Stamps, differences

Record: TypeAlias = dict[str, Any]
Entry: TypeAlias = Mapping[str, Any]  # of the roster

_WORK = ("dataset", "model", "held_out")


@dataclass(frozen=True)
class Outcome:
    entry: Entry
    status: str
    reason: str | None = None
    record: Record | None = None
    stale: str | None = None  # why the record is not what a run would make now


def outcome_of(entry: Entry, stamps: Stamps, *, lenient: bool = False) -> Outcome:
    """A record of older code is stale. One of other data or another model has no timing."""
    path = stamps.layout.record(entry["cell"])
    untimed = "failed" if entry["awaited"] else "skipped"
    if not path.exists():
        return _without_record(entry, stamps)
    try:
        record = read_json(path, "record")
    except InputError as error:
        return Outcome(entry, "failed", str(error))
    stale: str | None
    stamp, wanted = stamps.read(path), entry["settings"]
    if wanted is None:
        other, stale = None, "this config does not ask for it"
    elif stamp:
        other, stale = next(iter(stamp.changed_settings(wanted)), None), stamps.outdated(path)
    else:
        had = {key: record["settings"][key] for key in ("repeats", "held_out", "model")}
        other = next(differences(had, {key: wanted[key] for key in had}), None)
        stale = "it has no stamp of this release"
    # Another site's timing of the same work is still worth showing, however it was repeated.
    is_same_work = stamp and wanted and all(stamp.settings[key] == wanted[key] for key in _WORK)
    if other and not (lenient or (is_same_work and not entry["awaited"] and not entry["skipped"])):
        return Outcome(
            entry, untimed, entry["skipped"] or f"its record is of other settings: {other}"
        )
    return Outcome(entry, record["status"], record["reason"], record, other or stale)


def _without_record(entry: Entry, stamps: Stamps) -> Outcome:
    layout = stamps.layout
    if entry["skipped"]:
        return Outcome(entry, "skipped", entry["skipped"])
    for check in entry["checks"]:
        if error := last_error(layout.log("check", check)):
            checked = "an engine" if "_engine-" in check else "the nodes"
            reason = f"was not sent, since the check of {checked} failed: {error}"
            return Outcome(entry, "failed", reason)
    if (log := layout.log("run", entry["cell"])).exists():
        return Outcome(entry, "failed", f"{last_error(log) or 'It left no record.'} See {log}")
    if entry["awaited"]:
        return Outcome(entry, "failed", "did not start, since an earlier job failed")
    return Outcome(entry, "skipped", f"has not been timed on {entry['axes']['site']}")


# An interval for the median of repeats. A cell stops by it, and the tables hold it.


CONFIDENCE = 0.95


def median_interval(values: Iterable[float]) -> tuple[float, float, float]:
    """(low, high, confidence) for the median, whatever the distribution.

    It is the narrowest symmetric pair of sorted values that reaches 95 %. Fewer than six values
    cannot reach that, and give their range with the confidence that it has.
    """
    ordered = sorted(values)
    if len(ordered) < 2:
        return math.nan, math.nan, math.nan
    dropped, confidence = _dropped_at_each_end(len(ordered))
    return ordered[dropped], ordered[-1 - dropped], confidence


def is_within(values: list[float], share: float) -> bool:
    """Whether the values have a 95 % interval that reaches at most that share from their median."""
    low, high, confidence = median_interval(values)
    middle = statistics.median(values)
    return confidence >= CONFIDENCE and max(middle - low, high - middle) <= share * middle


@cache
def _dropped_at_each_end(count: int) -> tuple[int, float]:
    dropped, missing, ways = 0, 1, 1 << (count - 1)
    while 1 - (missing + math.comb(count, dropped + 1)) / ways >= CONFIDENCE:
        dropped += 1
        missing += math.comb(count, dropped)
    return dropped, 1 - missing / ways
