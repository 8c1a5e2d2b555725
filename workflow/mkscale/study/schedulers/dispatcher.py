"""The dispatcher, which sends jobs to a scheduler and follows them until each has ended."""

import math
import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from mkscale.files import tail
from mkscale.study.schedulers.base import (
    JobState,
    Phase,
    QueueFull,
    Rejected,
    Scheduler,
    TryLater,
    ended_with,
    fewer_jobs,
    limit_passed,
)
from mkscale.study.schedulers.submission import JOBS, Submission

_LEAST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 3, 60
# A job that the server does not know is given up only after both. That covers qacct's lag and a
# slow file system, or else a qstat that answers from a cache.
_UNKNOWN_REPLIES, _UNKNOWN_SECONDS = 3, {Phase.UNKNOWN: 30, Phase.UNLISTED: 360}
_LEAVING_SECONDS = 60  # for which a job that has ended may still count towards a limit
_WARNING_SECONDS = 3600  # before the same one is given again


class EndedJob(NamedTuple):
    """A job that has ended, with the reason if it failed."""

    submission: Submission
    error: str | None = None


@dataclass
class _SentJob:
    submission: Submission
    id: str
    state: JobState = JobState(Phase.WAITING)
    unknown_since: float = 0
    unknown_replies: int = 0


