"""Loading a study's config into Snakemake, and ending a run whose config is wrong."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mkscale.config.schema import ConfigError
from mkscale.config.yaml_file import check_config_file
from mkscale.errors import MkscaleError, describe_os_error
from mkscale.snakemake_api.assets import default_config


def load_config(workflow: Any, config: dict[str, Any]) -> None:
    """Given a config of the user's, the default one is not read, so nothing of it leaks in."""
    has_own = workflow.overwrite_configfiles or (workflow.configfiles and "datasets" in config)
    for path in workflow.configfiles if has_own else [default_config()]:
        check_config_file(Path(os.path.relpath(path)))
    if not has_own:
        workflow.configfile(str(default_config()))
    # Snakemake reads `--config results_dir=2024_06_01` as a number.
    for entry in workflow.config_settings.config_args or []:
        key, _, text = entry.partition("=")
        if key in ("results_dir", "site") and isinstance(config.get(key), int | float):
            config[key] = text


@contextmanager
def stopping_on_errors(workflow: Any) -> Iterator[None]:
    """Snakemake would wrap the message in a traceback."""
    try:
        yield
    except ConfigError as error:
        files = ", ".join(os.path.relpath(path) for path in workflow.configfiles) or "config"
        source = files + (" with --config" if workflow.config_settings.config else "")
        sys.exit("\n".join(f"{source}: {line}" for line in str(error).splitlines()))
    except MkscaleError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {describe_os_error(error) or error}")
