"""profile.csv: a row for each section of each worker's time, in each timed cell."""

from collections.abc import Sequence

import pandas as pd

from mkscale.study.records import Outcome

_PROFILE_COLUMNS = ["cell", "worker", "node", "gpu", "section", "share", "calls", "seconds"]
_PROFILE_COLUMNS += ["mean_seconds", "least_seconds", "greatest_seconds"]


def profile_table(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    rows = []
    for outcome in outcomes:
        cell = outcome.entry
        for number, worker in enumerate((outcome.record or {}).get("workers", [])):
            gpu = (worker["gpu"] or {}).get("id")
            place = {"cell": cell["cell"], "worker": number, "node": worker["node"], "gpu": gpu}
            rows += [place | section for section in worker["profile"]]
    return pd.DataFrame(rows, columns=_PROFILE_COLUMNS)
