"""The paths of the packaged Snakefile, configs and profiles. Other workflows use `SNAKEFILE`."""

from pathlib import Path

from mkscale.study.provenance import PACKAGE

WORKFLOW = PACKAGE / "_workflow" if (PACKAGE / "_workflow").is_dir() else PACKAGE.parents[1]
SNAKEFILE = str(WORKFLOW / "workflow" / "Snakefile")


def default_config() -> Path:
    """Return the working folder's config, or else the quick study."""
    own = Path("config/config.yaml")
    return own if own.exists() else WORKFLOW / own


def profile_folder(name: str) -> Path:
    """Return the working folder's profile, or else the packaged one. `slurm` is profiles/slurm."""
    given = Path(name)
    own = Path("profiles", name) if len(given.parts) == 1 else given
    folders = (given, own, WORKFLOW / own)
    return next((folder for folder in folders if any(folder.glob("*.yaml"))), given)
