"""Stamps of version 1, so that data made before they changed is not made again.

Such a stamp is one hash of a job's settings, its code and its inputs' fingerprints.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mkscale.study.provenance import Code, Settings, Stamp, Stamps, digest

# The hashes that the released code of each job had.
_RELEASED_CODE = {
    "synthesize": "0b424a675e7d9c5f",
    "ingest": "1f364d1a6aabcd4c",
    "label": "7863d713ce057e1c",
    "targets": "35f7cae071236f6e",
    "rechunk": "508cea1ecd8a82c6",
    "reference": "2c94551d7f29667e",
}
# That release took their axes in the stored order, or only 8 bits of a 16-bit colour PNG.
_MISREAD = {f"data/formats/{reader}.py" for reader in ("images", "tiff", "zarr_files")}


def upgraded_stamp(
    stamps: Stamps, job: str, output: Path, inputs: Sequence[Path], settings: Settings, code: Code
) -> Stamp | None:
    """A stamp for `output`, if its old one proves that it has these settings and inputs.

    The inputs' own stamps must have been upgraded first.
    """
    old = stamps.layout.old_stamp(output)
    if job not in _RELEASED_CODE or not old.is_file():
        return None
    if job == "ingest" and _MISREAD & code.keys():
        return None
    stamp = stamps.new(settings, code, inputs)
    fingerprint = digest([settings, _RELEASED_CODE[job], list(stamp.inputs.values())])
    return replace(stamp, fingerprint=fingerprint) if old.read_text() == fingerprint else None
