"""`--logger mkscale`: one line of progress in place of Snakemake's account of every job.

Snakemake finds a logger only as a top-level package of this name. Its full log is still
written to .snakemake/log.
"""

import logging
import shutil
import sys
import time
from pathlib import Path

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent

_LOG_LINES = 15
_PIPE_INTERVAL_SECONDS = 15
_BAR_WIDTH = 20
# The Slurm plugin says these on most clusters, and they call for nothing.
_HARMLESS = (
    "MinJobAge",
    "No SLURM account given",
    "No account was given",
    "No job memory information",  # as with request_memory: false, or --mem-per-gpu
    "Unable to guess SLURM",
)
_NEWS = ("Nothing to be done", "Creating conda", "Unlocked", "Terminating", "Will exit")


class LogHandler(LogHandlerBase):
    """A handler that shows only progress, warnings and the end of each failed job's log."""

    writes_to_stream = True
    writes_to_file = False
    has_filter = True
    has_formatter = True
    needs_rulegraph = False

    def __post_init__(self) -> None:
        self._start = time.monotonic()
        self._printed = -float("inf")
        self._done = self._total = 0
        self._running = ""
        self._failed: set[int] = set()
        self._tails: set[tuple[str, ...]] = set()
        self._shown_logs: set[Path] = set()
        self._terminal = sys.stderr.isatty()

    def emit(self, record: logging.LogRecord) -> None:
        fields = record.__dict__
        match fields.get("event"):
            case LogEvent.RUN_INFO:
                self._total = fields.get("stats", {}).get("total", 0)
            case LogEvent.JOB_INFO:
                self._running = " ".join([fields["rule_name"], *fields["wildcards"].values()])
                self._show_progress()
            case LogEvent.PROGRESS:
                self._done, self._total = fields["done"], fields["total"]
                self._show_progress()
            case LogEvent.JOB_ERROR:
                if fields["jobid"] not in self._failed:  # Snakemake repeats them at the end
                    self._failed.add(fields["jobid"])
                    self._say_failure(fields["rule_name"], fields["rule_msg"], fields["log"])
            case LogEvent.ERROR if fields.get("exception") == "RuleException":
                pass  # the failed job's whole command line; its log says more
            case _ if "shown_log" in fields:
                self._shown_logs.add(Path(fields["shown_log"]))
                self._say(record.getMessage())
            case _ if "queue" in fields:
                self._running = fields["queue"]
                self._show_progress()
            case _ if record.getMessage().startswith(_HARMLESS):
                pass
            case _ if record.levelno >= logging.WARNING or record.getMessage().startswith(_NEWS):
                self._say(record.getMessage())

    def _show_progress(self) -> None:
        now, finished = time.monotonic(), self._done == self._total
        if not (self._terminal or finished or now - self._printed > _PIPE_INTERVAL_SECONDS):
            return
        self._printed = now
        bar = ("#" * (_BAR_WIDTH * self._done // max(1, self._total))).ljust(_BAR_WIDTH, ".")
        minutes, seconds = divmod(int(now - self._start), 60)
        line = f"[{bar}] {self._done}/{self._total} jobs  {minutes}:{seconds:02}"
        line += "" if finished else f"  {self._running}"
        if self._terminal:
            line = f"\r\033[K{line[: shutil.get_terminal_size().columns - 1]}"
        print(line, end="\n" if finished or not self._terminal else "", file=sys.stderr, flush=True)

    def _say_failure(self, rule: str, message: str | None, logs: list[str]) -> None:
        said = (message or "").partition("For further error")[0].strip()
        lines = [f"Rule {rule} failed."]
        # The rule's own log comes first, and the scheduler's only repeats it.
        for log in [path for path in map(Path, logs) if path.is_file() and path.stat().st_size][:1]:
            tail = tuple(log.read_text(errors="replace").splitlines()[-_LOG_LINES:])
            if log in self._shown_logs:
                lines[0] += f" The cause is above, and in {log}."
            elif tail in self._tails:
                lines[0] += f" {log} ends as one above does."
            else:
                lines += [f"The end of {log}:", *(f"    {line}" for line in tail)]
            self._tails.add(tail)
        if said and said not in lines[-1]:
            lines.append(said)
        self._say("\n".join(lines))

    def _say(self, text: str) -> None:
        print(f"\r\033[K{text}" if self._terminal else text, file=sys.stderr, flush=True)
