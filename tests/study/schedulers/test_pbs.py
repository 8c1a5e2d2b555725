"""PBS, on the replies of a real OpenPBS."""

import json
from pathlib import Path

import pytest

from mkscale.study.schedulers.base import Phase, Rejected, TryLater
from replies import replaying


def as_text(exchange):
    """Some states were recorded only as JSON, which has the same attributes."""
    if "json" not in exchange["argv"]:
        return exchange
    ((job, attributes),) = json.loads(exchange["stdout"])["Jobs"].items()
    lines = [f"    {key} = {value}" for key, value in attributes.items()]
    return exchange | {"stdout": "\n".join([f"Job Id: {job}", *lines, ""])}


def state_from(exchange):
    job = exchange["argv"][-1]
    return replaying("pbs", as_text(exchange)).states([job]).get(job)


@pytest.mark.parametrize(
    ("name", "phase", "words"),
    [
        ("qstat_f_Q", Phase.WAITING, "Insufficient amount of resource: ncpus (R: 8 A: 5 T: 8)"),
        ("qstat_xf_json_Q_place_excl", Phase.WAITING, "No available resources"),
        ("qstat_f_H", Phase.WAITING, "held"),
        ("qstat_f_R", Phase.RUNNING, ""),
        ("qstat_f_E", Phase.RUNNING, ""),
        ("qstat_f_Q_can_never_run", Phase.STUCK, "ncpus (R: 999 A: 8 T: 8)"),
        ("qstat_xf_json_Q_too_many_gpus", Phase.STUCK, "ngpus"),
        ("qstat_xf_json_scatter_one_node", Phase.STUCK, "Not enough total nodes"),
        ("qstat_xf_json_direct_write_missing_dir", Phase.STUCK, "too many failed attempts"),
        ("qstat_xf_F_exit0", Phase.SUCCEEDED, ""),
        ("qstat_xf_json_o_missing_dir", Phase.SUCCEEDED, ""),
        ("qstat_xf_F_exit3", Phase.FAILED, "exit status 3"),
        ("qstat_xf_F_walltime", Phase.KILLED, "walltime"),
        ("qstat_xfw_F_walltime", Phase.KILLED, "walltime"),
        ("qstat_xf_json_F_mem_enforced", Phase.KILLED, "more memory"),
        ("qstat_xf_json_F_sigkill", Phase.KILLED, "signal 9"),
        ("qstat_xf_json_F_qdel_running", Phase.KILLED, "deleted by user1"),
        ("qstat_xf_json_F_qdel_trapped", Phase.KILLED, "deleted by user1"),
        ("qstat_xf_F_qdel_queued", Phase.KILLED, "deleted before it started"),
        ("qstat_unknown", Phase.UNKNOWN, ""),
        ("qstat_history_off_finished", Phase.UNKNOWN, ""),
    ],
)
def test_each_state(transcripts, name, phase, words):
    state = state_from(transcripts[name])
    assert state.phase is phase
    assert words in state.detail


def test_history_is_asked_for_only_when_the_server_says_that_it_has_it(transcripts):
    pbs = replaying("pbs", transcripts["qstat_f_F_exit0"], transcripts["qstat_xf_F_exit0"])
    phases = [pbs.states(["0.pbs-head"])["0.pbs-head"].phase for _ in range(2)]
    assert phases == [Phase.RUNNING, Phase.SUCCEEDED]
    assert ["-x" in command for command in pbs.asked] == [False, True]


@pytest.mark.parametrize("status", [0, 1])
def test_a_caching_qstat_that_complains_on_standard_output(status):
    said = "qstat: Unknown Job Id 7.server\nqstat: 8.server Job has finished, use -x or -H\n"
    pbs = replaying("pbs", *[{"argv": ["qstat"], "stdout": said, "exit_code": status}] * 2)
    pbs.states(["7.server", "8.server"])
    phases = {job: state.phase for job, state in pbs.states(["7.server", "8.server"]).items()}
    assert phases == {"7.server": Phase.UNLISTED, "8.server": Phase.UNKNOWN}


def test_a_job_sent_through_a_symbolic_link_is_found(folder):
    (folder / "link").symlink_to(folder)
    listing = "".join(
        f"Job Id: {number}.a\n    job_state = Q\n    Output_Path = login:{path}/job.txt\n"
        for number, path in enumerate([folder / "link", "/elsewhere"])
    )
    replies = {"argv": ["qselect"], "stdout": "0.a\n1.a\n"}, {"argv": ["qstat"], "stdout": listing}
    assert replaying("pbs", *replies).find("job", Path("job.txt")) == ["0.a"]


def test_an_empty_reply_is_no_news(transcripts):
    assert state_from(transcripts["qstat_xf_history_off_running"]) is None


def test_one_unknown_job_hides_no_other(transcripts):
    exchange = transcripts["qstat_xf_several_unknown_middle"]
    states = replaying("pbs", exchange).states(exchange["argv"][-3:])
    assert {job: state.phase for job, state in states.items()} == {
        "0.pbs-head": Phase.SUCCEEDED,
        "99999.pbs-head": Phase.UNKNOWN,
        "3.pbs-head": Phase.FAILED,
    }


def test_hundreds_of_jobs_take_one_command(transcripts):
    pbs = replaying("pbs", transcripts["qstat_f_R"])
    assert list(pbs.states([f"{number}.pbs-head" for number in range(400)])) == ["28.pbs-head"]


def test_a_server_that_is_down(transcripts):
    with pytest.raises(TryLater, match="cannot connect"):
        state_from(transcripts["qstat_xf_server_down"])
    with pytest.raises(TryLater):
        replaying("pbs", transcripts["qdel_server_down"]).cancel(["89.pbs-head"])
    for name in ("qdel_unknown", "qdel_finished", "qdel_several_mixed"):
        replaying("pbs", transcripts[name]).cancel(["0.pbs-head"])


def test_every_reply_of_qsub(transcripts):
    waits = ["qsub_over_max_queued_" + limit for limit in ("queue", "server", "overall")]
    replies = {
        name: exchange
        for name, exchange in transcripts.items()
        if name.startswith("qsub") and "block" not in name
    }
    assert len(replies) > 80
    for name, exchange in replies.items():
        pbs = replaying("pbs", exchange)
        if exchange["exit_code"] == 0:
            assert pbs.submit(["qsub"]) == exchange["stdout"].strip()
            continue
        with pytest.raises(TryLater if name in [*waits, "qsub_server_down"] else Rejected) as error:
            pbs.submit(["qsub"])
        assert exchange["stderr"].partition("\n")[0].strip() in str(error.value)
