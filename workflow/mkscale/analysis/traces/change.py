"""What changed between two traced runs of the same work, on fewer threads and on more."""

from typing import NamedTuple

from mkscale.analysis.traces.lost_time import Account

_NEARLY_IDEAL = 0.1  # of the makespan
_CAUSES = {
    "computing": "the same tasks ran slower side by side",
    "transfers": "the workers waited for transfers",
    "standstill": "the client's own steps between tasks did not get shorter",
    "nothing_ready": "some workers had no task ready while others computed",
    "work_ready": "ready tasks waited to be started",
    "late_start": "workers started late",
}


class Run(NamedTuple):
    name: str  # such as "1 worker"
    threads: int
    makespan: float
    account: Account


def what_changed(before: Run, after: Run) -> str:
    """Ideally, every part of the threads' time would stay as it was, and be shared by more."""
    ideal = before.makespan * before.threads / after.threads
    said = (
        f"This trace took {after.makespan:.3g} s, against {before.makespan:.3g} s on {before.name} "
        f"and {ideal:.3g} s if the work were shared perfectly"
    )
    if after.makespan - ideal < _NEARLY_IDEAL * after.makespan:
        return f"{said}, so the added threads were well used."
    old, new = _parts(before), _parts(after)
    added = {part: (new[part] - old[part]) / after.threads for part in new}
    main = max(added, key=added.__getitem__)
    return f"{said}. The main loss, of {added[main]:.2g} s, is that {_CAUSES[main]}."


def _parts(run: Run) -> dict[str, float]:
    """The threads' seconds. The time in which all stood still counts apart."""
    parts = dict(run.account.seconds)
    parts["standstill"] = min(parts["nothing_ready"], run.account.standstill * run.threads)
    parts["nothing_ready"] -= parts["standstill"]
    return parts
