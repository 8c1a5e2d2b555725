"""What the rules need of a study's plan, in the forms that Snakemake takes."""

import io
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from pathlib import Path
from threading import current_thread, main_thread
from types import FrameType
from typing import Any

from snakemake.cli import parse_args
from snakemake.logging import logger

from mkscale.cli.assets import PACKAGE, WORKFLOW, default_config
from mkscale.cli.closing import closing_summary
from mkscale.cli.config_file import check_config_file
from mkscale.errors import MkscaleError
from mkscale.files import replacing
from mkscale.study.config import ConfigError, parse_config
from mkscale.study.hashing import digest
from mkscale.study.jobs import Job
from mkscale.study.layout import CACHE
from mkscale.study.machine import Machine
from mkscale.study.plan import Plan


class Study:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self._interrupted = False
        methods = workflow.deployment_settings.deployment_method
        self._conda = any(method.name == "CONDA" for method in methods)
        with _stopping_on_errors(workflow):
            for path in workflow.overwrite_configfiles or [default_config()]:
                check_config_file(Path(os.path.relpath(path)))
            # Given a --configfile, the default one is not read, so nothing of it leaks in.
            if not workflow.overwrite_configfiles:
                workflow.configfile(str(default_config()))
            machine = Machine.here(_core_limit(workflow), conda=self._conda)
            self._plan = Plan(parse_config(workflow.config), machine)
        self.layout = self._plan.layout
        if workflow.is_main_process:
            for warning in self._plan.warnings():
                logger.warning(f"Warning: {warning}")

    @property
    def shell_prefix(self) -> str:
        """Sets $PYTHON to this interpreter, or conda's, and has it import this very mkscale."""
        python = '"$CONDA_PREFIX/bin/python"' if self._conda else shlex.quote(sys.executable)
        prefix = (
            f"set -euo pipefail; PYTHON={python}; export PYTHONSAFEPATH=1 "
            f"PYTHONPATH={shlex.quote(str(_import_folder()))}${{PYTHONPATH:+:$PYTHONPATH}}; "
        )
        return prefix.replace("{", "{{").replace("}", "}}")

    @property
    def targets(self) -> list[Path]:
        """Records too, since Snakemake would not make a deleted one for its own sake."""
        tables = [self.layout.runs, self.layout.summary, self.layout.study]
        figures = [
            self.layout.figure(name, kind) for name in self._plan.figures for kind in ("png", "pdf")
        ]
        return [*(job.output for job in self._plan.cells.values()), *tables, *figures]

    def datasets_pattern(self, *, synthetic: bool) -> str:
        """A regular expression for the datasets that are, or are not, synthesised."""
        datasets = self._plan.datasets.values()
        names = [jobs.slug for jobs in datasets if bool(jobs.info.settings.synthesize) == synthetic]
        return "|".join(names) or "(?!)"

    @property
    def cells_pattern(self) -> str:
        """Any cell but those that cannot run here, whose records no rule may then replace."""
        return "".join(f"(?!{name}/)" for name in self._plan.kept) + r"[\w-]+"

    def inputs(self, output: Path) -> Callable[[Mapping[str, str]], list[Path]]:
        """A rule's input function, which also tells Snakemake when the output is outdated.

        Snakemake's own comparison of params would miss that whenever .snakemake is not the one
        that made the results, and old data would then pass for new.
        """

        def upstream(wildcards: Mapping[str, str]) -> list[Path]:
            job = self._job(output, wildcards)
            if self._plan.is_outdated(job):
                self._workflow.dag.forcefiles.add(str(job.output))
            return [needed.output for needed in job.upstream]

        return upstream

    def spec(self, output: Path) -> Callable[[Mapping[str, str], int], str]:
        """A param that takes `threads` is not tracked, so a new path or timeout reruns nothing."""
        return lambda wildcards, threads: self._job(output, wildcards).spec(
            self.layout, cores=threads
        )

    def cell_environment(self, wildcards: Any) -> str:
        request = self._plan.requests.get(wildcards.cell)
        name = "pymks" if request and request.cell.engine == "pymks" else "cpu"
        return str(WORKFLOW / "envs" / f"{name}.yaml")

    def _job(self, output: Path, wildcards: Mapping[str, str]) -> Job:
        with _stopping_on_errors(self._workflow):
            return self._plan.job(Path(str(output).format(**wildcards)))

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
            logger.warning(closing_summary(self.layout, list(self._plan.figures)))

    def salvage(self) -> None:
        """After a failure, build the tables and figures from the records that exist."""
        interrupted = self._interrupted or self._workflow.scheduler._user_kill
        cells = self._plan.cells.values()
        if interrupted or not self._tables_wanted() or not any(j.output.exists() for j in cells):
            return
        logger.warning("A job failed. Building tables and figures from the cells that finished.")
        layout, wanted = self.layout, self._outputs_wanted()
        if not self._run_now(self._plan.tables, layout.runs, layout.summary, layout.study):
            return
        drawn = [
            name
            for name, job in self._plan.figures.items()
            if job.output in wanted and self._run_now(job, job.output, layout.figure(name, "pdf"))
        ]
        logger.warning(closing_summary(layout, drawn))

    def _run_now(self, job: Job, *outputs: Path) -> bool:
        command = [sys.executable, "-P", "-m", job.modules[0], job.spec(self.layout)]
        command += map(str, outputs)
        paths = os.pathsep.join([str(_import_folder()), *filter(None, [os.getenv("PYTHONPATH")])])
        done = subprocess.run(command, env=os.environ | {"PYTHONPATH": paths}, check=False)
        self.layout.stamp(job.output).unlink(missing_ok=True)  # made from part of its inputs
        return done.returncode == 0

    def _tables_wanted(self) -> bool:
        return self.layout.summary in self._outputs_wanted()

    def _outputs_wanted(self) -> set[Path]:
        return {Path(output) for job in self._workflow.dag.jobs for output in job.output}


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


def _core_limit(workflow: Any) -> int | None:
    cores: int | None = workflow.resource_settings.cores
    if cores == 1:
        # Snakemake gives a bare dry run or lint one core, but they should preview `--cores all`.
        with redirect_stderr(io.StringIO()), suppress(SystemExit):
            _, given = parse_args(sys.argv[1:])
            return cores if given.cores or given.jobs else None
    return cores


def _import_folder() -> Path:
    """A folder that holds this package alone: site-packages would shadow conda's libraries."""
    folder = (CACHE / "import" / digest(str(PACKAGE))).absolute()
    if not (folder / "mkscale").is_symlink():
        with replacing(folder / "mkscale") as link:  # `scp -r` leaves a stale copy in its place
            link.symlink_to(PACKAGE)
    return folder
