"""`mkscale doctor`."""

from collections.abc import Iterator

from mkscale.cli.doctor import cluster, machine
from mkscale.cli.doctor.findings import Finding, Level
from mkscale.config.units import duration_in_seconds
from mkscale.errors import InputError


def doctor(profile: str | None, *, submit: bool, wait: str) -> int:
    if submit and not profile:
        raise InputError("--submit needs a cluster. Add --profile, such as profiles/slurm.")
    try:
        patience = duration_in_seconds(wait)
    except ValueError as error:
        raise InputError(f"--wait {error}.") from None
    faults = 0
    for finding in _findings(profile, patience if submit else None):
        faults += finding.level is Level.FIX
        print(f"{finding.level.value:<5}{finding.topic:<11}{finding.text}", flush=True)
    print(f"\n{faults} to fix." if faults else "\nNothing to fix.")
    return int(faults > 0)


def _findings(profile: str | None, patience: float | None) -> Iterator[Finding]:
    yield from machine.packages()
    yield machine.working_folder()
    if profile:
        yield from cluster.findings(profile, patience)
    else:
        yield machine.hardware()
        yield from machine.gpus()
        yield from cluster.hint()