class Dispatcher:
    """The jobs of one run, whose status is asked for at most once in `interval` seconds.

    Call `step` about once a second. `add` and `cancel` may come from another thread.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        interval: float,
        warn: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._scheduler, self._interval, self._warn, self._clock = scheduler, interval, warn, clock
        self._unsent: deque[Submission] = deque()
        self._sent: dict[str, _SentJob] = {}  # by token
        self._maybe_sent: dict[str, Submission] = {}  # the server did not say whether it took them
        self._refused: dict[str | None, tuple[float, float]] = {}  # by queue: until when, how long
        self._warned: dict[str, float] = {}
        self._asked = self._changed = clock()
        self._last_ended, self._silent_since = -math.inf, math.inf
        self._lock, self._stopping = threading.Lock(), False

    def add(self, submission: Submission) -> None:
        self._unsent.append(submission)

    def step(self) -> list[EndedJob]:
        """Send what is waiting, and return the jobs that have ended."""
        with self._lock:
            return [] if self._stopping else [*self._collect(), *self._submit_waiting()]

    def cancel(self) -> None:
        self._stopping = True
        with self._lock:
            ids = [job.id for job in self._sent.values()]
            with suppress(TryLater):
                ids += [job for unsure in self._maybe_sent.values() for job in self._find(unsure)]
            self._try_cancel(ids)

    def summary(self) -> str:
        jobs = list(self._sent.values())
        running = sum(job.state.phase is Phase.RUNNING for job in jobs)
        reasons = Counter(job.state.detail for job in jobs if job.state.phase is Phase.WAITING)
        reason = next((f" ({reason})" for reason, _ in reasons.most_common() if reason), "")
        waiting = len(jobs) - running + len(self._unsent)
        return f"{self._scheduler.title}: {running} running, {waiting} waiting{reason}"

    def _submit_waiting(self) -> Iterator[EndedJob]:
        for _ in range(len(self._unsent)):
            if self._stopping:
                return
            submission = self._unsent.popleft()
            if self._clock() < self._refused.get(submission.order.queue, (0, 0))[0]:
                self._unsent.append(submission)
                continue
            try:
                self._submit(submission)
            except (Rejected, TryLater) as error:
                if self._is_worth_waiting(error):
                    self._postpone(submission, error)
                    continue
                said = str(error).removesuffix(" Exiting.").rstrip(".")
                hint = "Check site.yaml; a dry run (-n) shows the request."
                hint = fewer_jobs(0) if isinstance(error, QueueFull) else hint
                yield EndedJob(submission, f"The job was refused: {said}. {hint}")

    def _submit(self, submission: Submission) -> None:
        found = self._find(submission) if submission.token in self._maybe_sent else []
        if not found:
            submission.output_file.unlink(missing_ok=True)
            submission.write_script()
            found = [self._scheduler.submit(submission.command)]
        self._sent[submission.token] = _SentJob(submission, found[0])
        self._changed, self._silent_since = self._clock(), math.inf
        self._maybe_sent.pop(submission.token, None)
        self._refused.pop(submission.order.queue, None)

    def _find(self, submission: Submission) -> list[str]:
        return self._scheduler.find(submission.order.name, submission.output_file)

    def _is_worth_waiting(self, error: Exception) -> bool:
        if isinstance(error, QueueFull):  # with none of our jobs there, no end of one makes room
            return bool(self._sent) or self._clock() < self._last_ended + _LEAVING_SECONDS
        return isinstance(error, TryLater) and self._bear_silence()

    def _bear_silence(self) -> bool:
        """Note that the server did not answer, and say whether there is patience left."""
        self._silent_since = min(self._silent_since, self._clock())
        return self._clock() - self._silent_since < (self._scheduler.site.patience or 0)

    def _postpone(self, submission: Submission, error: Exception) -> None:
        waits, is_full = "takes no job now, so mkscale waits", isinstance(error, QueueFull)
        hint = f"\n{fewer_jobs(len(self._sent))}" if is_full and self._sent else ""
        self._warn_once(f"{self._scheduler.title} {waits}: {error}", hint)
        if not is_full:
            self._maybe_sent[submission.token] = submission
        self._unsent.append(submission)
        pause = 2 * self._refused.get(submission.order.queue, (0, _LEAST_PAUSE_SECONDS / 2))[1]
        pause = min(pause, _LONGEST_PAUSE_SECONDS)
        self._refused[submission.order.queue] = (self._clock() + pause, pause)

    def _collect(self) -> Iterator[EndedJob]:
        # Listing the folder also makes NFS look again.
        ended = set(os.listdir(JOBS / "ended")) if self._sent else set()  # noqa: PTH208
        for token in [token for token in self._sent if f"{token}.done" in ended]:
            yield self._end(self._sent[token], JobState(Phase.SUCCEEDED))
        urgent = any(f"{token}.failed" in ended for token in self._sent)
        if not self._sent or self._clock() < self._asked + self._pause(urgent):
            return
        jobs = list(self._sent.values())
        try:
            states = self._scheduler.states([job.id for job in jobs])
        except TryLater as error:
            self._warn_once(f"{self._scheduler.title} gives no status, so mkscale waits: {error}")
            if not self._bear_silence():
                self._try_cancel([job.id for job in jobs])
                detail = f"was given up, for lack of an answer: {error}"
                yield from (self._end(job, JobState(Phase.KILLED, detail=detail)) for job in jobs)
        else:
            self._silent_since = math.inf
            for job in jobs:
                yield from self._follow(job, states.get(job.id, JobState(Phase.UNLISTED)))
        self._asked = self._clock()

    def _pause(self, urgent: bool) -> float:
        # Success needs no server, so it is asked less the more jobs there are and wait.
        calm = 0 if urgent else self._clock() - self._changed
        return max(self._interval, min(_LONGEST_PAUSE_SECONDS, (len(self._sent) + calm) / 10))

    def _follow(self, job: _SentJob, state: JobState) -> Iterator[EndedJob]:
        job.state = state
        is_queued = state.phase in (Phase.WAITING, Phase.RUNNING, Phase.STUCK)
        if not is_queued and state.name not in ("", job.submission.order.name):
            state = JobState(Phase.UNKNOWN)  # the record of an older job with the same number
        if state.phase in _UNKNOWN_SECONDS:
            state = self._without_history(job, _UNKNOWN_SECONDS[state.phase])
        else:
            job.unknown_replies = 0
        if state.phase is Phase.STUCK:
            self._try_cancel([job.id])
            detail = f"can never start, and was cancelled: {state.detail}"
            state = JobState(Phase.KILLED, detail=detail)
        if state.phase not in (Phase.WAITING, Phase.RUNNING):
            yield self._end(job, state)

    def _without_history(self, job: _SentJob, patience: float) -> JobState:
        with suppress(OSError, ValueError):
            # Its EXIT trap may see 0 when a signal ends it.
            return ended_with(int(job.submission.marker("failed").read_text()) or 1)
        if not job.unknown_replies:
            job.unknown_since = self._clock()
        job.unknown_replies += 1
        if job.unknown_replies < _UNKNOWN_REPLIES or self._clock() < job.unknown_since + patience:
            return JobState(Phase.WAITING)
        detail = "left the queue without finishing: it was deleted or killed, or lost its node"
        return JobState(Phase.KILLED, detail=detail)

    def _end(self, job: _SentJob, state: JobState) -> EndedJob:
        submission = self._sent.pop(job.submission.token).submission
        succeeded = state.phase is Phase.SUCCEEDED or submission.marker("done").exists()
        for ending in ("done", "failed"):
            submission.marker(ending).unlink(missing_ok=True)
        self._changed = self._last_ended = self._clock()
        self._refused.clear()  # there may be room now
        if succeeded:
            return EndedJob(submission)
        cause = limit_passed(tail(submission.output_file)) or state.detail
        return EndedJob(submission, f"{self._scheduler.title} job {job.id} {cause}.")

    def _try_cancel(self, ids: list[str]) -> None:
        try:
            self._scheduler.cancel(ids)
        except TryLater as error:
            by_hand = f"{self._scheduler.commands[2]} {' '.join(ids)}"
            self._warn_once(f"Cancelling failed ({error}). Run this later: {by_hand}")

    def _warn_once(self, message: str, hint: str = "") -> None:
        if message not in self._warned or self._clock() > self._warned[message] + _WARNING_SECONDS:
            self._warned[message] = self._clock()
            self._warn(message + hint)
