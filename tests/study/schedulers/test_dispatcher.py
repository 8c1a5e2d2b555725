"""The dispatcher, against a scripted server and a clock that the test moves."""

import pytest

from mkscale.study.schedulers.base import (
    PAST_WALLTIME,
    JobState,
    Order,
    Phase,
    QueueFull,
    Rejected,
    TryLater,
)
from mkscale.study.schedulers.dispatcher import Dispatcher
from mkscale.study.schedulers.pbs import Pbs
from mkscale.study.schedulers.submission import Submission
from studies import site_of

pytestmark = pytest.mark.usefixtures("folder")


class Server(Pbs):
    def __init__(self):
        super().__init__(site_of("pbs"))
        self.jobs, self.sent, self.cancelled = {}, [], []
        self.absent = JobState(Phase.UNKNOWN)
        self.questions, self.down, self.room, self.refusal = 0, False, 10**6, None

    def submit(self, command):
        if self.refusal:
            raise Rejected(self.refusal)
        if len(self.jobs) >= self.room or "closed" in command:
            raise QueueFull("not now")
        name = command[command.index("-N") + 1]
        self.sent.append(name)
        self.jobs[name] = JobState(Phase.WAITING, name)
        if self.down:
            raise TryLater("timed out")
        return name

    def find(self, name, log):
        return [job for job, state in self.states(self.jobs).items() if state.name == name]

    def states(self, ids):
        self.questions += 1
        if self.down:
            raise TryLater("down")
        return {job: state for job in ids if (state := self.jobs.get(job, self.absent))}

    def cancel(self, ids):
        if self.down:
            raise TryLater("down")
        self.cancelled += ids


class Run:
    def __init__(self, interval=3):
        self.server, self.now, self.warnings = Server(), 0, []
        self.dispatcher = Dispatcher(self.server, interval, self.warnings.append, lambda: self.now)

    def job(self, name, queue=None):
        return Submission(self.server, Order(name, queue=queue), name, "true")

    def add(self, *names, **options):
        jobs = [self.job(name, **options) for name in names]
        for job in jobs:
            self.dispatcher.add(job)
        self.early = self.wait(1)
        return jobs

    def finish(self, job):
        job.marker("done").touch()
        del self.server.jobs[job.order.name]

    def wait(self, seconds):
        """The error, or None, of each job that ends meanwhile."""
        ended = {}
        for _ in range(seconds):
            self.now += 1
            ended |= {done.submission.order.name: done.error for done in self.dispatcher.step()}
        return ended


@pytest.fixture
def run():
    return Run()


def test_a_kill_is_noticed_with_its_cause(run):
    run.add("a", "b")
    run.server.jobs["a"] = JobState(Phase.KILLED, "a", PAST_WALLTIME)
    assert run.wait(90) == {"a": f"PBS job a {PAST_WALLTIME}."}


@pytest.mark.parametrize(
    ("last_words", "cause"),
    [
        ("=>> PBS: job killed: walltime 16 exceeded limit 5", "walltime"),
        ("=>> PBS: job killed: mem 217380kb exceeded limit 51200kb", "more memory"),
        ("", "left the queue without finishing"),
    ],
)
def test_a_kill_is_noticed_without_history(run, last_words, cause):
    (job,) = run.add("a")
    job.output_file.write_text(f"{last_words}\nError in rule a:\n{'a long command ' * 1000}")
    run.server.jobs.clear()
    assert cause in run.wait(120)["a"]


def test_a_crash_is_noticed_without_history(run):
    (job,) = run.add("a")
    job.marker("failed").write_text("1")
    run.server.jobs.clear()
    assert run.wait(10) == {"a": "PBS job a failed with exit status 1."}


@pytest.mark.parametrize("absent", [JobState(Phase.UNLISTED), None])
def test_a_cached_answer_is_given_five_minutes_but_not_for_ever(run, absent):
    run.add("a")
    run.server.absent = absent
    listed = run.server.jobs.pop("a")
    assert run.wait(310) == {}
    run.server.jobs["a"] = listed
    assert run.wait(100) == {}
    run.server.jobs.clear()
    assert "left the queue" in run.wait(600)["a"]


