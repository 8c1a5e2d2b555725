"""What the rules need of a study's plan, in the forms that Snakemake takes."""

import gc
import inspect
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from threading import current_thread, main_thread
from types import FrameType
from typing import Any, TypeVar

from snakemake.logging import logger

from mkscale.config.schema import ConfigError
from mkscale.config.study import Config
from mkscale.config.yaml_file import read_yaml_tree
from mkscale.errors import MkscaleError
from mkscale.snakemake_api.assets import WORKFLOW, default_config
from mkscale.snakemake_api.closing import closing_summary
from mkscale.snakemake_api.interpreter import import_folder, python_prefix
from mkscale.snakemake_api.invocation import core_limit, given_arguments, site_of
from mkscale.snakemake_api.preview import Queue
from mkscale.study.figures import TASK_GRAPHS
from mkscale.study.machine import Machine, batch_cores
from mkscale.study.plan import Plan
from mkscale.study.recipes import Job

Wildcards = Mapping[str, str]
Function = TypeVar("Function", bound=Callable[..., Any])


class Study:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._interrupted = False
        gc.set_threshold(100_000)  # a large plan is millions of objects, and hardly any garbage
        methods = workflow.deployment_settings.deployment_method
        self._conda = any(method.name == "CONDA" for method in methods)
        given = given_arguments()
        with _stopping_on_errors(workflow):
            for path in workflow.overwrite_configfiles or [default_config()]:
                read_yaml_tree(Path(os.path.relpath(path)))
            # Given a --configfile, the default one is not read, so nothing of it leaks in.
            if not workflow.overwrite_configfiles:
                workflow.configfile(str(default_config()))
            self._site = site = site_of(given)
            limits = [core_limit(workflow.resource_settings.cores, given), *batch_cores()]
            machine = Machine.here(
                min(filter(None, limits), default=None),
                other_python=self._conda or bool(site and site.python),
            )
            self._plan = Plan(Config.parse(workflow.config), machine, site)
        self.layout = self._plan.layout
        self._jobs: dict[str, Job] = {}
        if site and given:
            self.queue = Queue(workflow, self._plan, site, conda=self._conda)
            if given.dryrun:
                self._preview_after_dry_run()
        for warning in self._plan.warnings():
            logger.warning(f"Warning: {warning}")

    def _preview_after_dry_run(self) -> None:
        """Snakemake calls no handler, and no executor of ours, in a dry run."""
        execute = self._workflow.execute

        def execute_and_preview(*arguments: Any, **options: Any) -> None:
            execute(*arguments, **options)
            logger.warning(self.queue.preview())

        self._workflow.execute = execute_and_preview

    @property
    def shell_prefix(self) -> str:
        return python_prefix(conda=self._conda).replace("{", "{{").replace("}", "}}")

    @property
    def targets(self) -> list[Path]:
        """Records too, since Snakemake would not make a deleted one for its own sake."""
        figures = [
            self.layout.figure(name, kind)
            for name in [*self._plan.figures, TASK_GRAPHS]
            for kind in ("png", "pdf")
        ]
        return [
            *(job.output for job in self._plan.cells.values()),
            *self.layout.tables,
            *figures,
            self.layout.report,
        ]

    def datasets_pattern(self, *, synthetic: bool) -> str:
        """A regular expression for the datasets that are, or are not, synthesised."""
        datasets = self._plan.datasets.values()
        names = [jobs.slug for jobs in datasets if bool(jobs.info.settings.synthesize) == synthetic]
        return "|".join(names) or "(?!)"

    def cells_pattern(self, device: str) -> str:
        """Any cell but those that cannot run here, whose records no rule may then replace."""
        on_gpu = r"[\w-]+_w\d+(?:_threads-\d+)?_device-gpu(?:_[a-z_]+-[a-zA-Z0-9]+)*(?![\w-])"
        kept = "".join(f"(?!{name}/)" for name in self._plan.kept)
        return rf"{kept}(?{'=' if device == 'gpu' else '!'}{on_gpu})[\w-]+"

    def inputs(self, output: Path) -> Callable[[Wildcards], list[Path]]:
        """A rule's input function, which also tells Snakemake when the output is outdated.

        Snakemake's own comparison of params would miss that whenever .snakemake is not the one
        that made the results, and old data would then pass for new.
        """

        def upstream(wildcards: Wildcards) -> list[Path]:
            job = self._job(output, wildcards)
            if self._plan.is_outdated(job):
                self._workflow.dag.forcefiles.add(str(job.output))
            return [needed.output for needed in job.upstream]

        return _quick(upstream)

    def spec(self, output: Path) -> Callable[[Wildcards, int], str]:
        """A param that takes `threads` is not tracked, so a new path or timeout reruns nothing."""
        return _quick(
            lambda wildcards, threads: self._job(output, wildcards).spec(
                self.layout, cores=None if self._site else threads
            )
        )

    @property
    def cell_cores(self) -> int:
        """Locally all of them, so that the cell runs alone.

        A queue gets its request from the plan, since Snakemake would cap it at this machine's.
        """
        return 1 if self._site else int(self._workflow.resource_settings.cores or 1)

    def cell_environment(self, wildcards: Any) -> str:
        request = self._plan.requests.get(wildcards.cell)
        name = "pymks" if request and request.cell.engine == "pymks" else "cpu"
        return str(WORKFLOW / "envs" / f"{name}.yaml")

    def _job(self, output: Path, wildcards: Wildcards) -> Job:
        path = str(output).format(**wildcards)
        if path not in self._jobs:
            with _stopping_on_errors(self._workflow):
                self._jobs[path] = self._plan.job(Path(path))
        return self._jobs[path]

    def notice_interrupts(self) -> None:
        """Snakemake calls `onerror` after Ctrl-C too, and does not say which it was."""
        previous = signal.getsignal(signal.SIGINT)

        def notice(number: int, frame: FrameType | None) -> None:
            self._interrupted = True
            signal.default_int_handler(number, frame)

        if previous is signal.default_int_handler and current_thread() is main_thread():
            signal.signal(signal.SIGINT, notice)

    def summarize(self) -> None:
        if self._tables_wanted():
            figures, paged = (
                [*self._plan.figures, TASK_GRAPHS],
                self.layout.report in self._outputs_wanted(),
            )
            logger.warning(closing_summary(self.layout, figures, paged))

    def salvage(self) -> None:
        """After a failure, build the tables and figures from the records that exist."""
        interrupted = self._interrupted or self._workflow.scheduler._user_kill
        layout, wanted = self.layout, self._outputs_wanted()
        traces = [(job.output, layout.log("run", name)) for name, job in self._plan.cells.items()]
        tried = any(path.exists() for paths in traces for path in paths)
        if interrupted or not tried or not self._tables_wanted():
            return
        logger.warning("A job failed. Building tables and figures from the cells that finished.")
        if not self._run_now(self._plan.tables, layout.summary):
            return
        drawn = [
            name
            for name, job in self._plan.figures.items()
            if job.output in wanted
            and all(needed.output.exists() for needed in job.upstream)
            and self._run_now(job, job.output, layout.figure(name, "pdf"))
        ]
        graphs = self._plan.task_graphs
        if layout.report in wanted:
            if not graphs.output.exists():
                self._run_now(graphs, graphs.output, layout.figure(TASK_GRAPHS, "pdf"))
            self._run_now(self._plan.report, layout.report)
        logger.warning(closing_summary(layout, [*drawn, TASK_GRAPHS], layout.report in wanted))

    def _run_now(self, job: Job, *outputs: Path) -> bool:
        command = [sys.executable, "-P", "-m", job.modules[0], job.spec(self.layout)]
        command += map(str, outputs)
        paths = os.pathsep.join([str(import_folder()), *filter(None, [os.getenv("PYTHONPATH")])])
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=False)
        self.layout.stamp(job.output).unlink(missing_ok=True)  # made from part of its inputs
        return done.returncode == 0

    def _tables_wanted(self) -> bool:
        return self.layout.summary in self._outputs_wanted()

    def _outputs_wanted(self) -> set[Path]:
        return {Path(output) for job in self._workflow.dag.jobs for output in job.output}


def _quick(function: Function) -> Function:
    """Snakemake would work out its signature again several times for every job."""
    vars(function)["__signature__"] = inspect.signature(function)
    return function


@contextmanager
def _stopping_on_errors(workflow: Any) -> Iterator[None]:
    """Snakemake would wrap the message in a traceback."""
    try:
        yield
    except ConfigError as error:
        files = ", ".join(os.path.relpath(path) for path in workflow.configfiles)
        source = files + (" with --config" if workflow.config_settings.config else "")
        sys.exit("\n".join(f"{source}: {line}" for line in str(error).splitlines()))
    except MkscaleError as error:
        sys.exit(f"Error: {error}")
