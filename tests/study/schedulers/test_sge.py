"""Grid Engine, on the replies of Debian's 8.1.9."""

import json
from pathlib import Path

import pytest

from mkscale.study.schedulers.base import Phase, Rejected, TryLater
from replies import replaying

REPLIES = json.loads(Path(__file__).with_name("sge_replies.json").read_text())


def replayed(name):
    return replaying("sge", *REPLIES[name]["exchanges"])


@pytest.mark.parametrize(
    ("name", "phase", "words"),
    [
        ("queued", Phase.WAITING, ""),
        ("held", Phase.WAITING, "held"),
        ("running", Phase.RUNNING, ""),
        ("error_state", Phase.STUCK, "Eqw, error: can't open output file"),
        ("ended_not_yet_accounted", Phase.UNKNOWN, ""),
        ("deleted_waiting", Phase.UNKNOWN, ""),
        ("succeeded", Phase.SUCCEEDED, ""),
        ("exit_3", Phase.FAILED, "exit status 3"),
        ("past_walltime", Phase.KILLED, "past its walltime"),
        ("past_memory", Phase.KILLED, "more memory"),
        ("deleted_running", Phase.KILLED, "deleted"),
    ],
)
def test_each_state(name, phase, words):
    job = REPLIES[name]["job"]
    state = replayed(name).states([job])[job]
    assert state.phase is phase
    assert words in state.detail


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("qsub_bad_queue", Rejected, "unknown queue"),
        ("qsub_too_many_cores", Rejected, "no suitable queues"),
        ("qsub_too_long", Rejected, "no suitable queues"),
        ("qsub_unknown_resource", Rejected, "unknown resource"),
        ("qsub_over_job_limit", TryLater, "only 1 jobs"),
        ("qsub_server_down", TryLater, "qmaster"),
    ],
)
def test_a_job_that_is_not_taken(name, error, words):
    with pytest.raises(error, match=words):
        replayed(name).submit(["qsub"])


def test_the_other_commands():
    assert replayed("qsub").submit(["qsub"]) == REPLIES["succeeded"]["job"]
    assert replayed("version").version() == "SGE 8.1.9"
    assert replayed("queues").queues() == ["all.q"]
    replayed("qdel").cancel(["9999"])
    with pytest.raises(TryLater):
        replayed("qdel_server_down").cancel(["1"])
    with pytest.raises(TryLater):
        replayed("server_down").states(["1"])
