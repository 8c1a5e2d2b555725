"""A scheduler whose commands answer with recorded replies."""

import subprocess

from mkscale.study.schedulers.submission import SCHEDULERS
from studies import site_of


def replaying(kind, *exchanges):
    """Each reply must be to the same program as in the recording. `asked` lists the commands."""
    scheduler, left = SCHEDULERS[kind](site_of(kind)), list(exchanges)
    scheduler.asked = []

    def run(command):
        reply = left.pop(0)
        assert command[0] == reply["argv"][0]
        scheduler.asked.append(list(command))
        streams = reply.get("stdout", ""), reply.get("stderr", "")
        return subprocess.CompletedProcess(command, reply.get("exit_code", 0), *streams)

    scheduler._run = run
    return scheduler
