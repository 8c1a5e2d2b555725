"""Stand-ins for qsub, qstat, qdel and pbsdsh, which run jobs on this machine.

test_stand_in.py holds their replies to those of a real OpenPBS.
"""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

NODES, CPUS = ["node1", "node2"], 8
_SERVER = "pbs-head"


class StandInPbs:
    def __init__(self, folder):
        self.folder, self.bin = folder, folder / "bin"
        self.bin.mkdir(parents=True, exist_ok=True)

    def install(self, **settings):
        """The settings are history, down and max_queued."""
        for name in ("qsub", "qstat", "qdel", "pbsdsh"):
            command = f'"{sys.executable}" -I "{__file__}" "{self.folder}" {name}'
            (self.bin / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            (self.bin / name).chmod(0o755)
        self._save("settings", settings)
        return self

    def jobs(self):
        paths = sorted(self.folder.glob("[0-9]*.json"), key=lambda path: int(path.stem))
        return {f"{path.stem}.{_SERVER}": json.loads(path.read_text()) for path in paths}

    def unfinished(self):
        return {key: job for key, job in self.jobs().items() if job["job_state"] != "F"}

    def qsub(self, *words):
        self._connect(162, "qsub: cannot connect to server pbs-head (errno=15010)")
        pairs = list(zip(words[:-1:2], words[1::2], strict=True))
        given = dict(pairs)
        resources = dict(value.split("=", 1) for flag, value in pairs if flag == "-l")
        count, *parts = resources.get("select", "1").split(":")
        chunk = dict(part.split("=") for part in parts)
        if len(given.get("-N", "")) > 230 or re.search("[ =,/:]", given.get("-N", "")):
            _leave(2, "qsub: illegal -N value")
        if given.get("-q", "workq") != "workq":
            _leave(170, "qsub: Unknown queue")
        for name in set(chunk) - {"ncpus", "mem", "mpiprocs"}:
            _leave(187, f"qsub: Unknown resource: {name}")
        if not re.fullmatch(r"\d+[kmg]b", chunk.get("mem", "1mb"), re.IGNORECASE):
            _leave(166, "qsub: Illegal attribute or resource value select.mem")
        if not re.fullmatch(r"[\d:]+", resources.get("walltime", "1")):
            _leave(166, "qsub: Illegal attribute or resource value Resource_List.walltime")
        if len(self.unfinished()) >= self._setting("max_queued", 1000):
            _leave(38, "qsub: would exceed complex's per-user limit")
        number, cpus = str(len(self.jobs())), int(chunk.get("ncpus", 1))
        job = {"Job_Name": given.get("-N", "STDIN"), "job_state": "Q", "select": count}
        job["Submit_arguments"] = " ".join(words)
        if cpus > CPUS:
            short = f"ncpus (R: {cpus} A: {CPUS} T: {CPUS})"
            job["comment"] = f"Can Never Run: Insufficient amount of resource: {short}"
        self._save(number, job)
        (self.folder / f"{number}.sh").write_bytes(Path(words[-1]).read_bytes())
        if "comment" not in job:
            output = str(Path(given.get("-o", "output")).absolute())
            mom = [sys.executable, "-I", __file__, self.folder, "mom", number, output]
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            subprocess.Popen(mom, start_new_session=True, **quiet)
        print(f"{number}.{_SERVER}")

    def mom(self, number, output):
        """A job starts elsewhere, with a bare environment, and its output arrives at the end."""
        job = self.jobs()[f"{number}.{_SERVER}"]
        nodes, spool = self.folder / f"{number}.nodes", self.folder / f"{number}.OU"
        nodes.write_text("\n".join(NODES[: int(job["select"])]))
        environment = {"PATH": "/usr/bin:/bin", "PBS_O_PATH": os.environ["PATH"]}
        environment |= {"PBS_NODEFILE": str(nodes), "PBS_NODENUM": "0", "HOME": str(self.folder)}
        with spool.open("w") as stream:
            script = subprocess.Popen(
                ["bash", f"{number}.sh"],
                cwd=self.folder,
                env=environment,
                umask=0o077,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
        self._save(number, job | {"job_state": "R"})
        deleted = self.folder / f"{number}.deleted"
        while script.poll() is None and not deleted.exists():
            time.sleep(0.1)
        ending = {"job_state": "F", "Exit_status": script.poll()}
        if script.poll() is None:
            os.killpg(script.pid, signal.SIGTERM)
            script.wait()
            ending |= {"Exit_status": 271, "comment": f"Job run and terminated by user1@{_SERVER}"}
        Path(output).write_bytes(spool.read_bytes())
        self._save(number, job | ending)

    def qstat(self, *words):
        self._connect(255, "qstat: cannot connect to server pbs-head (errno=15010)")
        if "--version" in words or "-Q" in words:
            print("Queue: workq" if "-Q" in words else "pbs_version = 23.06.06")
        jobs, history, status = self.jobs(), self._setting("history", False), 0
        for key in (word for word in words if not word.startswith("-")):
            finished = key in jobs and jobs[key]["job_state"] == "F"
            if "-x" in words and not history:
                _say(f"qstat: PBS is not configured to maintain job history {key}")
            elif key not in jobs or (finished and not history):
                status = 153
                _say(f"qstat: Unknown Job Id {key}")
            elif finished and "-x" not in words:
                status = 35
                advice = "use -x or -H to obtain historical job information"
                _say(f"qstat: {key} Job has finished, {advice}")
            else:
                lines = (f"    {name} = {value}" for name, value in jobs[key].items())
                print(f"Job Id: {key}", *lines, "", sep="\n")
        sys.exit(status)

    def qdel(self, *keys):
        self._connect(162, "Couldn't connect to cluster: pbs-head")
        jobs, status = self.unfinished(), 0
        for key in keys:
            number = key.partition(".")[0]
            if key not in jobs:
                status = 153
                _say(f"qdel: Unknown Job Id {key}")
            elif "comment" in jobs[key]:
                self._save(number, jobs[key] | {"job_state": "F"})
            (self.folder / f"{number}.deleted").touch()
        sys.exit(status)

    def pbsdsh(self, _, *command):
        """It passes on little of the environment, and exits with 0 whatever its tasks do."""
        nodes = os.environ["PBS_NODEFILE"]
        tasks = [
            subprocess.Popen(command, cwd="/", env={"PBS_NODEFILE": nodes, "PBS_NODENUM": str(i)})
            for i, _ in enumerate(Path(nodes).read_text().split())
        ]
        for task in tasks:
            task.wait()

    def _connect(self, status, message):
        if self._setting("down", False):
            _leave(status, f"Connection refused\n{message}")

    def _setting(self, name, default):
        return json.loads((self.folder / "settings.json").read_text()).get(name, default)

    def _save(self, name, content):
        partial = self.folder / f".{name}.{os.getpid()}"
        partial.write_text(json.dumps(content))
        partial.replace(self.folder / f"{name}.json")


def _say(message):
    print(message, file=sys.stderr)


def _leave(status, message):
    _say(message)
    sys.exit(status)


if __name__ == "__main__":
    getattr(StandInPbs(Path(sys.argv[1])), sys.argv[2])(*sys.argv[3:])
