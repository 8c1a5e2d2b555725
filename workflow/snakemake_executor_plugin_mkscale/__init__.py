"""`--executor mkscale`: sends the jobs of any workflow to PBS or Grid Engine.

Snakemake finds an executor only as a top-level package of this name, and imports it for every
workflow. So the executor itself is imported only once it is asked for.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

STARTED_IN = Path.cwd()  # plugins are imported before --directory takes effect

common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    auto_deploy_default_storage_provider=False,
)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    site: Optional[Path] = field(  # noqa: UP045 (Snakemake does not understand `Path | None`)
        default=None, metadata={"help": "The site.yaml that describes the cluster."}
    )


class Executor(RemoteExecutor):
    def __new__(cls, workflow: Any, logger: Any) -> Any:
        from mkscale.study.snakemake_api.executor import QsubExecutor

        return QsubExecutor(workflow, logger)
