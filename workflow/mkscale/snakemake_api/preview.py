"""What a run would send to a cluster, as a dry run shows it."""

import shlex
from typing import Any

from mkscale.config.site import Site
from mkscale.schedulers.submission import SCHEDULERS, Submission, order_of
from mkscale.snakemake_api.internals import studies_of, submissions
from mkscale.snakemake_api.reruns import ours

# Snakemake derives these, or the line gives them in its own words.
_UNSAID = {"cpus_per_task", "mpi", "slots", "tasks", "tasks_per_gpu", "tmpdir", "nodes"}
_UNSAID |= {"disk", "disk_mb", "disk_mib", "mem", "mem_mib", "_cores", "_nodes"}


def preview(workflow: Any, site: Site, executor: str) -> str:
    lines, hours, unknown = [], 0.0, 0
    for job in submissions(workflow):
        order = order_of(job, site)
        hours += order.nodes * order.cores * order.minutes / 60
        unknown += not order.minutes
        if executor == "mkscale":
            lines.append(shlex.join(Submission.of(job, SCHEDULERS[site.scheduler](site)).command))
            continue
        asked = {"nodes": order.nodes, "cores": order.cores}
        asked |= {
            key: value for key, value in job.resources.items() if value and key not in _UNSAID
        }
        lines.append(
            f"{order.name}: {' '.join(f'{k}={shlex.quote(str(v))}' for k, v in asked.items())}"
        )
    if not lines:
        return f"Nothing would be sent to {site.name}."
    total = f"{len(lines)} jobs would be sent to {site.name}, asking for at most {hours:,.1f}"
    more = f"; {unknown} of them give no runtime" if unknown else ""
    return "\n".join(["", *sorted(lines), *cuts(workflow), f"\n{total} core-hours{more}."])


def cuts(workflow: Any, most: int | None = None) -> list[str]:
    """Return the lines of a warning that names the due jobs whose estimates the site has cut."""
    jobs = [job for sent in submissions(workflow) for job in (sent if sent.is_group() else [sent])]
    lines = sorted(
        f"  {'.'.join([job.name, *job.wildcards])}: {cut}"
        for study in dict.fromkeys(studies_of(workflow))
        for job in ours(jobs, study.layout)
        for cut in study.ask.cuts(job)
    )
    if most and len(lines) > most:
        lines[most:] = [f"  and {len(lines) - most} more, which a dry run (-n) lists"]
    warning = (
        "\nWarning: These jobs ask for less than their estimates, and so may be killed. "
        "Give them another queue under overrides in site.yaml, or make them smaller."
    )
    return [warning, *lines] if lines else []