def test_a_server_that_stays_down_is_given_up(run):
    run.add("sent")
    run.server.down = True
    run.add("unsent")
    assert run.wait(6 * 3600 - 60) == {}
    ended = run.wait(300)
    assert "given up, for lack of an answer: down" in ended["sent"]
    assert "was refused: down" in ended["unsent"]
    assert any("qdel sent" in warning for warning in run.warnings)


def test_a_limit_that_no_job_of_ours_can_lift_is_a_refusal(run):
    run.server.room = 0
    run.add("a")
    assert "was refused: not now" in run.early["a"]


def test_a_sites_limit_on_status_queries_holds_even_after_a_failure():
    run = Run(interval=60)
    job, _ = run.add("a", "b")
    job.marker("failed").write_text("1")
    run.wait(600)
    assert 9 <= run.server.questions <= 10


def test_an_empty_reply_or_a_server_that_is_down_fails_no_job(run):
    (job,) = run.add("a")
    for _ in range(5):
        listed, asked = run.server.jobs.pop("a"), run.server.questions
        while run.server.questions == asked:
            assert run.wait(1) == {}
        run.server.jobs["a"] = listed
        assert run.wait(100) == {}
    run.server.down = True
    assert run.wait(600) == {}
    assert len(run.warnings) == 1
    run.finish(job)
    assert run.wait(1) == {"a": None}


def test_a_full_queue_is_waited_for(run):
    run.server.room = 2
    jobs = run.add("a", "b", "c")
    assert (run.early, run.wait(3600), run.server.sent) == ({}, {}, ["a", "b"])
    assert "--jobs 2 would do" in run.warnings[0]
    run.finish(jobs[0])
    assert run.wait(2) == {"a": None}
    assert run.server.sent == ["a", "b", "c"]


def test_a_refusal_is_reported_at_once(run):
    run.server.refusal = "qsub: Unknown queue"
    run.add("a")
    assert "was refused: qsub: Unknown queue" in run.early["a"]


def test_a_job_that_can_never_start_is_cancelled(run):
    run.add("a")
    run.server.jobs["a"] = JobState(Phase.STUCK, "a", "Can Never Run: ncpus")
    assert "can never start, and was cancelled: Can Never Run: ncpus" in run.wait(10)["a"]
    assert run.server.cancelled == ["a"]


def test_hundreds_of_waiting_jobs_cost_about_a_question_a_minute(run):
    run.add(*(f"job{number}" for number in range(300)))
    run.wait(1800)
    assert len(run.server.sent) == 300
    assert 25 <= run.server.questions <= 35


def test_cancelling_leaves_nothing_queued_and_sends_no_more(run):
    run.server.room = 2
    run.add("a", "b", "c")
    run.dispatcher.cancel()
    run.server.room = 3
    run.wait(100)
    assert run.server.cancelled == run.server.sent == ["a", "b"]


def test_when_cancelling_fails_the_command_is_given(run):
    run.add("a", "b")
    run.server.down = True
    run.dispatcher.cancel()
    assert "qdel a b" in run.warnings[0]


def test_a_submission_with_no_answer_is_not_sent_twice(run):
    run.server.down = True
    (job,) = run.add("a")
    run.wait(60)
    run.server.down = False
    run.wait(120)
    run.finish(job)
    assert (run.wait(1), run.server.sent) == ({"a": None}, ["a"])


def test_a_closed_queue_blocks_no_other_and_is_mentioned_again(run):
    run.add("b")
    run.add("a", queue="closed")
    run.add("c")
    run.wait(4000)
    assert (run.server.sent, len(run.warnings)) == (["b", "c"], 2)


def test_the_record_of_an_older_job_with_the_same_number_does_not_count(run):
    run.add("a")
    run.server.jobs["a"] = JobState(Phase.SUCCEEDED, "another")
    assert "left the queue" in run.wait(120)["a"]
