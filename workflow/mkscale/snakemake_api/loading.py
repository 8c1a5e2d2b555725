"""Loading a study's config into Snakemake, and ending a run whose config is wrong."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from snakemake.utils import update_config

from mkscale.config.schema import ConfigError
from mkscale.config.yaml_file import check_config_file, param_value, scalar_nodes
from mkscale.errors import MkscaleError, describe_os_error
from mkscale.snakemake_api.assets import default_config


def load_config(workflow: Any, config: dict[str, Any]) -> None:
    """Given a config of the user's, the default one is not read, so nothing of it leaks in."""
    has_own = workflow.overwrite_configfiles or (workflow.configfiles and "datasets" in config)
    written: dict[str, Any] = {}
    for path in workflow.configfiles if has_own else [default_config()]:
        update_config(written, scalar_nodes(check_config_file(Path(os.path.relpath(path)))))
    if not has_own:
        workflow.configfile(str(default_config()))
    # Snakemake reads `--config results_dir=2024_06_01` as a number.
    for entry in workflow.config_settings.config_args or []:
        key, _, text = entry.partition("=")
        if key in ("results_dir", "site") and isinstance(config.get(key), int | float):
            config[key] = text
        with suppress(yaml.YAMLError):
            if node := yaml.compose(text):
                update_config(written, {key: scalar_nodes(node)})
    for study in _studies_in(written):
        for key in config.keys() & {"engines", "sweeps"}:
            config[key] = _with_typed_params(config[key], study.get(key))


def _studies_in(written: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the top of the config and each mapping under it, since a module may be given any."""
    yield written
    for value in written.values():
        if isinstance(value, dict):
            yield from _studies_in(value)


def _with_typed_params(value: Any, written: Any, *, is_param: bool = False) -> Any:
    """Snakemake gives as text every nested value of --config, and a number such as 1e-3.

    Only what was `written` shows whether a param had quotes.
    """
    if isinstance(value, dict) and isinstance(written, dict):
        return {
            key: _with_typed_params(item, written.get(key), is_param=is_param or key == "params")
            for key, item in value.items()
        }
    if isinstance(value, list) and isinstance(written, list) and len(value) == len(written):
        pairs = zip(value, written, strict=True)
        return [_with_typed_params(*pair, is_param=is_param) for pair in pairs]
    if is_param and isinstance(written, yaml.ScalarNode) and value == written.value:
        return param_value(written)
    return value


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
