"""Where the Snakefile, configs and profiles are: inside a wheel, or at the top of a clone."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
WORKFLOW = PACKAGE / "_workflow" if (PACKAGE / "_workflow").is_dir() else PACKAGE.parents[1]


def default_config() -> Path:
    """The working folder's config, or else the quick study."""
    own = Path("config/config.yaml")
    return own if own.exists() else WORKFLOW / own
