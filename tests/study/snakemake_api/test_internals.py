"""Snakemake's private parts, each on a small workflow that is not ours."""

import json
import re
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement

from mkscale.study.provenance import PACKAGE
from studies import ROOT

SNAKEFILE = """
import atexit, json
from pathlib import Path
from mkscale.snakemake_api import internals

seen = {"site": str(internals.given_arguments().mkscale_site), "events": []}
atexit.register(lambda: Path("seen.json").write_text(json.dumps(seen)))

def prepare(jobs):
    seen["order"], seen["runs"] = [job.name for job in jobs], internals.runs_jobs(workflow)
    seen["differ"] = [job.name for job in jobs if internals.notes_differ(workflow, job)]
    internals.forget_notes(workflow, jobs[0])
    internals.force(workflow, jobs[1])

def set_up():
    internals.start_commands_with(["WORD=early"])
    internals.set_resource(workflow.get_rule("b"), "queue", "ours")

def preview():
    jobs = internals.submissions(workflow)
    seen["sent"] = [[job.name, job.threads, job.resources.queue] for job in jobs]
    known = {"input": [], "attempt": 1, "threads": 1}
    seen["default"] = internals.default_resource(workflow, "tmpdir", None, rulename="a", **known)

internals.lift_core_limit(workflow) if config["value"] == 2 else None
internals.before_building_graph(workflow, set_up)
internals.before_deciding_what_runs(workflow, prepare)
internals.after_dry_run(workflow, preview)
internals.watch_log(lambda record: seen["events"].append(str(getattr(record, "event", ""))))
shell.prefix("WORD=$WORD-late;")

rule b:
    input: "a"
    output: "b"
    threads: 3
    shell: "echo $WORD > b"

rule a:
    output: "a"
    params: value=config["value"]
    shell: "touch a"
"""


def seen(*arguments):
    subprocess.run([sys.executable, "-m", "snakemake", "--profile=ours", *arguments], check=True)
    return json.loads(Path("seen.json").read_text())


def test_each_does_what_is_relied_on(folder):
    Path("Snakefile").write_text(SNAKEFILE)
    Path("ours").mkdir()
    Path("ours/config.yaml").write_text("mkscale-site: site.yaml")
    Path("ours/site.yaml").touch()
    first = seen("--cores=1", "--config", "value=1")
    assert first["site"].endswith("ours/site.yaml")
    assert (first["order"], first["runs"], first["differ"]) == (["a", "b"], True, [])
    assert "job_info" in first["events"]
    assert Path("b").read_text() == "early-late\n"
    second = seen("-n", "--config", "value=2")
    assert (second["runs"], second["differ"]) == (False, ["a"])
    assert second["sent"] == [["b", 3, "ours"]]
    assert Path(second["default"]).is_dir()


def test_they_are_in_one_file_and_the_version_is_bounded():
    private = re.compile(r"\b(workflow|shell|job|rule)(\.\w+)*\._[a-z]|\.dag\.|\.persistence")
    sources = [*PACKAGE.rglob("*.py"), *(ROOT / "workflow").glob("snakemake_*/*.py")]
    sources += (ROOT / "workflow/rules").glob("*.smk")
    assert [path.name for path in sources if private.search(path.read_text())] == ["internals.py"]
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    (wanted,) = [r.specifier for r in map(Requirement, listed) if r.name == "snakemake"]
    major, minor = map(int, version("snakemake").split(".")[:2])
    assert f"{major}.{minor}.9" in wanted
    assert f"{major}.{minor + 1}" not in wanted
